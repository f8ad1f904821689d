"""A warpgroup's part of a tile on Hopper's tensor cores.

That is SLABS slabs of 64 rows by N columns, from stages that hold 128 bytes of k, to boxes of results
that TMA stores.
"""

from typing import Any, NamedTuple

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
    make_pack,
    pack_halves,
    registers,
    reused,
    shared_address,
    size_of,
    store,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import values_of
from rawkern.numba_src.lib.prefetch import LINE_BYTES, prefetch
from rawkern.numba_src.lib.tma import (
    SWIZZLE_BYTES,
    fence_async_proxy,
    swizzled,
    tma_commit,
    tma_store,
    tma_wait,
)
from rawkern.numba_src.lib.wgmma import (
    BOX,
    BOX_BYTES,
    fence_operand_words,
    fence_operands,
    make_wgmma,
    pair_at,
    smem_descriptor,
    store_fragments,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)

BUFFER_BYTES = 16 * SWIZZLE_BYTES


class Slabs(NamedTuple):
    multiply_boxes: Function
    add_planes: Function


@reused
def make_slabs(T: Type, SLABS: int, N: int, SLICES: int, A_ALONG_K: bool, B_ALONG_K: bool) -> Slabs:
    """The wgmmas of one pipeline stage, of which only the first SLICES 32-byte slices count."""
    wgmma, ACCUMULATORS = make_wgmma(T, N, A_ALONG_K, B_ALONG_K), SLABS * N // 2
    fence_sums = fence_operand_words if size_of(T) == 1 else fence_operands

    @device
    def multiply_boxes(acc: Pointer, boxes_a: int, boxes_b: int, add: bool) -> None:
        """Start to multiply boxes of a by boxes of b."""
        for slice in unrolled(SLICES):
            for slab in unrolled(SLABS):
                from_a = smem_descriptor(int32(boxes_a + slab * BOX_BYTES), slice, A_ALONG_K)
                from_b = smem_descriptor(int32(boxes_b), slice, B_ALONG_K)
                wgmma(advance(acc, slab * N // 2), from_a, from_b, add or slice > 0)

    @device
    def add_planes(acc: Pointer, terms: Pointer, boxes_a: int, boxes_b: int, low: int) -> None:
        """Add a stage whose low parts lie `low` bytes after its high parts.

        The tensor cores truncate as they accumulate, so they start from zero, small terms first.
        """
        wgmma_fence()
        multiply_boxes(terms, boxes_a + low, boxes_b, False)
        multiply_boxes(terms, boxes_a, boxes_b + low, True)
        multiply_boxes(terms, boxes_a, boxes_b, True)
        wgmma_commit()
        wgmma_wait(0)
        fence_sums(terms, ACCUMULATORS)
        for i in unrolled(ACCUMULATORS):
            acc[i] += terms[i]

    return Slabs(multiply_boxes, add_planes)


def make_prefetch_extras(
    Index: Type, COLUMNS: int, *, Extras: Group, EXTRA_RANK: int, EXTRA_LOADS: str, ROWWISE: int, **_: Any
) -> Function:
    """`prefetch_extras(params, top, left)` prefetches full-size extras, such as a residual.

    That is what the epilogue of a warp's 16 x COLUMNS results will read. Otherwise each box of results would
    wait for memory in turn.
    """
    EXTRAS, locate = len(Extras), make_locate(Index, EXTRA_RANK, len(Extras))
    chosen = [k for k in range(EXTRAS) if ROWWISE >> k & 1 and EXTRA_LOADS[k] == "v"]

    def make_prefetch_from(K: int, *others: int) -> Function:
        LINE, HAS_OTHERS = LINE_BYTES // size_of(Extras[K]), bool(others)
        TURNS, prefetch_others = -(-COLUMNS // (2 * LINE)), make_prefetch_from(*others) if others else None

        @device
        def prefetch_from(params: EpilogueParams, offsets: Pointer, left: int) -> None:
            for turn in unrolled(TURNS):
                own = int32((2 * turn + (cuda.threadIdx.x >> 4 & 1)) * LINE)
                if own < COLUMNS and Index(left + own) < params.columns:
                    prefetch(advance(params.extras[K], Index(offsets[K] + params.first_column + left + own)))
            if HAS_OTHERS:
                prefetch_others(params, offsets, left)  # type: ignore[misc]

        return prefetch_from

    HAS_ANY, prefetch_all = bool(chosen), make_prefetch_from(*chosen or [0])

    @device
    def prefetch_extras(params: EpilogueParams, top: int, left: int) -> None:
        if HAS_ANY:
            offsets, row = registers(Index, EXTRAS), Index(top + (cuda.threadIdx.x & 15))
            locate(Index(params.first_row + min(row, Index(params.rows - 1))), params.offset_calc, offsets)
            prefetch_all(params, offsets, left)

    return prefetch_extras


class Staging(NamedTuple):
    """A warp's staging buffers, which it fills in rotation."""

    memory: Any  # all of the block's shared memory
    warp: int
    turn: Pointer  # one register


@reused
def make_staging(T: Type, AT: int, BUFFERS: int) -> tuple[Function, Function]:
    """Build `buffer_of` and `rotate`, for BUFFERS buffers a warp, from byte AT of shared memory on."""

    @device
    def buffer_of(staging: Staging) -> Pointer:
        return carve(staging.memory, int32(AT + (staging.warp * BUFFERS + staging.turn[0]) * BUFFER_BYTES), T)

    @device
    def rotate(staging: Staging) -> None:
        staging.turn[0] = int32(staging.turn[0] + 1) if staging.turn[0] + 1 < BUFFERS else int32(0)

    return buffer_of, rotate


@reused
def make_tma_store_output(K: int, T: Type, OUT_BOX: int, AT: int, BUFFERS: int) -> Function:
    """`tma_store_output` stores a warp's 16 x OUT_BOX values of output K by TMA, in rows of 128 bytes."""
    COLUMNS = SWIZZLE_BYTES // size_of(T)
    PAIRS, (buffer_of, rotate) = COLUMNS // 4, make_staging(T, AT, BUFFERS)

    @device
    def put_halves(buffer: Pointer, results: Pointer) -> None:
        words = registers(int32, PAIRS)
        for i in unrolled(PAIRS):
            words[i] = pack_halves(T, results[2 * i][K], results[2 * i + 1][K])
        store_fragments(shared_address(buffer), words, BOX, 0)

    @device
    def put_words(buffer: Pointer, results: Pointer) -> None:
        pair = registers(T, 2)
        for i in unrolled(PAIRS):
            row, column = pair_at(i, 0, 0)
            at = (swizzled(row, column >> 2) >> 2) + (column & 3)
            pair[0], pair[1] = results[2 * i][K], results[2 * i + 1][K]
            store(buffer, int32(at), make_pack(T, pair, 2))

    put = put_halves if size_of(T) == 2 else put_words

    @device
    def tma_store_output(
        c: Group, results: Pointer, batch: int, top: int, left: int, staging: Staging
    ) -> None:
        lane = cuda.threadIdx.x & 31
        for part in unrolled(OUT_BOX // COLUMNS):
            buffer = buffer_of(staging)
            if lane == 0:
                tma_wait(BUFFERS - 1)
            cuda.syncwarp()
            put(buffer, advance(results, part * COLUMNS // 2))
            fence_async_proxy()
            cuda.syncwarp()
            if lane == 0:
                tma_store(c[K], left + part * COLUMNS, top, batch, shared_address(buffer))
                tma_commit()
            rotate(staging)

    return tma_store_output


@reused
def make_tma_store_box(finish: Function, Outputs: Group, OUT_BOX: int, AT: int, BUFFERS: int) -> Function:
    """`tma_store_box` finishes a warp's 16 x OUT_BOX results from (top, left), and stores each output by TMA.

    float32 takes two buffers where the other output is a half type.
    """
    Results, ACCUMULATORS, LAST = values_of(Outputs), OUT_BOX // 2, len(Outputs) - 1
    store_first, store_last = (make_tma_store_output(k, Outputs[k], OUT_BOX, AT, BUFFERS) for k in (0, LAST))

    @device
    def tma_store_box(
        c: Group, params: EpilogueParams, acc: Pointer, batch: int, top: int, left: int, staging: Staging
    ) -> None:
        results = registers(Results, ACCUMULATORS)
        for i in unrolled(ACCUMULATORS // 2):
            row, column = pair_at(i, top, left)
            finish(params, advance(acc, 2 * i), row, column, advance(results, 2 * i))
        store_first(c, results, batch, top, left, staging)
        if LAST > 0:
            store_last(c, results, batch, top, left, staging)

    return tma_store_box
