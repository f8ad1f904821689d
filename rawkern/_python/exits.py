"""The source transform after which only `break` leaves a loop early, and no loop has an `else`.

    for x in items:                  exit = 0
        if x > 0:                    for x in items:
            return f(x)        →         if x > 0:
    else:                                    exit = 2
        g()                                  break
                                     if exit == 2: return f(x)
                                     if exit == 0: g()

A loop with a `try`, a `with` or a `match` in it stays as it is.
"""

import ast
import copy
import itertools
from collections.abc import Iterator
from typing import Any

from rawkern._python.source import SCOPES, Definition, parsed_at, within

_KEPT = (ast.Try, ast.TryStar, ast.With, ast.Match)


def with_plain_exits(definition: Definition) -> Definition:
    node = copy.deepcopy(definition.node)
    _Loops().generic_visit(node)
    return definition._replace(code=definition.compiled(node), node=node)


class _Loops(ast.NodeTransformer):
    """Inner loops go first, which moves their `return`s out to the loop around them."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, SCOPES):
            return node
        self.generic_visit(node)
        if not isinstance(node, ast.For | ast.While):
            return node
        inside = list(within(node.body))
        if any(isinstance(it, _KEPT) for it in inside) or not (
            node.orelse or any(isinstance(it, ast.Return) for it in inside)
        ):
            return node
        name, after = f"_rawkern_exit{next(self._numbers)}", list[Any]()
        node.body = list(_marked(node.body, name, after, bool(node.orelse)))
        if node.orelse:
            after += parsed_at(f"if {name} == 0: pass", node.orelse[0])
            after[-1].body, node.orelse = node.orelse, []
        return [*parsed_at(f"{name} = 0", node), node, *after]


def _marked(block: list[ast.stmt], name: str, after: list[Any], marks_breaks: bool) -> Iterator[ast.stmt]:
    """A loop's body, whose exits say in `name` which they were. Its `return`s move to `after`."""
    for it in block:
        if isinstance(it, ast.Return):
            number = len(after) + 2
            after += parsed_at(f"if {name} == {number}: pass", it)
            after[-1].body = [it]
            yield from (*parsed_at(f"{name} = {number}", it), ast.copy_location(ast.Break(), it))
            continue
        if isinstance(it, ast.Break) and marks_breaks:
            yield from parsed_at(f"{name} = 1", it)
        elif isinstance(it, ast.If):
            it.body, it.orelse = (
                list(_marked(way, name, after, marks_breaks)) for way in (it.body, it.orelse)
            )
        yield it
