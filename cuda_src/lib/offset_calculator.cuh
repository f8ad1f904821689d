// The offset calculator, which turns a flat index into an offset in each of several strided arrays.
//
// Its parameter lists the axes, fastest first. Each has its extent, the multiplier and shift that divide by that
// extent, and then one stride for each array.
#pragma once
#include "lib/base.cuh"

DEVICE uint32 multiply_high(int32 a, int32 b) { return __umulhi(a, b); }
DEVICE uint64 multiply_high(int64 a, int64 b) { return __umul64hi(a, b); }

constexpr int STRIDES_AT = 3;  // in each axis

// Computes the offsets of element `index`, one for each array.
template <int RANK, int ARRAYS, class Index, int LENGTH>
DEVICE void locate(Index index, const Array<Index, LENGTH>& offset_calc, Index* offsets) {
    static_assert(LENGTH >= RANK * (STRIDES_AT + ARRAYS));
#pragma unroll
    for (int k = 0; k < ARRAYS; k++) offsets[k] = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
        const int at = axis * (STRIDES_AT + ARRAYS);
        const Index &extent = offset_calc[at], &multiplier = offset_calc[at + 1], &shift = offset_calc[at + 2];
        const Index rest = axis < RANK - 1 ? (multiply_high(index, multiplier) + index) >> shift : 0;
        const Index position = index - rest * extent;
#pragma unroll
        for (int k = 0; k < ARRAYS; k++) offsets[k] += position * offset_calc[at + STRIDES_AT + k];
        index = rest;
    }
}

// Computes the offsets into a struct that names them, with one Index for each array.
template <int RANK, class Index, int LENGTH, class Struct>
DEVICE void locate(Index index, const Array<Index, LENGTH>& offset_calc, Struct& offsets) {
    constexpr int ARRAYS = sizeof(Struct) / sizeof(Index);
    static_assert(LENGTH == RANK * (STRIDES_AT + ARRAYS), "the struct needs one field for each array");
    locate<RANK, ARRAYS>(index, offset_calc, reinterpret_cast<Index*>(&offsets));
}
