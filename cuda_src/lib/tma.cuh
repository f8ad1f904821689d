// The tensor memory accelerator (sm_90): one thread moves a box between global and shared memory.
//
// Tensor maps here have three axes, x the fastest. What lies outside the tensor loads as zero and is
// not stored. With the 128-byte swizzle a box has rows of 128 bytes and is aligned to 1024.
#pragma once
#include "lib/base.cuh"

constexpr int SWIZZLE_BYTES = 128;

// Where the swizzle puts a row's `chunk`th 16 bytes, from the start of the box.
DEVICE int swizzled(int row, int chunk) { return row * SWIZZLE_BYTES + (chunk ^ (row & 7)) * 16; }

// Starts to fetch a tensor map, ahead of its first use.
DEVICE void prefetch_map(const TensorMap* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

DEVICE void tma_load(uint32 target, const TensorMap* map, int x, int y, int z, uint32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(target), "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier) : "memory");
}

// Delivers to the same target and barrier in each block of the cluster that has its bit in `ranks`.
DEVICE void tma_multicast(uint32 target, const TensorMap* map, int x, int y, int z, uint32 barrier, uint16 ranks) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 ::"r"(target), "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(ranks) : "memory");
}

// Each thread that wrote shared memory calls this before TMA or the tensor cores read it.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void tma_store(const TensorMap* map, int x, int y, int z, uint32 source) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 ::"l"(map), "r"(x), "r"(y), "r"(z), "r"(source) : "memory");
}

DEVICE void tma_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's last PENDING groups of stores have read their shared memory.
template <int PENDING> DEVICE void tma_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
