"""Which of a function's variables may be read later, at each of its statements."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from rawkern._python.source import COMPREHENSIONS, SCOPES, within

Names: TypeAlias = frozenset[str]
_NONE = Names()


def loaded(*nodes: Any) -> Names:
    found = [it for node in nodes if node for it in ast.walk(node)]
    names = [it for it in found if isinstance(it, ast.Name) and not isinstance(it.ctx, ast.Store)]
    names += [it.target for it in found if isinstance(it, ast.AugAssign) and isinstance(it.target, ast.Name)]
    return Names(it.id for it in names)


def assigned(*nodes: Any) -> Names:
    found = within(list(nodes), (*SCOPES, *COMPREHENSIONS))
    return Names(it.id for it in found if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store))


class _Jumps(NamedTuple):
    at_break: Names
    at_continue: Names


class Liveness:
    """`after` has the live names after each statement, and `at_head` those before each turn of a loop."""

    def __init__(self, body: Sequence[ast.stmt], at_end: Names = _NONE) -> None:
        self.after: dict[ast.AST, Names] = {}
        self.at_head: dict[ast.AST, Names] = {}
        # By a loop, those that the code around it may read if the loop raises an error.
        self.on_error: dict[ast.AST, Names] = {}
        self.on_suppressed: dict[ast.AST, Names] = {}  # the same for a `with`, which seldom ends an error
        inner = (it for it in within(list(body)) if isinstance(it, (*SCOPES, ast.GeneratorExp)))
        self._always = loaded(*inner)  # a closure may read these at any time
        self.at_start = self._block(body, at_end, _Jumps(_NONE, _NONE))

    def _block(self, block: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(block):
            self.after[statement] = live = live | self._always
            live = self._statement(statement, live, jumps)
        return live

    def _statement(self, it: Any, live: Names, jumps: _Jumps) -> Names:
        match it:
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = it.targets if isinstance(it, ast.Assign) else [it.target]
                return live - assigned(*targets) | loaded(it)
            case ast.Break() | ast.Continue():
                return jumps[isinstance(it, ast.Continue)]
            case ast.Return():
                return loaded(it) | self._always
            case ast.If():
                return (
                    loaded(it.test) | self._block(it.body, live, jumps) | self._block(it.orelse, live, jumps)
                )
            case ast.For() | ast.While():
                return self._loop(it, live, jumps)
            case ast.With():
                for loop in (inner for inner in within(it.body) if isinstance(inner, ast.For | ast.While)):
                    self.on_suppressed[loop] = self.on_suppressed.get(loop, _NONE) | live
                return loaded(*it.items) | self._block(it.body, live, jumps) | live
        # Any other statement may run its blocks in part, or not at all.
        live |= loaded(it)
        if not isinstance(it, SCOPES):
            self._inside(it, live.union(*jumps), jumps)
        return (
            live.union(*jumps)
            if any(isinstance(inner, ast.Break | ast.Continue) for inner in ast.walk(it))
            else live
        )

    def _inside(self, statement: Any, live: Names, jumps: _Jumps) -> None:
        outer, self._always = self._always, self._always | live
        for holder in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                self._block(getattr(holder, name, ()), live, jumps)
        self._always = outer
        if isinstance(statement, ast.Try | ast.TryStar):
            caught = self.after[statement] | loaded(*statement.handlers, *statement.finalbody)
            for loop in (it for it in within(statement.body) if isinstance(it, ast.For | ast.While)):
                self.on_error[loop] = self.on_error.get(loop, _NONE) | caught

    def _loop(self, loop: ast.For | ast.While, live: Names, jumps: _Jumps) -> Names:
        at_end = self._block(loop.orelse, live, jumps)
        target, test = (loop.target, None) if isinstance(loop, ast.For) else (None, loop.test)
        is_endless = isinstance(test, ast.Constant) and test.value
        head = None
        grown = self.at_head.get(loop, _NONE) | loaded(test) | (self._always if is_endless else at_end)
        while grown != head:
            head = grown
            first = self._block(loop.body, head, _Jumps(live, head))
            grown = head | (first - assigned(target) if target else first) | loaded(target)
        self.at_head[loop] = grown
        return grown | loaded(getattr(loop, "iter", None))
