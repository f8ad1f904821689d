// Ballots: a word with a bit for each lane of a warp. Every lane must make the calls that vote or shuffle.
#pragma once
#include "lib/block_reduce.cuh"

// The lanes for which `test` holds, as bits.
DEVICE uint32 ballot(bool test) { return __ballot_sync(0xFFFFFFFF, test); }

// How many of `lanes` come before this one.
DEVICE int32 count_earlier(uint32 lanes) { return __popc(lanes & ~(~0u << threadIdx.x % WARP)); }

// The word that another lane holds.
DEVICE int32 from_lane(int32 word, int lane) { return __shfl_sync(0xFFFFFFFF, word, lane); }

// The largest of the lanes' words: one instruction from sm_80 on.
DEVICE uint32 largest_in_warp(uint32 word) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(0xFFFFFFFF, word);
#else
    return butterfly([](uint32 a, uint32 b) { return max(a, b); }, word, 1, WARP);
#endif
}
