"""A counted loop that is no one kernel: its body becomes a fused function, and many turns a graph."""

import collections
import math
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NoReturn

from rawkern._api.transforms.explain import Log
from rawkern._api.transforms.fused import Arguments, Replay
from rawkern._api.transforms.results import Outs
from rawkern._api.transforms.user_function import FusedFunction
from rawkern._array import Array
from rawkern._core.tree import flatten
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.settings import NoKey
from rawkern._graph.trace import GraphTrace, is_scalar
from rawkern._ops.elementwise import ELEMENT
from rawkern._python.outlining import Outline
from rawkern._runtime import graphs, ordering

PERIOD = 12  # after so many turns, arrays that swap among up to four variables are back where they were
MAX_GRAPH_TURNS = 8 * PERIOD


class Turn(FusedFunction):
    """One turn, as `turn(scalars, *variables)`. `scalars` says which of them stand for NumPy's scalars.

    It returns a dict of the variables that are read later. One that is left with the array which another had
    is given as that one's name. Where turns may differ in more than their numbers it raises NoKey, and has
    run nothing.
    """

    def __init__(self, outline: Outline, names: dict[str, Any]) -> None:
        super().__init__(FunctionType(outline.definition.code, names))
        self.outline, self.names = outline, names

    def _run_on(self, trace: GraphTrace, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        outline, (scalars, *values) = self.outline, args
        values = [
            trace.apply(ELEMENT, (it,)) if is_one else it for it, is_one in zip(values, scalars, strict=True)
        ]
        before, bases = dict(zip(outline.parameters, values, strict=True)), set[int | None]([None])
        after = super()._run_on(trace, values, {})
        for name, value in after.items():
            old = before.get(name)
            if isinstance(value, NUMBERS):
                continue
            if not isinstance(value, Array) or (
                isinstance(old, Array) and (old.shape, old.dtype) != (value.shape, value.dtype)
            ):
                raise NoKey(f"{name} is no array or number, or changes its shape or its dtype")
            source = next((it for it, given in before.items() if given is value), None)
            if source and not is_scalar(value):
                after[name] = source
            elif not is_scalar(value) and (trace.maker(value) in bases or not value.shape):
                raise NoKey(f"{name} is left as a view, or as another name of an array")
            bases.add(trace.maker(value))
        return after

    def _prepare(
        self,
        key: list[Any],
        args: Sequence[Any],
        keywords: dict[str, Any],
        found: Arguments,
        outs: Outs | None,
    ) -> Replay:
        guards = self._guards(found)
        traced = self._trace_closed(guards, args, keywords, found, outs)
        counted = Arguments([], [], [])
        for name, value in zip(self.outline.parameters, args[1:], strict=True):
            first = len(counted.numbers)
            self._describe(value, counted)
            if name in self.outline.changing and traced[1].fixed.intersection(
                range(first, len(counted.numbers))
            ):
                raise NoKey(f"Python needs the value of {name}")
        return self._keep(key, found, traced, guards)

    def _run_python(self, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> NoReturn:
        raise NoKey("it reads an object that may change, or its arithmetic fails")

    def arguments(self, state: dict[str, Any], scalars: set[str]) -> tuple[Any, ...]:
        names = self.outline.parameters
        return tuple([it in scalars for it in names]), *map(state.__getitem__, names)


class Turns:
    """One run of a loop. `state` has its variables, and `done` how many turns have run."""

    def __init__(self, turn: Turn, turns: range, variables: dict[str, Any]) -> None:
        self._turn, self._turns, self._outline = turn, turns, turn.outline
        self.state = {it: variables[it] for it in turn.outline.parameters if it != turn.outline.counter}
        self.scalars = {name for name, it in self.state.items() if isinstance(it, Array) and is_scalar(it)}
        self.done, self.is_replayed = 0, False
        self._given = list(self.state.values())

    def log(self, log: Log) -> None:
        """List the launches of one turn, and save what it may change."""
        state = self.state | {self._outline.counter: self._turns[0]}
        trace = self._turn._log_closed(log, self._turn.arguments(state, self.scalars), {}, None)
        for array in trace.inputs if trace.effects else ():
            log.save(array)

    def has_made(self, array: Array) -> bool:
        return all(array is not it for it in self._given)

    def run(self) -> None:
        """NoKey means that no turn has run."""
        count, leaves = len(self._turns), list[Any]()
        flatten([it for it in self.state.values() if not isinstance(it, Array)], leaves)
        if any(isinstance(it, Array) and is_scalar(it) for it in leaves):
            raise NoKey("a container holds a scalar, which a turn would take for an array")
        size = min(PERIOD * (math.isqrt(count) // PERIOD + 1), MAX_GRAPH_TURNS)
        if count >= PERIOD + 4 * size and self._outline.counter not in self._outline.parameters:
            self._run_until(PERIOD)
            if graph := self._captured(size):
                self._replay(graph, (count - PERIOD) // size, size)
        self._run_until(count)

    def _run_until(self, stop: int) -> None:
        for value in self._turns[self.done : stop]:
            self.state[self._outline.counter] = value
            try:
                self.state = self._after_turn(self.state)
            except NoKey:  # as when a division by a number fails, which the Python then raises
                if not self.done:
                    raise
                self.state |= self._turn.__wrapped__(*self._turn.arguments(self.state, self.scalars)[1:])
            self.done += 1

    def _after_turn(self, state: dict[str, Any]) -> dict[str, Any]:
        made = self._turn(*self._turn.arguments(state, self.scalars))
        self.scalars -= made.keys()
        self.scalars.update(name for name, it in made.items() if type(it) is Array and not it._spec.shape)
        return state | {name: state[it] if type(it) is str else it for name, it in made.items()}

    def _captured(self, size: int) -> graphs.Graph | None:
        """Some turns, which leave their results in the arrays that they start from. None if they cannot."""
        first = {
            name: self.state[name]
            for name in self._outline.changing & self.state.keys() - {self._outline.counter}
        }
        if ordering.is_capturing() or not all(type(it) is Array for it in first.values()):
            return None

        def turns(*_: Any) -> None:
            state = self.state
            for _turn in range(size):
                state = self._after_turn(state)
            moved = [(old, state[name]) for name, old in first.items() if state[name] is not old]
            if any(not self.has_made(old) or any(new is it for it in first.values()) for old, new in moved):
                raise NoKey("its arrays do not come back to where they were")
            for old, new in moved:
                old[...] = new

        try:
            return graphs.capture(turns, self.state)
        except NoKey:
            return None

    def _replay(self, graph: graphs.Graph, count: int, size: int) -> None:
        """The host stays only a little ahead of the device, so that Ctrl-C leaves little to finish."""
        device, ahead = graph._device, collections.deque[Any]()
        with device.activate():
            for _ in range(count):
                if len(ahead) > 2:
                    ahead.popleft().synchronize()
                graph()
                ahead.append(device.event_type())
                ahead[-1].record(ordering.current_state(device).stream)
                self.done, self.is_replayed = self.done + size, True
