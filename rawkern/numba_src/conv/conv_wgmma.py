"""y = epilogue(x convolved with w, extras) in halves or tf32, summed in float32 on Hopper's tensor cores.

Algorithm: implicit GEMM, persistent and with warp specialization, fed by TMA's im2col mode.

Blocks are persistent, and take TILE_M pixels of TILE_N filters of one group in turn. For each 128 bytes of
channels and each tap, one producer thread fills a stage: TMA's im2col mode gathers the pixels and supplies
the padding. Each of the CONSUMERS warpgroups owns SLABS slabs of 64 pixels. So x is read once for each tap
and column of tiles, and w once for each row, mostly from L2. Results leave through each warp's BUFFERS
boxes, by TMA if MAPPED_Y, or straight from registers if BUFFERS is 0. With two PLANES (tf32x3), low parts
follow all of x's images, and each filter's taps.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.conv.im2col import tma_load_pixels
from rawkern.numba_src.conv.patches import Place, make_patches, make_store_pixel
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    float32,
    int32,
    load,
    pack_halves,
    registers,
    shared_address,
    size_of,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish
from rawkern.numba_src.lib.llvm.ptx import grid_constant_tensor_maps
from rawkern.numba_src.lib.operands import advance_each, values_of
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
from rawkern.numba_src.lib.tiles import place_tile
from rawkern.numba_src.lib.tma import SWIZZLE_BYTES, prefetch_map, swizzled, tma_load, tma_wait
from rawkern.numba_src.lib.wgmma import (
    BOX,
    WARPGROUP,
    WGMMA_M,
    fence_operands,
    grow_registers,
    pair_at,
    shrink_registers,
    store_fragments,
    warp_index,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)
from rawkern.numba_src.lib.wgmma_tile import (
    BUFFER_BYTES,
    Slabs,
    Staging,
    make_copy_early,
    make_slabs,
    make_staging,
    make_tma_store_box,
)


def make_load_tile(CHANNELS: int, PLANES: int, W_AT: int, PLANE_BYTES: int) -> Function:
    """`window` has a group's channels, and the rows and columns of taps.

    `map_steps` lead along x's map: to the next group's channels and images, and to the next plane.
    """

    @device
    def load_tile(
        x: Pointer,
        w: Pointer,
        ring: Pipeline,
        position: int,
        shared: int,
        group: int,
        corner: Place,
        filter: int,
        window: Group,
        map_steps: Group,
    ) -> int:
        """Fill the stages of one tile."""
        channels, rows, columns = window.channels, window.rows, window.columns
        first_channel, first_image = (
            group * map_steps.group_channels,
            corner.in_x + group * map_steps.group_images,
        )
        row = column = channel = int32(0)
        while channel < channels:
            barrier = acquire_stage(ring, position, PLANES * PLANE_BYTES)
            for plane in unrolled(PLANES):
                boxes = shared + (stage_at(ring, position) * PLANES + plane) * PLANE_BYTES
                tap, image = (
                    (plane * rows + row) * columns + column,
                    first_image + plane * map_steps.plane_images,
                )
                at, dx, dy = (
                    first_channel + channel,
                    column * window.column_dilation,
                    row * window.row_dilation,
                )
                tma_load_pixels(boxes, x, at, corner.across, corner.down, image, barrier, dx, dy)
                tma_load(boxes + W_AT, w, channel, filter, tap, barrier)
            # The taps run fastest, as they share pixels.
            position, column = next_position(ring, position), int32(column + 1)
            if column == columns:
                column, row = int32(0), int32(row + 1)
            if row == rows:
                row, channel = int32(0), int32(channel + CHANNELS)
        return position

    return load_tile


def make_multiply_tile(own: Slabs, ACCUMULATORS: int, PLANES: int, PLANE_BYTES: int) -> Function:
    multiply_boxes, add_planes = own

    @device
    def multiply_tile(
        acc: Pointer, ring: Pipeline, position: int, count: int, boxes_x: int, boxes_w: int
    ) -> int:
        """Multiply the next `count` stages. The boxes given are those of the ring's first stage."""
        terms, previous, done = registers(float32, ACCUMULATORS), position, int32(0)
        for i in unrolled(ACCUMULATORS * (PLANES - 1)):
            acc[i] = 0
        while done < count:
            wait_full(ring, position)
            stage = stage_at(ring, position) * PLANES * PLANE_BYTES
            if PLANES > 1:
                add_planes(acc, terms, boxes_x + stage, boxes_w + stage, PLANE_BYTES)
                release_stage(ring, position)
            else:
                # One stage's wgmmas stay in flight while the one before goes back to the producer.
                wgmma_fence()
                multiply_boxes(acc, boxes_x + stage, boxes_w + stage, done > 0)
                wgmma_commit()
                wgmma_wait(1)
                if done > 0:
                    release_stage(ring, previous)
            previous, position, done = position, next_position(ring, position), int32(done + 1)
        if PLANES == 1:
            wgmma_wait(0)
            fence_operands(acc, ACCUMULATORS)
            release_stage(ring, previous)
        return position

    return multiply_tile


