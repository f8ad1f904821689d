// c = epilogue(a @ b, extras) where a has at most ROWS rows: b is streamed once, and a stays in the caches.
//
// A block owns TILE_N columns of c. A TEAM of threads shares COLUMNS of them, and on each trip a member takes
// DEPTH values of k. b is read in vectors of WIDTH_B, along k or along n, and a in vectors of WIDTH_A. The
// members' sums are combined in a fixed order. If FLIPPED, c is stored transposed: that serves a product with
// few columns. Assumes that an operand's WIDTH divides its extent along the axis that it is read along.
//
// Constants: A, B, Sum, RANK, B_ALONG_K, ROWS, COLUMNS, DEPTH, WIDTH_A, WIDTH_B, TEAM, THREADS, FLIPPED, and those
// of the epilogue.
#include "lib/epilogue.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"

constexpr int TEAMS = THREADS / TEAM, TILE_N = TEAMS * COLUMNS, LOADS = COLUMNS * DEPTH / WIDTH_B;
// Neighbours read neighbouring memory. So a team's members lie APART, and a warp has some TOGETHER.
constexpr int APART = B_ALONG_K ? 1 : TEAMS, TOGETHER = APART > 32 ? 1 : APART * TEAM < 32 ? TEAM : 32 / APART;

// Adds the terms from `k` on, to the sums for the columns from `left` on.
DEVICE void add_terms(Sum* sums, const A* a, const B* b, StridesA strides_a, StridesB strides_b, Index M, Index N,
                      Index K, Index left, Index k) {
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
                sums[row * COLUMNS + j] += Sum(from_a[d - run]) * Sum(B_ALONG_K ? from_b[j][d] : from_b[d][j]);
            }
        }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
gemm_thin(const A* a, const B* b, targets_of<Outputs> c, sources_of<Extras> extras, ExtraWalk extra_walk, ExtraSteps extra_steps, Scalars scalars,
          Walk walk, Tiling tiling, Extents extents, StridesA strides_a, StridesB strides_b) {
    extern __shared__ __align__(16) uint8 memory[];
    Sum* const partials = carve<Sum>(memory, 0);
    const Index M = FLIPPED ? extents.columns : extents.rows, N = FLIPPED ? extents.rows : extents.columns;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index left = Index(FLIPPED ? tile.row : tile.column) * TILE_N;
    BatchStart start;
    locate<RANK>(Index(tile.batch), walk, start);
    const Index K = start.k + min(extents.part_depth, extents.depth - start.k);
    const int team = B_ALONG_K ? threadIdx.x / TEAM : threadIdx.x % TEAMS, member = threadIdx.x / APART % TEAM;

    // Multiply.
    Sum sums[ROWS * COLUMNS] = {};
#pragma unroll 1
    for (Index k = start.k + member * DEPTH; k < K; k += TEAM * DEPTH)
        add_terms(sums, a + start.a, b + start.b, strides_a, strides_b, M, N, K, left + team * COLUMNS, k);

    // Combine within each warp.
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++) {
#pragma unroll
        for (int step = 1; step < TOGETHER; step *= 2) sums[i] += __shfl_xor_sync(~0u, sums[i], step * APART);
        const int row = member / TOGETHER * ROWS + i / COLUMNS;
        if (member % TOGETHER == 0) partials[row * TILE_N + team * COLUMNS + i % COLUMNS] = sums[i];
    }
    __syncthreads();

    // Combine the warps, finish and store.
    const Outlet outlet = {extras, extra_walk, extra_steps, scalars, tile.batch * extents.rows, 0, extents.rows, extents.columns};
    for (uint32 at = threadIdx.x; at < ROWS * TILE_N; at += THREADS) {
        Sum total = 0;
#pragma unroll
        for (int part = 0; part < TEAM / TOGETHER; part++) total += partials[part * ROWS * TILE_N + at];
        const Index row = at / TILE_N, column = left + at % TILE_N;
        store_run<1, 1>(advance_each(c, tile.batch * M * N), outlet, &total, FLIPPED ? column : row,
                        FLIPPED ? row : column);
    }
}
