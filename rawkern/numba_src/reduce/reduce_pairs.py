"""A reduction of reductions over all pairs (i, j): distances between points, say, and the nearest of them.

outputs[i] = finish(the states lift(inputs[i, j], inner[i, j]) over j, combined), where inner[i, j] is the
states inner_lift(inputs[i, j, :]), combined.

Algorithm: an all-pairs reduction with register blocking, which never stores the matrix of pairs.

The inputs are small, and come from the caches. A thread owns one result, and every `splits`th j; each split
has its own run of `results` outputs, for another launch to combine. It takes STEPS values of j at once, which
share the loads of the inputs that do not change with j: those whose bit of CHANGING is clear. DEPTH is the
length of the inner reduction, or 0 if that is `depth`. Assumes that WIDTH divides it.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    device,
    int32,
    quotient,
    registers,
    unrolled,
)
from rawkern.numba_src.lib.llvm.operands import values_of
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import element_each, load_each, make_step_of
from rawkern.numba_src.reduce.fold import make_store_results, on_pairs


def build(
    *,
    lift: Function,
    identity: Function,
    append: Function,
    finish: Function,
    inner_lift: Function,
    inner_identity: Function,
    inner_append: Function,
    Inputs: Group,
    States: Group,
    Inner: Group,
    Outputs: Group,
    Index: Type,
    KEPT_RANK: int,
    REDUCED_RANK: int,
    THREADS: int,
    STEPS: int,
    WIDTH: int,
    DEPTH: int,
    CHANGING: int,
    LOADS: str,
    INNER_LOADS: str,
) -> Kernel:
    State, InnerState, INPUTS = values_of(States), values_of(Inner), len(Inputs)
    STARTS = STEPS * INPUTS
    append_states, append_inner = on_pairs(append), on_pairs(inner_append)
    locate_kept, locate_reduced = (make_locate(Index, rank, INPUTS) for rank in (KEPT_RANK, REDUCED_RANK))
    step_of, store_results = make_step_of(Index, INNER_LOADS), make_store_results(finish, Outputs, Index, 1)

    @device
    def fold_vectors(
        inner: Pointer, inputs: Group, starts: Pointer, steps: Pointer, at: int, scalars: Group
    ) -> None:
        offsets = registers(Index, INPUTS)
        for s in unrolled(STEPS):
            for k in unrolled(INPUTS):
                offsets[k] = starts[s * INPUTS + k] + at * steps[k]
            packs = load_each(inputs, offsets, steps, WIDTH, INNER_LOADS)
            for i in unrolled(WIDTH):
                inner[s] = append_inner(inner[s], inner_lift(element_each(packs, i), scalars))

    @cuda.jit(launch_bounds=(THREADS, 4))
    def reduce_pairs(
        inputs: Group,
        outputs: Group,
        scalars: Group,
        kept: Group,
        reduced: Group,
        along: Group,
        results: int,
        count: int,
        splits: int,
        depth: int,
    ) -> None:
        thread = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        split = quotient(Index, thread, results)
        if split >= splits:
            return
        bases, steps, offsets = registers(Index, INPUTS), registers(Index, INPUTS), registers(Index, INPUTS)
        locate_kept(Index(thread - split * results), kept, bases)
        for k in unrolled(INPUTS):
            steps[k] = step_of(k, along[k])

        starts, inner, state = registers(Index, STARTS), registers(InnerState, STEPS), registers(State, 1)
        state[0], index = identity((), scalars), split
        while index < count:
            # Find the pairs. Past the end, the last stands in.
            for s in unrolled(STEPS):
                locate_reduced(min(Index(index + s * splits), Index(count - 1)), reduced, offsets)
                for k in unrolled(INPUTS):
                    starts[s * INPUTS + k] = bases[k] + offsets[k] * (CHANGING >> k & 1)
                inner[s] = inner_identity((), scalars)

            # Reduce within each pair.
            for vector in unrolled(DEPTH // WIDTH):
                fold_vectors(inner, inputs, starts, steps, int32(vector * WIDTH), scalars)
            at = int32(0)
            while DEPTH == 0 and at < depth:
                fold_vectors(inner, inputs, starts, steps, at, scalars)
                at = int32(at + WIDTH)

            # Fold the iteration's pairs.
            partial = state[0]
            for s in unrolled(STEPS):
                packs = load_each(inputs, advance(starts, s * INPUTS), steps, 1, LOADS)
                pair = lift(element_each(packs, 0) + inner[s], scalars)
                longer = append_states(partial, pair) if s > 0 else pair
                if s == 0 or Index(index + s * splits) < count:
                    partial = longer
            state[0] = append_states(state[0], partial)
            index = Index(index + STEPS * splits)
        store_results(outputs, thread, state, scalars)

    return reduce_pairs
