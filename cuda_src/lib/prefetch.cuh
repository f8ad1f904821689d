// A hint that hides memory's latency, and takes no registers.
#pragma once
#include "lib/base.cuh"

// Starts to bring a cache line as far as L2.
DEVICE void prefetch(const void* pointer) { asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer)); }
