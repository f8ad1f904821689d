"""What `fn.explain` returns."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rawkern._api.transforms.programs import Programs, plan_of
from rawkern._array import Array
from rawkern._core.options import current_options
from rawkern._core.plan import Plan
from rawkern._core.spec import ArraySpec
from rawkern._dispatch import start_plan
from rawkern._fusion.costs import bytes_moved
from rawkern._fusion.planner import Step
from rawkern._graph.pieces import Pieces
from rawkern._graph.trace import GraphTrace
from rawkern._plan.buffers import share_buffers
from rawkern._scalar.program import run_traced


@dataclass(frozen=True)
class PlannedLaunch:
    name: str  # of the kernel
    nbytes: int  # what it reads and writes, each element counted once
    reason: str  # why the function does not end with it, or "" for the last


@dataclass(frozen=True)
class Explanation:
    """The launches of one call of a fused function. Printing it gives a table."""

    launches: list[PlannedLaunch]
    scratch_bytes: int  # what the call allocates besides its results
    python_reason: str  # why the function's Python runs on each call, or "" if it does not
    loops: list[str] = field(default_factory=list)  # for each loop, its line and how it runs
    waits: list[str] = field(default_factory=list)  # the lines at which the host waits for a value

    @property
    def nbytes(self) -> int:
        return sum(launch.nbytes for launch in self.launches)

    def __repr__(self) -> str:
        rows = [f"{it.name:24} {it.nbytes:>15,} bytes  {it.reason}".rstrip() for it in self.launches]
        rows.append(f"{'in all':24} {self.nbytes:>15,} bytes, and {self.scratch_bytes:,} of scratch")
        rows += [f"The loop at {it}" for it in self.loops] + [f"The host waits at {it}" for it in self.waits]
        if self.python_reason:
            rows.append(f"The Python runs on each call: {self.python_reason}")
        return "\n".join(rows)


class Log:
    """Gathers an Explanation as a call goes along. A piece that is launched many times is listed once."""

    def __init__(self, programs: Programs) -> None:
        self._programs, self._launches, self._scratch = programs, list[PlannedLaunch](), 0
        self._listed: set[Hashable] = set()
        self._saved: dict[Hashable, tuple[Array, Array]] = {}
        self.waits: dict[str, None] = {}

    def explanation(self, trace: GraphTrace, python_reason: str) -> Explanation:
        launches = self._launches[:-1] + [replace(it, reason="") for it in self._launches[-1:]]
        loops = [f"{line}: {how}" for line, how in (trace.loops or {}).items()]
        return Explanation(launches, self._scratch, python_reason, loops, list(self.waits))

    def add(
        self,
        trace: GraphTrace,
        results: tuple[int, ...],
        outs: tuple[ArraySpec | None, ...],
        escaped: tuple[int, ...],
        seen: Sequence[Any],
        end: str = "the next result is made apart",
    ) -> None:
        """List the launches of a record. `end` is why they stop."""
        key = (*trace.record, *(trace.lines or {}).values(), results, escaped)
        if key in self._listed:
            return
        self._listed.add(key)
        if not trace.effects:
            graph = self._programs.graph_of(trace, results, outs, escaped, seen)
            fused = plan_of(graph, current_options())
            self.add_plan(fused.plan, end, fused.steps)
            return
        for piece in Pieces(trace.graph(results, outs, escaped), trace.effects).pieces:
            why = f"{piece.line}: a store ends the piece" if piece.line else end
            if piece.call:
                builder = start_plan([it.spec for it in piece.inputs])
                self.add_plan(builder.finish(piece.call.op.plan(builder, piece.call.settings)[0]), why)
            else:
                self.add(piece.traced(trace), piece.results, piece.outs, piece.escaped, seen, why)

    def add_plan(self, plan: Plan, end: str, steps: Sequence[Step] = (), *, once: Hashable = None) -> None:
        """Of the plans that have the same `once`, only the first is listed."""
        if once in self._listed:
            return
        self._listed |= {once} - {None}
        for at, launch in enumerate(plan.launches, 1):
            step = next((step for step in steps if step.stop >= at), None)
            if at == len(plan.launches):
                reason = end
            elif step is None or step.stop > at:
                reason = "it prepares the next launch"
            elif step.reason:
                reason = f"{step.line}: {step.reason}" if step.line else step.reason
            else:
                reason = "the next result is made apart"
            self._launches.append(PlannedLaunch(launch.kernel.name, bytes_moved(launch), reason))
        plan = share_buffers(plan)
        scratch = (slot for slot in range(plan.operand_count, len(plan.arrays)) if slot not in plan.results)
        self._scratch = max(self._scratch, sum(plan.arrays[slot].high for slot in scratch))

    def save(self, x: Array) -> None:
        """Called before `x` is changed."""
        if (key := (x._address, x._spec)) not in self._saved and x._spec.writeable:
            self._saved[key] = x, run_traced(None, x.copy, (), {})

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """At the end, put back what has been saved."""
        try:
            yield
        finally:
            for x, saved in reversed(self._saved.values()):
                x[...] = saved
