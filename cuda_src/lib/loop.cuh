// What the kernels of rolled loops use: a barrier for the whole grid, folds over a team, and stopping early.
//
// `control` is a block of words in global memory, which start as zeros. A fold gives every thread of its team the same
// result, and is a barrier too. It uses one of two sets of slots, by a `phase` that the caller then flips, so the next
// fold needs no barrier before it.
#pragma once
#include "lib/block_reduce.cuh"
#include "lib/grid_barrier.cuh"
#include "lib/look_back.cuh"
#include "lib/prefix.cuh"

// The words of `control`: why the kernel must stop, the value that failed a check, how many checks have failed, the
// barrier's counter, and a slot for each block in each phase.
constexpr int STOP = 0, REPORTED = 1, FAILURES = 2, ARRIVED = 128, SLOTS = 144;

DEVICE int32 must_stop(const int64* control) { return load_relaxed(control + STOP) != 0; }

// The first check that fails is the one that the host hears of.
DEVICE void report(int64* control, int64 error, int64 value) {
    if (fetch_add(control + FAILURES, int64(1)) == 0) {
        store_relaxed(control + REPORTED, value);
        store_relaxed(control + STOP, error);
    }
}

template <int BLOCKS, bool CLUSTERED> DEVICE void sync_grid(int64* control) {
    if constexpr (CLUSTERED) {
        asm volatile("barrier.cluster.arrive;" ::: "memory");
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }
    else sync_blocks(control + ARRIVED, BLOCKS);
}

template <int THREADS, int BLOCKS, bool CLUSTERED, class Function, class T> DEVICE T fold_warp(Function function, T value) {
    __syncwarp();
    return butterfly(on_numbers(function), value, 1, WARP);
}

template <int THREADS, int BLOCKS, bool CLUSTERED, class Function, class T>
DEVICE T fold_block(Function function, T value, uint8* shared, int64 phase) {
    return combine_row<1>(on_numbers(function), value, carve<T>(shared, phase * WARP * 8), THREADS);
}

// Each block posts its share, and then every warp folds them all, in one order.
template <int THREADS, int BLOCKS, bool CLUSTERED, class Function, class T>
DEVICE T fold_grid(Function function, T value, uint8* shared, int64 block_phase, int64* control, int64 phase) {
    const auto combine = on_numbers(function);
    T* shares = reinterpret_cast<T*>(control + SLOTS + phase * BLOCKS);
    value = fold_block<THREADS, BLOCKS, CLUSTERED>(function, value, shared, block_phase);
    if (threadIdx.x == 0) shares[blockIdx.x] = value;
    sync_grid<BLOCKS, CLUSTERED>(control);

    // The first lanes, a power of two of them, take a share each and then the rest in turn. The others mirror them.
    constexpr int LANES = BLOCKS >= 32 ? 32 : BLOCKS >= 16 ? 16 : BLOCKS >= 8 ? 8 : BLOCKS >= 4 ? 4 : BLOCKS >= 2 ? 2 : 1;
    const int lane = threadIdx.x % LANES;
    value = shares[lane];
#pragma unroll
    for (int first = LANES; first < BLOCKS; first += LANES)
        if (first + lane < BLOCKS) value = combine(value, shares[first + lane]);
    return butterfly(combine, value, 1, LANES);
}
