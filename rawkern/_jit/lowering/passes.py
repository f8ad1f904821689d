"""The passes in their order, and the choice of stages."""

from rawkern._jit.formulas import reachable
from rawkern._jit.lowering.barriers import Barriers, with_atomics_ordered
from rawkern._jit.lowering.draft import Draft, Target, TooLarge
from rawkern._jit.lowering.memory import allocate, check_registers
from rawkern._jit.lowering.pipelining import pipelined
from rawkern._jit.lowering.placing import placed
from rawkern._jit.lowering.products import Products
from rawkern._jit.lowering.simplify import imported, needed, with_addends_folded
from rawkern._jit.lowering.threads import choose_threads
from rawkern._jit.program import BlockProgram, terms_in, walk
from rawkern._jit.values import BlockTrace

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
    draft.threads = target.threads or choose_threads(draft, statements)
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
