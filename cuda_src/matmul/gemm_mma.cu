// c = epilogue(a @ b, extras) for a batch of 8-bit, half, tf32 or float64 matrices, on tensor cores from sm_80 on.
//
// Algorithm: a multistage GEMM, pipelined by cp.async, with ldmatrix and mma.sync.
//
// A block owns a TILE_M x TILE_N tile of c, which lib/staged_product.cuh divides among its warps. a is read
// once for each column of tiles and b once for each row, mostly from L2. Assumes that each operand is dense
// along one axis, in lines that are aligned to 16 bytes.
//
// Constants: split_tf32, A, B, RANK, WIDTH_C, TILE_M, TILE_N, A_ALONG_K, B_ALONG_K, WARP_M, WARP_N, STAGES, PLANES,
// BLOCKS_PER_SM, and those of the epilogue.
#include "lib/epilogue.cuh"
#include "lib/staged_product.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"

using StagedA = Staged<A, TILE_M, THREADS, A_ALONG_K>;
using StagedB = Staged<B, TILE_N, THREADS, B_ALONG_K>;
static_assert(is_same<A, B>);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gemm_mma(const A* a, const B* b, targets_of<Outputs> c, sources_of<Extras> extras, ExtraCalc extra_calc,
         ExtraSteps extra_steps, Scalars scalars, OffsetCalc offset_calc, Tiling tiling, Extents extents, Index pitch_a,
         Index pitch_b) {
    extern __shared__ __align__(128) uint8 memory[];
    const Index M = extents.rows, N = extents.columns;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index top = Index(tile.row) * TILE_M, left = Index(tile.column) * TILE_N;
    BatchStart start;
    locate<RANK>(Index(tile.batch), offset_calc, start);
    const Index K = min(extents.part_depth, extents.depth - start.k);
    a += start.a + (A_ALONG_K ? top * pitch_a + start.k : start.k * pitch_a + top);
    b += start.b + (B_ALONG_K ? left * pitch_b + start.k : start.k * pitch_b + left);

    // Multiply.
    sum_type<A> acc[ACCUMULATORS];
    multiply_stages<A, StagedA, StagedB>(acc, memory, K, [&](uint32 stage, Index depth) {
        StagedA::fetch(stage, a, pitch_a, M - top, depth);
        StagedB::fetch(stage + StagedA::BYTES, b, pitch_b, N - left, depth);
        a += StagedA::DEPTH * (A_ALONG_K ? 1 : pitch_a), b += StagedB::DEPTH * (B_ALONG_K ? 1 : pitch_b);
    });

    // Finish and store.
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * M, 0, M, N};
    c = advance_each(c, tile.batch * M * N);
#pragma unroll
    for (int pair = 0; pair < ACCUMULATORS / 2; pair++) {
        const auto [y, x] = pair_in_tile(pair);
        store_run<WIDTH_C, 2>(c, params, acc + 2 * pair, top + y, left + x);
    }
}
