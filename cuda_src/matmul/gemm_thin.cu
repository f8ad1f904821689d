// c = epilogue(a @ b, extras) where a has at most ROWS rows: b is streamed once, and a stays in the caches.
//
// Algorithm: GEMV, extended to a few rows.
//
// A block owns TILE_N columns of c. A group of THREADS_PER_COLUMN threads shares COLUMNS of them, and on each iteration
// a thread takes DEPTH values of k. b is read in vectors of WIDTH_B, along k or along n, and a in vectors of WIDTH_A.
// The threads' accumulators are combined in a fixed order. With SWAP_AB, the planner has exchanged a and b, and c is
// stored transposed: that serves a product with few columns. Assumes that an operand's WIDTH divides its extent along
// the axis that it is read along.
//
// With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or column
// of its own, so the extents are doubled, and four sums make one result. A load is then one pair, and a group's threads
// take the values of k in turn.
//
// Constants: A, B, Accumulator, RANK, B_ALONG_K, ROWS, COLUMNS, DEPTH, WIDTH_A, WIDTH_B, THREADS_PER_COLUMN, THREADS,
// SWAP_AB, COMPLEX, and those of the epilogue.
#include "lib/epilogue.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"

constexpr int GROUPS = THREADS / THREADS_PER_COLUMN, TILE_N = GROUPS * COLUMNS, LOADS = COLUMNS * DEPTH / WIDTH_B;
constexpr int PARTS = COMPLEX ? 2 : 1;
// For coalescing, a group's threads lie APART threads apart, and TOGETHER of them share a warp.
constexpr int APART = B_ALONG_K ? 1 : GROUPS;
constexpr int TOGETHER = APART > 32 ? 1 : APART * THREADS_PER_COLUMN < 32 ? THREADS_PER_COLUMN : 32 / APART;

// Adds the terms from `k` on, to the accumulators of the columns from `left` on.
DEVICE void add_terms(Accumulator* acc, const A* a, const B* b, StridesA strides_a, StridesB strides_b, Index M,
                      Index N, Index K, Index left, Index k) {
    Pack<B, WIDTH_B> from_b[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const Index column = B_ALONG_K ? min(left + i, N - 1) : min(left, N - WIDTH_B), at = B_ALONG_K ? k : k + i;
        if (at < K) from_b[i] = load<WIDTH_B>(b, column * strides_b.edge + at * strides_b.k);
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
#pragma unroll
        for (int run = 0; run < DEPTH; run += WIDTH_A) {
            Pack<A, WIDTH_A> from_a = {};
            const Index offset = min(Index(row), M - 1) * strides_a.edge + (k + run) * strides_a.k;
            if (k + run < K) from_a = load<WIDTH_A>(a, offset);
#pragma unroll
            for (int i = 0; i < WIDTH_A * COLUMNS; i++) {
                const int d = run + i / COLUMNS, j = i % COLUMNS;
                acc[row * COLUMNS + j] +=
                    Accumulator(from_a[d - run]) * Accumulator(B_ALONG_K ? from_b[j][d] : from_b[d][j]);
            }
        }
}

// add_terms for complex numbers.
DEVICE void add_pairs(Accumulator* acc, const A* a, const B* b, StridesA strides_a, StridesB strides_b, Index M,
                      Index N, Index K, Index left, Index k) {
    Pack<B, WIDTH_B> from_b[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const Index column = min(left + 2 * i % COLUMNS, N - 2), at = k + 2 * i / COLUMNS * THREADS_PER_COLUMN;
        if (at < K) from_b[i] = load<WIDTH_B>(b, column * strides_b.edge + at * strides_b.k);
    }
#pragma unroll
    for (int row = 0; row < ROWS; row += 2)
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            Pack<A, WIDTH_A> from_a = {};
            const Index at = k + d * THREADS_PER_COLUMN;
            if (at < K) from_a = load<WIDTH_A>(a, min(Index(row), M - 2) * strides_a.edge + at * strides_a.k);
#pragma unroll
            for (int i = 0; i < 2 * COLUMNS; i++)
                acc[row * COLUMNS + i] += from_a[i / COLUMNS] * from_b[(d * COLUMNS + i % COLUMNS) / 2][i % 2];
        }
}

// The sum over the warps of one accumulator.
DEVICE Accumulator total_of(const Accumulator* partials, uint32 at) {
    Accumulator total = 0;
#pragma unroll
    for (int part = 0; part < THREADS_PER_COLUMN / TOGETHER; part++) total += partials[part * ROWS * TILE_N + at];
    return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
gemm_thin(const A* a, const B* b, targets_of<Outputs> c, sources_of<Extras> extras, ExtraCalc extra_calc,
          ExtraSteps extra_steps, Scalars scalars, OffsetCalc offset_calc, Tiling tiling, Extents extents,
          StridesA strides_a, StridesB strides_b) {
    extern __shared__ __align__(16) uint8 memory[];
    Accumulator* const partials = carve<Accumulator>(memory, 0);
    const Index M = SWAP_AB ? extents.columns : extents.rows, N = SWAP_AB ? extents.rows : extents.columns;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index left = Index(SWAP_AB ? tile.row : tile.column) * TILE_N;
    BatchStart start;
    locate<RANK>(Index(tile.batch), offset_calc, start);
    const Index K = start.k + min(extents.part_depth, extents.depth - start.k);
    const int group = B_ALONG_K ? threadIdx.x / THREADS_PER_COLUMN : threadIdx.x % GROUPS;
    const int rank = threadIdx.x / APART % THREADS_PER_COLUMN;

    // Multiply.
    Accumulator acc[ROWS * COLUMNS] = {};
#pragma unroll 1
    for (Index k = start.k + rank * (COMPLEX ? 1 : DEPTH); k < K; k += THREADS_PER_COLUMN * DEPTH) {
        if (COMPLEX) add_pairs(acc, a + start.a, b + start.b, strides_a, strides_b, M, N, K, left + group * COLUMNS, k);
        else add_terms(acc, a + start.a, b + start.b, strides_a, strides_b, M, N, K, left + group * COLUMNS, k);
    }

    // Combine within each warp.
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++) {
#pragma unroll
        for (int step = 1; step < TOGETHER; step *= 2) acc[i] += __shfl_xor_sync(~0u, acc[i], step * APART);
        const int row = rank / TOGETHER * ROWS + i / COLUMNS;
        if (rank % TOGETHER == 0) partials[row * TILE_N + group * COLUMNS + i % COLUMNS] = acc[i];
    }
    __syncthreads();

    // Combine the warps, finish and store.
    const Index height = extents.rows / PARTS, first = COMPLEX ? tile.batch * (M * N / 2) : tile.batch * M * N;
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height,
                                   extents.columns};
    for (uint32 at = threadIdx.x; at < ROWS * TILE_N; at += THREADS) {
        Accumulator total = total_of(partials, at);
        const Index row = at / TILE_N, column = left + at % TILE_N, part = at % PARTS;
        if constexpr (COMPLEX) {
            if (row % 2) continue;
            const Accumulator crossed = total_of(partials, (at + TILE_N) ^ 1);
            total += part ? crossed : -crossed;
        }
        store_run<1, 1>(advance_each(c, first), params, &total, (SWAP_AB ? column : row) / PARTS,
                        SWAP_AB ? row + part : column);
    }
}
