// From a flat index to offsets in several strided arrays.
//
// A walk lists its axes fastest first. Each has its extent, the multiplier and shift that divide by
// that extent, and then one stride for each array.
#pragma once
#include "lib/base.cuh"

DEVICE uint32 multiply_high(int32 a, int32 b) { return __umulhi(a, b); }
DEVICE uint64 multiply_high(int64 a, int64 b) { return __umul64hi(a, b); }

constexpr int STRIDES_AT = 3;  // in each axis

// Fills `offsets`, one for each array.
template <int RANK, int ARRAYS, class Index, int LENGTH>
DEVICE void locate(Index index, const Array<Index, LENGTH>& walk, Index* offsets) {
    static_assert(LENGTH >= RANK * (STRIDES_AT + ARRAYS));
#pragma unroll
    for (int k = 0; k < ARRAYS; k++) offsets[k] = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
        const int at = axis * (STRIDES_AT + ARRAYS);
        const Index rest = axis < RANK - 1 ? (multiply_high(index, walk[at + 1]) + index) >> walk[at + 2] : 0;
        const Index position = index - rest * walk[at];
#pragma unroll
        for (int k = 0; k < ARRAYS; k++) offsets[k] += position * walk[at + STRIDES_AT + k];
        index = rest;
    }
}

// The same, for offsets that have names: a struct with one Index for each array.
template <int RANK, class Index, int LENGTH, class Struct>
DEVICE void locate(Index index, const Array<Index, LENGTH>& walk, Struct& offsets) {
    constexpr int ARRAYS = sizeof(Struct) / sizeof(Index);
    static_assert(LENGTH == RANK * (STRIDES_AT + ARRAYS), "the struct needs one field for each array");
    locate<RANK, ARRAYS>(index, walk, reinterpret_cast<Index*>(&offsets));
}
