"""What `fn.explain` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rawkern._core.plan import Access, Launch, Plan, View
from rawkern._fusion.planner import Step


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

    @property
    def nbytes(self) -> int:
        return sum(launch.nbytes for launch in self.launches)

    def __repr__(self) -> str:
        rows = [f"{it.name:24} {it.nbytes:>15,} bytes  {it.reason}".rstrip() for it in self.launches]
        return "\n".join(
            [*rows, f"{'in all':24} {self.nbytes:>15,} bytes, and {self.scratch_bytes:,} of scratch"]
        )


def explain(plan: Plan, steps: Sequence[Step]) -> Explanation:
    launches = []
    for at, launch in enumerate(plan.launches, 1):
        step = next(step for step in steps if step.stop >= at)
        if step.stop > at:
            reason = "it prepares the next launch"
        elif step.reason:
            reason = f"{step.line}: {step.reason}" if step.line else step.reason
        else:
            reason = "the next result is made apart"
        launches.append(
            PlannedLaunch(launch.kernel.name, _bytes_moved(launch), reason * (at < len(plan.launches)))
        )
    scratch = (slot for slot in range(plan.operand_count, len(plan.arrays)) if slot not in plan.results)
    return Explanation(launches, sum(plan.arrays[slot].high for slot in scratch))


def _bytes_moved(launch: Launch) -> int:
    uses: dict[tuple[int, bool], set[View]] = {}
    for access in (it for group in launch.arguments for it in group if isinstance(it, Access)):
        uses.setdefault((access.view.slot, access.writes), set()).add(access.view)
    total = 0
    for views in uses.values():
        # Overlapping views move no more than their span. One that stands in for a missing array has no axes.
        span = max(it.offset + it.spec.high for it in views) - min(it.offset + it.spec.low for it in views)
        total += min(span, sum(map(_distinct_bytes, views)))
    return total


def _distinct_bytes(view: View) -> int:
    extents = (extent for extent, stride in zip(view.shape, view.strides, strict=True) if stride)
    return math.prod(extents) * view.dtype.itemsize
