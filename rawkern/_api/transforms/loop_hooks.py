"""What a fused function's loops call: each becomes one kernel if it can, and else runs turn by turn."""

import ast
import functools
import inspect
import sys
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from rawkern._api.transforms.open_call import OpenCall, Reuse
from rawkern._api.transforms.rolled import Rolled
from rawkern._array import Array
from rawkern._core.memo import Memo
from rawkern._core.options import current_options
from rawkern._graph.numbers import HostNumber, peek
from rawkern._graph.settings import NoKey
from rawkern._graph.trace import GraphTrace, NeedsMemory, open_trace, tracing
from rawkern._loops.expressions import interval
from rawkern._loops.host import GLOBALS, LOCALS, CannotRoll, Changes, Table
from rawkern._loops.program import LoopSource, Reading, read_loop
from rawkern._python.exits import with_plain_exits
from rawkern._python.liveness import Liveness, loaded
from rawkern._python.loop_hooks import SEE_THE_FRAME, Site, with_hooks
from rawkern._python.outlining import Outline, outlined
from rawkern._python.source import Definition, definition_of, within
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import is_user_file, run_traced
from rawkern._scalar.trace import MAX_NODES

MAX_READINGS = 16  # that a loop keeps
MAX_SHORT_TURNS = 8  # of a loop that is unrolled, though it could be rolled
MAX_UNROLLED_TURNS = 16  # of a loop whose turns can share one program
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_hooked, _readings = Memo(4096), Memo(4096)


