"""A reduction of each column, where memory runs across the columns.

outputs[column] = finish(the states lift(inputs[:, column]), combined).

Algorithm: a coalesced column reduction: serial in each thread, then by warp shuffles and shared memory.

A group of 2^lane_bits threads owns WIDTH neighbouring columns, and neighbouring threads belong to
neighbouring groups. On each iteration a lane loads STEPS vectors, a group's height apart, and folds them
before it adds them to its running states. The grid's y splits a column into shares; each then has its own run
of `results` outputs, for another launch to combine. Each input is read once. Assumes that WIDTH divides the
fastest kept extent.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Function, Group, Kernel, Type, carve, int32, registers, uint8, unrolled
from rawkern.numba_src.lib.block_reduce import make_combine_column
from rawkern.numba_src.lib.llvm.operands import element_each, packs_of, values_of
from rawkern.numba_src.lib.offset_calculator import STRIDES_AT, make_locate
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
) -> Kernel:
    State, Loaded = values_of(States), packs_of(Inputs, WIDTH)
    INPUTS, SLOT_BYTES, THREAD_BITS = len(Inputs), THREADS * state_bytes(States), THREADS.bit_length() - 1
    append_states = on_pairs(append)
    locate = make_locate(Index, KEPT_RANK, INPUTS)
    load_at = make_load_at(Index, INPUTS, WIDTH, REDUCED_RANK, LOADS)
    combine_column = make_combine_column(on_pairs(combine), THREADS)
    store_results = make_store_results(finish, Outputs, Index, WIDTH)

    @cuda.jit(launch_bounds=THREADS)
    def reduce_columns(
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
        slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, State)
        lanes, across = int32(1 << lane_bits), int32(THREADS >> lane_bits)
        lane = int32(cuda.threadIdx.x << lane_bits >> THREAD_BITS)
        column = Index((cuda.blockIdx.x * across + (cuda.threadIdx.x & (across - 1))) * WIDTH)

        # Find the columns. A group past the last one has an empty share.
        bases, steps, states = registers(Index, INPUTS), registers(Index, INPUTS), registers(State, WIDTH)
        locate(column, kept, bases)
        for k in unrolled(INPUTS):
            steps[k] = kept[STRIDES_AT + k]
        for i in unrolled(WIDTH):
            states[i] = identity((), scalars)
        start = Index(cuda.blockIdx.y * share)
        stop = Index(start + min(share, Index(count - start)) if column < results else 0)

        loaded, partial = registers(Loaded, STEPS), registers(State, WIDTH)
        index = Index(start + lane)
        while index < stop:
            # Load.
            for s in unrolled(STEPS):
                at = Index(index + s * lanes)
                if s == 0 or at < stop:
                    loaded[s] = load_at(inputs, bases, reduced, at, steps)

            # Fold the iteration's elements of each column.
            for s in unrolled(STEPS):
                if s > 0 and Index(index + s * lanes) >= stop:
                    break
                for i in unrolled(WIDTH):
                    element = lift(element_each(loaded[s], i), scalars)
                    partial[i] = append_states(partial[i], element) if s > 0 else element
            for i in unrolled(WIDTH):
                states[i] = append_states(states[i], partial[i])
            index = Index(index + STEPS * lanes)

        # Combine the lanes, and store.
        for i in unrolled(WIDTH):
            states[i] = combine_column(states[i], slots, across)
        if lane == 0 and column < results:
            store_results(outputs, cuda.blockIdx.y * results + column, states, scalars)

    return reduce_columns
