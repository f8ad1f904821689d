// What the sorting kernels share: keys, their 8-bit digits, and counting within a block.
//
// The kernels move an element's bits unchanged. The scalar function `encode` makes a key of them: an
// unsigned number whose order is the wanted one. Its run-time scalars say which, so that all dtypes of
// one size share a kernel, in both directions. A block has one thread for each value of a digit.
#pragma once
#include "lib/ballot.cuh"
#include "lib/prefix.cuh"

constexpr int DIGIT_BITS = 8, RADIX = 1 << DIGIT_BITS, THREADS = RADIX, WARPS = THREADS / WARP;

template <class Encode, class Element, class Order>
DEVICE auto key_of(Encode encode, Element bits, const Order& order) {
    return encode(Tuple<Element>{bits}, order).head;
}

template <class Key> DEVICE int32 digit_of(Key key, int shift) { return int32(key >> shift) & (RADIX - 1); }

// Adds 1 to a counter in shared memory.
DEVICE void increment(int32* counter) { atomicAdd(counter, 1); }

// The sums of a count over the earlier warps, and over this warp's earlier lanes.
template <class Count> struct Earlier { Count warps, lanes; };

// An exclusive prefix sum over the block. `slots` is shared memory for a count from each warp, and is free again after
// the next barrier.
template <class Count> DEVICE Earlier<Count> scan_block(Count count, Count* slots) {
    const auto lanes = scan_warp([](Count a, Count b) { return a + b; }, count, Count(0), 1, WARP);
    if (threadIdx.x % WARP == 0) slots[threadIdx.x / WARP] = lanes.total;
    __syncthreads();
    Count warps = 0;
#pragma unroll
    for (int w = 0; w < WARPS - 1; w++)
        if (w < threadIdx.x / WARP) warps += slots[w];
    return {warps, lanes.before};
}
