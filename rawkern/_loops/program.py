"""From a Python loop and the values around it to a kernel, with all that the host needs to launch it."""

import ast
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from rawkern._core.dtypes import FLOAT64, INT64
from rawkern._loops.evaluation import Frame
from rawkern._loops.expressions import Expr, Param, as_index, converted, interval
from rawkern._loops.host import GLOBALS, CannotRoll, Changes, Steps, Table
from rawkern._loops.launches import scheduled
from rawkern._loops.loop_reader import Again, LoopReader, Turns
from rawkern._loops.passes import Optimiser
from rawkern._loops.printer import Printer
from rawkern._loops.statements import (
    Check,
    Declare,
    If,
    Loop,
    Memory,
    Statement,
    Store,
    holds,
    walk,
)
from rawkern._loops.teams import Geometry, Schedule, bytes_of, open_counts
from rawkern._loops.values import Builder, Error, Kind
from rawkern._plan.builder import MAX_PARAMETER_BYTES
from rawkern._python.liveness import Liveness, Names, assigned

# The control block is int64 words, as in `lib/loop`. The first say why the kernel stopped. Results follow.
STOP, REPORTED, FIRST_RESULT, LAST_RESULT, CONTROL_WORDS = 0, 1, 4, 127, 1024
MADE = -1  # the slot of memory that each launch allocates
LARGE = 2**24  # elements in one statement, from which the tuned kernels are faster
LEEWAY = 64  # a parallel loop is scheduled again once its count has changed by this factor
MAX_READINGS = 64


class Result(NamedTuple):
    """A variable that the code after the loop may read."""

    name: str
    kind: Kind
    memory: Memory | None  # a new array, or a NumPy scalar that stays on the device
    words: tuple[
        int, ...
    ] = ()  # or else the parts of a number, or the slot of an array that it has been swapped with
    is_swapped: bool = False
    flag: int | None = None  # the word that says whether any turn has set it


@dataclass
class LoopProgram:
    text: str
    geometry: Geometry
    memories: list[Memory]  # that the kernel takes
    written: set[Memory]
    words: list[Param | int]
    scratch_bytes: Expr
    results: list[Result]
    errors: list[Error]  # empty if no check is left
    may_give_up: bool  # whether one of those left raises CannotRoll
    time: float  # a guess, in nanoseconds. Infinite if a count depends on data.
    counts: dict[Expr, float]  # those that the host works out, with their values for that guess
    description: str
    device: int


class Reading(NamedTuple):
    """What holds for as long as `steps` replay: a program, or the reason that there is none."""

    steps: Steps
    program: LoopProgram | None
    reason: str = ""
    turns: Expr | None = None  # the count of a `for`


class LoopSource(NamedTuple):
    code: CodeType
    node: ast.For | ast.While
    liveness: Liveness


def read_loop(source: LoopSource, table: Table, changes: Changes, device_info: Any, backend: str) -> Reading:
    """`device_info(index)` describes a GPU. The table has its first slots."""
    hints: dict[Hashable, Any] = {}
    for _ in range(MAX_READINGS):
        builder = Builder(table[: GLOBALS + 1], changes)
        builder.steps.guards, reader = builder.prover.guards, LoopReader(builder, hints)
        try:
            turns = _read(reader, source)
            program = _Compiler(reader, turns, device_info).program(backend)
            return Reading(builder.steps, program, turns=turns.loop.counter.count)
        except Again:
            continue
        except CannotRoll as error:
            return Reading(builder.steps, None, f"{builder.line}: " * bool(builder.line) + str(error))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # The plain loop raises this, or else has a form of words that the reader lacks.
            return Reading(builder.steps, None, f"{builder.line}: {type(error).__name__}: {error}")
        finally:
            builder.table.clear()  # its arrays must not wait for the garbage collector
    return Reading(Steps(), None, "the types of its variables do not settle")


def _read(reader: LoopReader, source: LoopSource) -> Turns:
    code, node, liveness = source
    names = assigned(node)
    reader.frames.append(Frame(code, liveness, None, GLOBALS))
    reader.shared_cells = names.intersection(code.co_cellvars)
    rebound = reader.rebound(node)
    if not rebound.issubset((*code.co_varnames, *code.co_cellvars)):
        raise CannotRoll("it sets a variable that is global or nonlocal")
    if rebound & liveness.on_error.get(node, Names()):
        raise CannotRoll("it is inside a `try`, and sets a variable that is read after an error")
    turns = reader.loop(node)
    if reader.builder.errors and rebound & liveness.on_suppressed.get(node, Names()):
        raise CannotRoll("it is inside a `with`, and sets a variable that is read after an error")
    reader.builder.line = ""
    if reader.builder.frozen & reader.builder.written:
        raise CannotRoll("it stores in an array that a variable shows in some turns and not in others")
    if reader.builder.makes_0d and reader.builder.updates_scalar:
        raise CannotRoll("it makes an array with no axes, which `+=` might change")
    if not reader.outside.memories:
        raise CannotRoll("it uses no array")
    assert turns
    return turns


