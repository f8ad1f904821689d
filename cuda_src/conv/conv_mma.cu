// y = epilogue(x convolved with w, extras) in halves, tf32 or float64, on the tensor cores of sm_80 and later.
//
// Algorithm: implicit GEMM, in a multistage cp.async pipeline.
//
// A block owns TILE_M pixels of TILE_N filters of one group, and multiplies as gemm_mma does. A thread copies
// the same 16 bytes of k for a few pixels and filters, so it finds one tap for each stage; cp.async supplies the
// padding. x is read once for each tap and column of tiles, and w once for each row of tiles, mostly from L2.
// Assumes that a group's channels lie in aligned 16-byte vectors, in both x and w.
//
// Constants: split_tf32, Input, WIDTH_C, TILE_M, TILE_N, WARP_M, WARP_N, STAGES, PLANES, BLOCKS_PER_SM, and those
// of the epilogue.
#include "conv/patches.cuh"
#include "lib/staged_product.cuh"
#include "lib/tiles.cuh"

using StagedX = Staged<Input, TILE_M, THREADS, true>;
using StagedW = Staged<Input, TILE_N, THREADS, true>;
constexpr int LANES = StagedX::LANES, LINES = THREADS / LANES, PASS_BYTES = 16 * THREADS;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
conv_mma(const Input* x, const Input* w, targets_of<Outputs> y, sources_of<Extras> extras, ExtraCalc extra_calc,
         ExtraSteps extra_steps, Scalars scalars, Pixels pixels, Tiling tiling, Extents extents, Image image,
         Steps steps, Taps taps) {
    extern __shared__ __align__(128) uint8 memory[];
    const Index M = extents.pixels, N = extents.filters, K = extents.depth;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index top = Index(tile.row) * TILE_M, left = Index(tile.column) * TILE_N, first_filter = tile.batch * N;
    const int line = threadIdx.x / LANES, lane = threadIdx.x % LANES;

    // Find this thread's windows and filters.
    Place windows[StagedX::PASSES];
    Index filters[StagedW::PASSES];
    find_windows<StagedX::PASSES, LINES>(windows, top + line, M, pixels, image);
    find_filters<StagedW::PASSES, LINES>(filters, first_filter, left + line, N, steps.w_filter);
    x += tile.batch * steps.x_group;

    // Multiply.
    compute_type<Input> acc[ACCUMULATORS];
    multiply_stages<Input, StagedX, StagedW>(acc, memory, K, [&](uint32 stage, Index depth) {
        const Index k = K - depth + lane * StagedX::CHUNK;
        const Place tap = locate_place(k, taps);
        const uint32 target = stage + StagedX::offset_of(line, 16 * lane);
#pragma unroll
        for (int pass = 0; pass < StagedX::PASSES; pass++) {
            const bool wanted = k < K && is_on_image(windows[pass], tap, image);
            copy_async(target + pass * PASS_BYTES, x + (windows[pass].in_x + tap.in_x), wanted ? 16 : 0);
        }
#pragma unroll
        for (int pass = 0; pass < StagedW::PASSES; pass++)
            copy_async(target + StagedX::BYTES + pass * PASS_BYTES, w + (filters[pass] + tap.other), k < K ? 16 : 0);
    });

    // Finish and store.
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, 0, first_filter, M, N};
    y = advance_each(y, first_filter * steps.y_filter);
#pragma unroll
    for (int pair = 0; pair < ACCUMULATORS / 2; pair++) {
        const auto [row, column] = pair_in_tile(pair);
        store_pixel<2>(y, params, acc + 2 * pair, top + row, left + column, pixels, steps.y_filter);
    }
}
