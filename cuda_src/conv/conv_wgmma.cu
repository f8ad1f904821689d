// y = epilogue(x convolved with w, extras) in halves or tf32, summed in float32 on Hopper's tensor cores.
//
// Algorithm: implicit GEMM, persistent and with warp specialization, fed by TMA's im2col mode.
//
// Blocks are persistent, and take TILE_M pixels of TILE_N filters of one group in turn. For each 128 bytes of
// channels and each tap, one producer thread fills a stage: TMA's im2col mode gathers the pixels and supplies
// the padding. Each of the CONSUMERS warpgroups owns SLABS slabs of 64 pixels. So x is read once for each tap
// and column of tiles, and w once for each row, mostly from L2. Results leave through each warp's BUFFERS
// boxes, by TMA if MAPPED_Y, or straight from registers if BUFFERS is 0. With two PLANES (tf32x3), low parts follow all
// of x's images, and each filter's taps.
//
// Constants: Input, WIDTH_C, TILE_M, TILE_N, SLICES, PLANES, CONSUMERS, STAGES, BUFFERS, MAPPED_Y, OUT_BOX, EARLY,
// and those of the epilogue.
#include "conv/im2col.cuh"
#include "conv/patches.cuh"
#include "lib/pdl.cuh"
#include "lib/tiles.cuh"
#include "lib/wgmma_tile.cuh"

constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP, CONSUMER_WARPS = 4 * CONSUMERS;
constexpr int SLABS = TILE_M / (CONSUMERS * WGMMA_M), ACCUMULATORS = SLABS * TILE_N / 2;
constexpr int CHANNELS = SWIZZLE_BYTES / sizeof(Input);
// Shared memory holds the stages, in each plane the pixels and then the filters; the buffers; and the barriers.
constexpr int W_AT = TILE_M * SWIZZLE_BYTES, PLANE_BYTES = W_AT + TILE_N * SWIZZLE_BYTES;
constexpr int STAGE_BYTES = PLANES * PLANE_BYTES, BUFFERS_AT = STAGES * STAGE_BYTES;
constexpr int BARRIERS_AT = BUFFERS_AT + CONSUMER_WARPS * BUFFERS * BUFFER_BYTES;
// Where registers are short, the producer's warpgroup gives most of its own to the consumers.
constexpr bool REALLOCATES = PLANES * ACCUMULATORS > 64 || CONSUMERS > 2;
constexpr int PRODUCER_REGISTERS = CONSUMERS > 2 ? 32 : 40, CONSUMER_REGISTERS = CONSUMERS > 2 ? 160 : 232;
using Own = Slabs<Input, SLABS, TILE_N, SLICES, true, true>;

// Fills the stages of one tile. `window` has a group's channels, and the rows and columns of taps. `map_steps` lead
// along x's map: to the next group's channels and images, and to the next plane.
DEVICE int load_tile(const TensorMap* x, const TensorMap* w, Pipeline ring, int position, uint32 shared, int group,
                     Place corner, int filter, const Window& window, const MapSteps& map_steps) {
    const int channels = window.channels, rows = window.rows, columns = window.columns;
    const int first_channel = group * map_steps.group_channels, image = corner.in_x + group * map_steps.group_images;
#pragma unroll 1
    for (int row = 0, column = 0, channel = 0; channel < channels; position = next_position(ring, position)) {
        const uint32 barrier = acquire_stage(ring, position, STAGE_BYTES);
#pragma unroll
        for (int plane = 0; plane < PLANES; plane++) {
            const uint32 boxes = shared + stage_at(ring, position) * STAGE_BYTES + plane * PLANE_BYTES;
            const int tap = (plane * rows + row) * columns + column;
            tma_load_pixels(boxes, x, first_channel + channel, corner.across, corner.down,
                            image + plane * map_steps.plane_images, barrier,
                            column * window.column_dilation, row * window.row_dilation);
            tma_load(boxes + W_AT, w, channel, filter, tap, barrier);
        }
        // The taps run fastest, as they share pixels.
        if (++column == columns) column = 0, row++;
        if (row == rows) row = 0, channel += CHANNELS;
    }
    return position;
}

