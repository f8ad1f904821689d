"""The source transform that lets a fused function's loops be taken over.

    for i in items:          made = SITE.roll(locals(), globals())
        total += f(i)   →    if made is None:
                                 for i in items:
                                     SITE.turn()
                                     total += CALLEE(f)(i)
                             elif "total" in made:
                                 total = made["total"]

The loop stays as it was written, so a site that cannot take it over changes nothing.
"""

import ast
import copy
from collections.abc import Callable
from types import CodeType
from typing import Any

from rawkern._python.liveness import assigned
from rawkern._python.source import COMPREHENSIONS, SCOPES, Definition, parsed_at, within

_MARK = "\0rawkern hook {}"  # a constant that an object takes the place of
_MADE = "_rawkern_made"
SEE_THE_FRAME = {"locals", "vars", "eval", "exec", "dir"}  # a function that uses these is left as it is


class Site:
    """A base for what a loop calls. A builtin works on its caller's frame, however it is reached."""

    locals, globals = locals, globals


def with_hooks(
    definition: Definition, site_of: Callable[[Any], Site], callee: Callable[[Any], Any]
) -> CodeType:
    """`site_of(loop)` makes each loop's site. `callee(function)` gives what a call calls in its place."""
    node, hooks = copy.deepcopy(definition.node), _Hooks(callee)
    for own, copied in zip(within(definition.node.body), within(node.body), strict=True):
        if isinstance(own, ast.For | ast.While):
            hooks.marks[copied] = hooks.mark(site_of(own))
    hooks.generic_visit(node)
    code = definition.compiled(node)
    constants = (hooks.objects.get(it, it) if type(it) is str else it for it in code.co_consts)
    return code.replace(co_consts=tuple(constants))


class _Hooks(ast.NodeTransformer):
    def __init__(self, callee: Callable[[Any], Any]) -> None:
        self.objects: dict[str, Any] = {}
        self.marks: dict[ast.AST, str] = {}
        self._callee = self.mark(callee)

    def mark(self, value: Any) -> str:
        self.objects[text := _MARK.format(len(self.objects))] = value
        return text

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*SCOPES, *COMPREHENSIONS)):
            return node
        self.generic_visit(node)
        if isinstance(node, ast.Call):
            wrapper = parsed_at(f"{self._callee!r}.__call__(_)", node.func)[0].value
            wrapper.args, node.func = [node.func], wrapper
        return self._loop(node) if isinstance(node, ast.For | ast.While) else node

    def _loop(self, loop: ast.For | ast.While) -> list[Any]:
        site, head = repr(self.marks[loop]), loop.iter if isinstance(loop, ast.For) else loop.test
        names = sorted(assigned(loop) - {_MADE})
        lines = [
            f"{_MADE} = {site}.roll({site}.locals(), {site}.globals())",
            f"if {_MADE} is None: pass",
            "else:",
        ]
        lines += [*(f" if {it!r} in {_MADE}: {it} = {_MADE}[{it!r}]" for it in names), f" {_MADE} = None"]
        statements = parsed_at("\n".join(lines), head)
        statements[1].body, loop.body = [loop], [*parsed_at(f"{site}.turn()", head), *loop.body]
        return statements
