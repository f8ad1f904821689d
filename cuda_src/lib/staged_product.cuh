// A block's TILE_M x TILE_N tile of a product by mma.sync, wherever its operands come from.
//
// A warp owns WARP_M x WARP_N of the tile. All threads fill a ring of STAGES by cp.async, 128 bytes of k to a
// stage. float32 values are rounded to tf32 in registers or, with two PLANES (tf32x3), `split_tf32` makes a
// high and a low part of each. If the sums are float64, they are widened to that instead, and lose nothing.
//
// Constants: split_tf32, Index, TILE_M, TILE_N, WARP_M, WARP_N, STAGES, PLANES.
#pragma once
#include "lib/staged.cuh"

constexpr int WARPS_N = TILE_N / WARP_N, THREADS = 32 * TILE_M / WARP_M * WARPS_N;
// A warp's mmas, and a thread's fragments for one slice of k.
constexpr int DOWN = WARP_M / MMA_M, ACROSS = WARP_N / MMA_N, HELD_A = 4 * DOWN, HELD = HELD_A + 2 * ACROSS;
constexpr int ACCUMULATORS = 4 * DOWN * ACROSS;
static_assert(STAGES > 1);

// The row and column in the tile of this warp's corner, and of this thread's acc[2 * pair].
DEVICE int2 warp_corner() {
    const uint32 warp = threadIdx.x / 32;
    return make_int2(warp / WARPS_N * WARP_M, warp % WARPS_N * WARP_N);
}

DEVICE int2 pair_in_tile(int pair) {
    const auto [y, x] = warp_corner();
    const int lane = threadIdx.x % 32;
    return make_int2(y + pair / 2 / ACROSS * MMA_M + pair % 2 * 8 + lane / 4,
                     x + pair / 2 % ACROSS * MMA_N + lane % 4 * 2);
}

template <class T> DEVICE void multiply_slice(sum_type<T>* acc, Fragment<T>* held) {
    Fragment<T> low[HELD];
    if constexpr (is_same<T, float32>) {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            const float value = __uint_as_float(held[i]);
            const auto parts = split_tf32(Tuple<float>{value}, Tuple<>{});
            held[i] = PLANES > 1 ? __float_as_uint(get<0>(parts)) : round_to_tf32(value);
            low[i] = round_to_tf32(get<1>(parts));
        }
    }
#pragma unroll
    for (int at = 0; at < DOWN * ACROSS; at++) {
        const int of_a = at / ACROSS * 4, of_b = HELD_A + at % ACROSS * 2;
        if constexpr (PLANES > 1) {
            // The tensor cores truncate as they accumulate, so they start from zero, small terms first.
            float terms[4] = {};
            mma<T>(terms, low + of_a, held + of_b);
            mma<T>(terms, held + of_a, low + of_b);
            mma<T>(terms, held + of_a, held + of_b);
#pragma unroll
            for (int i = 0; i < 4; i++) acc[4 * at + i] += terms[i];
        }
        else mma<T>(acc + 4 * at, held + of_a, held + of_b);
    }
}

template <class T> DEVICE void multiply_slice(float64* acc, const uint32* held) {
    float64 wide[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++) wide[i] = __uint_as_float(held[i]);
    multiply_slice<float64>(acc, wide);
}

// fetch(stage, depth) starts the copies of a's part of a stage and then b's, where `depth` values of k are left.
// Past the end, that is 0 or less, and it must read nothing.
template <class T, class StagedA, class StagedB, class Sum, class Fetch>
DEVICE void multiply_stages(Sum* acc, uint8* memory, Index K, Fetch fetch) {
    constexpr int TILE_K = StagedA::DEPTH, SLICES = TILE_K / MMA_K<T>, STAGE_BYTES = StagedA::BYTES + StagedB::BYTES;

    // Start on every stage, and wait for the first.
#pragma unroll 1
    for (int i = 0; i < STAGES; i++) {
        if (K > i * TILE_K) fetch(shared_address(memory) + i * STAGE_BYTES, K - i * TILE_K);
        copy_commit();
    }
    const int own_a = StagedA::template start<false>(warp_corner().x);
    const int own_b = StagedA::BYTES + StagedB::template start<true>(warp_corner().y);
    Fragment<T> held[2 * HELD];
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; i++) acc[i] = 0;
    const auto gather = [&](int stage, int slice) {
        Fragment<T>* const target = held + slice % 2 * HELD;
        StagedA::template gather<false, WARP_M>(target, memory, stage + own_a, slice * MMA_K<T>);
        StagedB::template gather<true, WARP_N>(target + HELD_A, memory, stage + own_b, slice * MMA_K<T>);
    };
    copy_wait<STAGES - 1>();
    __syncthreads();
    gather(0, 0);

    // Multiply. Each slice is read one step early, so a stage is free from the barrier before its last.
    int stage = 0;
    for (Index depth = K; depth > 0; depth -= TILE_K) {
        const int spent = stage;
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice == SLICES - 1) {
                copy_wait<STAGES - 2>();
                __syncthreads();
                stage = stage + STAGE_BYTES < STAGES * STAGE_BYTES ? stage + STAGE_BYTES : 0;
            }
            gather(stage, (slice + 1) % SLICES);
            if (slice == SLICES - 1) fetch(shared_address(memory) + spent, depth - STAGES * TILE_K), copy_commit();
            multiply_slice<T>(acc, held + slice % 2 * HELD);
        }
    }
    copy_wait<0>();
}
