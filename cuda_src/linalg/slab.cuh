// Slabs: the rows of a tall panel, shared out among the blocks along x. The batch lies along y and z.
//
// A block holds `height` rows in shared memory or, without ON_CHIP, works on them where they lie. The first block has
// the panel's top square. Several blocks must be a cooperative launch: they meet at a barrier once for each column, and
// pass rows of numbers through `exchange`. That has a row for each block and one more, twice over, so that a block which
// runs ahead overwrites nothing that another still reads.
//
// Constants: ON_CHIP, THREADS, and those of lib/number.
#pragma once
#include "lib/grid_barrier.cuh"
#include "lib/number.cuh"

struct Slab {
    Number *rows, *home;  // where the block works, and the same rows in global memory
    int64 pitch, matrix, top;
    int32 height;
};

DEVICE Slab take_slab(uint8* memory, Real* a, Panel panel, int32 pitch) {
    const int64 matrix = int64(blockIdx.z) * gridDim.y + blockIdx.y, top = blockIdx.x * panel.height;
    Number* const home = numbers(a) + matrix * panel.stride + top * panel.pitch;
    const int32 height = min(panel.height, panel.rows - top);
    return {ON_CHIP ? carve<Number>(memory, 0) : home, home, ON_CHIP ? pitch : panel.pitch, matrix, top, height};
}

DEVICE Number& entry(Slab slab, int32 row, int32 column) {
    return ON_CHIP ? slab.rows[row * int32(slab.pitch) + column] : slab.rows[row * slab.pitch + column];
}

// Copies the slab in or, with OUT, back. 2 ** across_bits neighbouring threads share a row.
template <bool OUT> DEVICE void copy_slab(Slab slab, Panel panel) {
    const int32 column = threadIdx.x & ((1 << panel.across_bits) - 1);
    if (ON_CHIP && column < panel.width)
#pragma unroll 4
        for (int32 row = threadIdx.x >> panel.across_bits; row < slab.height; row += THREADS >> panel.across_bits) {
            if (OUT) slab.home[row * panel.pitch + column] = entry(slab, row, column);
            else entry(slab, row, column) = slab.home[row * panel.pitch + column];
        }
    __syncthreads();
}

// The first of the rows of `exchange` that column k uses.
DEVICE int64 first_post(Slab slab, int32 k) { return (2 * slab.matrix + k % 2) * (gridDim.x + 1); }
