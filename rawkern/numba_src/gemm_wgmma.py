"""c = epilogue(a @ b, bias) for a batch of float16 or bfloat16 matrices, summed in float32 on tensor cores.

Blocks are persistent, and take TILE_M x TILE_N tiles of c in turn. One producer thread streams the
operands by TMA, BOX values of k to a stage, and runs ahead into the next tile. Each of the CONSUMERS
warpgroups owns SLABS slabs of 64 rows. The CLUSTER blocks of a cluster own tiles one above another and
multicast b to each other. So a is read once for each column of tiles and b once for each row of
clusters, mostly from L2. Each warp sends its results out by TMA through BUFFERS boxes of its own, or
straight from registers if BUFFERS is 0. Assumes Hopper, and that K > 0.
"""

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
    float32,
    int32,
    pack_halves,
    registers,
    shared_address,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import Outlet, make_finish, make_store_run
from rawkern.numba_src.lib.llvm.ptx import grid_constant_tensor_maps
from rawkern.numba_src.lib.pipeline import (
    Pipeline,
    acquire_stage,
    close_pipeline,
    next_position,
    open_pipeline,
    release_stage,
    stage_at,
    wait_full,
)
from rawkern.numba_src.lib.tiles import place_tile, split
from rawkern.numba_src.lib.tma import (
    SWIZZLE_BYTES,
    fence_async_proxy,
    tma_commit,
    tma_load,
    tma_multicast,
    tma_store,
    tma_wait,
)
from rawkern.numba_src.lib.walk import make_locate
from rawkern.numba_src.lib.wgmma import (
    BOX,
    BOX_BYTES,
    WARPGROUP,
    WGMMA_K,
    WGMMA_M,
    describe,
    grow_registers,
    make_wgmma,
    pair_at,
    pin,
    shrink_registers,
    store_fragments,
    warp_index,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)

BUFFER_BYTES, BOX_PAIRS = 16 * SWIZZLE_BYTES, BOX // 4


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


def make_store_box(finish: Function, Output: Type, Index: Type, WIDTH_C: int, BUFFERS: int) -> Function:
    """`store_box` finishes and stores a warp's 16 x BOX results, whose corner is (top, left)."""
    store_run = make_store_run(finish, Output, Index, WIDTH_C, 2)

    @device
    def by_tma(
        c: Pointer, outlet: Outlet, sums: Pointer, batch: int, top: int, left: int, buffer: int
    ) -> None:
        lane = cuda.threadIdx.x & 31
        words, pair = registers(int32, BOX_PAIRS), registers(float32, 2)
        for i in unrolled(BOX_PAIRS):
            row, column = pair_at(i, top, left)
            finish(outlet, advance(sums, 2 * i), row, column, pair)
            words[i] = pack_halves(Output, pair[0], pair[1])
        if lane == 0:
            tma_wait(BUFFERS - 1)
        cuda.syncwarp()
        store_fragments(buffer, words)
        fence_async_proxy()
        cuda.syncwarp()
        if lane == 0:
            tma_store(c, left, top, batch, buffer)
            tma_commit()

    @device
    def direct(c: Pointer, outlet: Outlet, sums: Pointer, batch: int, top: int, left: int, _: int) -> None:
        c = advance(c, Index(batch * outlet.rows * outlet.columns))
        for i in unrolled(BOX_PAIRS):
            row, column = pair_at(i, top, left)
            store_run(c, outlet, advance(sums, 2 * i), row, column)

    return by_tma if BUFFERS else direct


