"""From a program's statements to a launch: the geometry that suits it, and the kernel's parameters."""

from collections.abc import Sequence

from rawkern._backends.loop import LoopKernel
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import part_of
from rawkern._core.plan import Access, Word
from rawkern._loops.barriers import Barriers
from rawkern._loops.proofs import Prover
from rawkern._loops.statements import Check, If, Loop, Statement, holds
from rawkern._loops.teams import Geometry, Schedule, Team, geometries
from rawkern._plan.builder import PlanBuilder


def scheduled(block: Sequence[Statement], device: DeviceInfo, prover: Prover, spare_bytes: int) -> Barriers:
    """The fastest valid schedule, with its barriers. Small teams' temporaries may take `spare_bytes`."""
    schedules = [Schedule(block, it, device, prover.table, spare_bytes) for it in geometries(device)]
    each = (Barriers(block, it, prover) for it in sorted(schedules, key=lambda it: it.time))
    return next(it for it in each if not it.schedule.geometry.is_loose or _needs_no_wait(block, it))


def _needs_no_wait(block: Sequence[Statement], barriers: Barriers) -> bool:
    """Whether a grid's blocks can run a program without waiting for each other."""
    if any(team is Team.GRID for _, team in barriers.before) or holds(block[:-1], Check):
        return False
    if holds([it for it in block if isinstance(it, If)], Loop):
        return False
    return all(barriers.schedule.deals[it, Team.GRID] for it in block if isinstance(it, Loop))


def add_launch(
    plan: PlanBuilder, text: str, geometry: Geometry, pointers: Sequence[Access], words: Sequence[int]
) -> None:
    """`pointers` are the program's arrays, its control block and its scratch. `words` are the call's."""
    dtypes = tuple(part_of(it.view.dtype) for it in pointers[:-2])
    plan.launch(
        "loop_program",
        {},
        {str(at): it for at, it in enumerate((*pointers, list(map(Word, words))))},  # type: ignore[misc]
        grid=geometry.blocks,
        threads=geometry.threads,
        work=max(it.view.spec.size for it in pointers[:-1]),
        source=LoopKernel(text, dtypes, len(words), geometry.launch_bounds),
        is_cooperative=geometry.sync == "cooperative",
    )
