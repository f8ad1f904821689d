"""Checkpoints: parts of the forward pass whose values are not kept, but made again in the backward pass.

It is the recorded ops that run again, and not the Python. So random draws, stores and whatever else the
function reads are as they were.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rawkern._api.gradients.cells import Cell, Kept, Place
from rawkern._array import Array
from rawkern._core.options import current_scope, in_scope


class _Call(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Any]  # each is a place in a cell of the region, a kept value, or no array
    results: Sequence[Cell]
    scope: Any


class Region:
    def __init__(self) -> None:
        self.has_stores = False
        self._calls: list[_Call] = []

    def log(
        self, function: Callable[..., Any], operands: Sequence[Any], results: Sequence[Cell] = ()
    ) -> None:
        self._calls.append(_Call(function, operands, results, current_scope.get()))

    def keep_by_replay(self, place: Place) -> Kept:
        kept = Kept(None)
        self.log(lambda x: setattr(kept, "value", x.copy("K") if self.has_stores else x), [place])
        return kept

    def replay(self, is_last: bool) -> None:
        calls, self._calls = self._calls, [] if is_last else self._calls  # which hold on to what they make
        made: dict[Cell, Array] = {}
        last_uses = {it.cell: call for call in calls for it in call.operands if type(it) is Place}

        def found(operand: Any) -> Any:
            if type(operand) is not Place:
                return operand.value if type(operand) is Kept else operand
            x = made[operand.cell]
            for step in operand.path:
                x = step.shown(x)
            return x

        for call in calls:
            with in_scope(call.scope):
                results = call.function(*map(found, call.operands))
            for it in call.operands:
                if type(it) is Place and last_uses[it.cell] is call:
                    made.pop(it.cell, None)
            made |= zip(call.results, results if type(results) is tuple else [results], strict=False)
