"""c = epilogue(a @ b, extras) for a batch of half, tf32 or 8-bit matrices, summed in 32 bits on tensor cores.

Algorithm: a persistent GEMM with warp specialization, a TMA pipeline, and cooperative or ping-pong consumers.

Blocks are persistent, and take TILE_M x TILE_N tiles of c in turn. One producer thread streams the operands
by TMA, 128 bytes of k to a stage, and runs ahead into the next tile. Each of the CONSUMERS warpgroups owns
SLABS slabs of 64 rows. They share a tile or, with PING_PONG, take tiles in turn, so that one stores while the
other multiplies. The CLUSTER blocks of a cluster own tiles one above another and multicast b to each other.
So a is read once for each column of tiles and b once for each row of clusters, mostly from L2. Each warp
sends its results out through BUFFERS boxes of its own, by TMA if MAPPED_C, or straight from registers if
BUFFERS is 0.

With two PLANES (tf32x3), each matrix holds high parts and the next one low parts. Needs Hopper, and K > 0.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    cluster_dims,
    device,
    int32,
    load,
    named_registers,
    pack_halves,
    registers,
    reused,
    shared_address,
    size_of,
    store,
    sum_type,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_store_run
from rawkern.numba_src.lib.llvm.ptx import grid_constant_tensor_maps
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import advance_each, values_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.lib.pipeline import (
    Pipeline,
    acquire_stage,
    arrive_at,
    close_pipeline,
    next_position,
    open_pipeline,
    release_stage,
    skip_stages,
    stage_at,
    sync_at,
    wait_full,
)
from rawkern.numba_src.lib.tiles import BatchStart, place_tile, split
from rawkern.numba_src.lib.tma import (
    SWIZZLE_BYTES,
    prefetch_map,
    swizzled,
    tma_load,
    tma_multicast,
    tma_wait,
)
from rawkern.numba_src.lib.wgmma import (
    BOX,
    BOX_BYTES,
    WARPGROUP,
    WGMMA_M,
    fence_operand_words,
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
    Staging,
    make_copy_early,
    make_slabs,
    make_staging,
    make_tma_store_box,
)

FIRST_TURN = 1  # each ping-pong consumer waits at a named barrier until the other gives it the turn


def make_load_boxes(BOXES: int, ALONG_K: bool, SHARERS: int) -> Function:
    @device
    def load_boxes(target: int, tensor_map: Pointer, first: int, k: int, matrix: int, barrier: int) -> None:
        """Load the boxes of one operand. Blocks that share them each load some, for all."""
        rank = split(cuda.blockIdx.x, SHARERS)[1]
        for turn in unrolled((BOXES + SHARERS - 1) // SHARERS):
            box = turn * SHARERS + rank
            x, y = (k, int32(first + box * BOX)) if ALONG_K else (int32(first + box * BOX), k)
            if SHARERS == 1:
                tma_load(target + box * BOX_BYTES, tensor_map, x, y, matrix, barrier)
            elif box < BOXES:
                tma_multicast(target + box * BOX_BYTES, tensor_map, x, y, matrix, barrier, (1 << SHARERS) - 1)

    return load_boxes


@reused
def make_store_rows(K: int, T: Type, Index: Type, AT: int, BUFFERS: int) -> Function:
    """`store_rows` passes a warp's 16 x 64 halves of output K through a buffer, to store 32 in a row."""
    buffer_of, rotate = make_staging(T, AT, BUFFERS)

    @device
    def store_rows(
        c: Group, params: EpilogueParams, results: Pointer, top: int, left: int, staging: Staging
    ) -> None:
        buffer, words = buffer_of(staging), registers(int32, 16)
        for i in unrolled(16):
            words[i] = pack_halves(T, results[2 * i][K], results[2 * i + 1][K])
        cuda.syncwarp()
        store_fragments(shared_address(buffer), words, BOX, 0)
        cuda.syncwarp()
        for i in unrolled(32):
            y, x = i // 2, i % 2 * 32 + (cuda.threadIdx.x & 31)
            result = load(buffer, (swizzled(y, x >> 3) >> 1) + (x & 7), 1)
            if int32(top + y) < params.rows and int32(left + x) < params.columns:
                store(c[K], Index((top + y) * params.columns + left + x), result)
        rotate(staging)

    return store_rows


