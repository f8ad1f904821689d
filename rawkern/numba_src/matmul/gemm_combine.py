"""c = epilogue(sum of the parts, extras): the second launch of a product that was split along k.

Algorithm: the deterministic reduction of split-K.

The parts are dense copies of c, one after another, and are read once. A group of THREADS_PER_RESULT threads
owns WIDTH neighbouring results. They take the parts in turn, and the first thread adds up their totals, so
the order is fixed. The extras' offset calculator goes over all of c's elements. Assumes that WIDTH divides
c's rows.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    carve,
    compute_type,
    int32,
    load,
    make_pack,
    registers,
    select,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_store_run
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.lib.tiles import split

LOADS = 8


def build(
    *,
    Partial: Type,
    Outputs: Group,
    Index: Type,
    WIDTH: int,
    THREADS_PER_RESULT: int,
    THREADS: int,
    **epilogue: Any,
) -> Kernel:
    Accumulator, Loaded, GROUPS = compute_type(Partial), Pack(Partial, WIDTH), THREADS // THREADS_PER_RESULT
    store_run = make_store_run(
        make_finish(Index, WIDTH, **epilogue), Outputs, Index, WIDTH, WIDTH, epilogue["IN_PLACE"]
    )

    @cuda.jit(launch_bounds=THREADS)
    def gemm_combine(
        partials: Pointer,
        c: Group,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        size: int,
        parts: int,
    ) -> None:
        shared = carve(cuda.shared.array(0, uint8, alignment=16), 0, Accumulator)
        rank, group = split(cuda.threadIdx.x, GROUPS)
        at = Index((cuda.blockIdx.x * GROUPS + group) * WIDTH)
        await_earlier_kernels()

        # Add this thread's parts. Past the end, the last stands in, so that the loads can all go first.
        acc, loaded, first = registers(Accumulator, WIDTH), registers(Loaded, LOADS), rank
        for i in unrolled(WIDTH):
            acc[i] = 0
        while first < parts and at < size:
            for turn in unrolled(LOADS):
                part = min(int32(first + turn * THREADS_PER_RESULT), int32(parts - 1))
                loaded[turn] = load(partials, Index(part * size + at), WIDTH)
            for i in unrolled(LOADS * WIDTH):
                inside = int32(first + i // WIDTH * THREADS_PER_RESULT) < parts
                acc[i % WIDTH] += select(inside, loaded[i // WIDTH][i % WIDTH], 0)
            first = int32(first + LOADS * THREADS_PER_RESULT)

        # Add the totals of the group's other threads, finish and store.
        if THREADS_PER_RESULT > 1:
            store(shared, cuda.threadIdx.x * WIDTH, make_pack(Accumulator, acc, WIDTH))
            cuda.syncthreads()
        if rank > 0 or at >= size:
            return
        for other in unrolled(THREADS_PER_RESULT - 1):
            theirs = load(shared, ((other + 1) * GROUPS + group) * WIDTH, WIDTH)
            for i in unrolled(WIDTH):
                acc[i] += theirs[i]
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, at, 0, Index(1), Index(WIDTH))
        store_run(advance_each(c, at), params, acc, Index(0), Index(0))

    return gemm_combine
