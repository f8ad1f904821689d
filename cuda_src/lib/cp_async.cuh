// Copies from global to shared memory that pass no register and run in the background (sm_80).
#pragma once
#include "lib/base.cuh"

// Fills 4, 8 or 16 aligned bytes with the first `valid` bytes of `source`, and then zeros. Only 16 can pass by L1.
template <int BYTES = 16> DEVICE void copy_async(uint32 target, const void* source, int valid) {
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                     ::"r"(target), "l"(source), "r"(valid) : "memory");
    else
        asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %3, %2;"
                     ::"r"(target), "l"(source), "r"(valid), "n"(BYTES) : "memory");
}

// Makes a group of this thread's copies since the last commit.
DEVICE void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's last PENDING groups. Other threads see the data after a barrier.
template <int PENDING> DEVICE void copy_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
