"""c = a @ b, for a of m x k and b of k x n. m and n are multiples of WIDE, and k of TILE.

The first three kernels have blocks of TILE x TILE threads, and the last two of THREADS.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import advance, device, float32, int32, ptx, registers, unrolled

TILE, WIDE, THREADS = 32, 128, 256
# The padding keeps the lanes of a warp in different banks.
A_PITCH, B_PITCH = TILE + 4, WIDE + 8
# A block copies a tile in STEPS patches of ROWS x TILE.
ROWS, STEPS = THREADS // TILE, WIDE * TILE // THREADS


@cuda.jit
def naive(a: Any, b: Any, c: Any) -> None:
    """A thread for each element. A warp goes down a column, so its loads of a lie in 32 different rows."""
    i, j = cuda.blockIdx.y * TILE + cuda.threadIdx.x, cuda.blockIdx.x * TILE + cuda.threadIdx.y
    total = float32(0)
    for at in range(a.shape[1]):
        total += a[i, at] * b[at, j]
    c[i, j] = total


@cuda.jit
def coalesced(a: Any, b: Any, c: Any) -> None:
    """A warp goes along a row: it loads one element of a, and 32 neighbours of b."""
    i, j = cuda.blockIdx.y * TILE + cuda.threadIdx.y, cuda.blockIdx.x * TILE + cuda.threadIdx.x
    total = float32(0)
    for at in range(a.shape[1]):
        total += a[i, at] * b[at, j]
    c[i, j] = total


@cuda.jit
def shared_tiles(a: Any, b: Any, c: Any) -> None:
    """A block loads each element once, and uses it TILE times from shared memory."""
    a_tile, b_tile = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
    row, column = cuda.threadIdx.y, cuda.threadIdx.x
    i, j = cuda.blockIdx.y * TILE + row, cuda.blockIdx.x * TILE + column
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[row, column] = a[i, start + column]
        b_tile[row, column] = b[start + row, j]
        cuda.syncthreads()
        for at in range(TILE):
            total += a_tile[row, at] * b_tile[at, column]
        cuda.syncthreads()
    c[i, j] = total


@device
def load_tiles(a: Any, b: Any, a_tile: Any, b_tile: Any, start: int) -> None:
    """The block copies its WIDE rows of a and WIDE columns of b, TILE deep from `start`."""
    top, left = cuda.blockIdx.y * WIDE, cuda.blockIdx.x * WIDE
    row, column = cuda.threadIdx.x // TILE, cuda.threadIdx.x % TILE
    for step in unrolled(STEPS):
        a_tile[row + step * ROWS, column] = a[top + row + step * ROWS, start + column]
    for step in unrolled(STEPS):
        down, across = row + step // 4 * ROWS, column + step % 4 * TILE
        b_tile[down, across] = b[start + down, left + across]


@cuda.jit(launch_bounds=THREADS)
def register_tiles(a: Any, b: Any, c: Any) -> None:
    """A thread holds 8 x 8 accumulators, 16 apart, so 16 loads from shared memory feed 64 multiply-adds."""
    a_tile, b_tile = cuda.shared.array((WIDE, A_PITCH), float32), cuda.shared.array((TILE, B_PITCH), float32)
    row, column = cuda.threadIdx.x // 16, cuda.threadIdx.x % 16
    acc = registers(float32, 64)
    for s in unrolled(64):
        acc[s] = 0
    for start in range(0, a.shape[1], TILE):
        load_tiles(a, b, a_tile, b_tile, start)
        cuda.syncthreads()
        for at in range(TILE):
            for s in unrolled(64):
                acc[s] += a_tile[row + s // 8 * 16, at] * b_tile[at, column + s % 8 * 16]
        cuda.syncthreads()
    i, j = cuda.blockIdx.y * WIDE + row, cuda.blockIdx.x * WIDE + column
    for s in unrolled(64):
        c[i + s // 8 * 16, j + s % 8 * 16] = acc[s]


to_tf32 = ptx("cvt.rna.tf32.f32 $result, $value;", returns="r", pure=True, value="f")

# A warp adds a 16 x 8 by 8 x 8 product to its accumulators. Each lane holds 4 of those, 4 of a and 2 of b.
mma = ptx(
    "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 $acc, $a, $b, $acc;", acc="+f*4", a="r*4", b="r*2"
)


@cuda.jit(launch_bounds=THREADS)
def tensor_cores(a: Any, b: Any, c: Any) -> None:
    """A warp holds 64 x 32 accumulators as 4 x 4 tiles of the tensor cores, whose operands are tf32."""
    a_tile, b_tile = cuda.shared.array((WIDE, A_PITCH), float32), cuda.shared.array((TILE, B_PITCH), float32)
    warp, group, member = cuda.threadIdx.x // 32, cuda.threadIdx.x % 32 // 4, cuda.threadIdx.x % 4
    top, left = warp // 4 * 64, warp % 4 * 32
    acc, a_parts, b_parts = registers(float32, 64), registers(int32, 16), registers(int32, 8)
    for s in unrolled(64):
        acc[s] = 0
    for start in range(0, a.shape[1], TILE):
        load_tiles(a, b, a_tile, b_tile, start)
        cuda.syncthreads()
        for at in range(0, TILE, 8):
            # Each lane takes the elements that the instruction expects of it.
            for p in unrolled(16):
                row = top + p // 4 * 16 + p % 2 * 8 + group
                a_parts[p] = to_tf32(a_tile[row, at + p % 4 // 2 * 4 + member])
            for p in unrolled(8):
                b_parts[p] = to_tf32(b_tile[at + p % 2 * 4 + member, left + p // 2 * 8 + group])
            for t in unrolled(16):
                mma(advance(acc, 4 * t), advance(a_parts, t // 4 * 4), advance(b_parts, t % 4 * 2))
        cuda.syncthreads()
    i, j = cuda.blockIdx.y * WIDE + top + group, cuda.blockIdx.x * WIDE + left + 2 * member
    for s in unrolled(64):
        c[i + s // 16 * 16 + s % 4 // 2 * 8, j + s % 16 // 4 * 8 + s % 2] = acc[s]
