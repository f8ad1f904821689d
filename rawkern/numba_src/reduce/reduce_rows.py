"""A reduction of each row, where memory runs along the rows.

outputs[row] = finish(the states lift(inputs[row, :]), combined).

Algorithm: a tree reduction: serial in each thread, then by warp shuffles and shared memory.

A group of 2^lane_bits neighbouring threads owns ROWS rows, which interleave with those of the other groups.
On each iteration a lane loads STEPS vectors of each, a group's width apart, and folds them before it adds
them to its running state, which keeps chains of roundings short. The grid's y splits a row into shares; each
then has its own run of `results` outputs, for another launch to combine. Or the blocks of a CLUSTER take a
share each, and combine them through distributed shared memory; then a group is a whole block. Each input is
read once. Assumes that WIDTH divides the fastest reduced extent, unless RAGGED. Then there is one reduced
axis, ROWS is 1, and the first input alone is read in vectors.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Type,
    advance,
    carve,
    cluster_dims,
    int32,
    registers,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row, sync_cluster
from rawkern.numba_src.lib.llvm.operands import element_each, packs_of, values_of
from rawkern.numba_src.lib.offset_calculator import STRIDES_AT, make_locate
from rawkern.numba_src.lib.row import element_number, end_index, make_split_row
from rawkern.numba_src.reduce.fold import make_load_at, make_store_results, on_pairs, state_bytes


def build(
    *,
    lift: Function,
    identity: Function,
    append: Function,
    combine: Function,
    finish: Function,
    Inputs: Group,
    States: Group,
    Outputs: Group,
    Index: Type,
    KEPT_RANK: int,
    REDUCED_RANK: int,
    THREADS: int,
    STEPS: int,
    WIDTH: int,
    LOADS: str,
    ROWS: int,
    RAGGED: bool,
    CLUSTER: int,
) -> Kernel:
    State, Loaded = values_of(States), packs_of(Inputs, WIDTH)
    INPUTS, WARPS = len(Inputs), THREADS // WARP
    BASES, VECTORS, SLOT_BYTES = ROWS * INPUTS, STEPS * ROWS, ROWS * WARPS * CLUSTER * state_bytes(States)
    append_states, combine_states = on_pairs(append), on_pairs(combine)
    locate = make_locate(Index, KEPT_RANK, INPUTS)
    split_row = make_split_row(Index, WIDTH, RAGGED * WIDTH)
    load_at, load_end = (make_load_at(Index, INPUTS, width, REDUCED_RANK, LOADS) for width in (WIDTH, 1))
    combine_row = make_combine_row(combine_states, CLUSTER)
    store_results = make_store_results(finish, Outputs, Index, 1)

    @cuda.jit(launch_bounds=THREADS)
    def reduce_rows(
        inputs: Group,
        outputs: Group,
        scalars: Group,
        kept: Group,
        reduced: Group,
        results: int,
        count: int,
        share: int,
        lane_bits: int,
    ) -> None:
        cluster_dims(CLUSTER)
        slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, State)
        lanes, groups = int32(1 << lane_bits), int32(THREADS >> lane_bits)
        lane = int32(cuda.threadIdx.x & (lanes - 1))
        first_row = Index(cuda.blockIdx.x // CLUSTER * ROWS * groups + (cuda.threadIdx.x >> lane_bits))
        part = int32(cuda.blockIdx.x % CLUSTER if CLUSTER > 1 else cuda.blockIdx.y)  # which share
        if CLUSTER > 1:
            sync_cluster()

        # Find the rows. A group past the last row repeats it, and stores nothing.
        bases, steps, states = registers(Index, BASES), registers(Index, INPUTS), registers(State, ROWS)
        for r in unrolled(ROWS):
            locate(min(Index(first_row + r * groups), Index(results - 1)), kept, advance(bases, r * INPUTS))
            states[r] = identity((), scalars)
        for k in unrolled(INPUTS):
            steps[k] = reduced[STRIDES_AT + k]
        head, body = split_row(element_number(inputs[0]) + bases[0], count)
        start = Index(part * share)
        stop = Index(head + start + min(share, Index(body - start)))

        loaded, partial = registers(Loaded, VECTORS), registers(State, ROWS)
        index, apart = Index(head + start + lane * WIDTH), int32(lanes * WIDTH)
        while index < stop:
            # Load.
            for s in unrolled(STEPS):
                for r in unrolled(ROWS):
                    at = Index(index + s * apart)
                    if s == 0 or at < stop:
                        loaded[s * ROWS + r] = load_at(inputs, advance(bases, r * INPUTS), reduced, at, steps)

            # Fold each vector, then the iteration's vectors.
            for s in unrolled(STEPS):
                if s > 0 and Index(index + s * apart) >= stop:
                    break
                for r in unrolled(ROWS):
                    packs = loaded[s * ROWS + r]
                    vector = lift(element_each(packs, 0), scalars)
                    for i in unrolled(WIDTH - 1):
                        vector = append_states(vector, lift(element_each(packs, i + 1), scalars))
                    partial[r] = append_states(partial[r], vector) if s > 0 else vector
            for r in unrolled(ROWS):
                states[r] = append_states(states[r], partial[r])
            index = Index(index + STEPS * apart)

        # The first share takes the row's ends.
        if RAGGED and part == 0:
            index = Index(lane)
            while index < count - body:
                end = load_end(inputs, bases, reduced, end_index(index, head, body), steps)
                states[0] = combine_states(states[0], lift(element_each(end, 0), scalars))
                index = Index(index + lanes)

        # Combine the lanes, and store.
        for r in unrolled(ROWS):
            states[r] = combine_row(states[r], advance(slots, r * WARPS), lanes)
            row = Index(first_row + r * groups)
            if lane == 0 and row < results and cuda.blockIdx.x % CLUSTER == 0:
                store_results(outputs, cuda.blockIdx.y * results + row, advance(states, r), scalars)

    return reduce_rows