def with_loop_hooks(function: Any) -> Any:
    """A user's Python function, or method, whose loops call their sites. Any other callable as it is."""
    if type(function) is MethodType:
        inner = with_loop_hooks(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if type(function) is not FunctionType:
        return function
    own = function.__code__
    code = (_hooked.get(id(own)) or _hooked.keep(id(own), (_with_hooks(function), own)))[0]
    if code is own:
        return function
    made = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _with_hooks(function: FunctionType) -> CodeType:
    code, module = function.__code__, str(function.__globals__.get("__name__"))
    is_users = is_user_file(code.co_filename) or module.startswith("rawkern._compare.workloads")
    is_users &= module.partition(".")[0] not in sys.stdlib_module_names
    definition = definition_of(code) if is_users and not code.co_flags & _SUSPENDS else None
    if definition is None or not SEE_THE_FRAME.isdisjoint(code.co_names):
        return code
    return _hooked_code(with_plain_exits(definition))


def _hooked_code(definition: Definition) -> CodeType:
    liveness = Liveness(definition.node.body)
    return with_hooks(definition, lambda node: LoopSite(definition, node, liveness), with_loop_hooks)


class LoopSite(Site):
    """One loop in a function's source."""

    def __init__(self, owner: Definition, node: ast.For | ast.While, liveness: Liveness) -> None:
        self._owner, self._changes, self._reuse = owner, Changes(), Reuse()
        self._source = source = LoopSource(owner.code, node, liveness)
        self._turn: Any = None  # its body as a fused function, or False if it cannot be one
        self._line = f"{Path(source.code.co_filename).name}:{source.node.lineno}"
        inner = list(within([source.node]))[1:]
        self._is_straight = not any(isinstance(it, ast.For | ast.While | ast.If) for it in inner)
        self._turns = 0
        self._is_long = False  # whether each of its turns is a piece

    def roll(self, variables: dict[str, Any], names: dict[str, Any]) -> dict[str, Any] | None:
        """Run the whole loop, and return the variables that it has set. None leaves it to Python."""
        table = [dict(variables), names]
        variables.clear()  # or the frame would keep every array in it alive
        trace, self._turns = tracing() or open_trace.get(), 0
        if trace is None or trace.runner is None or trace.differentiations:
            return None
        call = trace.runner if isinstance(trace.runner, OpenCall) else None
        if call and self._reuse.is_poor:
            return None
        # The choice needs no memory, so a loop that is left to Python still fuses with the work before it.
        chosen = self._choose(table, trace, call)
        turns = None if chosen else self._counted(table, call)
        if not (chosen or turns):
            return None
        if call is None:
            raise NeedsMemory(f"the loop at {self._line} is not unrolled")
        is_stale = bool(trace.record)
        trace.flush()
        chosen = self._choose(table, trace, call) if chosen and is_stale else chosen
        if chosen:
            return run_traced(None, self._run, (*chosen, call), {})
        return run_traced(None, self._run_turns, (turns, table, call), {}) if turns else None

    @functools.cached_property
    def _outline(self) -> Outline | None:
        outline = outlined(self._owner, self._source.node, self._source.liveness)
        if outline:
            code = outline.definition.code
            _hooked.keep(id(code), (_hooked_code(outline.definition), code))
        return outline

    def _counted(self, table: Table, call: OpenCall | None) -> range | None:
        """The range of a loop whose body is worth making a fused function of."""
        outline, variables = self._outline, table[LOCALS]
        if (
            outline is None
            or self._turn is False
            or table[GLOBALS].get("range", range) is not range
            or "range" in variables
        ):
            return None
        if not variables.keys() >= set(outline.parameters) - {outline.counter}:
            return None
        bounds = {name: variables[name] for name in outline.turns.co_names if name in variables}
        if any(isinstance(it, Array) and not it.shape for it in bounds.values()):
            return None
        turns = eval(outline.turns, table[GLOBALS], {name: peek(it) for name, it in bounds.items()})
        is_argument = any(type(it) is (int if call else HostNumber) for it in bounds.values())
        limit = MAX_UNROLLED_TURNS * (4 if outline.counter in outline.parameters and not call else 1)
        return (
            turns
            if len(turns) > limit or (is_argument and turns and outline.counter not in outline.parameters)
            else None
        )

    def _run_turns(self, turns: range, table: Table, call: OpenCall) -> dict[str, Any] | None:
        from rawkern._api.transforms.turns import Turn, Turns  # which is built on this module

        assert self._outline
        if not self._turn or self._turn.names is not table[GLOBALS]:
            self._turn = Turn(self._outline, table[GLOBALS])
        run, notes = Turns(self._turn, turns, table[LOCALS]), call.trace.loops
        try:
            if call.log:
                run.log(call.log)
            run.run()
        except NoKey:
            self._turn = False
            return None
        if notes is not None:
            how = "a replayed graph of many turns" if run.is_replayed else "one program for each turn"
            notes[self._line] = notes.get(self._line, "").replace("turn by turn", how)
        made = {name: it for name, it in run.state.items() if name in self._outline.changing}
        for name, array in made.items():
            if type(array) is Array and run.has_made(array):
                call.note_made(call.trace.note_scalar(array) if name in run.scalars else array)
        return made

    def _choose(self, first: Table, trace: GraphTrace, call: OpenCall | None) -> tuple[Rolled, Table] | None:
        reading, rolled, table = self._reading(first)
        reason = reading.reason
        if rolled and self._is_short(reading, rolled, table, call):
            reason = "it has few turns, which fuse with the work around them"
        elif rolled and rolled.reports and ordering.is_capturing():
            reason = "a capture cannot wait for what it reports"
        if (notes := trace.loops) is not None:
            notes[self._line] = (
                f"turn by turn, as {reason}" if reason or not rolled else rolled.program.description
            )
        return None if reason or not rolled else (rolled, table)

    def _is_short(self, reading: Reading, rolled: Rolled, table: Table, call: OpenCall | None) -> bool:
        """Whether a loop is better unrolled. Its count must not come from the function's arguments."""
        count = reading.turns
        if not (count and count.is_on_host and interval(count, table)[1] <= MAX_SHORT_TURNS):
            return False
        if not self._is_straight or rolled.targets(table) or (call and count.number is None):
            return False
        return not any(type(table[LOCALS].get(it)) is HostNumber for it in loaded(self._source.node.iter))  # type: ignore[union-attr]

    def _reading(self, first: Table) -> tuple[Reading, Rolled | None, Table]:
        key = (self, current_options().backend)
        known = _readings.get(key, [])
        for reading, rolled in known:
            if (table := reading.steps.replay(first.copy())) is not None:
                self._reuse.note(False)
                return reading, rolled, table
        self._reuse.note(True)
        reading = read_loop(self._source, first, self._changes, lambda index: get_device(index).info, key[1])
        table = reading.steps.replay(first.copy())
        rolled = Rolled(reading.program, reading.turns) if reading.program and table else None
        _readings.keep(key, [(reading, rolled), *known[: MAX_READINGS - 1]])
        return reading, rolled, table or first

    def _run(self, rolled: Rolled, table: Table, call: OpenCall) -> dict[str, Any] | None:
        if call.log:
            call.log.add_plan(rolled.plan(table), f"{self._line}: the loop ends", once=rolled)
            for target in rolled.targets(table):
                call.log.save(target)
        saved = [(it, it.copy()) for it in rolled.targets(table)] if rolled.program.may_give_up else []
        try:
            made = rolled(table)
        except (CannotRoll, OverflowError) as error:
            if not saved and rolled.targets(table):
                raise
            for target, before in saved:
                target[...] = before
            if call.trace.loops is not None:
                call.trace.loops[self._line] = f"turn by turn, as {error}"
            return None  # Python's ints are as large as they need be, and its errors are the plain loop's
        for result in (it for it in rolled.program.results if it.memory and it.name in made):
            call.note_made(array := made[result.name])
            if not array.shape:
                call.trace.note_scalar(array)
        return made

    def turn(self) -> None:
        """Between two turns that Python runs. A long loop's turns are pieces, which share a program."""
        self._turns += 1
        if (trace := tracing()) is None or not isinstance(call := trace.runner, OpenCall):
            return
        is_full = len(trace.record) > MAX_NODES // 2
        self._is_long |= is_full or (self._turns > MAX_UNROLLED_TURNS and bool(trace.effects))
        if self._is_long or (trace.flushes and self._turns > 1):
            trace.flush()
            call.stop_if_poor()
