// histograms[row, p, d] = how many of the row's keys have d as their digit number p.
//
// Algorithm: the upfront histogram of Onesweep radix sort.
//
// A block owns one of a row's `shares`, a tile in every so many. It counts all the digits in shared
// memory, and adds those counts to the row's. Each element is read once.
// Assumes that a row is dense, and zeros in `histograms`.
//
// Constants: encode, Element, Index, ITEMS.
#include "sort/digits.cuh"
#include "lib/look_back.cuh"

constexpr int PASSES = sizeof(Element), TILE = THREADS * ITEMS;

extern "C" __global__ void __launch_bounds__(THREADS)
radix_count(const Element* source, Index* histograms, Order order, int64 pitch, Index count, int32 shares) {
    __shared__ int32 counts[PASSES * RADIX];
    const int thread = threadIdx.x, row = blockIdx.x / shares, share = blockIdx.x - row * shares;
#pragma unroll
    for (int p = 0; p < PASSES; p++) counts[p * RADIX + thread] = 0;
    __syncthreads();

    // Count.
#pragma unroll 1
    for (Index first = Index(share) * TILE + thread; first < count; first += shares * TILE) {
        const Element* own = source + row * pitch + first;
        const Index left = count - first;
        Element held[ITEMS];
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            if (i * THREADS < left) held[i] = own[i * THREADS];
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (i * THREADS >= left) break;
            const auto key = key_of(encode, held[i], order);
#pragma unroll
            for (int p = 0; p < PASSES; p++) increment(counts + p * RADIX + digit_of(key, p * DIGIT_BITS));
        }
    }
    __syncthreads();

    // Add to the row's counts.
#pragma unroll
    for (int p = 0; p < PASSES; p++)
        fetch_add(histograms + (int64(row) * PASSES + p) * RADIX + thread, Index(counts[p * RADIX + thread]));
}
