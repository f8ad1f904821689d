"""Slabs: the rows of a tall panel, shared out among the blocks along x. The batch lies along y and z.

A block holds `height` rows in shared memory or, without ON_CHIP, works on them where they lie. The first
block has the panel's top square. Several blocks must be a cooperative launch: they meet at a barrier once for
each column, and pass rows of numbers through `exchange`. That has a row for each block and one more, twice
over, so that a block which runs ahead overwrites nothing that another still reads.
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
    reused,
    strided,
)
from rawkern.numba_src.lib.number import arithmetic_of


class Slab(NamedTuple):
    rows: Pointer  # where the block works
    home: Pointer  # the same rows in global memory
    pitch: int
    matrix: int
    top: int
    height: int


@device
def first_post(slab: Slab, k: int) -> int:
    """The first of the rows of `exchange` that column k uses."""
    return (2 * slab.matrix + (k & 1)) * (cuda.gridDim.x + 1)


@reused
def make_slabs(Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int) -> tuple[Function, ...]:
    """Returns `take_slab`, `row_of` and `copy_slab`."""
    own, Offset = arithmetic_of(Real, COMPLEX), int32 if ON_CHIP else int64
    Number, numbers = own.Number, own.numbers

    @device
    def take_slab(memory: Pointer, a: Pointer, panel: Group, pitch: int) -> Slab:
        matrix, top = (
            int64(cuda.blockIdx.z) * cuda.gridDim.y + cuda.blockIdx.y,
            cuda.blockIdx.x * panel.height,
        )
        home = advance(numbers(a), matrix * panel.stride + top * panel.pitch)
        rows, height = (
            carve(memory, 0, Number) if ON_CHIP else home,
            int32(min(panel.height, panel.rows - top)),
        )
        return Slab(rows, home, Offset(pitch if ON_CHIP else panel.pitch), matrix, top, height)

    @device
    def row_of(slab: Slab, row: int) -> Pointer:
        return advance(slab.rows, Offset(row * slab.pitch))

    @device
    def copy_slab(slab: Slab, panel: Group, out: bool) -> None:
        """Copies the slab in or, with `out`, back. 2 ** across_bits neighbouring threads share a row."""
        column = int32(cuda.threadIdx.x & ((1 << panel.across_bits) - 1))
        if ON_CHIP and column < panel.width:
            for row in strided(
                cuda.threadIdx.x >> panel.across_bits, slab.height, THREADS >> panel.across_bits
            ):
                if out:
                    slab.home[row * panel.pitch + column] = row_of(slab, row)[column]
                else:
                    row_of(slab, row)[column] = slab.home[row * panel.pitch + column]
        cuda.syncthreads()

    return take_slab, row_of, copy_slab
