"""A warpgroup's part of a tile on Hopper's tensor cores.

That is SLABS slabs of 64 rows by N columns, from stages that hold 128 bytes of k, to boxes of results
that TMA stores.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    compute_type,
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
from rawkern.numba_src.lib.epilogue import Outlet
from rawkern.numba_src.lib.tma import (
    SWIZZLE_BYTES,
    fence_async_proxy,
    swizzled,
    tma_commit,
    tma_store,
    tma_wait,
)
from rawkern.numba_src.lib.wgmma import (
    BOX_BYTES,
    describe,
    make_wgmma,
    pair_at,
    pin,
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
    """Only the first SLICES 32-byte slices of a stage count."""
    wgmma, SUMS = make_wgmma(T, N, A_ALONG_K, B_ALONG_K), SLABS * N // 2

    @device
    def multiply_boxes(sums: Pointer, boxes_a: int, boxes_b: int, add: bool) -> None:
        """Start to multiply boxes of a by boxes of b."""
        for slice in unrolled(SLICES):
            for slab in unrolled(SLABS):
                from_a = describe(int32(boxes_a + slab * BOX_BYTES), slice, A_ALONG_K)
                from_b = describe(int32(boxes_b), slice, B_ALONG_K)
                wgmma(advance(sums, slab * N // 2), from_a, from_b, add or slice > 0)

    @device
    def add_planes(sums: Pointer, terms: Pointer, boxes_a: int, boxes_b: int, low: int) -> None:
        """Add a stage whose low parts lie `low` bytes after its high parts.

        The tensor cores cut their sums short, so they start from zero, small terms first.
        """
        wgmma_fence()
        multiply_boxes(terms, boxes_a + low, boxes_b, False)
        multiply_boxes(terms, boxes_a, boxes_b + low, True)
        multiply_boxes(terms, boxes_a, boxes_b, True)
        wgmma_commit()
        wgmma_wait(0)
        pin(terms, SUMS)
        for i in unrolled(SUMS):
            sums[i] += terms[i]

    return Slabs(multiply_boxes, add_planes)


@reused
def make_send_box(finish: Function, Output: Type, BUFFERS: int) -> Function:
    """`send_box` finishes a warp's 16 rows of 128 bytes, whose corner is (top, left).

    It stores them by TMA through one of the warp's BUFFERS buffers.
    """
    SUMS, Result = SWIZZLE_BYTES // size_of(Output) // 2, compute_type(Output)
    PAIRS = SUMS // 2

    @device
    def put_halves(buffer: Pointer, results: Pointer) -> None:
        words = registers(int32, PAIRS)
        for i in unrolled(PAIRS):
            words[i] = pack_halves(Output, results[2 * i], results[2 * i + 1])
        store_fragments(shared_address(buffer), words)

    @device
    def put_words(buffer: Pointer, results: Pointer) -> None:
        for i in unrolled(PAIRS):
            row, column = pair_at(i, 0, 0)
            at = (swizzled(row, column >> 2) >> 2) + (column & 3)
            store(buffer, int32(at), make_pack(Output, advance(results, 2 * i), 2))

    put = put_halves if size_of(Output) == 2 else put_words

    @device
    def send_box(
        c: Pointer, outlet: Outlet, sums: Pointer, batch: int, top: int, left: int, buffer: Pointer
    ) -> None:
        lane, results = cuda.threadIdx.x & 31, registers(Result, SUMS)
        for i in unrolled(PAIRS):
            row, column = pair_at(i, top, left)
            finish(outlet, advance(sums, 2 * i), row, column, advance(results, 2 * i))
        if lane == 0:
            tma_wait(BUFFERS - 1)
        cuda.syncwarp()
        put(buffer, results)
        fence_async_proxy()
        cuda.syncwarp()
        if lane == 0:
            tma_store(c, left, top, batch, shared_address(buffer))
            tma_commit()

    return send_box
