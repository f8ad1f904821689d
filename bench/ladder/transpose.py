"""out = the transpose of x, which is m x n. Both are multiples of TILE. A block is TILE x ROWS threads."""

from typing import Any

from numba import cuda
from numba.cuda.types import float32

TILE, ROWS = 32, 8
PITCH = TILE + 1


@cuda.jit
def naive(x: Any, out: Any) -> None:
    """A warp reads 32 neighbours, but writes to 32 different rows: 4 bytes of each 32-byte sector."""
    j = cuda.blockIdx.x * TILE + cuda.threadIdx.x
    for step in range(0, TILE, ROWS):
        i = cuda.blockIdx.y * TILE + cuda.threadIdx.y + step
        out[j, i] = x[i, j]


@cuda.jit
def coalesced(x: Any, out: Any) -> None:
    """A warp writes 32 neighbours. Its reads are scattered now, but L1 keeps their sectors for the others."""
    i = cuda.blockIdx.y * TILE + cuda.threadIdx.x
    for step in range(0, TILE, ROWS):
        j = cuda.blockIdx.x * TILE + cuda.threadIdx.y + step
        out[j, i] = x[i, j]


@cuda.jit
def shared_tiles(x: Any, out: Any) -> None:
    """The tile turns in shared memory, so that both sides are coalesced."""
    # The extra column puts a column's elements in 32 different banks.
    tile = cuda.shared.array((TILE, PITCH), float32)
    top, left, lane = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE, cuda.threadIdx.x
    for step in range(0, TILE, ROWS):
        row = cuda.threadIdx.y + step
        tile[row, lane] = x[top + row, left + lane]
    cuda.syncthreads()
    for step in range(0, TILE, ROWS):
        row = cuda.threadIdx.y + step
        out[left + row, top + lane] = tile[lane, row]