def make_store_box(
    finish: Function, Outputs: Group, Index: Type, WIDTH_C: int, OUT_BOX: int, AT: int, BUFFERS: int
) -> Function:
    """`store_box` finishes and stores a warp's 16 x OUT_BOX results from (top, left), where TMA cannot."""
    Results, ACCUMULATORS, LAST = values_of(Outputs), OUT_BOX // 2, len(Outputs) - 1
    store_run = make_store_run(finish, Outputs, Index, WIDTH_C, 2)
    store_first, store_last = (make_store_rows(k, Outputs[k], Index, AT, BUFFERS) for k in (0, LAST))

    @device
    def by_rows(
        c: Group,
        params: EpilogueParams,
        acc: Pointer,
        batch: int,
        top: int,
        left: int,
        staging: Staging,
        box: int,
    ) -> None:
        c, results = (
            advance_each(c, Index(batch * params.rows * params.columns)),
            registers(Results, ACCUMULATORS),
        )
        for i in unrolled(ACCUMULATORS // 2):
            row, column = pair_at(i, top, left)
            for j in unrolled(2 // WIDTH_C):
                finish(params, advance(acc, 2 * i + j), row, column + j, advance(results, 2 * i + j))
        store_first(c, params, results, top, left, staging)
        if LAST > 0:
            store_last(c, params, results, top, left, staging)

    @device
    def direct(
        c: Group, params: EpilogueParams, acc: Pointer, batch: int, top: int, left: int, _: Staging, _box: int
    ) -> None:
        c = advance_each(c, Index(batch * params.rows * params.columns))
        for i in unrolled(ACCUMULATORS // 2):
            row, column = pair_at(i, top, left)
            store_run(c, params, advance(acc, 2 * i), row, column)

    return by_rows if BUFFERS else direct


def build(
    *,
    A: Type,
    B: Type,
    Outputs: Group,
    Index: Type,
    RANK: int,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    A_ALONG_K: bool,
    B_ALONG_K: bool,
    CONSUMERS: int,
    PING_PONG: bool,
    STAGES: int,
    CLUSTER: int,
    BUFFERS: int,
    MAPPED_C: bool,
    OUT_BOX: int,
    EARLY: int,
    PLANES: int,
    **epilogue: Any,
) -> Kernel:
    THREADS, CONSUMER_WARPS = (CONSUMERS + 1) * WARPGROUP, 4 * CONSUMERS
    TILES_AT_ONCE = 2 if PING_PONG else 1
    SLABS = TILE_M * TILES_AT_ONCE // (CONSUMERS * WGMMA_M)
    TILE_K, Accumulator = SWIZZLE_BYTES // size_of(A), sum_type(A)
    fence_sums = fence_operand_words if size_of(A) == 1 else fence_operands
    ACCUMULATORS, BOXES_A, BOXES_B, BOXES_C = (
        SLABS * TILE_N // 2,
        TILE_M // BOX,
        TILE_N // BOX,
        TILE_N // OUT_BOX,
    )
    # Shared memory holds the stages, each plane a's boxes and then b's; the buffers; and the barriers.
    B_AT = BOXES_A * BOX_BYTES
    PLANE_BYTES = B_AT + BOXES_B * BOX_BYTES
    STAGE_BYTES = PLANES * PLANE_BYTES
    BUFFERS_AT = STAGES * STAGE_BYTES
    BARRIERS_AT = BUFFERS_AT + CONSUMER_WARPS * BUFFERS * BUFFER_BYTES
    assert A == B and TILES_AT_ONCE <= CONSUMERS <= 2 and SLABS > 0 and STAGES > 1
    locate = make_locate(Index, RANK, len(BatchStart._fields))
    load_a, load_b = make_load_boxes(BOXES_A, A_ALONG_K, 1), make_load_boxes(BOXES_B, B_ALONG_K, CLUSTER)
    multiply_boxes, add_planes = make_slabs(A, SLABS, TILE_N, 4, A_ALONG_K, B_ALONG_K)
    finish = make_finish(Index, WIDTH_C, **epilogue)
    copy_early = make_copy_early(Index, EARLY, SLABS, TILE_N, BUFFERS_AT, BUFFERS, **epilogue)
    if MAPPED_C:
        put_box = make_tma_store_box(Index, Outputs, OUT_BOX, EARLY, BUFFERS_AT, BUFFERS, **epilogue)
    else:
        put_box = make_store_box(finish, Outputs, Index, WIDTH_C, OUT_BOX, BUFFERS_AT, BUFFERS)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def gemm_wgmma(
        a: Pointer,
        b: Pointer,
        c: Group,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        offset_calc: Group,
        tiling: Group,
        extents: Group,
        tile_count: int,
    ) -> None:
        grid_constant_tensor_maps()
        cluster_dims(CLUSTER)
        memory = cuda.shared.array(0, uint8, alignment=1024)
        shared = shared_address(carve(memory, 0, uint8))
        ring = Pipeline(int32(shared + BARRIERS_AT), STAGES, CLUSTER)
        depth, warp = int32(extents.part_depth), warp_index()
        (index, rank), clusters = split(cuda.blockIdx.x, CLUSTER), split(cuda.gridDim.x, CLUSTER)[0]
        position = int32(0)
        if cuda.threadIdx.x == CONSUMERS * WARPGROUP:
            prefetch_map(a)
            prefetch_map(b)
        open_pipeline(ring, CONSUMER_WARPS // TILES_AT_ONCE)
        await_earlier_kernels()

        if warp >= CONSUMER_WARPS:
            # Produce.
            if CONSUMERS > 1:
                shrink_registers(40)
            if cuda.threadIdx.x == CONSUMERS * WARPGROUP:
                while index < tile_count:
                    tile = place_tile(index, tiling)
                    top, left = (tile.row * CLUSTER + rank) * TILE_M, tile.column * TILE_N
                    # For a and b, the offset calculator gives a matrix's coordinate in the tensor map.
                    start = named_registers(Index, BatchStart)
                    locate(Index(tile.batch), offset_calc, start)
                    k = int32(start.k)
                    while k < int32(start.k + depth):
                        barrier = acquire_stage(ring, position, STAGE_BYTES)
                        for plane in unrolled(PLANES):
                            boxes = shared + stage_at(ring, position) * STAGE_BYTES + plane * PLANE_BYTES
                            load_a(boxes, a, top, k, start.a + plane, barrier)
                            load_b(boxes + B_AT, b, left, k, start.b + plane, barrier)
                        position, k = next_position(ring, position), int32(k + TILE_K)
                    index = int32(index + clusters)
                close_pipeline(ring, position)
        else:
            if CONSUMERS > 1:
                grow_registers(232)
            consumer, first_slab = (warp >> 2, 0) if PING_PONG else (0, (warp >> 2) * SLABS)
            acc, terms = registers(Accumulator, ACCUMULATORS), registers(Accumulator, ACCUMULATORS)
            staging = Staging(memory, warp, registers(int32, 1))
            staging.turn[0] = 0
            first_tile, index = index, int32(index + consumer * clusters)
            while index < tile_count:
                if EARLY >= 0:
                    tile, rows, columns = place_tile(index, tiling), extents.rows, extents.columns
                    ahead = EpilogueParams(
                        extras, extra_calc, extra_steps, scalars, tile.batch * rows, 0, rows, columns
                    )
                    top = (tile.row * CLUSTER + rank) * TILE_M + first_slab * WGMMA_M + (warp & 3) * 16
                    copy_early(ahead, top, tile.column * TILE_N, staging)
                if PING_PONG and index != first_tile:
                    position = skip_stages(ring, position, split(depth + TILE_K - 1, TILE_K)[0])
                    sync_at(FIRST_TURN + consumer, 2 * WARPGROUP)
                if PLANES > 1:
                    for i in unrolled(ACCUMULATORS):
                        acc[i] = 0

                # Multiply. One stage's wgmmas stay in flight while the one before goes back to the producer.
                previous, k = position, int32(0)
                while k < depth:
                    wait_full(ring, position)
                    stage = shared + stage_at(ring, position) * STAGE_BYTES
                    if PLANES > 1:
                        add_planes(acc, terms, stage + first_slab * BOX_BYTES, stage + B_AT, PLANE_BYTES)
                        release_stage(ring, position)
                    else:
                        wgmma_fence()
                        multiply_boxes(acc, stage + first_slab * BOX_BYTES, stage + B_AT, k > 0)
                        wgmma_commit()
                        wgmma_wait(1)
                        if k > 0:
                            release_stage(ring, previous)
                    previous, position, k = position, next_position(ring, position), int32(k + TILE_K)
                if PING_PONG and int32(index + clusters) < tile_count:
                    arrive_at(FIRST_TURN + (1 - consumer), 2 * WARPGROUP)
                tile = place_tile(index, tiling)
                top = (tile.row * CLUSTER + rank) * TILE_M + first_slab * WGMMA_M + (warp & 3) * 16
                if PLANES == 1:
                    wgmma_wait(0)
                    fence_sums(acc, ACCUMULATORS)
                    release_stage(ring, previous)

                # Finish and store.
                params = EpilogueParams(
                    extras,
                    extra_calc,
                    extra_steps,
                    scalars,
                    tile.batch * extents.rows,
                    0,
                    extents.rows,
                    extents.columns,
                )
                for box in unrolled(SLABS * BOXES_C):
                    row = int32(top + box // BOXES_C * WGMMA_M)
                    column = int32(tile.column * TILE_N + box % BOXES_C * OUT_BOX)
                    put_box(
                        c, params, advance(acc, box * OUT_BOX // 2), tile.batch, row, column, staging, box
                    )
                index = int32(index + TILES_AT_ONCE * clusters)
            if MAPPED_C:
                tma_wait(0)

    return gemm_wgmma