// Multiplies the next `count` stages. The boxes given are those of the ring's first stage.
DEVICE int multiply_tile(float* acc, Pipeline ring, int position, int count, uint32 boxes_x, uint32 boxes_w) {
    float terms[ACCUMULATORS];
    int previous = position;
#pragma unroll
    for (int i = 0; i < ACCUMULATORS * (PLANES - 1); i++) acc[i] = 0;
#pragma unroll 1
    for (int done = 0; done < count; done++) {
        wait_full(ring, position);
        const int stage = stage_at(ring, position) * STAGE_BYTES;
        if (PLANES > 1) {
            Own::add_planes(acc, terms, boxes_x + stage, boxes_w + stage, PLANE_BYTES);
            release_stage(ring, position);
        } else {
            // One stage's wgmmas stay in flight while the one before goes back to the producer.
            wgmma_fence();
            Own::multiply_boxes(acc, boxes_x + stage, boxes_w + stage, done > 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (done > 0) release_stage(ring, previous);
        }
        previous = position;
        position = next_position(ring, position);
    }
    if (PLANES == 1) {
        wgmma_wait<0>();
        fence_operands<ACCUMULATORS>(acc);
        release_stage(ring, previous);
    }
    return position;
}

// Finishes and stores a warp's 16 x 64 halves where the pixels of y lie apart, so that TMA cannot. Through a buffer,
// eight lanes write each pixel's 128 bytes.
template <class Targets>
DEVICE void store_apart(Targets y, EpilogueParams params, const float* acc, int top, int left, uint8* buffer,
                        const Pixels& pixels) {
    packs_of<Outputs, 2> pairs[BOX / 4];
#pragma unroll
    for (int i = 0; i < BOX / 4; i++) {
        const auto [row, column] = pair_at(i, top, left);
        pairs[i] = finish<2>(params, acc + 2 * i, row, column);
    }
    static_for<length<Targets>>([&](auto k) {
        uint32 words[BOX / 4];
#pragma unroll
        for (int i = 0; i < BOX / 4; i++) words[i] = get<k.value>(pairs[i]).words[0];
        __syncwarp();
        store_fragments(shared_address(buffer), words);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = 4 * i + threadIdx.x % 32 / 8, chunk = threadIdx.x % 8, filter = left + 8 * chunk;
            const auto results = load<8>(carve<item_type<k.value, Outputs>>(buffer, swizzled(row, chunk)), 0);
            if (top + row < params.rows && filter < params.columns)
                store(get<k.value>(y), locate_place(top + row, pixels).other + params.first_column + filter, results);
        }
    });
}

// Finishes and stores a warp's 16 x OUT_BOX results, whose corner is (top, left).
template <class Targets>
DEVICE void store_box(const Targets& y, EpilogueParams params, const float* acc, int group, int top, int left,
                      Staging<BUFFERS_AT, BUFFERS>& staging, int box, const Pixels& pixels, Index step) {
    if constexpr (MAPPED_Y) tma_store_box(y, params, acc, group, top, left, staging, box);
    else if constexpr (BUFFERS > 0) store_apart(y, params, acc, top, left, staging.buffer(), pixels);
    else {
#pragma unroll
        for (int i = 0; i < OUT_BOX / 4; i++) {
            const auto [row, column] = pair_at(i, top, left);
            store_pixel<2>(advance_each(y, group * params.columns * step), params, acc + 2 * i, row, column, pixels,
                           step);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
conv_wgmma(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w,
           const __grid_constant__ choose<MAPPED_Y, maps_of<Outputs>, targets_of<Outputs>> y,
           sources_of<Extras> extras, ExtraCalc extra_calc, ExtraSteps extra_steps, Scalars scalars, Pixels pixels,
           Tiling tiling, Extents extents, Image image, Steps steps, Window window, MapSteps map_steps,
           int32 stage_count, int32 tile_count) {
    extern __shared__ __align__(1024) uint8 memory[];
    const uint32 shared = shared_address(memory);
    const Pipeline ring = {shared + BARRIERS_AT, STAGES, 1};
    const int N = extents.filters, warp = warp_index();
    int position = 0;
    if (threadIdx.x == CONSUMERS * WARPGROUP) prefetch_map(&x), prefetch_map(&w);
    open_pipeline(ring, CONSUMER_WARPS);
    await_earlier_kernels();

    if (warp >= CONSUMER_WARPS) {
        // Produce. For x, the offset calculator gives an image's number.
        if constexpr (REALLOCATES) shrink_registers<PRODUCER_REGISTERS>();
        if (threadIdx.x == CONSUMERS * WARPGROUP) {
            for (int index = blockIdx.x; index < tile_count; index += gridDim.x) {
                const Tile tile = place_tile(index, tiling);
                const Place corner = locate_window(tile.row * TILE_M, pixels, image);
                const int filter = tile.batch * N + tile.column * TILE_N;
                position = load_tile(&x, &w, ring, position, shared, tile.batch, corner, filter, window, map_steps);
            }
        }
    } else {
        if constexpr (REALLOCATES) grow_registers<CONSUMER_REGISTERS>();
        const int first_row = warp / 4 * SLABS * WGMMA_M;
        Staging<BUFFERS_AT, BUFFERS> staging = {memory, warp, 0};
        float acc[ACCUMULATORS];
        for (int index = blockIdx.x; index < tile_count; index += gridDim.x) {
            const Tile tile = place_tile(index, tiling);
            const int top = tile.row * TILE_M + first_row + warp % 4 * 16;
            const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, 0, tile.batch * N, extents.pixels,
                                           N};
            if constexpr (EARLY >= 0) copy_early<SLABS, TILE_N>(params, top, tile.column * TILE_N, staging);

            // Multiply.
            const uint32 own_x = shared + first_row * SWIZZLE_BYTES;
            position = multiply_tile(acc, ring, position, stage_count, own_x, shared + W_AT);

            // Finish and store.
#pragma unroll
            for (int at = 0; at < SLABS * TILE_N; at += OUT_BOX) {
                const int row = top + at / TILE_N * WGMMA_M, column = tile.column * TILE_N + at % TILE_N;
                store_box(y, params, acc + at / 2, tile.batch, row, column, staging, at / OUT_BOX, pixels, steps.y_filter);
            }
        }
        if (MAPPED_Y) tma_wait<0>();
    }
}
