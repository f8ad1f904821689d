// c = epilogue(a @ b, extras) for a batch of 8-bit or floating-point matrices, on tensor cores from sm_80 on.
//
// Algorithm: a multistage GEMM, pipelined by cp.async, with ldmatrix and mma.sync.
//
// A block owns a TILE_M x TILE_N tile of c, which lib/staged_product.cuh divides among its warps. a is read
// once for each column of tiles and b once for each row, mostly from L2. Assumes that each operand is dense
// along one axis, in lines that are aligned to its COPY bytes. b has a's type, or 8-bit integers if a has halves.
// float32 is multiplied as tf32, unless Sum is float64.
//
// With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or column
// of its own, so the extents are doubled, and four sums make one result.
//
// With SYMMETRIC, b is the transpose of a. Only the tiles on and below the diagonal are computed, and each is also
// stored as its mirror image.
//
// Constants: split_tf32, A, B, Sum, RANK, WIDTH_C, TILE_M, TILE_N, A_ALONG_K, B_ALONG_K, COPY_A, COPY_B, WARP_M,
// WARP_N, STAGES, PLANES, BLOCKS_PER_SM, COMPLEX, SYMMETRIC, and those of the epilogue.
#include "lib/pdl.cuh"
#include "lib/epilogue.cuh"
#include "lib/staged_product.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"

using StagedA = Staged<A, TILE_M, THREADS, A_ALONG_K, COMPLEX, COPY_A>;
using StagedB = Staged<B, TILE_N, THREADS, B_ALONG_K, COMPLEX, COPY_B, A>;
constexpr int PARTS = COMPLEX ? 2 : 1, GROUP = ACCUMULATORS < 16 ? ACCUMULATORS : 16;
constexpr bool INTERLEAVED = StagedB::WIDENS && !B_ALONG_K;  // whether two mmas take turns at columns
static_assert(!SYMMETRIC || TILE_M == TILE_N);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gemm_mma(const A* a, const B* b, targets_of<Outputs> c, sources_of<Extras> extras, ExtraCalc extra_calc,
         ExtraSteps extra_steps, Scalars scalars, OffsetCalc offset_calc, Tiling tiling, Extents extents, Index pitch_a,
         Index pitch_b) {
    extern __shared__ __align__(128) uint8 memory[];
    const Index M = extents.rows, N = extents.columns;
    Tile tile = place_tile(blockIdx.x, tiling);
    if (SYMMETRIC) tile = fold_into_triangle(tile, (M + TILE_M - 1) / TILE_M);
    const Index top = Index(tile.row) * TILE_M, left = Index(tile.column) * TILE_N;
    BatchStart start;
    locate<RANK>(Index(tile.batch), offset_calc, start);
    const Index K = min(extents.part_depth, extents.depth - start.k);
    a += start.a + (A_ALONG_K ? top / PARTS * pitch_a + start.k * PARTS : start.k * pitch_a + top);
    b += start.b + (B_ALONG_K ? left / PARTS * pitch_b + start.k * PARTS : start.k * pitch_b + left);

    // Multiply.
    Sum acc[ACCUMULATORS];
    await_earlier_kernels();
    multiply_stages<A, StagedA, StagedB>(acc, memory, K, [&](uint32 stage, Index depth) {
        StagedA::fetch(stage, a, pitch_a, M - top, depth);
        StagedB::fetch(stage + StagedA::BYTES, b, pitch_b, N - left, depth);
        a += StagedA::DEPTH * (A_ALONG_K ? PARTS : pitch_a), b += StagedB::DEPTH * (B_ALONG_K ? PARTS : pitch_b);
    });

    // Finish and store.
    const Index height = M / PARTS;
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, N};
    c = advance_each(c, tile.batch * height * N);
    if constexpr (IN_PLACE && !COMPLEX && !SYMMETRIC) {
        // A load cannot pass a store to the same array, so a group's loads all go first.
#pragma unroll
        for (int first = 0; first < ACCUMULATORS; first += GROUP) {
            values_of<Outputs> results[GROUP];
            Index places[GROUP];
#pragma unroll
            for (int i = 0; i < GROUP; i += WIDTH_C) {
                const auto [y, x] = pair_in_tile((first + i) / 2);
                const sum_type<A> run[2] = {sum_type<A>(acc[first + i]), sum_type<A>(acc[first + (i | 1)])};
                places[i] = finish_values<WIDTH_C>(params, run, top + y, left + x + i % 2, results + i);
            }
#pragma unroll
            for (int i = 0; i < GROUP; i += WIDTH_C) {
                const auto [y, x] = pair_in_tile((first + i) / 2);
                if (top + y < M && left + x + i % 2 < N) store_in_place<WIDTH_C>(params, places[i], results + i);
            }
        }
        return;
    }
#pragma unroll
    for (int pair = 0; pair < ACCUMULATORS / 2; pair++) {
        auto [y, x] = pair_in_tile(pair);
        Sum sums[2] = {acc[2 * pair], acc[2 * pair + 1]};
        if constexpr (INTERLEAVED) {
            const int odd = pair / 2 % 2, first = 2 * (pair - 2 * odd) + odd;
            sums[0] = acc[first], sums[1] = acc[first + 4], x += threadIdx.x % 4 * 2 - 6 * odd;
        }
        if constexpr (COMPLEX) {
            // The sums by the other part of a are four lanes away. An even row makes the real part of the result.
            const auto crossed = __shfl_xor_sync(~0u, sums[1], 4);
            sums[0] += y % 2 ? crossed : -crossed;
        }
        const sum_type<A> run[2] = {sum_type<A>(sums[0]), sum_type<A>(sums[1])};
        if constexpr (COMPLEX) store_run<1, 1>(c, params, run, (top + y) / 2, left + x + y % 2);
        else store_run<WIDTH_C, 2>(c, params, run, top + y, left + x);
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (SYMMETRIC && top != left) store_run<1, 1>(c, params, run + i, left + x + i, top + y);
    }
}
