// A block's TILE_M x TILE_N tile of a product, with no tensor cores, wherever its operands come from.
//
// A thread owns ROWS x COLUMNS accumulators, in runs of RUN spread over the tile. The operands come TILE_K values of k
// at a time: while the block multiplies one pair of panels in shared memory, the next pair waits in registers. The
// terms are added in the type Accumulator, in the order of k.
//
// Constants: Accumulator, Index, TILE_M, TILE_N, TILE_K, ROWS, COLUMNS, RUN.
#pragma once
#include "lib/panel.cuh"

constexpr int THREADS_M = TILE_M / ROWS, THREADS_N = TILE_N / COLUMNS, THREADS = THREADS_M * THREADS_N;

// The row and column in the tile of this thread's acc[i * COLUMNS + j]. A warp is 4 x 8 threads, so that its reads of
// shared memory are mostly broadcasts.
DEVICE int2 accumulator_at(int i, int j) {
    const uint32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int y = warp / (THREADS_N / 8) * 4 + lane / 8, x = warp % (THREADS_N / 8) * 8 + lane % 8;
    return make_int2((y + i / RUN * THREADS_M) * RUN + i % RUN, (x + j / RUN * THREADS_N) * RUN + j % RUN);
}

// fetch(fetched_a, fetched_b, depth) loads the next panels, where `depth` values of k are left.
template <class PanelA, class PanelB, class Fetch> DEVICE void multiply_panels(Accumulator* acc, Index K, Fetch fetch) {
    constexpr int STAGE = PanelA::SIZE + PanelB::SIZE;
    extern __shared__ __align__(16) uint8 memory[];
    Accumulator* const shared = carve<Accumulator>(memory, 0);

    // Bring in the first panels, and start on the second.
    typename PanelA::Fetched fetched_a[PanelA::PASSES];
    typename PanelB::Fetched fetched_b[PanelB::PASSES];
    const auto refill = [&](Accumulator* stage, Index depth) {
        PanelA::store_panel(stage, fetched_a);
        PanelB::store_panel(stage + PanelA::SIZE, fetched_b);
        fetch(fetched_a, fetched_b, depth);
        __syncthreads();
    };
    fetch(fetched_a, fetched_b, K);
    refill(shared, K - TILE_K);
    Accumulator from_a[2 * ROWS], from_b[2 * COLUMNS];
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) acc[at] = 0;
    const auto [y, x] = accumulator_at(0, 0);
    const Accumulator *own_a = shared + y, *own_b = shared + PanelA::SIZE + x;
    PanelA::template gather<ROWS>(from_a, own_a, 0);
    PanelB::template gather<COLUMNS>(from_b, own_b, 0);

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
            PanelA::template gather<ROWS>(from_a + soon * ROWS, own_a, next_k);
            PanelB::template gather<COLUMNS>(from_b + soon * COLUMNS, own_b, next_k);
#pragma unroll
            for (int at = 0; at < ROWS * COLUMNS; at++)
                acc[at] += from_a[now * ROWS + at / COLUMNS] * from_b[now * COLUMNS + at % COLUMNS];
        }
    }
}
