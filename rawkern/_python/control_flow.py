"""The source transform that turns a function's `for` loops into calls, so that a body can be traced once.

    for i in items:               def body(item):
        total += i         →          nonlocal i, total
                                      i = item
                                      total += i
                                  LOOP(items, body)

The body's variables are then cells of its closure, which LOOP may read and set between turns. A loop that
breaks, returns or yields stays as it is.
"""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from rawkern._python.source import parse

LOOP = "_rawkern_loop"  # the caller puts it among the function's builtins
_BODY, _ITEM = "_rawkern_body", "_rawkern_item"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@functools.lru_cache(maxsize=256)
def with_loops_as_calls(code: CodeType, filename: str) -> CodeType:
    """A function's code, transformed. It is returned as it is if its source is missing or has been edited."""
    linecache.checkcache(filename)
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them
            module = parse("".join(linecache.getlines(filename)))
            if _compiled_like(code, module) != code:
                return code
            for node in ast.walk(module):
                if isinstance(node, ast.FunctionDef) and _starts(node) == (code.co_name, code.co_firstlineno):
                    _transform(node)
            return _compiled_like(code, ast.fix_missing_locations(module)) or code
    except SyntaxError:
        return code


def _starts(function: ast.FunctionDef) -> tuple[str, int]:
    return function.name, min([function.lineno, *(it.lineno for it in function.decorator_list)])


def _compiled_like(code: CodeType, module: ast.Module) -> CodeType | None:
    """The whole module is compiled, so that closures and private names come out as they did."""
    found = [compile(module, code.co_filename, "exec", dont_inherit=True)]
    for each in found:
        if (each.co_qualname, each.co_firstlineno) == (code.co_qualname, code.co_firstlineno):
            return each
        found += (it for it in each.co_consts if isinstance(it, CodeType))
    return None


def _within(nodes: list[Any], skipped: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """These nodes and all below them in the same scope, but for the bodies of `skipped` loops."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            children = node.orelse if isinstance(node, skipped) else list(ast.iter_child_nodes(node))  # type: ignore[attr-defined]
            yield from _within(children, skipped)


def _transform(function: ast.FunctionDef) -> None:
    own = list(_within(function.body))
    for inner in (node for node in own if isinstance(node, ast.FunctionDef)):
        _transform(inner)
    if not any(isinstance(node, ast.Global | ast.Nonlocal) for node in own):
        names = _bound_in(function.body)
        _Loops().generic_visit(function)
        # This keeps the names local to the function, where only a loop's body now sets them.
        function.body.append(parse(f"if False: {' = '.join(names or ['_'])} = None").body[0])


def _bound_in(statements: list[Any]) -> list[str]:
    nodes = list(_within(statements))
    hidden = {id(it) for node in nodes if isinstance(node, ast.comprehension) for it in ast.walk(node.target)}
    names = [
        it.id
        for it in nodes
        if isinstance(it, ast.Name) and not isinstance(it.ctx, ast.Load) and id(it) not in hidden
    ]
    names += [it.name for it in nodes if isinstance(it, ast.FunctionDef)]
    return list(dict.fromkeys(names))


class _Loops(ast.NodeTransformer):
    """Rewrites the loops of one function, and leaves those of the functions inside it."""

    # Statements that mean something else in a function of their own, or bind names in other ways.
    _KEPT = (
        ast.Return,
        ast.Yield,
        ast.YieldFrom,
        ast.Await,
        ast.Import,
        ast.ImportFrom,
        ast.ClassDef,
        ast.Match,
        ast.Try,
    )

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A name that is nonlocal cannot be annotated."""
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)

    def visit_For(self, node: ast.For) -> Any:
        own = list(_within(node.body, (ast.For, ast.While)))
        if any(isinstance(it, ast.Break) for it in own) or any(
            isinstance(it, self._KEPT) for it in _within(node.body)
        ):
            return self.generic_visit(node)
        names = ", ".join(_bound_in([node.target, *node.body]))
        for it in own:
            if isinstance(it, ast.Continue):
                it.__class__, it.value = ast.Return, None  # type: ignore[assignment, attr-defined]
        self.generic_visit(node)
        declaration = f"nonlocal {names}" if names else "pass"
        template = f"def {_BODY}({_ITEM}):\n {declaration}\n _ = {_ITEM}\n{LOOP}(_, {_BODY})"
        statements: Any = parse(template).body
        for made in (it for statement in statements for it in ast.walk(statement)):
            ast.copy_location(made, node.iter)
        statements[0].body[1].targets = [node.target]
        statements[0].body += node.body
        statements[1].value.args[0] = node.iter
        return [*statements, *node.orelse]
