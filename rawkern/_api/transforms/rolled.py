"""Launching the kernel of a rolled loop, and handing its results back to Python."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rawkern._api.interop.transfer import allocate, asnumpy
from rawkern._api.numpy.creation import zeros
from rawkern._array import Array
from rawkern._binding import Run
from rawkern._core.dtypes import FLOAT64, INT64, UINT8
from rawkern._core.plan import Plan, real_views
from rawkern._core.spec import ArraySpec, array_spec
from rawkern._dispatch import bind, start_plan
from rawkern._loops.expressions import Expr, interval
from rawkern._loops.host import Table
from rawkern._loops.launches import add_launch
from rawkern._loops.program import CONTROL_WORDS, LAST_RESULT, MADE, REPORTED, STOP, LoopProgram, Result
from rawkern._loops.statements import Memory
from rawkern._plan.builder import reads, writes
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._scalar.graph import to_word

LONG_NS = 50_000_000  # the host watches a loop that may take longer, so that Ctrl-C can end it


class Rolled:
    def __init__(self, program: LoopProgram, turns: Expr | None) -> None:
        self._turns = turns
        self.program, self._device = program, get_device(program.device)
        self._run: Run | None = None
        self._made = [it.memory for it in program.results if it.memory]
        self.reports = bool(program.errors) or any(it.words or it.flag for it in program.results)

    def is_long(self, table: Table) -> bool:
        growth = (max(interval(count, table)[1] / then, 1) for count, then in self.program.counts.items())
        return self.program.time * math.prod(growth) > LONG_NS

    def _most_turns(self, table: Table) -> int:
        return max(
            (interval(it, table)[1] for it in (*self.program.counts, self._turns) if it and it.is_on_host),
            default=0,
        )

    def targets(self, table: Table) -> list[Array]:
        """The arrays from outside that it may change."""
        return [table[it.slot] for it in self.program.written if it.slot is not None and it.slot != MADE]

    def plan(self, table: Table) -> Plan:
        program, index = self.program, self._device.info.index

        def spec_of(memory: Memory) -> ArraySpec:
            if memory.slot is not None and memory.slot != MADE:
                return table[memory.slot]._spec
            return array_spec(
                self._shape(memory, table) if memory in self._made else (), memory.dtype, device=index
            )

        scratch = array_spec((interval(program.scratch_bytes, table)[1],), UINT8, device=index)
        builder = start_plan([*map(spec_of, program.memories), array_spec((), INT64, device=index), scratch])
        changed = [it in program.written for it in program.memories] + [True, True]
        pointers = [
            (writes if it else reads)(real_views(view)[0])
            for it, view in zip(changed, builder.operands, strict=True)
        ]
        add_launch(builder, program.text, program.geometry, pointers, range(len(program.words)))
        return builder.finish(())

    @staticmethod
    def _shape(memory: Memory, table: Table) -> tuple[int, ...]:
        return tuple([interval(it, table)[1] for it in memory.shape])

    def __call__(self, table: Table) -> dict[str, Any]:
        """Run the loop. Returns the variables that it has set, of those that may be read later."""
        program, device = self.program, self._device
        if device.simulated:  # which limits a loop's turns as it does an array's elements
            (launch,), turns = self.plan(table).launches, self._most_turns(table)
            device.load(dataclasses.replace(launch, work=max(launch.work, turns)), launch.backend)
        self._run = self._run or bind(device, self.plan(table), False)
        with device.activate():
            state = ordering.current_state(device)
            spare = [] if state.capturing else vars(state).setdefault("spare_controls", [])
            control = spare.pop() if spare else zeros(CONTROL_WORDS, INT64)
            made = {it: allocate(self._shape(it, table), it.dtype) for it in self._made}
            size = interval(program.scratch_bytes, table)[1]
            arrays = [made.get(it, control) if it.slot == MADE else table[it.slot] for it in program.memories]  # type: ignore[index]
            often = 63 if device.simulated else -1  # a mask for how often to poll, as the simulator is slow
            words = [
                it & often if isinstance(it, int) else to_word(table[it.data], it.dtype)
                for it in program.words
            ]
            self._run(*arrays, control, allocate((size,), UINT8) if size else control, words)
            if not state.capturing and self.is_long(table):
                _watch(state, control)
            told = asnumpy(control[: LAST_RESULT + 1]) if self.reports else None
        if told is not None and told[STOP]:
            kind, message = program.errors[told[STOP] - 1]
            raise kind(message.format(told[REPORTED]))
        spare.append(control)
        results = (it for it in program.results if it.flag is None or told[it.flag])  # type: ignore[index]
        return {it.name: made[it.memory] if it.memory else _told(it, told, table) for it in results}


def _told(result: Result, words: Any, table: Table) -> Any:
    if result.is_swapped:
        return table[words[result.words[0]]]
    kind = result.kind
    dtype = np.dtype(kind)
    parts = (words.view(FLOAT64) if dtype.kind not in "iub" else words)[list(result.words)]
    value = parts.view(np.complex128)[0] if dtype.kind == "c" else parts[0]
    return kind(value) if isinstance(kind, type) else value.astype(kind)


def _watch(state: ordering.StreamState, control: Array) -> None:
    """Wait for the stream on another thread, so that a signal can end the wait, and then the kernel."""
    device, done = state.device, state.device.event_type()
    done.record(state.stream)

    def wait() -> None:
        with device.activate():
            done.synchronize()

    with ThreadPoolExecutor(1) as other:
        try:
            other.submit(wait).result()
        except BaseException:
            device.store_now(control._address + 8 * STOP, np.array([-1], INT64))
            raise
