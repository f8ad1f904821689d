// A barrier for the blocks along x of a cooperative launch. It makes their stores visible to each other.
#pragma once
#include "lib/base.cuh"

// `counter` starts as zero. The blocks' arrivals add up to bit 31, which flips and needs no reset.
DEVICE void sync_blocks(int64* counter, int32 blocks) {
    __syncthreads();
    if (blocks == 1) return;
    if (threadIdx.x == 0) {
        const uint32 share = blockIdx.x == 0 ? 0x80000000u - (blocks - 1) : 1;
        uint32 before, now;
        asm volatile("atom.release.gpu.global.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
        do asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
        while (int32(before ^ now) >= 0);
    }
    __syncthreads();
}
