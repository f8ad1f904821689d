"""dw[filter, tap, channel] = the sum over pixels of g[pixel, filter] * x[pixel + tap, channel].

That is the gradient of a convolution's filters, for halves on Hopper's tensor cores.

Algorithm: implicit GEMM with split-K, where k runs over the pixels, fed by TMA's im2col mode.

Each operand is a list of boxes, of 64 pixels by 64 channels at one tap. A block multiplies CONSUMERS boxes of
g, one for each warpgroup, by BOXES_X boxes of x, over one share of the pixels. It stores float32 sums for
gemm_combine. The blocks of a share run together, so g and x come from memory about once, and otherwise from
L2.

Moving x down by a tap is moving g up by one. So g's boxes may take the rows of taps, and x's only the
columns: a 3 x 3 window then loads six boxes for nine products, and not ten.
"""

from typing import NamedTuple

from numba import cuda
from numba.cuda import types

from rawkern.numba_src.conv.im2col import tma_load_pixels
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    float32,
    int32,
    make_pack,
    named_registers,
    registers,
    shared_address,
    store,
    strided,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.llvm.ptx import grid_constant_tensor_maps
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.lib.pipeline import (
    Pipeline,
    acquire_stage,
    next_position,
    open_pipeline,
    release_stage,
    stage_at,
    wait_full,
)
from rawkern.numba_src.lib.tma import prefetch_map
from rawkern.numba_src.lib.wgmma import (
    BOX,
    BOX_BYTES,
    WARPGROUP,
    WGMMA_K,
    fence_operands,
    make_wgmma,
    pair_at,
    smem_descriptor,
    warp_index,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)


class Box(NamedTuple):
    """A box's first channel, its tap as a move in pixels, and what it adds to the offset of a result."""

    channel: int
    across: int
    down: int
    result: int


class Pixel(NamedTuple):
    """A pixel's image, and its window's corner in g and in x, counted from their first windows."""

    image: int
    g_across: int
    g_down: int
    x_across: int
    x_down: int


def build(*, Input: Type, CONSUMERS: int, BOXES_X: int, STAGES: int, WIDTH: int) -> Kernel:
    PRODUCER, ACCUMULATORS, BOXES = CONSUMERS * WARPGROUP, BOXES_X * BOX // 2, CONSUMERS + BOXES_X
    THREADS, STAGE_BYTES, BoxType = PRODUCER + 32, BOXES * BOX_BYTES, types.NamedUniTuple(int32, 4, Box)
    locate_box, locate_pixel = (make_locate(int32, 3, len(it._fields)) for it in (Box, Pixel))
    wgmma = make_wgmma(Input, BOXES_X * BOX, False, False)

    @device
    def box_at(index: int, count: int, offset_calc: Group) -> Box:
        """Find a box of an operand that has `count` of them. Past the end, the last serves."""
        box = named_registers(int32, Box)
        locate_box(min(int32(index), int32(count - 1)), offset_calc, box)
        return Box(box.channel, box.across, box.down, box.result)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def conv_weights_wgmma(
        g: Pointer,
        x: Pointer,
        partials: Pointer,
        boxes_g: Group,
        boxes_x: Group,
        pixels: Group,
        corners: Group,
        extents: Group,
    ) -> None:
        grid_constant_tensor_maps()
        shared = shared_address(carve(cuda.shared.array(0, uint8, alignment=1024), 0, uint8))
        ring = Pipeline(int32(shared + STAGES * STAGE_BYTES), STAGES, 1)
        first_g, first_x = int32(cuda.blockIdx.x * CONSUMERS), int32(cuda.blockIdx.y * BOXES_X)
        start, warp, position = int32(cuda.blockIdx.z * extents.share), warp_index(), int32(0)
        stop = min(int32(start + extents.share), extents.pixels)
        if cuda.threadIdx.x == PRODUCER:
            prefetch_map(g)
            prefetch_map(x)
        open_pipeline(ring, 4 * CONSUMERS)
        await_earlier_kernels()

        if warp >= 4 * CONSUMERS:
            # Produce. Past the last pixel, both operands are zeros.
            if cuda.threadIdx.x != PRODUCER:
                return
            boxes, pixel = registers(BoxType, BOXES), named_registers(int32, Pixel)
            for b in unrolled(CONSUMERS):
                boxes[b] = box_at(first_g + b, extents.boxes_g, boxes_g)
            for b in unrolled(BOXES_X):
                boxes[CONSUMERS + b] = box_at(first_x + b, extents.boxes_x, boxes_x)
            for at in strided(start, stop, int32(BOX)):
                locate_pixel(at, pixels, pixel)
                barrier = acquire_stage(ring, position, STAGE_BYTES)
                for b in unrolled(BOXES):
                    target, box = shared + stage_at(ring, position) * STAGE_BYTES + b * BOX_BYTES, boxes[b]
                    across = pixel.g_across if b < CONSUMERS else pixel.x_across + corners.x_across
                    down = pixel.g_down + corners.g_down if b < CONSUMERS else pixel.x_down + corners.x_down
                    source, image = g if b < CONSUMERS else x, pixel.image
                    tma_load_pixels(
                        target, source, box.channel, across, down, image, barrier, box.across, box.down
                    )
                position = next_position(ring, position)
            return

        # Multiply. One stage's wgmmas stay in flight while the one before goes back to the producer.
        acc, previous, consumer = registers(float32, ACCUMULATORS), position, int32(warp >> 2)
        for at in strided(start, stop, int32(BOX)):
            wait_full(ring, position)
            stage = shared + stage_at(ring, position) * STAGE_BYTES
            wgmma_fence()
            for slice in unrolled(BOX // WGMMA_K):
                from_g = smem_descriptor(int32(stage + consumer * BOX_BYTES), slice, False)
                from_x = smem_descriptor(int32(stage + CONSUMERS * BOX_BYTES), slice, False)
                wgmma(advance(acc, 0), from_g, from_x, at > start or slice > 0)
            wgmma_commit()
            wgmma_wait(1)
            if at > start:
                release_stage(ring, previous)
            previous, position = position, next_position(ring, position)
        wgmma_wait(0)
        fence_operands(acc, ACCUMULATORS)

        # Store. The four lanes of a row fill a sector.
        own = box_at(first_g + consumer, extents.boxes_g, boxes_g)
        sums = advance(partials, cuda.blockIdx.z * extents.filters * extents.pitch + own.result)
        for b in unrolled(BOXES_X):
            if int32(first_g + consumer) >= extents.boxes_g or int32(first_x + b) >= extents.boxes_x:
                return
            other = box_at(first_x + b, extents.boxes_x, boxes_x)
            for run in unrolled(BOX // 2 // WIDTH):
                i = run * WIDTH
                filter, channel = pair_at(i // 2, own.channel + (warp & 3) * 16, other.channel + i % 2)
                if int32(filter) < extents.filters and int32(channel) < extents.channels:
                    pack = make_pack(float32, advance(acc, b * BOX // 2 + i), WIDTH)
                    store(sums, int32(filter * extents.pitch + other.result + channel), pack)

    return conv_weights_wgmma
