"""outputs[i] = function(inputs[i], scalars), over operands of any strides.

Algorithm: a vectorized elementwise loop, with one tile for each block.

A block owns THREADS * UNROLL * WIDTH neighbouring elements, and a thread UNROLL vectors of them, a
block's width apart. Each operand moves once, and all of a thread's loads start before its first
store. Assumes that WIDTH divides the fastest extent whenever there is more than one axis.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Function, Group, Kernel, Type, advance, registers, unrolled
from rawkern.numba_src.lib.offset_calculator import STRIDES_AT, make_locate
from rawkern.numba_src.lib.operands import load_each, make_apply, packs_of, store_each


def build(
    *,
    function: Function,
    Inputs: Group,
    Outputs: Group,
    Index: Type,
    RANK: int,
    THREADS: int,
    UNROLL: int,
    WIDTH: int,
    LOADS: str,
    STORES: str,
) -> Kernel:
    INPUTS, ARRAYS = len(Inputs), len(Inputs) + len(Outputs)
    TILE = THREADS * UNROLL * WIDTH
    Loaded = packs_of(Inputs, WIDTH)
    locate = make_locate(Index, RANK, ARRAYS)
    apply, apply_one = make_apply(function, Outputs, WIDTH), make_apply(function, Outputs, 1)

    @cuda.jit(launch_bounds=THREADS)
    def map_strided(inputs: Group, outputs: Group, scalars: Group, offset_calc: Group, count: int) -> None:
        start = Index(Index(cuda.blockIdx.x) * TILE)
        offsets, steps = registers(Index, ARRAYS), registers(Index, ARRAYS)
        for k in unrolled(ARRAYS):
            steps[k] = offset_calc[STRIDES_AT + k]

        # The last block may be ragged: it goes element by element.
        if count - start < TILE:
            index = Index(start + cuda.threadIdx.x)
            while index < count:
                locate(index, offset_calc, offsets)
                results = apply_one(load_each(inputs, offsets, steps, 1, LOADS), scalars, outputs)
                store_each(outputs, advance(offsets, INPUTS), advance(steps, INPUTS), results, STORES)
                index = Index(index + THREADS)
            return

        # Load.
        first = start + cuda.threadIdx.x * WIDTH
        loaded = registers(Loaded, UNROLL)
        for u in unrolled(UNROLL):
            locate(Index(first + u * THREADS * WIDTH), offset_calc, offsets)
            loaded[u] = load_each(inputs, offsets, steps, WIDTH, LOADS)

        # Compute and store.
        for u in unrolled(UNROLL):
            locate(Index(first + u * THREADS * WIDTH), offset_calc, offsets)
            packs = apply(loaded[u], scalars, outputs)
            store_each(outputs, advance(offsets, INPUTS), advance(steps, INPUTS), packs, STORES)

    return map_strided
