// Reductions over a group of threads that share a row or a column, within a warp, a block or a cluster.
//
// A state is a number or a Tuple of numbers. A group has `lanes` threads, a power of two, which may be a run-time
// value. Every thread of the block must make the call, and the order of combination is fixed. If `combine(a, b)` is
// `combine(b, a)` to the bit, all lanes get the same result.
#pragma once
#include "lib/base.cuh"

// Older cards have no clusters, and their kernels get a CLUSTER of 1.
#if __CUDA_ARCH__ < 900
#define __cluster_dims__(blocks)
#endif

constexpr int WARP = 32;

// The value of the thread whose index differs from this one's by the bit `distance`.
template <class T> DEVICE T shuffle_xor(T value, int distance) {
    return __shfl_xor_sync(0xFFFFFFFF, choose<sizeof(T) < 4, int32, T>(value), distance);
}

template <class... T> DEVICE Tuple<T...> shuffle_xor(Tuple<T...> values, int distance) {
    static_for<sizeof...(T)>([&](auto k) { get<k.value>(values) = shuffle_xor(get<k.value>(values), distance); });
    return values;
}

// Combines within a warp, over the bits of the thread index from `first` up to but without `stop`.
template <class Combine, class State> DEVICE State butterfly(Combine combine, State state, int first, int stop) {
    for (int distance = first; distance < min(stop, WARP); distance *= 2)
        state = combine(state, shuffle_xor(state, distance));
    return state;
}

// The same place in the shared memory of another block of the cluster.
template <class T> DEVICE T* in_block(T* pointer, int rank) {
    T* mapped;
    asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(pointer), "r"(rank));
    return mapped;
}

// Waits until every block of the cluster runs. Call it once, before the first `combine_row`.
template <int CLUSTER> DEVICE void sync_cluster() {
    if constexpr (CLUSTER > 1) {
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }
}

// Reduces over `lanes` neighbouring threads, or over all the threads of CLUSTER blocks of `lanes` each. `slots` is
// shared memory for a state from each warp of the cluster, which no other call may use.
template <int CLUSTER, class Combine, class State>
DEVICE State combine_row(Combine combine, State state, State* slots, int lanes) {
    state = butterfly(combine, state, 1, lanes);
    if (lanes <= WARP) return state;

    // Every warp writes its state to the shared memory of each block.
    const int warp = threadIdx.x / WARP, place = threadIdx.x % WARP, warps = lanes / WARP * CLUSTER;
    if constexpr (CLUSTER > 1) {
        if (place < CLUSTER) in_block(slots, place)[blockIdx.x % CLUSTER * (lanes / WARP) + warp] = state;
        asm volatile("barrier.cluster.arrive;" ::: "memory");
        asm volatile("barrier.cluster.wait;" ::: "memory");
    } else {
        if (place == 0) slots[warp] = state;
        __syncthreads();
    }

    // Every warp combines those of its group.
    state = slots[(warp & -warps) + (place & (warps - 1))];
    if constexpr (CLUSTER > 1) {
        for (int following = WARP; following < warps; following += WARP)
            state = combine(state, slots[following + place]);
    }
    return butterfly(combine, state, 1, warps);
}

// Reduces within each of a block's `across` groups, whose lanes are `across` threads apart. `slots` is shared memory
// for a state from each thread, and is free again on return.
template <int THREADS, class Combine, class State>
DEVICE State combine_column(Combine combine, State state, State* slots, int across) {
    state = butterfly(combine, state, across, WARP);
    const int apart = max(across, WARP);
    if (apart == THREADS) return state;

    slots[threadIdx.x] = state;
    __syncthreads();
    const int first = threadIdx.x & (apart - 1);
    state = slots[first];
#pragma unroll 1
    for (int following = apart; following < THREADS; following += apart)
        state = combine(state, slots[first + following]);
    __syncthreads();
    return state;
}
