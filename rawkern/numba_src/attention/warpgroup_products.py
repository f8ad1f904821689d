"""The products of attention for a warpgroup that owns 64 rows, on Hopper.

See attention/params for the layouts.

A tile of some rows lies in shared memory as swizzled strips of BOX columns, one after another.
"""

from numba import cuda

from rawkern.numba_src.attention.softmax import make_pack_weights, scale_rows
from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    device,
    int32,
    ptx,
    registers,
    reused,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.pipeline import sync_at
from rawkern.numba_src.lib.tma import (
    SWIZZLE_BYTES,
    fence_async_proxy,
    tma_commit,
    tma_load,
    tma_store,
    tma_wait,
)
from rawkern.numba_src.lib.wgmma import (
    BOX,
    BOX_BYTES,
    WGMMA_K,
    fence_operand_words,
    fence_operands,
    make_wgmma,
    make_wgmma_rs,
    smem_descriptor,
    store_fragments,
    wgmma_commit,
    wgmma_fence,
)

STAGING_BYTES = 2 * 16 * SWIZZLE_BYTES  # a warp's own, on the way out
BOX_WORDS = BOX // 4

clear_16_bytes = ptx("st.shared.v4.b32 [$at], {0, 0, 0, 0};", at="r")


@device
def load_tile(
    tile: int, tensor_map: Pointer, top: int, matrix: int, barrier: int, rows: int, columns: int
) -> None:
    for strip in unrolled(columns // BOX):
        tma_load(tile + strip * rows * SWIZZLE_BYTES, tensor_map, strip * BOX, top, matrix, barrier)


@device
def tile_descriptor(tile: int, rows: int, slice: int, across: bool) -> int:
    """The shared-memory descriptor of a tile's `slice`th 16 columns or, unless `across`, 16 rows."""
    strip_bytes = rows * SWIZZLE_BYTES
    skipped = slice // 4 * strip_bytes + slice % 4 * 32 if across else slice * 16 * SWIZZLE_BYTES
    # Only the lower word changes. A 64-bit sum would take the descriptors out of the uniform registers.
    first = smem_descriptor(int32(tile), 0, True)
    return first >> 32 << 32 | uint32(first + ((strip_bytes - BOX_BYTES) << 12) + (skipped >> 4))


@reused
def make_start_scores(T: Type, OWN_ROWS: int, N: int, DEPTH: int, OTHER_ROWS: int = 0) -> Function:
    wgmma, OTHER_ROWS = make_wgmma(T, N, True, True), OTHER_ROWS or N

    @device
    def start_scores(scores: Pointer, own: int, other: int) -> None:
        """Start own @ other.T.

        `own` is the warpgroup's first row in a tile of OWN_ROWS, and `other` the first of N in OTHER_ROWS.
        """
        wgmma_fence()
        for slice in unrolled(DEPTH // WGMMA_K):
            wgmma(
                scores,
                tile_descriptor(own, OWN_ROWS, slice, True),
                tile_descriptor(other, OTHER_ROWS, slice, True),
                slice > 0,
            )
        wgmma_commit()

    return start_scores


@reused
def make_start_accumulating(T: Type, N: int, COLUMNS: int) -> Function:
    wgmma_rs = make_wgmma_rs(T, COLUMNS, False)

    @device
    def start_accumulating(acc: Pointer, weights: Pointer, tile: int) -> None:
        """Start acc += weights @ tile, for a tile of N rows."""
        fence_operands(acc, COLUMNS // 2)
        fence_operand_words(weights, N // 4)
        wgmma_fence()
        for slice in unrolled(N // WGMMA_K):
            wgmma_rs(acc, advance(weights, 4 * slice), tile_descriptor(tile, N, slice, False), True)
        wgmma_commit()

    return start_accumulating


@device
def clear_rows(tile: int, used: int, barrier: int, count: int, rows: int, columns: int) -> None:
    """Clear a tile from row `used` on: slots of a cache that are not in use may hold NaN, and 0 * NaN is NaN.

    All `count` threads that read the tile call this, and meet at `barrier`.
    """
    at = int32(used * SWIZZLE_BYTES + cuda.threadIdx.x * 16)
    while at < rows * SWIZZLE_BYTES:
        for strip in unrolled(columns // BOX):
            clear_16_bytes(tile + strip * rows * SWIZZLE_BYTES + at)
        at = int32(at + count * 16)
    fence_async_proxy()
    sync_at(barrier, count)


@reused
def make_store_rows(T: Type, COLUMNS: int) -> Function:
    pack_weights = make_pack_weights(T)

    @device
    def store_rows(
        tensor_map: Pointer, acc: Pointer, factors: Pointer, top: int, left: int, matrix: int, staging: int
    ) -> None:
        """Scale, round and store a warp's 16 rows from column `left` on by TMA, through its own `staging`."""
        leads, words = cuda.threadIdx.x & 31 == 0, registers(int32, BOX_WORDS)
        scale_rows(acc, factors, COLUMNS)
        for strip in unrolled(COLUMNS // BOX):
            buffer = int32(staging + strip % 2 * (STAGING_BYTES // 2))
            pack_weights(words, advance(acc, strip * BOX // 2), BOX)
            if leads and strip % 2 == 0:
                tma_wait(0)
            cuda.syncwarp()
            store_fragments(buffer, words, BOX, 0)
            fence_async_proxy()
            cuda.syncwarp()
            if leads:
                tma_store(tensor_map, left + strip * BOX, top, matrix, buffer)
                tma_commit()

    return store_rows
