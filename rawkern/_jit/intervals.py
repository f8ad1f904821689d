"""Proving, before each launch, that the Python ints of a rolled loop fit the types that hold them.

Python's ints never wrap. In a rolled loop they are int64 on the device, so each one gets an interval,
which the host works out from the launch's arguments.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rawkern._core.dtypes import INT64, DType
from rawkern._scalar.program import user_line
from rawkern._scalar.trace import HostValue, TraceError

Interval: TypeAlias = tuple[int, int]
MAX_FOLLOWED = 128  # turns that are followed one by one. Any doubling has passed 64 bits by then.
ALL = (-(2**200), 2**200)


class _State(dict[int, Interval]):
    """The intervals so far, by slot."""

    def __init__(self, arguments: Sequence[Any], by_turns: bool) -> None:
        self.arguments, self.by_turns = arguments, by_turns


Step: TypeAlias = Callable[[_State], None]


class Carried(NamedTuple):
    """The slots of an int that a loop changes."""

    initial: int
    entering: int
    leaving: int


class Intervals:
    def __init__(self) -> None:
        self.steps: list[Step] = []  # of the innermost open loop
        self.new_slot = itertools.count().__next__

    def known(self, low: HostValue, high: HostValue) -> int:
        """The slot of an int between two that the host has."""
        slot = self.new_slot()
        self.steps.append(
            lambda state: state.update({slot: (int(low(state.arguments)), int(high(state.arguments)))})
        )
        return slot

    def apply(self, method: str, operands: Sequence[int]) -> int:
        """The slot of the result of one of Python's operators, or of min or max."""
        slot = self.new_slot()
        self.steps.append(
            lambda state: state.update({slot: _result(method, *(state[it] for it in operands))})
        )
        self.require(slot, INT64)
        return slot

    def either(self, a: int, b: int) -> int:
        """The slot of an int that is one of two."""
        slot = self.new_slot()
        self.steps.append(lambda state: state.update({slot: _hull(state[a], state[b])}))
        return slot

    def require(self, slot: int, dtype: DType) -> None:
        line, limits = user_line(), np.iinfo(dtype)
        low, high = limits.min, limits.max

        def check(state: _State) -> None:
            if state[slot][0] < low or state[slot][1] > high:
                raise TraceError(
                    f"{line}: a Python int in this loop is not sure to fit {dtype}: "
                    "give it a dtype whose wrapping you want, as with .to(rl.int64) or rl.full"
                )

        self.steps.append(check)

    def loop(
        self, bounds: Sequence[int], counter: int, carried: Sequence[Carried], body: Sequence[Step]
    ) -> None:
        """Add a loop. After it, each carried int's `entering` slot covers every value that it can have."""
        line = user_line()

        def turn(state: _State) -> list[Interval]:
            for step in body:
                step(state)
            return [state[it.leaving] for it in carried]

        def enter(state: _State, values: Sequence[Interval]) -> list[Interval]:
            state.update(zip((it.entering for it in carried), values, strict=True))
            return list(values)

        def run(state: _State) -> None:
            start, stop, step = (state[it] for it in bounds)
            state[counter], turns = _counted(start, stop, step)
            reach = values = enter(state, [state[it.initial] for it in carried])
            if state.by_turns and turns <= MAX_FOLLOWED:
                for at in range(turns):
                    if start[0] == start[1] and step[0] == step[1]:
                        state[counter] = (start[0] + at * step[0],) * 2
                    values = enter(state, turn(state))
                    reach = list(map(_hull, reach, values))
                enter(state, reach)
                return
            # Guess how much a turn can add, and accept the guess if no turn within its reach adds more.
            growth, initial = [(0, 0)] * len(carried), values
            for attempt in range(8 if turns else 0):
                after = turn(state)
                added = [
                    (min(new[0] - old[0], 0), max(new[1] - old[1], 0))
                    for old, new in zip(values, after, strict=True)
                ]
                if list(map(_hull, growth, added)) == growth:
                    enter(state, list(map(_hull, values, after)))
                    return
                if attempt < 2:  # most values settle at once, as a remainder does
                    initial = values = enter(state, list(map(_hull, values, after)))
                else:
                    growth = list(map(_hull, growth, added))
                    ends = zip(initial, growth, strict=True)
                    values = enter(state, [(it[0] + turns * by[0], it[1] + turns * by[1]) for it, by in ends])
            if turns:
                raise TraceError(f"{line}: a Python int grows too fast in this loop to be sure to fit int64")

        self.steps.append(run)

    def check(self, arguments: Sequence[Any]) -> None:
        """Raise TraceError unless every int fits. Following each turn is slower, and proves more."""
        try:
            self._run(_State(arguments, by_turns=False))
        except TraceError:
            self._run(_State(arguments, by_turns=True))

    def _run(self, state: _State) -> None:
        for step in self.steps:
            step(state)


def _hull(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def _counted(start: Interval, stop: Interval, step: Interval) -> tuple[Interval, int]:
    """The values of a range's counter, and the most turns that it can make."""
    if step[0] > 0:
        low, high = start[0], stop[1] - 1
    elif step[1] < 0:
        low, high = stop[0] + 1, start[1]
    else:
        low, high = _hull(start, stop)
    return (low, high), max((high - low) // max(step[0], -step[1], 1) + 1, 0)


def _result(method: str, a: Interval, b: Interval = (0, 0)) -> Interval:
    size = max(map(abs, (*a, *b)))
    if method == "abs":
        return max(a[0], -a[1], 0), size
    if method in ("neg", "pos", "invert"):
        return _hull(*((getattr(operator, method)(it),) * 2 for it in a))
    if method == "mod":
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if method in ("and", "or", "xor"):
        if method == "and" and max(a[0], b[0]) >= 0:
            return 0, min(it[1] for it in (a, b) if it[0] >= 0)
        return 0 if min(a[0], b[0]) >= 0 else -(1 << size.bit_length()), (1 << size.bit_length()) - 1
    if method == "floordiv" and b[0] <= 0 <= b[1]:
        return -max(map(abs, a)), max(map(abs, a))
    if method in ("pow", "lshift", "rshift") and b[0] < 0:
        return ALL
    if method == "pow":
        most = max(*map(abs, a), 1) ** min(b[1], 200)
        return 0 if a[0] >= 0 else -most, most
    function = {"min": min, "max": max}.get(method) or getattr(operator, method)
    ends = [function(x, min(y, 200) if method == "lshift" else y) for x in a for y in b]
    return min(ends), max(ends)
