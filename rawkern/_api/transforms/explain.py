"""What `fn.explain` returns."""

from dataclasses import dataclass

from rawkern._fusion.buffers import share_buffers
from rawkern._fusion.costs import bytes_moved
from rawkern._fusion.passes import FusedPlan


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

    @property
    def nbytes(self) -> int:
        return sum(launch.nbytes for launch in self.launches)

    def __repr__(self) -> str:
        rows = [f"{it.name:24} {it.nbytes:>15,} bytes  {it.reason}".rstrip() for it in self.launches]
        rows.append(f"{'in all':24} {self.nbytes:>15,} bytes, and {self.scratch_bytes:,} of scratch")
        if self.python_reason:
            rows.append(f"The Python runs on each call: {self.python_reason}")
        return "\n".join(rows)


def explain(fused: FusedPlan, python_reason: str) -> Explanation:
    launches = []
    for at, launch in enumerate(fused.plan.launches, 1):
        step = next(step for step in fused.steps if step.stop >= at)
        if step.stop > at:
            reason = "it prepares the next launch"
        elif step.reason:
            reason = f"{step.line}: {step.reason}" if step.line else step.reason
        else:
            reason = "the next result is made apart"
        is_last = at == len(fused.plan.launches)
        launches.append(PlannedLaunch(launch.kernel.name, bytes_moved(launch), "" if is_last else reason))
    plan = share_buffers(fused.plan)
    scratch = (slot for slot in range(plan.operand_count, len(plan.arrays)) if slot not in plan.results)
    return Explanation(launches, sum(plan.arrays[slot].high for slot in scratch), python_reason)
