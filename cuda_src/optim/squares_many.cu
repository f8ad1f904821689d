// sums[block] = the sum of x * x over the block's share of many arrays.
//
// Algorithm: the first pass of a two-pass reduction, over a table of pointers. The order of the additions is fixed.
//
// The arrays form one line: see table.cuh. A block owns THREADS * UNROLL neighbouring vectors of it, and a thread
// UNROLL of those, a block's width apart. It searches for its first vector's array, and walks on to the others'.
// Every element is read once. Assumes that the arrays are dense.
//
// Constants: Element, Sum, THREADS, UNROLL, WIDTH, PARTS.
#include "optim/table.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
squares_many(Sum* sums, Column given_arrays, Column given_ends) {
    __shared__ int64 arrays[PARTS], ends[PARTS];
    __shared__ Sum slots[WARPS];

    // Stage the table.
    stage(arrays, given_arrays);
    stage(ends, given_ends);
    __syncthreads();

    // Load. Past the line's end there are zeros.
    const int64 first = (int64(blockIdx.x) * THREADS * UNROLL + threadIdx.x) * WIDTH;
    int k = find_array(ends, first);
    Pack<Element, WIDTH> packs[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        const int64 at = first + u * THREADS * WIDTH;
        while (ends[k] <= at && k < PARTS - 1) k++;
        packs[u] = load_ragged(address_in<Element>(arrays, ends, k, at), ends[k] - at);
    }

    // Sum.
    Sum total = 0;
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
#pragma unroll
        for (int i = 0; i < WIDTH; i++) total += Sum(packs[u][i]) * Sum(packs[u][i]);
    total = combine_row<1>([](Sum a, Sum b) { return a + b; }, total, slots, THREADS);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
