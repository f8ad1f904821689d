// From a flat index to offsets in several strided arrays.
//
// A walk lists its axes fastest first. Each has its extent, the multiplier and shift that divide by
// that extent, and then one stride for each array.
#pragma once
#include "lib/base.cuh"

DEVICE uint32 multiply_high(int32 a, int32 b) { return __umulhi(a, b); }
DEVICE uint64 multiply_high(int64 a, int64 b) { return __umul64hi(a, b); }

// Fills `offsets`, one for each array.
template <int RANK, int ARRAYS, class Index, int LENGTH>
DEVICE void locate(Index index, const Array<Index, LENGTH>& walk, Index* offsets) {
    static_assert(LENGTH >= RANK * (3 + ARRAYS));
#pragma unroll
    for (int k = 0; k < ARRAYS; k++) offsets[k] = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
        const int at = axis * (3 + ARRAYS);
        const Index rest = axis < RANK - 1 ? (multiply_high(index, walk[at + 1]) + index) >> walk[at + 2] : 0;
        const Index position = index - rest * walk[at];
#pragma unroll
        for (int k = 0; k < ARRAYS; k++) offsets[k] += position * walk[at + 3 + k];
        index = rest;
    }
}