class _Compiler:
    def __init__(self, reader: LoopReader, turns: Turns, device_info: Any) -> None:
        self._reader, self._builder, self._turns = reader, reader.builder, turns
        self._device = device_info(self._builder.table[reader.outside.memories[0].slot]._spec.device)  # type: ignore[index]
        self._controls = {
            it: Memory(it, (as_index(CONTROL_WORDS),), slot=MADE, family=self) for it in (INT64, FLOAT64)
        }
        self._next_word = FIRST_RESULT

    def program(self, backend: str) -> LoopProgram:
        builder, table = self._builder, self._builder.table
        results = [self._result(name) for name in sorted(self._turns.at_exit & self._turns.slots.keys())]
        block = [
            it for it in builder.first + builder.block if not (isinstance(it, Declare) and it.memory.slot)
        ]
        block = Optimiser(builder.prover, builder.ranks).run(block)
        given = sum(interval(bytes_of(it), table)[1] for it in self._reader.outside.memories)
        barriers = scheduled(block, self._device, builder.prover, max(given // 4, 2**16))
        schedule = barriers.schedule
        for loop in (it for it in block if isinstance(it, Loop) and not it.is_parallel):
            # A branch would make the host wait in each turn.
            if not holds(loop.body, If, Check) and _largest(loop.body, schedule) >= LARGE:
                raise CannotRoll("its arrays are large")
        for loop in (it for it in open_counts(block) if it.is_parallel):
            count, planned = loop.count, int(schedule.turns(loop.counter))
            builder.prover.proves(max(planned, LEEWAY) * LEEWAY - count)
            builder.prover.proves(count - planned // LEEWAY if planned > LEEWAY else 0)
        printer = Printer(block, barriers, builder.bounds, backend)
        if 8 * (len(printer.memories) + len(printer.words)) > MAX_PARAMETER_BYTES // 2:
            raise CannotRoll("it uses too many arrays and numbers for one kernel")
        counts = [it.counter.count for it in walk(block) if isinstance(it, Loop)]
        is_bounded = all(it and interval(it, builder.bounds)[1] < math.inf for it in counts)
        return LoopProgram(
            printer.text,
            schedule.geometry,
            printer.memories,
            {root for it in walk(block) if isinstance(it, Store) for root in it.memory.roots},
            printer.words,
            printer.scratch_bytes,
            results,
            builder.errors if holds(block, Check) else [],
            any(
                isinstance(it, Check) and builder.errors[it.error - 1].kind is CannotRoll
                for it in walk(block)
            ),
            schedule.time if is_bounded else math.inf,
            {it.count: schedule.turns(it.counter) for it in open_counts(block)},
            _described(block, schedule.geometry),
            self._device.index,
        )

    def _word(self, part: Expr) -> int:
        """Have the kernel hand a number to the host."""
        if self._next_word > LAST_RESULT:
            raise CannotRoll("it sets too many numbers")
        dtype = FLOAT64 if part.dtype.kind == "f" else INT64
        self._builder.emit(
            Store(self._controls[dtype], (as_index(self._next_word),), (converted(part, dtype),))
        )
        self._next_word += 1
        return self._next_word - 1

    def _result(self, name: str) -> Result:
        slot, builder = self._turns.slots[name], self._builder
        value, memory = slot.value, slot.value.memory
        if memory and slot.is_pointer:
            return Result(
                name, value.kind, None, (self._word(self._reader.merger.shown[memory]),), is_swapped=True
            )
        changes_type = value.is_weak and value.mixed
        if changes_type and name in self._turns.mixed:
            raise CannotRoll(f"{name} may be left as either of two Python types")
        is_sure = name not in self._turns.unsure or (
            not (memory or changes_type) and name in self._turns.entered
        )
        flag = None if is_sure else self._word((self._reader.flags | self._turns.flags)[name])
        if memory in builder.borrowed:
            raise CannotRoll(f"{name} is left as a view, or as another name of an array")
        if memory is None and not value.is_on_device:
            return Result(name, value.kind, None, tuple(map(self._word, value.at(()))), flag=flag)
        if memory is None:
            builder.emit(Store(memory := Memory(value.dtype, ()), (), value.at(())))
        if not all(it.is_on_host for it in value.shape):
            raise CannotRoll(f"the shape of {name} depends on data")
        memory.slot = MADE
        return Result(name, value.kind, memory, flag=flag)


def _largest(block: Sequence[Statement], schedule: Schedule) -> float:
    """The elements of the largest array operation whose shape is the same in every turn."""
    sizes = [1.0]
    for it in block:
        if isinstance(it, If):
            sizes += (_largest(way, schedule) for way in (it.body, it.otherwise))
        elif isinstance(it, Loop) and it.is_parallel:
            is_plain = all(inner.is_parallel for inner in walk([it]) if isinstance(inner, Loop))
            if is_plain and it.counter.count and it.counter.count.is_on_host:
                sizes.append(schedule.turns(it.counter) * _largest(it.body, schedule))
        elif isinstance(it, Loop):
            sizes.append(_largest(it.body, schedule))
    return max(sizes)


def _described(block: Sequence[Statement], geometry: Geometry) -> str:
    in_order = any(isinstance(it, Loop) and not it.is_parallel for it in block)
    grids = {"": "a grid", "cluster": "a cluster", "cooperative": "a cooperative grid"}
    team = ("one thread", "one warp", "one block", grids[geometry.sync])[geometry.team]
    return (
        f"rolled into one kernel, which runs its work {'in order' if in_order else 'in parallel'} on {team}"
    )
