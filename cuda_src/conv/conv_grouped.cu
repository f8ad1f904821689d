// y = epilogue(x convolved with w, extras) for halves in many narrow groups, on tensor cores from sm_80 on.
//
// Algorithm: a direct convolution from a shared tile with its halo, with the filters held in registers.
//
// A block owns a slab of 64 channels, and takes tiles of TILE_H x TILE_W results in turn. A warp owns 16 of the slab's
// filters, as two octets. For 16 pixels at a time, it multiplies each tap's channels by an octet's weights. So x moves
// once, with the halos from L2, and y once. Groups of under 8 channels share an octet, as a block-diagonal matrix.
// Assumes as many filters as channels in a group, a power of two up to 32; a multiple of 16 channels in all; and that
// channels lie in aligned vectors, of 8 in x and 2 in w.
//
// Constants: Input, CHANNELS, TILE_H, TILE_W, the TAPS, STRIDE and DILATION of each axis, WIDTH_C, BLOCKS_PER_SM, and
// those of the epilogue.
#include "conv/patches.cuh"
#include "lib/cp_async.cuh"
#include "lib/mma.cuh"
#include "lib/pdl.cuh"
#include "lib/tiles.cuh"

constexpr int THREADS = 128, SLAB = 64, PITCH = 2 * SLAB + 16;  // a pixel's bytes, padded to spread over the banks
constexpr int HALO_H = (TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1;
constexpr int HALO_W = (TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1;
// A halo's row is padded too, so that the banks run on from a tile's last pixel in one row to its first in the next.
constexpr int ROW_PITCH = HALO_W * PITCH + (TILE_W - HALO_W & 7) * 16;
// A load brings 16 channels of 16 pixels. An octet meets both halves of that, or only its own.
constexpr int PER_TAP = (CHANNELS + 15) / 16, LOADS = TAPS_H * TAPS_W * PER_TAP, MEETS = CHANNELS > 8 ? 2 : 1;

// This lane's weights, for the warp's 16 filters at `w`, which counts pairs of channels.
DEVICE void load_weights(uint32* weights, const uint32* w, const StridesW& strides) {
    const int filter = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    const bool on_diagonal = CHANNELS >= 8 || pair / CHANNELS == filter / CHANNELS;
    w += filter * strides.filter + pair % CHANNELS / 2;
#pragma unroll
    for (int i = 0; i < LOADS * 2 * MEETS; i++) {
        const int at = i / (2 * MEETS), tap = at / PER_TAP, channel = at % PER_TAP * 16 + i % MEETS * 8;
        const Index offset = i / MEETS % 2 * 8 * strides.filter + tap / TAPS_W * strides.row
                             + tap % TAPS_W * strides.column;
        weights[i] = on_diagonal ? w[offset + channel / 2] : 0;
    }
}

// Starts to copy the slab's part of the pixels from (top, left) on. `x` is at this thread's channels, if `wanted`.
DEVICE void fetch_halo(uint32 shared, const Input* x, bool wanted, Index top, Index left, const Image& image,
                       const StridesX& strides) {
#pragma unroll 4
    for (uint32 at = threadIdx.x / 8; at < HALO_H * HALO_W; at += THREADS / 8) {
        const Index row = top + at / HALO_W, column = left + at % HALO_W;
        const bool inside = wanted && is_below(row, image.height) && is_below(column, image.width);
        const Index offset = inside ? row * strides.row + column * strides.column : 0;
        const uint32 place = at / HALO_W * ROW_PITCH + at % HALO_W * PITCH;
        copy_async(shared + place + threadIdx.x % 8 * 16, x + offset, inside ? 16 : 0);
    }
    copy_commit();
}

// Sums the windows of 16 pixels, of which each lane names one by its `corner`. Unless `kept`, a lane reads zeros.
DEVICE void multiply(float* acc, const uint32* weights, uint32 corner, bool kept) {
#pragma unroll
    for (int i = 0; i < 8; i++) acc[i] = 0;
#pragma unroll
    for (int at = 0; at < LOADS; at++) {
        const int tap = at / PER_TAP;
        const int skipped = tap / TAPS_W * DILATION_H * ROW_PITCH + tap % TAPS_W * DILATION_W * PITCH;
        uint32 words[4];
        load_matrices<false>(words, corner + skipped + at % PER_TAP * 32);
#pragma unroll
        for (int i = 0; i < 4; i++) words[i] = kept ? words[i] : 0;
#pragma unroll
        for (int octet = 0; octet < 2; octet++) {
            const uint32* own = weights + (2 * at + octet) * MEETS;
            if constexpr (MEETS > 1) mma<Input>(acc + 4 * octet, words, own);
            else mma_one_chunk<Input>(acc + 4 * octet, words + 2 * octet, own);
        }
    }
}

// A zero off the diagonal makes NaN of another group's infinity or NaN. Then each group is summed again, by itself.
DEVICE void keep_groups_apart(float* acc, const uint32* weights, uint32 corner) {
    bool spoilt = false;
#pragma unroll
    for (int i = 0; i < 8; i++) spoilt |= acc[i] != acc[i];
    if (!__any_sync(~0u, spoilt)) return;
#pragma unroll 1
    for (int group = 0; group < 8 / CHANNELS; group++) {
        const bool kept = threadIdx.x % 4 * 2 / CHANNELS == group;
        float alone[8];
        multiply(alone, weights, corner, kept);
#pragma unroll
        for (int i = 0; i < 8; i++) acc[i] = kept ? alone[i] : acc[i];
    }
}

// `tiling` counts the tiles of one image, and `results` its results.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
conv_grouped(const Input* x, const uint32* w, targets_of<Outputs> y, sources_of<Extras> extras, ExtraCalc extra_calc,
             ExtraSteps extra_steps, Scalars scalars, Pixels pixels, Tiling tiling, Extents extents, Image image,
             Steps steps, StridesX strides_x, StridesW strides_w, Results results, int32 tile_count) {
    extern __shared__ __align__(128) uint8 memory[];
    const uint32 shared = shared_address(memory), lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const Index N = extents.filters, copied = Index(blockIdx.x) * SLAB + lane % 8 * 8;
    const Index first_filter = Index(blockIdx.x) * SLAB + warp * 16;
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, 0, 0, extents.pixels, N};
    const uint32 own_channels = shared + warp / PER_TAP * PER_TAP * 32 + lane / 16 * 16;
    uint32 weights[LOADS * 2 * MEETS];
    await_earlier_kernels();
    load_weights(weights, w + min(first_filter, N - 16) * strides_w.filter, strides_w);

    for (int index = blockIdx.y; index < tile_count; index += gridDim.y) {
        // Bring in the tile.
        const Tile tile = place_tile(index, tiling);
        const Index top = Index(tile.row) * TILE_H, left = Index(tile.column) * TILE_W;
        __syncthreads();
        fetch_halo(shared, x + (tile.batch * strides_x.image + min(copied, N - 8)), copied < N,
                   top * STRIDE_H - image.top_padding, left * STRIDE_W - image.left_padding, image, strides_x);
        copy_wait<0>();
        __syncthreads();

#pragma unroll 1
        for (uint32 first = 0; first < TILE_H * TILE_W && first_filter < N; first += MMA_M) {
            // Multiply.
            const uint32 named = min(first + lane % 16, TILE_H * TILE_W - 1u);
            const uint32 in_halo = named / TILE_W * STRIDE_H * ROW_PITCH + named % TILE_W * STRIDE_W * PITCH;
            const uint32 corner = own_channels + in_halo;
            float acc[8];
            multiply(acc, weights, corner, true);
            if (CHANNELS < 8) keep_groups_apart(acc, weights, corner);

            // Finish and store. Neighbouring lanes trade, so that each has four filters of one octet.
#pragma unroll
            for (int h = 0; h < 2; h++) {
                float run[4];
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const float low = acc[2 * h + i], high = acc[4 + 2 * h + i];
                    const float theirs = __shfl_xor_sync(~0u, lane % 2 ? low : high, 1);
                    run[i] = lane % 2 ? theirs : low, run[2 + i] = lane % 2 ? high : theirs;
                }
                const uint32 at = first + 8 * h + lane / 4;
                const Index row = top + at / TILE_W, column = left + at % TILE_W;
                if (at < TILE_H * TILE_W && row < results.rows && column < results.columns)
                    store_pixel<4>(y, params, run, (tile.batch * results.rows + row) * results.columns + column,
                                   first_filter + lane % 2 * 8 + lane / 2 % 2 * 4, pixels, steps.y_filter);
            }
        }
    }
}