def make_store_apart(finish: Function, Outputs: Group, Index: Type, AT: int, BUFFERS: int) -> Function:
    """`store_apart` finishes and stores a warp's 16 x 64 halves where y's pixels lie apart, so TMA cannot.

    Through a buffer, eight lanes write each pixel's 128 bytes.
    """
    Results, ACCUMULATORS, PAIRS, LAST = values_of(Outputs), BOX // 2, BOX // 4, len(Outputs) - 1
    locate_place = make_patches(Index).locate_place

    def make_store_output(K: int) -> Function:
        T, (buffer_of, _) = Outputs[K], make_staging(Outputs[K], AT, BUFFERS)

        @device
        def store_output(
            y: Group, params: EpilogueParams, results: Pointer, corner: Group, staging: Staging, pixels: Group
        ) -> None:
            (_, top, left, _), buffer, words = corner, buffer_of(staging), registers(int32, PAIRS)
            for i in unrolled(PAIRS):
                words[i] = pack_halves(T, results[2 * i][K], results[2 * i + 1][K])
            cuda.syncwarp()
            store_fragments(shared_address(buffer), words, BOX, 0)
            cuda.syncwarp()
            for i in unrolled(4):
                row, chunk = int32(4 * i + (cuda.threadIdx.x >> 3 & 3)), int32(cuda.threadIdx.x & 7)
                pixel, filter = Index(top + row), Index(left + 8 * chunk)
                pack = load(buffer, int32(swizzled(row, chunk) >> 1), 8)
                if pixel < params.rows and filter < params.columns:
                    store(y[K], Index(locate_place(pixel, pixels).other + params.first_column + filter), pack)

        return store_output

    store_first, store_last = make_store_output(0), make_store_output(LAST)

    @device
    def store_apart(
        y: Group, params: EpilogueParams, acc: Pointer, corner: Group, staging: Staging, layout: Group
    ) -> None:
        results = registers(Results, ACCUMULATORS)
        for i in unrolled(PAIRS):
            row, column = pair_at(i, corner[1], corner[2])
            finish(params, advance(acc, 2 * i), row, column, advance(results, 2 * i))
        store_first(y, params, results, corner, staging, layout[0])
        if LAST > 0:
            store_last(y, params, results, corner, staging, layout[0])

    return store_apart


def make_store_box(
    Index: Type,
    Outputs: Group,
    WIDTH_C: int,
    OUT_BOX: int,
    EARLY: int,
    AT: int,
    BUFFERS: int,
    MAPPED_Y: bool,
    **epilogue: Any,
) -> Function:
    """`store_box` finishes and stores a warp's 16 x OUT_BOX results. `corner` is (group, top, left, box)."""
    finish, PAIRS = make_finish(Index, WIDTH_C, **epilogue), OUT_BOX // 4
    store_pixel = make_store_pixel(finish, Outputs, Index, WIDTH_C, 2)
    tma_store_box = make_tma_store_box(Index, Outputs, OUT_BOX, EARLY, AT, BUFFERS, **epilogue)

    @device
    def by_tma(
        y: Group, params: EpilogueParams, acc: Pointer, corner: Group, staging: Staging, _: Group
    ) -> None:
        group, top, left, box = corner
        tma_store_box(y, params, acc, group, top, left, staging, box)

    @device
    def direct(
        y: Group, params: EpilogueParams, acc: Pointer, corner: Group, _: Staging, layout: Group
    ) -> None:
        (group, top, left, _box), (pixels, step) = corner, layout
        y = advance_each(y, Index(group * params.columns * step))
        for i in unrolled(PAIRS):
            row, column = pair_at(i, top, left)
            store_pixel(y, params, advance(acc, 2 * i), row, column, pixels, step)

    return (
        by_tma if MAPPED_Y else make_store_apart(finish, Outputs, Index, AT, BUFFERS) if BUFFERS else direct
    )


