// Many dense arrays as one long line of elements, through a table in the kernel's parameters.
//
// Array k ends at place ends[k] of the line, and the next starts at the following multiple of WIDTH, so that no vector
// spans two. No array is empty. The table's spare entries repeat the last.
//
// Constants: THREADS, WIDTH, PARTS.
#pragma once
#include "lib/block_reduce.cuh"

constexpr int WARPS = THREADS / WARP, SHARE = PARTS / WARPS;
using Column = Array<int64, PARTS>;

// Copies a column to shared memory, where it can be indexed. The first lane of each warp has a share.
DEVICE void stage(int64* shared, const Column& column) {
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        if (threadIdx.x != warp * WARP) continue;
#pragma unroll
        for (int k = warp * SHARE; k < (warp + 1) * SHARE; k++) shared[k] = column[k];
    }
}

// The array that has place `at`, by binary search.
DEVICE int find_array(const int64* ends, int64 at) {
    int k = 0;
#pragma unroll
    for (int left = PARTS; left > 1; left -= left / 2)
        if (ends[k + left / 2 - 1] <= at) k += left / 2;
    return k;
}

// The address of place `at`, which is in array k.
template <class T> DEVICE T* address_in(const int64* addresses, const int64* ends, int k, int64 at) {
    const int64 start = k ? (ends[k - 1] + WIDTH - 1) & -WIDTH : 0;
    return reinterpret_cast<T*>(addresses[k]) + (at - start);
}

// A vector with `left` elements to the array's end moves in one access, unless it is ragged or not aligned.
template <class T> DEVICE bool is_whole(const T* pointer, int64 left) {
    return left >= WIDTH && (reinterpret_cast<int64>(pointer) & (sizeof(T) * WIDTH - 1)) == 0;
}

// Zeros stand in for what lies past the end.
template <class T> DEVICE Pack<T, WIDTH> load_ragged(const T* pointer, int64 left) {
    if (is_whole(pointer, left)) return load<WIDTH>(pointer, 0);
    compute_type<T> values[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) values[i] = i < left ? read(pointer, i) : 0;
    return make_pack<T, WIDTH>(values);
}

template <class T> DEVICE void store_ragged(T* pointer, int64 left, const compute_type<T>* values) {
    if (is_whole(pointer, left)) return store(pointer, 0, make_pack<T, WIDTH>(values));
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        if (i < left) write(pointer, i, values[i]);
}
