// y = epilogue(x convolved with w, extras) for any dtypes, strides and windows, with no tensor cores.
//
// Algorithm: SIMT implicit GEMM, with register tiles and double-buffered shared memory.
//
// A block owns TILE_M pixels of TILE_N filters of one group, and multiplies as gemm_tiled does. A thread
// fetches the same WIDTH values of k for a few pixels and filters, so it finds one tap for each panel.
// x is read once for each tap and column of tiles, and w once for each row of tiles, mostly from the
// caches. Assumes that a group's channels lie in aligned vectors of WIDTH, in both x and w.
//
// Constants: Input, Weight, Accumulator, WIDTH_C, TILE_M, TILE_N, TILE_K, ROWS, COLUMNS, RUN, WIDTH, BLOCKS_PER_SM, and
// those of the epilogue.
#include "lib/panel_product.cuh"
#include "conv/patches.cuh"
#include "lib/tiles.cuh"

using PanelX = Panel<Input, Accumulator, TILE_M, TILE_K, THREADS, RUN, WIDTH, true>;
using PanelW = Panel<Weight, Accumulator, TILE_N, TILE_K, THREADS, RUN, WIDTH, true>;
constexpr int LANES = PanelX::LANES, LINES = THREADS / LANES;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
conv_tiled(const Input* x, const Weight* w, targets_of<Outputs> y, sources_of<Extras> extras, ExtraCalc extra_calc,
           ExtraSteps extra_steps, Scalars scalars, Pixels pixels, Tiling tiling, Extents extents, Image image,
           Steps steps, Taps taps) {
    const Index M = extents.pixels, N = extents.filters, K = extents.depth;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index top = Index(tile.row) * TILE_M, left = Index(tile.column) * TILE_N, first_filter = tile.batch * N;
    const int line = threadIdx.x / LANES, lane = threadIdx.x % LANES;

    // Find this thread's windows and filters.
    Place windows[PanelX::PASSES];
    Index filters[PanelW::PASSES];
    find_windows<PanelX::PASSES, LINES>(windows, top + line, M, pixels, image);
    find_filters<PanelW::PASSES, LINES>(filters, first_filter, left + line, N, steps.w_filter);
    x += tile.batch * steps.x_group;

    // Multiply.
    Accumulator acc[ROWS * COLUMNS];
    multiply_panels<PanelX, PanelW>(acc, K, [&](auto* fetched_x, auto* fetched_w, Index depth) {
        const Index k = K - depth + lane * WIDTH;
        const Place tap = locate_place(k, taps);
#pragma unroll
        for (int pass = 0; pass < PanelX::PASSES; pass++) {
            fetched_x[pass] = {};
            if (k < K && is_on_image(windows[pass], tap, image))
                fetched_x[pass] = load<WIDTH>(x, windows[pass].in_x + tap.in_x);
        }
#pragma unroll
        for (int pass = 0; pass < PanelW::PASSES; pass++) {
            fetched_w[pass] = {};
            if (k < K) fetched_w[pass] = load<WIDTH>(w, filters[pass] + tap.other);
        }
    });

    // Finish and store.
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, 0, first_filter, M, N};
    y = advance_each(y, first_filter * steps.y_filter);
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at += RUN) {
        const auto [row, column] = accumulator_at(at / COLUMNS, at % COLUMNS);
        store_pixel<RUN>(y, params, acc + at, top + row, left + column, pixels, steps.y_filter);
    }
}