def build(
    *,
    Input: Type,
    Outputs: Group,
    Index: Type,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    SLICES: int,
    PLANES: int,
    CONSUMERS: int,
    STAGES: int,
    BUFFERS: int,
    MAPPED_Y: bool,
    OUT_BOX: int,
    EARLY: int,
    **epilogue: Any,
) -> Kernel:
    THREADS, CONSUMER_WARPS = (CONSUMERS + 1) * WARPGROUP, 4 * CONSUMERS
    SLABS = TILE_M // (CONSUMERS * WGMMA_M)
    ACCUMULATORS = SLABS * TILE_N // 2
    CHANNELS = SWIZZLE_BYTES // size_of(Input)
    # Shared memory holds the stages, each plane the pixels and then the filters; buffers; and barriers.
    W_AT, PLANE_BYTES = TILE_M * SWIZZLE_BYTES, (TILE_M + TILE_N) * SWIZZLE_BYTES
    BUFFERS_AT = STAGES * PLANES * PLANE_BYTES
    BARRIERS_AT = BUFFERS_AT + CONSUMER_WARPS * BUFFERS * BUFFER_BYTES
    # Where registers are short, the producer's warpgroup gives most of its own to the consumers.
    REALLOCATES = PLANES * ACCUMULATORS > 64 or CONSUMERS > 2
    PRODUCER_REGISTERS, CONSUMER_REGISTERS = (32, 160) if CONSUMERS > 2 else (40, 232)
    locate_window = make_patches(Index).locate_window
    load_tile = make_load_tile(CHANNELS, PLANES, W_AT, PLANE_BYTES)
    own = make_slabs(Input, SLABS, TILE_N, SLICES, True, True)
    multiply_tile = make_multiply_tile(own, ACCUMULATORS, PLANES, PLANE_BYTES)
    copy_early = make_copy_early(Index, EARLY, SLABS, TILE_N, BUFFERS_AT, BUFFERS, **epilogue)
    store_box = make_store_box(
        Index, Outputs, WIDTH_C, OUT_BOX, EARLY, BUFFERS_AT, BUFFERS, MAPPED_Y, **epilogue
    )

    @cuda.jit(launch_bounds=(THREADS, 1))
    def conv_wgmma(
        x: Pointer,
        w: Pointer,
        y: Group,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        pixels: Group,
        tiling: Group,
        extents: Group,
        image: Group,
        steps: Group,
        window: Group,
        map_steps: Group,
        stage_count: int,
        tile_count: int,
    ) -> None:
        grid_constant_tensor_maps()
        memory = cuda.shared.array(0, uint8, alignment=1024)
        shared = shared_address(carve(memory, 0, uint8))
        ring = Pipeline(int32(shared + BARRIERS_AT), STAGES, 1)
        M, N, warp, position = extents.pixels, extents.filters, warp_index(), int32(0)
        index = int32(cuda.blockIdx.x)
        if cuda.threadIdx.x == CONSUMERS * WARPGROUP:
            prefetch_map(x)
            prefetch_map(w)
        open_pipeline(ring, CONSUMER_WARPS)
        await_earlier_kernels()

        if warp >= CONSUMER_WARPS:
            # Produce. For x, the offset calculator gives an image's number.
            if REALLOCATES:
                shrink_registers(PRODUCER_REGISTERS)
            if cuda.threadIdx.x == CONSUMERS * WARPGROUP:
                while index < tile_count:
                    tile = place_tile(index, tiling)
                    corner = locate_window(tile.row * TILE_M, pixels, image)
                    filter = int32(tile.batch * N + tile.column * TILE_N)
                    position = load_tile(
                        x, w, ring, position, shared, tile.batch, corner, filter, window, map_steps
                    )
                    index = int32(index + cuda.gridDim.x)
        else:
            if REALLOCATES:
                grow_registers(CONSUMER_REGISTERS)
            first_row = (warp >> 2) * SLABS * WGMMA_M
            staging = Staging(memory, warp, registers(int32, 1))
            staging.turn[0] = 0
            acc = registers(float32, ACCUMULATORS)
            while index < tile_count:
                tile, own_x = place_tile(index, tiling), shared + first_row * SWIZZLE_BYTES
                top = tile.row * TILE_M + first_row + (warp & 3) * 16
                params = EpilogueParams(
                    extras, extra_calc, extra_steps, scalars, 0, int32(tile.batch * N), M, N
                )
                if EARLY >= 0:
                    copy_early(params, top, tile.column * TILE_N, staging)

                # Multiply.
                position = multiply_tile(acc, ring, position, stage_count, own_x, shared + W_AT)

                # Finish and store.
                for box in unrolled(SLABS * TILE_N // OUT_BOX):
                    slab, left = divmod(box * OUT_BOX, TILE_N)
                    place = tile.batch, int32(top + slab * WGMMA_M), int32(tile.column * TILE_N + left), box
                    store_box(
                        y, params, advance(acc, box * OUT_BOX // 2), place, staging, (pixels, steps.y_filter)
                    )
                index = int32(index + cuda.gridDim.x)
            if MAPPED_Y:
                tma_wait(0)

    return conv_wgmma
