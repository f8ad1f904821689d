// A ring of shared-memory stages that a producer thread fills by TMA and consumer warps empty.
//
// Each stage has a "full" and an "empty" barrier. In a cluster a producer also writes to the other
// blocks' stages, so a stage is empty only once the consumers of every block have released it.
// A position counts from 0 through two laps of the ring: that gives both a stage and a parity.
#pragma once
#include "lib/mbarrier.cuh"

struct Pipeline {
    uint32 barriers;  // the shared address of 2 * stages barriers
    int stages, cluster;
};

DEVICE int stage_at(Pipeline ring, int position) { return position < ring.stages ? position : position - ring.stages; }
DEVICE int next_position(Pipeline ring, int position) { return position + 1 < 2 * ring.stages ? position + 1 : 0; }

DEVICE uint32 full_barrier(Pipeline ring, int position) {
    return ring.barriers + stage_at(ring, position) * BARRIER_BYTES;
}

DEVICE uint32 empty_barrier(Pipeline ring, int position) {
    return full_barrier(ring, position) + ring.stages * BARRIER_BYTES;
}

// Sets up the pipeline's barriers. Every thread of the cluster calls this once.
DEVICE void open_pipeline(Pipeline ring, int consumer_warps) {
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < ring.stages; stage++) {
            barrier_init(full_barrier(ring, stage), 1);
            barrier_init(empty_barrier(ring, stage), consumer_warps * ring.cluster);
        }
        fence_barrier_init();
    }
    if (ring.cluster > 1) {
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }
    else __syncthreads();
}

// ---- The producer's side ----

DEVICE void wait_empty(Pipeline ring, int position) {
    barrier_wait(empty_barrier(ring, position), position < ring.stages);
}

// Claims a stage for `bytes` of copies, from whichever block. Returns the barrier that they must signal.
DEVICE uint32 acquire_stage(Pipeline ring, int position, int bytes) {
    wait_empty(ring, position);
    barrier_expect(full_barrier(ring, position), bytes);
    return full_barrier(ring, position);
}

// Keeps the block alive for as long as other blocks may arrive at its barriers.
DEVICE void close_pipeline(Pipeline ring, int position) {
    if (ring.cluster == 1) return;
    for (int stage = 0; stage < ring.stages; stage++) {
        wait_empty(ring, position);
        position = next_position(ring, position);
    }
}

// ---- The consumers' side: whole warps call these ----

DEVICE void wait_full(Pipeline ring, int position) {
    barrier_wait(full_barrier(ring, position), position >= ring.stages);
}

DEVICE void release_stage(Pipeline ring, int position) {
    const int lane = threadIdx.x % 32;
    if (lane >= ring.cluster) return;
    if (ring.cluster > 1) barrier_arrive_at(empty_barrier(ring, position), lane);
    else barrier_arrive(empty_barrier(ring, position));
}

// The position after `count` stages that other consumers take.
DEVICE int skip_stages(Pipeline ring, int position, int count) { return uint32(position + count) % (2 * ring.stages); }

// Named barriers, by which consumers take turns or meet: `count` threads in all must sync or arrive.
DEVICE void sync_at(int barrier, int count) { asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(count) : "memory"); }
DEVICE void arrive_at(int barrier, int count) { asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(count) : "memory"); }
