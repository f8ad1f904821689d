// c = epilogue(a @ b, extras) for a batch of matrices of any dtypes and strides, with no tensor cores.
//
// Algorithm: a SIMT GEMM with register tiles and double-buffered shared memory.
//
// A block owns a TILE_M x TILE_N tile of c, which lib/panel_product.cuh divides among its threads. a is read once for
// each column of tiles and b once for each row, mostly from L2. Assumes that an operand's WIDTH divides its extent
// along the axis that it is read along.
//
// With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or column
// of its own, so the extents are doubled, and four sums make one result.
//
// Constants: A, B, Accumulator, RANK, WIDTH_C, TILE_M, TILE_N, TILE_K, A_ALONG_K, B_ALONG_K, ROWS, COLUMNS, RUN,
// WIDTH_A, WIDTH_B, BLOCKS_PER_SM, COMPLEX, and those of the epilogue.
#include "lib/epilogue.cuh"
#include "lib/panel_product.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"

using PanelA = Panel<A, Accumulator, TILE_M, TILE_K, THREADS, RUN, WIDTH_A, A_ALONG_K, COMPLEX>;
using PanelB = Panel<B, Accumulator, TILE_N, TILE_K, THREADS, RUN, WIDTH_B, B_ALONG_K, COMPLEX>;
constexpr int PARTS = COMPLEX ? 2 : 1;

// Turns two rows of sums, by a's real and by its imaginary parts, into one row of complex numbers.
DEVICE void join_parts(Accumulator* acc) {
#pragma unroll
    for (int j = 0; j < COLUMNS; j += 2) acc[j] -= acc[COLUMNS + j + 1], acc[j + 1] += acc[COLUMNS + j];
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gemm_tiled(const A* a, const B* b, targets_of<Outputs> c, sources_of<Extras> extras, ExtraCalc extra_calc,
           ExtraSteps extra_steps, Scalars scalars, OffsetCalc offset_calc, Tiling tiling, Extents extents,
           StridesA strides_a, StridesB strides_b) {
    const Index M = extents.rows, N = extents.columns;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index top = Index(tile.row) * TILE_M, left = Index(tile.column) * TILE_N;
    BatchStart start;
    locate<RANK>(Index(tile.batch), offset_calc, start);
    const Index K = min(extents.part_depth, extents.depth - start.k);
    a += start.a + top * strides_a.edge + start.k * strides_a.k;
    b += start.b + left * strides_b.edge + start.k * strides_b.k;

    // Multiply.
    Accumulator acc[ROWS * COLUMNS];
    multiply_panels<PanelA, PanelB>(acc, K, [&](auto* fetched_a, auto* fetched_b, Index depth) {
        a = PanelA::fetch(fetched_a, a, strides_a, M - top, depth);
        b = PanelB::fetch(fetched_b, b, strides_b, N - left, depth);
    });

    // Finish and store.
    const Index height = M / PARTS;
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, N};
    c = advance_each(c, tile.batch * height * N);
#pragma unroll
    for (int i = 0; i < ROWS; i += PARTS) {
        if (COMPLEX) join_parts(acc + i * COLUMNS);
#pragma unroll
        for (int j = 0; j < COLUMNS; j += RUN) {
            const auto [row, column] = accumulator_at(i, j);
            store_run<WIDTH_C, RUN>(c, params, acc + i * COLUMNS + j, (top + row) / PARTS, left + column);
        }
    }
}
