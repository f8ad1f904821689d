"""The source transform that turns a function's control flow into calls, so that a body can be traced once.

    for i in items:               def body(item):
        total += i         →          nonlocal i, total
                                      i = item
                                      total += i
                                  FOR(items, body)

The body's variables are then cells of its closure, which FOR may read and set between turns. Likewise there
are `WHILE(test, body)`, and `IF(value, then, otherwise)` for `if`, conditional expressions, and the `and`,
`or` and `not` of tests. A loop that breaks, returns or yields stays as it is.
"""

import ast
import copy
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from rawkern._python.source import SCOPES, definition_of, parsed_at

PREFIX = "_rawkern_"  # of every name that the transform makes
FOR, WHILE, IF = (PREFIX + it for it in ("for", "while", "if"))  # the caller puts these among the builtins
_BODY, _OTHER, _ITEM = (PREFIX + it for it in ("body", "other", "item"))
_MOST_COPIED = 2000  # nodes that follow an `if`, where both its ways must take them in


@functools.lru_cache(maxsize=256)
def with_control_flow_as_calls(code: CodeType, filename: str) -> CodeType:
    """A function's code, transformed. It is returned as it is if its source is missing or has been edited.

    `filename` is for the cache, as code from two files can be equal.
    """
    definition = definition_of(code)
    if definition is None:
        return code
    node = copy.deepcopy(definition.node)
    _transform(node)
    node.body += parsed_at(f"if False: [{', '.join(code.co_freevars)}]", node)  # so that its closure stays
    return definition.compiled(node)


def _within(nodes: list[Any], skipped: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """These nodes and all below them in the same scope, but for the bodies of `skipped` loops."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            children = node.orelse if isinstance(node, skipped) else list(ast.iter_child_nodes(node))  # type: ignore[attr-defined]
            yield from _within(children, skipped)


def _transform(function: ast.FunctionDef) -> None:
    own = list(_within(function.body))
    for inner in (node for node in own if isinstance(node, ast.FunctionDef)):
        _transform(inner)
    if not any(isinstance(node, ast.Global | ast.Nonlocal) for node in own):
        names = _bound_in(function.body)
        function.body = _block(function.body, is_last=True)
        # This keeps the names local to the function, where only an inner body now sets them.
        function.body += parsed_at(f"if False: {' = '.join([*names, 'None'])}", function)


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


# Nodes that mean something else in a function of their own, or bind names in other ways.
_KEPT = (ast.Yield, ast.YieldFrom, ast.Await, ast.Import, ast.ImportFrom, ast.ClassDef, ast.Match, ast.Try)
_LOOPS = (ast.For, ast.While)


def _has(nodes: list[Any], kinds: Any, skipped: tuple[type, ...] = ()) -> bool:
    return any(isinstance(it, kinds) for it in _within(nodes, skipped))


def _block(statements: list[Any], is_last: bool = False) -> list[Any]:
    """Transform the statements of one scope. With `is_last`, their function ends when they do."""
    done: list[Any] = []
    for at, it in enumerate(statements):
        if isinstance(it, ast.If) and is_last and _has([it], ast.Return):
            # What follows moves into the ways that do not return, and then each way gives the result.
            rest = statements[at + 1 :]
            open_ways = [way for way in (it.body, it.orelse) if not (way and isinstance(way[-1], ast.Return))]
            if _can_outline(it, *rest) and (len(open_ways) < 2 or len(list(_within(rest))) < _MOST_COPIED):
                for way in open_ways:
                    way += copy.deepcopy(rest)
                return [*done, *_if(it, "return ")]
        done += _statement(it)
    return done


def _can_outline(*nodes: Any) -> bool:
    return not _has(list(nodes), _KEPT) and not _has(list(nodes), (ast.Break, ast.Continue), _LOOPS)


def _runs_to_its_end(loop: ast.For | ast.While) -> bool:
    if isinstance(loop, ast.While) and _has([loop.test], (*_KEPT, ast.NamedExpr)):
        return False
    return not _has(loop.body, (*_KEPT, ast.Return)) and not _has(loop.body, ast.Break, _LOOPS)


def _statement(node: Any) -> list[Any]:
    if isinstance(node, SCOPES):
        return [node]
    if isinstance(node, ast.AnnAssign):  # a name that is nonlocal cannot be annotated
        node = ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)
    if isinstance(node, ast.If) and _can_outline(node) and not _has([node], ast.Return):
        return _if(node, "")
    if isinstance(node, _LOOPS) and _runs_to_its_end(node):
        return _loop(node)
    for name, value in ast.iter_fields(node):
        if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
            setattr(node, name, _block(value))
        elif isinstance(value, ast.expr):
            setattr(node, name, _Expressions().visit(value))
    return [node]


def _outlined(name: str, body: list[Any], names: list[str], place: ast.AST, parameter: str = "") -> Any:
    (function,) = parsed_at(
        f"def {name}({parameter}): {f'nonlocal {chr(44).join(names)}' if names else 'pass'}", place
    )
    function.body += _block(body, is_last=True)
    return function


def _if(node: ast.If, start: str) -> list[Any]:
    names = _bound_in([*node.body, *node.orelse])
    (call,) = parsed_at(f"{start}{IF}(_, {_BODY}, {_OTHER})", node.test)
    call.value.args[0] = _Expressions().test(node.test)
    return [
        _outlined(_BODY, node.body, names, node.test),
        _outlined(_OTHER, node.orelse, names, node.test),
        call,
    ]


def _loop(node: ast.For | ast.While) -> list[Any]:
    for it in _within(node.body, _LOOPS):
        if isinstance(it, ast.Continue):
            it.__class__, it.value = ast.Return, None  # type: ignore[assignment, attr-defined]
    if isinstance(node, ast.For):
        (binding,) = parsed_at(f"_ = {_ITEM}", node.iter)
        head, body, binding.targets = node.iter, [binding, *node.body], [node.target]
        (call,) = parsed_at(f"{FOR}(_, {_BODY})", head)
        call.value.args[0] = _Expressions().visit(head)
    else:
        head, body = node.test, node.body
        (call,) = parsed_at(f"{WHILE}(lambda: _, {_BODY})", head)
        call.value.args[0].body = _Expressions().test(head)
    function = _outlined(_BODY, body, _bound_in(body), head, _ITEM if isinstance(node, ast.For) else "")
    return [function, call, *_block(node.orelse)]


class _Expressions(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return (
            node
            if isinstance(node, ast.Lambda) or _has([node], (*_KEPT, ast.NamedExpr))
            else super().visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self._choice(self.test(node.test), self.visit(node.body), self.visit(node.orelse), node)

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth counts."""
        if _has([node], (*_KEPT, ast.NamedExpr)):
            return node
        true, false = (ast.copy_location(ast.Constant(it), node) for it in (True, False))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self._choice(self.test(node.operand), false, true, node)
        if not isinstance(node, ast.BoolOp):
            return self.visit(node)
        result = self._choice(self.test(node.values[-1]), true, false, node)
        for value in reversed(node.values[:-1]):
            then, otherwise = (result, false) if isinstance(node.op, ast.And) else (true, result)
            result = self._choice(self.test(value), then, otherwise, node)
        return result

    def _choice(self, test: Any, then: Any, otherwise: Any, place: ast.AST) -> Any:
        call = parsed_at(f"{IF}(_, lambda: _, lambda: _)", place)[0].value
        call.args[0], call.args[1].body, call.args[2].body = test, then, otherwise
        return call
