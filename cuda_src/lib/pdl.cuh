// Programmatic dependent launch (PDL, sm_90): a kernel starts while the one ahead of it still runs.
#pragma once
#include "lib/base.cuh"

// Waits until the kernels ahead have ended and their writes show, and lets the next one be set up.
// Nothing before this may touch an array.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
