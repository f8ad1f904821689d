"""outputs[row, :] = finish(inputs[row, :], the states of several reductions of the row), in one pass.

Algorithm: a persistent reduction, in which a row stays in registers through several fused passes.

A group of LANES neighbouring threads, or a CLUSTER of blocks, holds a row of the inputs that HELD names in
registers. A lane owns VECTORS vectors, a group's width apart. Each pass lifts the row's elements to states
and combines them, and may use the states of the passes before it. The inputs that LOADS names are loaded
last. ROW_STORES names the outputs that have one result for each row. With REPACK, only the loaded words stay
in registers between passes, and what was made of them is made again. Assumes that WIDTH divides the rows.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    cluster_dims,
    device,
    int32,
    registers,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row, sync_cluster
from rawkern.numba_src.lib.llvm.operands import either_each, pack_each, values_of
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import element_each, load_each, make_step_of, packs_of, store_each
from rawkern.numba_src.lib.row import keep_packed
from rawkern.numba_src.reduce.fold import on_pairs, state_bytes


def build(
    *,
    lift: Group,
    identity: Group,
    append: Group,
    combine: Group,
    States: Group,
    finish: Function,
    Inputs: Group,
    Outputs: Group,
    Index: Type,
    RANK: int,
    THREADS: int,
    BLOCKS: int,
    LANES: int,
    CLUSTER: int,
    VECTORS: int,
    WIDTH: int,
    REPACK: bool,
    HELD: str,
    LOADS: str,
    STORES: str,
    ROW_STORES: str,
) -> Kernel:
    INPUTS, ARRAYS = len(Inputs), len(Inputs) + len(Outputs)
    APART, SLOTS = LANES * CLUSTER * WIDTH, THREADS // WARP * CLUSTER
    Held, Results = packs_of(Inputs, WIDTH), values_of(Outputs)
    locate = make_locate(Index, RANK, ARRAYS)
    step_of = make_step_of(Index, HELD.rstrip("-") + LOADS.lstrip("-") + STORES)

    def make_run_passes(PASS: int) -> Function:
        """Run the reduction passes from PASS on, and return all the states.

        `known` is the states so far. `left` is the elements from the lane's first on.
        """
        if len(States) == PASS:
            return device(lambda held, left, known, scalars: known)
        State, SLOT_BYTES = values_of(States[PASS]), SLOTS * state_bytes(States[PASS])
        lift_one, no_state, append_states = lift[PASS], identity[PASS], on_pairs(append[PASS])
        combine_row, run_later = make_combine_row(on_pairs(combine[PASS]), CLUSTER), make_run_passes(PASS + 1)

        @device
        def run_passes(held: Pointer, left: int, known: Group, scalars: Group) -> Group:
            slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, State)
            state = no_state((), scalars)
            for v in unrolled(VECTORS):
                vector = lift_one(element_each(held[v], 0) + known, scalars)
                for i in unrolled(WIDTH - 1):
                    vector = append_states(vector, lift_one(element_each(held[v], i + 1) + known, scalars))
                if v > 0:
                    vector = append_states(state, vector)
                if v < VECTORS - 1 or v * APART < left:
                    state = vector
                if REPACK:
                    held[v] = keep_packed(held[v])
            return run_later(held, left, known + combine_row(state, slots, int32(LANES)), scalars)

        return run_passes

    run_passes = make_run_passes(0)

    @device
    def find_vector(
        v: int, first: int, count: int, starts: Pointer, steps: Pointer, offsets: Pointer
    ) -> None:
        at = int32(first + v * APART)
        if v == VECTORS - 1:
            at = min(at, int32(count - WIDTH))
        for k in unrolled(ARRAYS):
            offsets[k] = starts[k] + at * steps[k]

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def row_program(
        inputs: Group, outputs: Group, scalars: Group, offset_calc: Group, along: Group, rows: int, count: int
    ) -> None:
        cluster_dims(CLUSTER)
        first = int32((cuda.blockIdx.x % CLUSTER * LANES + cuda.threadIdx.x % LANES) * WIDTH)
        row = Index(cuda.blockIdx.x // CLUSTER * (THREADS // LANES) + cuda.threadIdx.x // LANES)

        # Load. A group past the last row repeats it, and so does a lane past the last vector.
        starts, steps, offsets = registers(Index, ARRAYS), registers(Index, ARRAYS), registers(Index, ARRAYS)
        locate(min(row, Index(rows - 1)), offset_calc, starts)
        for k in unrolled(ARRAYS):
            steps[k] = step_of(k, along[k])
        held = registers(Held, VECTORS)
        for v in unrolled(VECTORS):
            find_vector(v, first, count, starts, steps, offsets)
            held[v] = load_each(inputs, offsets, steps, WIDTH, HELD)
        if CLUSTER > 1:
            sync_cluster()

        # Reduce.
        known = run_passes(held, int32(count - first), (), scalars)

        # Finish and store.
        if row >= rows:
            return
        results = registers(Results, WIDTH)
        for v in unrolled(VECTORS):
            if v == VECTORS - 1 and first + v * APART >= count:
                return
            find_vector(v, first, count, starts, steps, offsets)
            loaded = either_each(held[v], load_each(inputs, offsets, steps, WIDTH, LOADS), HELD)
            for i in unrolled(WIDTH):
                results[i] = finish(element_each(loaded, i) + known, scalars)
            packs = pack_each(outputs, results, WIDTH)
            store_each(outputs, advance(offsets, INPUTS), advance(steps, INPUTS), packs, STORES)
            if v == 0 and first == 0:
                store_each(outputs, advance(offsets, INPUTS), advance(steps, INPUTS), packs, ROW_STORES)

    return row_program
