"""The passes in their order, and the choice of threads and stages."""

from collections.abc import Iterable

from rawkern._core.device import WARP
from rawkern._core.dtypes import INTEGERS
from rawkern._jit.formulas import reachable
from rawkern._jit.layout import size_of
from rawkern._jit.lowering.alignment import Vectors
from rawkern._jit.lowering.barriers import Barriers, with_atomics_ordered
from rawkern._jit.lowering.draft import Draft, Target, TooLarge
from rawkern._jit.lowering.memory import allocate, check_registers
from rawkern._jit.lowering.pipelining import pipelined
from rawkern._jit.lowering.placing import placed, run_for
from rawkern._jit.lowering.products import Products, threads_for
from rawkern._jit.lowering.simplify import imported, needed, with_addends_folded
from rawkern._jit.program import BlockProgram, Statement, Statements, terms_in, walk
from rawkern._jit.values import BlockTrace

USUAL_THREADS, MAX_THREADS = 128, 1024
MAX_SWEEPING_THREADS = 512  # with more, an SM has one program, and idles at its barriers
# The elements of the largest block that a thread aims for. A reduction's cost goes by threads.
PER_THREAD, PER_REDUCING_THREAD, PER_TILE_THREAD = 8, 16, 64
USUAL_STAGES = 4


def lower(trace: BlockTrace, target: Target) -> BlockProgram:
    """Unless the user has chosen, loops get as many stages as fit."""
    for stages in range(USUAL_STAGES, 1, -1) if target.stages is None else ():
        try:
            return _lower(trace, target, stages)
        except TooLarge:
            continue
    return _lower(trace, target, target.stages or 1)


def _lower(trace: BlockTrace, target: Target, stages: int) -> BlockProgram:
    draft = Draft(trace.variables, target)
    statements = needed(draft, imported(draft, trace.listed, tuple(trace.statements)))
    statements = with_addends_folded(draft, with_atomics_ordered(draft, statements))
    draft.threads = target.threads or _threads(draft, statements)
    statements = Products(draft, statements).planned()
    statements = placed(draft, needed(draft, pipelined(draft, needed(draft, statements), stages)))
    check_registers(draft, statements)
    shared_bytes = allocate(draft, statements)
    statements = Barriers(draft, statements).inserted(statements, set())
    nodes = (draft.listed[it] for it in reachable(draft.listed, terms_in(statements)))
    return BlockProgram(
        tuple(dtype for dtype, _ in target.arrays),
        tuple(sorted({(it.descriptor, it.rounds) for it in walk(statements) if it.op == "box"})),
        tuple(sorted(it.value for it in nodes if it.op == "scalar")),
        tuple(draft.listed),
        tuple(draft.variables),
        statements,
        tuple(draft.rings),
        draft.threads,
        shared_bytes,
    )


def long_bounds(trace: BlockTrace) -> dict[int, int]:
    """The words whose size matters to the choice of threads, and the value from which each is long."""
    loops = [it for it in walk(trace.statements) if it.op == "loop"]
    if not _reduces(trace.statements) or _reduces(loops):
        return {}
    nodes = (trace.listed[at] for at in reachable(trace.listed, (it.terms[0] for it in loops)))
    least = 2 * max(size_of(it.shape) for it in walk(trace.statements))
    return {it.value: least for it in nodes if it.op == "scalar" and it.dtype in INTEGERS}


def _reduces(statements: Iterable[Statement]) -> bool:
    return any(it.op in ("reduce", "scan") and size_of(it.shape) > 1 for it in walk(statements))


def _threads(draft: Draft, statements: Statements) -> int:
    listed = list(walk(statements))
    if dots := [it for it in listed if it.op == "dot"]:
        return threads_for(dots)
    shape = max((it.shape for it in listed), key=size_of, default=(1, 1))
    size, run = size_of(shape), run_for(draft, Vectors(draft, statements), listed, shape, 1)
    aim = size // max(PER_REDUCING_THREAD if _reduces(statements) else PER_THREAD, run)
    if any(it.is_long for it in draft.target.words):
        # Loops that sweep a row in several turns give a thread enough for each reduction.
        aim = max(aim, min(size // max(PER_THREAD, run), MAX_SWEEPING_THREADS))
    # A tile's threads hold its addresses and masks too, so they get more registers each.
    most = MAX_THREADS if 1 in shape else max(size // PER_TILE_THREAD, 2 * USUAL_THREADS)
    return min(max(aim, min(USUAL_THREADS, size // run), WARP), most, MAX_THREADS)
