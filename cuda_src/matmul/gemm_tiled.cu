// c = epilogue(a @ b, extras) for a batch of matrices of any dtypes and strides, with no tensor cores.
//
// Algorithm: a SIMT GEMM with register tiles and double-buffered shared memory.
//
// A block owns a TILE_M x TILE_N tile of c, and a thread ROWS x COLUMNS accumulators, in runs of RUN spread over that
// tile. The operands come TILE_K values of k at a time: while the block multiplies one pair of panels in shared memory,
// the next pair waits in registers. The terms are added in the type Accumulator, in the order of k. a is read once for
// each column of tiles and b once for each row, mostly from L2. Assumes that an operand's WIDTH divides its extent
// along the axis that it is read along.
//
// With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or column
// of its own, so the extents are doubled, and four sums make one result.
//
// Constants: A, B, Accumulator, RANK, WIDTH_C, TILE_M, TILE_N, TILE_K, A_ALONG_K, B_ALONG_K, ROWS, COLUMNS, RUN,
// WIDTH_A, WIDTH_B, BLOCKS_PER_SM, COMPLEX, and those of the epilogue.
#include "lib/epilogue.cuh"
#include "lib/panel.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"

constexpr int THREADS_M = TILE_M / ROWS, THREADS_N = TILE_N / COLUMNS, THREADS = THREADS_M * THREADS_N;
using PanelA = Panel<A, Accumulator, TILE_M, TILE_K, THREADS, RUN, WIDTH_A, A_ALONG_K, COMPLEX>;
using PanelB = Panel<B, Accumulator, TILE_N, TILE_K, THREADS, RUN, WIDTH_B, B_ALONG_K, COMPLEX>;
constexpr int STAGE = PanelA::SIZE + PanelB::SIZE, PARTS = COMPLEX ? 2 : 1;

DEVICE void add_outer_product(Accumulator* acc, const Accumulator* from_a, const Accumulator* from_b) {
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) acc[at] += from_a[at / COLUMNS] * from_b[at % COLUMNS];
}

// Turns two rows of sums, by a's real and by its imaginary parts, into one row of complex numbers.
DEVICE void join_parts(Accumulator* acc) {
#pragma unroll
    for (int j = 0; j < COLUMNS; j += 2) acc[j] -= acc[COLUMNS + j + 1], acc[j + 1] += acc[COLUMNS + j];
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gemm_tiled(const A* a, const B* b, targets_of<Outputs> c, sources_of<Extras> extras, ExtraCalc extra_calc,
           ExtraSteps extra_steps, Scalars scalars, OffsetCalc offset_calc, Tiling tiling, Extents extents,
           StridesA strides_a, StridesB strides_b) {
    extern __shared__ __align__(16) uint8 memory[];
    Accumulator* const shared = carve<Accumulator>(memory, 0);
    const Index M = extents.rows, N = extents.columns;
    const Tile tile = place_tile(blockIdx.x, tiling);
    const Index top = Index(tile.row) * TILE_M, left = Index(tile.column) * TILE_N;
    BatchStart start;
    locate<RANK>(Index(tile.batch), offset_calc, start);
    const Index K = min(extents.part_depth, extents.depth - start.k);
    a += start.a + top * strides_a.edge + start.k * strides_a.k;
    b += start.b + left * strides_b.edge + start.k * strides_b.k;
    // A warp is 4 x 8 threads, so that its reads of shared memory are mostly broadcasts.
    const uint32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int y = (warp / (THREADS_N / 8) * 4 + lane / 8) * RUN, x = (warp % (THREADS_N / 8) * 8 + lane % 8) * RUN;

    // Bring in the first panels, and start on the second.
    PanelA::Fetched fetched_a[PanelA::PASSES];
    PanelB::Fetched fetched_b[PanelB::PASSES];
    const auto fetch = [&](Index depth) {
        a = PanelA::fetch(fetched_a, a, strides_a, M - top, depth);
        b = PanelB::fetch(fetched_b, b, strides_b, N - left, depth);
    };
    const auto refill = [&](Accumulator* stage, Index depth) {
        PanelA::store_panel(stage, fetched_a);
        PanelB::store_panel(stage + PanelA::SIZE, fetched_b);
        fetch(depth);
        __syncthreads();
    };
    fetch(K);
    refill(shared, K - TILE_K);
    Accumulator from_a[2 * ROWS], from_b[2 * COLUMNS], acc[ROWS * COLUMNS] = {};
    const Accumulator *own_a = shared + y, *own_b = shared + PanelA::SIZE + x;
    PanelA::gather<ROWS>(from_a, own_a, 0);
    PanelB::gather<COLUMNS>(from_b, own_b, 0);

    // Multiply. The values for each k are read one step early, even across the barrier.
    int stage = 0;
    for (Index depth = K; depth > 0; depth -= TILE_K) {
#pragma unroll
        for (int k = 0; k < TILE_K; k++) {
            if (k == TILE_K - 1) {
                const int step = STAGE - 2 * stage;
                stage += step, own_a += step, own_b += step;
                refill(shared + stage, depth - 2 * TILE_K);
            }
            const int now = k % 2, soon = 1 - now, next_k = (k + 1) % TILE_K;
            PanelA::gather<ROWS>(from_a + soon * ROWS, own_a, next_k);
            PanelB::gather<COLUMNS>(from_b + soon * COLUMNS, own_b, next_k);
            add_outer_product(acc, from_a + now * ROWS, from_b + now * COLUMNS);
        }
    }

    // Finish and store.
    const Index height = M / PARTS;
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, N};
    c = advance_each(c, tile.batch * height * N);
#pragma unroll
    for (int i = 0; i < ROWS; i += PARTS) {
        const Index row = (top + y + i / RUN * RUN * THREADS_M + i % RUN) / PARTS;
        if (COMPLEX) join_parts(acc + i * COLUMNS);
#pragma unroll
        for (int j = 0; j < COLUMNS; j += RUN)
            store_run<WIDTH_C, RUN>(c, params, acc + i * COLUMNS + j, row, left + x + j * THREADS_N);
    }
}
