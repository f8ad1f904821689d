"""Slabs: the rows of a tall panel, shared out among the blocks along x. The batch lies along y and z.

A block holds `height` rows in shared memory or, without ON_CHIP, in their place in the array `spill`. The
first block has the panel's top square. Several blocks must be a cooperative launch, as they wait for each
other at every column.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    int64,
    registers,
    reused,
    select,
    strided,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.look_back import LOAD_RELAXED, STORE_RELAXED
from rawkern.numba_src.lib.number import arithmetic_of

LOADS, POLLS = 16, 5  # the loads that a thread has in flight
load_relaxed, store_relaxed = LOAD_RELAXED[int64], STORE_RELAXED[int64]


class Slab(NamedTuple):
    rows: Pointer  # where the block works
    home: Pointer  # its rows of the panel
    spill: Pointer  # and of `spill`
    pitch: int
    matrix: int
    top: int
    height: int


@reused
def make_slabs(Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int) -> tuple[Function, ...]:
    """Returns `take_slab`, `row_of`, `load_slab` and `all_gather`."""
    own, Offset = arithmetic_of(Real, COMPLEX), int32 if ON_CHIP else int64
    Number, numbers = own.Number, own.numbers

    @device
    def take_slab(on_chip: Pointer, a: Pointer, spill: Pointer, panel: Group, pitch: int) -> Slab:
        matrix = int64(cuda.blockIdx.z) * cuda.gridDim.y + cuda.blockIdx.y
        top = cuda.blockIdx.x * panel.height
        home = advance(numbers(a), matrix * panel.stride + top * panel.pitch)
        spilled = advance(numbers(spill), matrix * panel.spill_stride + top * panel.spill_pitch)
        rows, height = on_chip if ON_CHIP else spilled, int32(min(panel.height, panel.rows - top))
        return Slab(rows, home, spilled, Offset(pitch if ON_CHIP else panel.spill_pitch), matrix, top, height)

    @device
    def row_of(slab: Slab, row: int) -> Pointer:
        return advance(slab.rows, Offset(row * slab.pitch))

    @device
    def load_slab(slab: Slab, panel: Group) -> None:
        """2 ** across_bits neighbouring threads share a row."""
        column, down = (
            int32(cuda.threadIdx.x & ((1 << panel.across_bits) - 1)),
            int32(THREADS >> panel.across_bits),
        )
        values, stop = registers(Number, LOADS), select(column < panel.width, slab.height, 0)
        for first in strided(cuda.threadIdx.x >> panel.across_bits, stop, LOADS * down):
            for i in unrolled(LOADS):
                values[i] = slab.home[min(int32(first + i * down), int32(stop - 1)) * panel.pitch + column]
            for i in unrolled(LOADS):
                if int32(first + i * down) < stop:
                    row_of(slab, int32(first + i * down))[column] = values[i]
        cuda.syncthreads()

    @device
    def all_gather(
        slab: Slab,
        posts: Pointer,
        turn: int,
        own: Pointer,
        start: int,
        count: int,
        gathered: Pointer,
        total: int,
    ) -> None:
        """Give every block all `total` words in `gathered`, which like `own` is shared memory.

        This block has `count` of them in `own`, at most one for each thread, for the places from `start` on.
        A word travels through `posts` with the number of its `turn`, from 1, as a tag. So it needs no fence,
        and no barrier but the wait for itself. `posts` starts as zeros. Odd and even turns use different
        halves of it, so that a block which runs ahead overwrites nothing that another still reads.
        """
        half, words = advance(posts, (2 * slab.matrix + (turn & 1)) * total), registers(int64, POLLS)
        at = cuda.threadIdx.x
        if at < int32(count):
            store_relaxed(advance(half, start + at), int64(turn) << 32 | carve(own, 0, uint32)[at])
        for first in strided(cuda.threadIdx.x, total, POLLS * THREADS):
            is_late = True
            while is_late:
                is_late = False
                for i in unrolled(POLLS):
                    words[i] = int64(turn) << 32
                    if int32(first + i * THREADS) < int32(total):
                        words[i] = load_relaxed(advance(half, first + i * THREADS))
                for i in unrolled(POLLS):
                    is_late |= int32(words[i] >> 32) != int32(turn)
            for i in unrolled(POLLS):
                if int32(first + i * THREADS) < int32(total):
                    carve(gathered, 0, int32)[first + i * THREADS] = int32(words[i])
        cuda.syncthreads()

    return take_slab, row_of, load_slab, all_gather
