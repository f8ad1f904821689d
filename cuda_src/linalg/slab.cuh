// Slabs: the rows of a tall panel, shared out among the blocks along x. The batch lies along y and z.
//
// A block holds `height` rows in shared memory or, without ON_CHIP, in their place in the array `spill`. The first block
// has the panel's top square. Several blocks must be a cooperative launch, as they wait for each other at every column.
//
// Constants: ON_CHIP, THREADS, and those of lib/number.
#pragma once
#include "lib/look_back.cuh"
#include "lib/number.cuh"
#include "lib/pdl.cuh"

constexpr int WARPS = THREADS / WARP, LOADS = 16, POLLS = 5;  // the loads that a thread has in flight

struct Slab {
    Number *rows, *home, *spill;  // where the block works, and its rows of the panel and of `spill`
    int64 pitch, matrix, top;
    int32 height;
};

DEVICE Slab take_slab(Number* on_chip, Real* a, Real* spill, Panel panel, int32 pitch) {
    const int64 matrix = int64(blockIdx.z) * gridDim.y + blockIdx.y, top = blockIdx.x * panel.height;
    Number* const home = numbers(a) + matrix * panel.stride + top * panel.pitch;
    Number* const spilled = numbers(spill) + matrix * panel.spill_stride + top * panel.spill_pitch;
    const int32 height = min(panel.height, panel.rows - top);
    return {ON_CHIP ? on_chip : spilled, home, spilled, ON_CHIP ? pitch : panel.spill_pitch, matrix, top, height};
}

DEVICE Number* row_of(Slab slab, int32 row) { return slab.rows + (ON_CHIP ? row * int32(slab.pitch) : row * slab.pitch); }

// 2 ** across_bits neighbouring threads share a row.
DEVICE void load_slab(Slab slab, Panel panel) {
    const int32 column = threadIdx.x & ((1 << panel.across_bits) - 1), down = THREADS >> panel.across_bits;
    for (int32 first = threadIdx.x >> panel.across_bits; first < slab.height && column < panel.width; first += LOADS * down) {
        Number values[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++) values[i] = slab.home[min(first + i * down, slab.height - 1) * panel.pitch + column];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * down < slab.height) row_of(slab, first + i * down)[column] = values[i];
    }
    __syncthreads();
}

// Gives every block all `total` words in `gathered`, of which this one has `count` in `own`, for the places from `start`
// on: at most one for each thread. Both are shared memory.
//
// A word travels through `posts` with the number of its `turn`, from 1, as a tag. So it needs no fence, and no barrier
// but the wait for itself. `posts` starts as zeros. Odd and even turns use different halves of it, so that a block which
// runs ahead overwrites nothing that another still reads.
DEVICE void all_gather(Slab slab, int64* posts, int32 turn, const void* own, int32 start, int32 count, void* gathered, int32 total) {
    posts += (2 * slab.matrix + (turn & 1)) * total;
    if (threadIdx.x < count) store_relaxed(posts + start + threadIdx.x, int64(turn) << 32 | static_cast<const uint32*>(own)[threadIdx.x]);
    for (int32 first = threadIdx.x; first < total; first += POLLS * THREADS) {
        int64 words[POLLS];
        for (bool is_late = true; is_late;) {
            is_late = false;
#pragma unroll
            for (int i = 0; i < POLLS; i++)
                words[i] = first + i * THREADS < total ? load_relaxed(posts + first + i * THREADS) : int64(turn) << 32;
#pragma unroll
            for (int i = 0; i < POLLS; i++) is_late |= int32(words[i] >> 32) != turn;
        }
#pragma unroll
        for (int i = 0; i < POLLS; i++)
            if (first + i * THREADS < total) static_cast<uint32*>(gathered)[first + i * THREADS] = words[i];
    }
    __syncthreads();
}