def build(
    *,
    epilogue: Function,
    A: Type,
    B: Type,
    Bias: Type,
    Output: Type,
    Index: Type,
    RANK: int,
    BIAS: str,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    A_ALONG_K: bool,
    B_ALONG_K: bool,
    CONSUMERS: int,
    STAGES: int,
    CLUSTER: int,
    BUFFERS: int,
) -> Kernel:
    THREADS, CONSUMER_WARPS = (CONSUMERS + 1) * WARPGROUP, 4 * CONSUMERS
    SLABS, SLAB_SUMS = TILE_M // (CONSUMERS * WGMMA_M), TILE_N // 2
    SUMS, BOXES_A, BOXES_B = SLABS * SLAB_SUMS, TILE_M // BOX, TILE_N // BOX
    # Shared memory holds the stages, each a's boxes and then b's; the warps' buffers; and the barriers.
    B_AT = BOXES_A * BOX_BYTES
    STAGE_BYTES = B_AT + BOXES_B * BOX_BYTES
    BUFFERS_AT = STAGES * STAGE_BYTES
    BARRIERS_AT = BUFFERS_AT + CONSUMER_WARPS * BUFFERS * BUFFER_BYTES
    assert A == B and CONSUMERS <= 2 and SLABS * CONSUMERS * WGMMA_M == TILE_M and STAGES > 1
    locate = make_locate(Index, RANK, 3)
    load_a, load_b = make_load_boxes(BOXES_A, A_ALONG_K, 1), make_load_boxes(BOXES_B, B_ALONG_K, CLUSTER)
    wgmma = make_wgmma(A, TILE_N, A_ALONG_K, B_ALONG_K)
    finish = make_finish(epilogue, Bias, Index, BIAS, WIDTH_C)
    store_box = make_store_box(finish, Output, Index, WIDTH_C, BUFFERS)

    @device
    def multiply_stage(sums: Pointer, boxes_a: int, boxes_b: int, add: bool) -> None:
        """Start to multiply one stage."""
        wgmma_fence()
        for slice in unrolled(BOX // WGMMA_K):
            for slab in unrolled(SLABS):
                from_a = describe(int32(boxes_a + slab * BOX_BYTES), slice, A_ALONG_K)
                from_b = describe(int32(boxes_b), slice, B_ALONG_K)
                wgmma(advance(sums, slab * SLAB_SUMS), from_a, from_b, add or slice > 0)
        wgmma_commit()

    @cuda.jit(launch_bounds=(THREADS, 1))
    def gemm_wgmma(
        a: Pointer,
        b: Pointer,
        c: Pointer,
        bias: Pointer,
        walk: Group,
        tiling: Group,
        extents: Group,
        strides_bias: Group,
        tile_count: int,
    ) -> None:
        grid_constant_tensor_maps()
        cluster_dims(CLUSTER)
        shared = shared_address(carve(cuda.shared.array(0, uint8, alignment=1024), 0, uint8))
        ring = Pipeline(int32(shared + BARRIERS_AT), STAGES, CLUSTER)
        K, warp = int32(extents[2]), warp_index()
        (index, rank), clusters = split(cuda.blockIdx.x, CLUSTER), split(cuda.gridDim.x, CLUSTER)[0]
        # For a and b, the walk gives a matrix's coordinate in the tensor map.
        starts = registers(Index, 3)
        position = int32(0)
        open_pipeline(ring, CONSUMER_WARPS)

        if warp >= CONSUMER_WARPS:
            # Produce.
            if CONSUMERS > 1:
                shrink_registers(40)
            if cuda.threadIdx.x == CONSUMERS * WARPGROUP:
                while index < tile_count:
                    tile = place_tile(index, tiling)
                    top, left = (tile.row * CLUSTER + rank) * TILE_M, tile.column * TILE_N
                    locate(Index(tile.batch), walk, starts)
                    k = int32(0)
                    while k < K:
                        barrier = acquire_stage(ring, position, STAGE_BYTES)
                        stage = shared + stage_at(ring, position) * STAGE_BYTES
                        load_a(stage, a, top, k, starts[0], barrier)
                        load_b(stage + B_AT, b, left, k, starts[1], barrier)
                        position, k = next_position(ring, position), int32(k + BOX)
                    index = int32(index + clusters)
                close_pipeline(ring, position)
        else:
            if CONSUMERS > 1:
                grow_registers(232)
            first_slab, buffer = (warp >> 2) * SLABS, int32(0)
            sums = registers(float32, SUMS)
            while index < tile_count:
                # Multiply. One stage's wgmmas stay in flight while the one before goes back to the producer.
                previous, k = position, int32(0)
                while k < K:
                    wait_full(ring, position)
                    stage = shared + stage_at(ring, position) * STAGE_BYTES
                    multiply_stage(sums, stage + first_slab * BOX_BYTES, stage + B_AT, k > 0)
                    wgmma_wait(1)
                    if k > 0:
                        release_stage(ring, previous)
                    previous, position, k = position, next_position(ring, position), int32(k + BOX)
                tile = place_tile(index, tiling)
                top = (tile.row * CLUSTER + rank) * TILE_M + first_slab * WGMMA_M + (warp & 3) * 16
                locate(Index(tile.batch), walk, starts)
                wgmma_wait(0)
                pin(sums, SUMS)
                release_stage(ring, previous)

                # Finish and store.
                outlet = Outlet(
                    advance(bias, starts[2]), strides_bias[0], strides_bias[1], extents[0], extents[1]
                )
                for box in unrolled(SLABS * BOXES_B):
                    row = int32(top + box // BOXES_B * WGMMA_M)
                    column = int32(tile.column * TILE_N + box % BOXES_B * BOX)
                    staging = shared + BUFFERS_AT + (warp * BUFFERS + buffer) * BUFFER_BYTES
                    store_box(c, outlet, advance(sums, box * BOX // 2), tile.batch, row, column, staging)
                    buffer = int32(buffer + 1) if buffer + 1 < BUFFERS else int32(0)
                index = int32(index + clusters)
            if BUFFERS:
                tma_wait(0)

    return gemm_wgmma
