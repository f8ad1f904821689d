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
    load,
    make_pack,
    pack_halves,
    registers,
    reused,
    shared_address,
    size_of,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import copy_async, copy_commit, copy_wait
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_locate_extras
from rawkern.numba_src.lib.operands import values_of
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
    WGMMA_M,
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


def make_copy_early(
    Index: Type, EARLY: int, SLABS: int, N: int, AT: int, BUFFERS: int, *, Extras: Group, **epilogue: Any
) -> Function:
    """`copy_early` starts to copy a warp's part of extra number EARLY into the buffers of its first boxes.

    That is a full-size array of halves, such as a residual. Loaded as the accumulators lie, 16 bytes to a
    row, it would keep the epilogue waiting for L1. The warp has SLABS slabs of N columns from (top, left).
    """
    EXTRAS, BOXES, (buffer_of, rotate) = (
        len(Extras),
        min(BUFFERS, SLABS * N // BOX),
        make_staging(uint8, AT, BUFFERS),
    )
    layout = (epilogue[it] for it in ("EXTRA_RANK", "EXTRA_LOADS", "ROWWISE"))
    locate_extras = make_locate_extras(Index, 8, EXTRAS, *layout)

    @device
    def copy_early(params: EpilogueParams, top: int, left: int, staging: Staging) -> None:
        lane, ahead = cuda.threadIdx.x & 31, Staging(staging.memory, staging.warp, registers(int32, 1))
        offsets, steps, ahead.turn[0] = registers(Index, EXTRAS), registers(Index, EXTRAS), staging.turn[0]
        if lane == 0:
            tma_wait(0)
        cuda.syncwarp()
        for box in unrolled(BOXES):
            slab, first = divmod(box * BOX, N)
            for i in unrolled(4):
                row, chunk = int32(4 * i + (lane >> 3)), int32(lane & 7)
                locate_extras(params, top + slab * WGMMA_M + row, left + first + 8 * chunk, offsets, steps)
                target = shared_address(buffer_of(ahead)) + swizzled(row, chunk)
                copy_async(target, advance(params.extras[EARLY], offsets[EARLY]), 16)
            rotate(ahead)
        copy_commit()

    return copy_early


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
def make_tma_store_box(
    Index: Type, Outputs: Group, OUT_BOX: int, EARLY: int, AT: int, BUFFERS: int, **epilogue: Any
) -> Function:
    """`tma_store_box` finishes a warp's 16 x OUT_BOX results from (top, left), and stores each output by TMA.

    float32 takes two buffers where the other output is a half type. `box` counts the warp's boxes in its
    tile.
    """
    Results, ACCUMULATORS, LAST = values_of(Outputs), OUT_BOX // 2, len(Outputs) - 1
    store_first, store_last = (make_tma_store_output(k, Outputs[k], OUT_BOX, AT, BUFFERS) for k in (0, LAST))
    finish, finish_early = (make_finish(Index, 2, it, **epilogue) for it in (-1, EARLY))
    buffer_of = make_staging(epilogue["Extras"][EARLY], AT, BUFFERS)[0]

    @device
    def tma_store_box(
        c: Group,
        params: EpilogueParams,
        acc: Pointer,
        batch: int,
        top: int,
        left: int,
        staging: Staging,
        box: int,
    ) -> None:
        results = registers(Results, ACCUMULATORS)
        if EARLY >= 0 and box == 0:
            copy_wait(0)
            cuda.syncwarp()
        for i in unrolled(ACCUMULATORS // 2):
            row, column = pair_at(i, top, left)
            if EARLY >= 0 and box < BUFFERS:
                at = int32((swizzled(row - top, i // 2) >> 1) + (cuda.threadIdx.x & 3) * 2)
                early = load(buffer_of(staging), at, 2)
                finish_early(params, advance(acc, 2 * i), row, column, advance(results, 2 * i), early)
            else:
                finish(params, advance(acc, 2 * i), row, column, advance(results, 2 * i))
        store_first(c, results, batch, top, left, staging)
        if LAST > 0:
            store_last(c, results, batch, top, left, staging)

    return tma_store_box
