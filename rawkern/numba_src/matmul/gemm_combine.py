"""c = epilogue(sum of the parts, extras): the second launch of a product that was split along k.

The parts are dense copies of c, one after another, and are read once. A TEAM of threads owns WIDTH
neighbouring results. Its members take the parts in turn, and the first adds up their sums, so the
order is fixed. The extras' walk goes over all of c's elements. Assumes that WIDTH divides c's rows.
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
from rawkern.numba_src.lib.epilogue import Outlet, make_finish, make_store_run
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
    TEAM: int,
    THREADS: int,
    **epilogue: Any,
) -> Kernel:
    Sum, Loaded, TEAMS = compute_type(Partial), Pack(Partial, WIDTH), THREADS // TEAM
    store_run = make_store_run(make_finish(Index, WIDTH, **epilogue), Outputs, Index, WIDTH, WIDTH)

    @cuda.jit(launch_bounds=THREADS)
    def gemm_combine(
        partials: Pointer,
        c: Group,
        extras: Group,
        extra_walk: Group,
        extra_steps: Group,
        scalars: Group,
        size: int,
        parts: int,
    ) -> None:
        shared = carve(cuda.shared.array(0, uint8, alignment=16), 0, Sum)
        member, team = split(cuda.threadIdx.x, TEAMS)
        at = Index((cuda.blockIdx.x * TEAMS + team) * WIDTH)
        await_earlier_kernels()

        # Add this member's parts. Past the end, the last stands in, so that the loads can all go first.
        sums, loaded, first = registers(Sum, WIDTH), registers(Loaded, LOADS), member
        for i in unrolled(WIDTH):
            sums[i] = 0
        while first < parts and at < size:
            for turn in unrolled(LOADS):
                part = min(int32(first + turn * TEAM), int32(parts - 1))
                loaded[turn] = load(partials, Index(part * size + at), WIDTH)
            for i in unrolled(LOADS * WIDTH):
                inside = int32(first + i // WIDTH * TEAM) < parts
                sums[i % WIDTH] += select(inside, loaded[i // WIDTH][i % WIDTH], 0)
            first = int32(first + LOADS * TEAM)

        # Add the other members' sums, finish and store.
        if TEAM > 1:
            store(shared, cuda.threadIdx.x * WIDTH, make_pack(Sum, sums, WIDTH))
            cuda.syncthreads()
        if member > 0 or at >= size:
            return
        for other in unrolled(TEAM - 1):
            theirs = load(shared, ((other + 1) * TEAMS + team) * WIDTH, WIDTH)
            for i in unrolled(WIDTH):
                sums[i] += theirs[i]
        outlet = Outlet(extras, extra_walk, extra_steps, scalars, at, 0, Index(1), Index(WIDTH))
        store_run(advance_each(c, at), outlet, sums, Index(0), Index(0))

    return gemm_combine
