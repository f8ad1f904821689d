// dw[filter, tap, channel] = the sum over pixels of g[pixel, filter] * x[pixel + tap, channel]: the gradient of a
// convolution's filters, for halves on Hopper's tensor cores.
//
// Algorithm: implicit GEMM with split-K, where k runs over the pixels, fed by TMA's im2col mode.
//
// Each operand is a list of boxes, of 64 pixels by 64 channels at one tap. A block multiplies CONSUMERS boxes of g, one
// for each warpgroup, by BOXES_X boxes of x, over one share of the pixels. It stores float32 sums for gemm_combine. The
// blocks of a share run together, so g and x come from memory about once, and otherwise from L2.
//
// Moving x down by a tap is moving g up by one. So g's boxes may take the rows of taps, and x's only the columns: a
// 3 x 3 window then loads six boxes for nine products, and not ten.
//
// Constants: Input, CONSUMERS, BOXES_X, STAGES, WIDTH.
#include "conv/im2col.cuh"
#include "lib/offset_calculator.cuh"
#include "lib/pdl.cuh"
#include "lib/pipeline.cuh"
#include "lib/wgmma.cuh"

constexpr int PRODUCER = CONSUMERS * WARPGROUP, THREADS = PRODUCER + 32, ACCUMULATORS = BOXES_X * BOX / 2;
constexpr int BOXES = CONSUMERS + BOXES_X, STAGE_BYTES = BOXES * BOX_BYTES;

// A box's first channel, its tap as a move in pixels, and what it adds to the offset of a result.
struct Box { int32 channel, across, down, result; };
// A pixel's image, and its window's corner in g and in x, counted from their first windows.
struct Pixel { int32 image, g_across, g_down, x_across, x_down; };

// Finds a box of an operand that has `count` of them. Past the end, the last serves.
DEVICE Box box_at(int32 index, int32 count, const BoxesG& offset_calc) {
    Box box;
    locate<3>(min(index, count - 1), offset_calc, box);
    return box;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
conv_weights_wgmma(const __grid_constant__ TensorMap g, const __grid_constant__ TensorMap x, float* partials,
                   BoxesG boxes_g, BoxesX boxes_x, Pixels pixels, Corners corners, Extents extents) {
    extern __shared__ __align__(1024) uint8 memory[];
    const uint32 shared = shared_address(memory);
    const Pipeline ring = {shared + STAGES * STAGE_BYTES, STAGES, 1};
    const int first_g = blockIdx.x * CONSUMERS, first_x = blockIdx.y * BOXES_X, warp = warp_index();
    const int start = blockIdx.z * extents.share, stop = min(start + extents.share, extents.pixels);
    int position = 0;
    if (threadIdx.x == PRODUCER) prefetch_map(&g), prefetch_map(&x);
    open_pipeline(ring, 4 * CONSUMERS);
    await_earlier_kernels();

    if (warp >= 4 * CONSUMERS) {
        // Produce. Past the last pixel, both operands are zeros.
        if (threadIdx.x != PRODUCER) return;
        Box boxes[BOXES];
#pragma unroll
        for (int b = 0; b < BOXES; b++)
            boxes[b] = b < CONSUMERS ? box_at(first_g + b, extents.boxes_g, boxes_g)
                                     : box_at(first_x + b - CONSUMERS, extents.boxes_x, boxes_x);
#pragma unroll 1
        for (int at = start; at < stop; at += BOX, position = next_position(ring, position)) {
            Pixel pixel;
            locate<3>(at, pixels, pixel);
            const uint32 barrier = acquire_stage(ring, position, STAGE_BYTES);
#pragma unroll
            for (int b = 0; b < BOXES; b++) {
                const uint32 target = shared + stage_at(ring, position) * STAGE_BYTES + b * BOX_BYTES;
                const int across = b < CONSUMERS ? pixel.g_across : pixel.x_across + corners.x_across;
                const int down = b < CONSUMERS ? pixel.g_down + corners.g_down : pixel.x_down + corners.x_down;
                tma_load_pixels(target, b < CONSUMERS ? &g : &x, boxes[b].channel, across, down, pixel.image, barrier,
                                boxes[b].across, boxes[b].down);
            }
        }
        return;
    }

    // Multiply. One stage's wgmmas stay in flight while the one before goes back to the producer.
    float acc[ACCUMULATORS];
    int previous = position;
#pragma unroll 1
    for (int at = start; at < stop; at += BOX) {
        wait_full(ring, position);
        const uint32 stage = shared + stage_at(ring, position) * STAGE_BYTES;
        wgmma_fence();
#pragma unroll
        for (int slice = 0; slice < BOX / WGMMA_K; slice++) {
            const uint64 from_g = smem_descriptor(stage + warp / 4 * BOX_BYTES, slice, false);
            const uint64 from_x = smem_descriptor(stage + CONSUMERS * BOX_BYTES, slice, false);
            wgmma<Input, BOXES_X * BOX, false, false>(acc, from_g, from_x, at > start || slice > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (at > start) release_stage(ring, previous);
        previous = position;
        position = next_position(ring, position);
    }
    wgmma_wait<0>();
    fence_operands<ACCUMULATORS>(acc);

    // Store. The four lanes of a row fill a sector.
    const Box own = box_at(first_g + warp / 4, extents.boxes_g, boxes_g);
    partials += int64(blockIdx.z) * extents.filters * extents.pitch + own.result;
#pragma unroll
    for (int b = 0; b < BOXES_X; b++) {
        if (first_g + warp / 4 >= extents.boxes_g || first_x + b >= extents.boxes_x) return;
        const Box other = box_at(first_x + b, extents.boxes_x, boxes_x);
#pragma unroll
        for (int i = 0; i < BOX / 2; i += WIDTH) {
            const auto [filter, channel] = pair_at(i / 2, own.channel + warp % 4 * 16, other.channel + i % 2);
            if (filter < extents.filters && channel < extents.channels)
                store(partials, filter * extents.pitch + other.result + channel,
                      make_pack<float, WIDTH>(acc + b * BOX / 2 + i));
        }
    }
}
