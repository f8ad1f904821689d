"""Small kernels in both languages, each of which has one bug when BUG is set. All reverse `x` into `y`."""

import rawkern.numba_src  # noqa: F401  (before Numba, which it patches NumPy for)

COUNT = 64

C_PREAMBLE = """#include "lib/base.cuh"
extern "C" __global__ void __launch_bounds__(64) planted(const float* x, float* y) {
    __shared__ float tile[64];
    __shared__ uint64 barrier;
    const int t = threadIdx.x;
"""
C_BODIES = {
    "off by one": "y[63 - t + BUG] = x[t];",
    "misaligned": "y[63 - t] = *(const float*)((const char*)(x + t) + 2 * BUG);",
    "shared overrun": "tile[t + 64 * BUG] = x[t]; __syncthreads(); y[t] = tile[63 - t];",
    "missing barrier": "tile[t] = x[t]; if (!BUG) __syncthreads(); y[t] = tile[63 - t];",
    "missing wait": """
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                     :: "r"(shared_address(tile + t)), "l"(x + t) : "memory");
        if (!BUG) asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        y[t] = tile[63 - t];""",
    "deadlock": """
        const uint32 at = shared_address(&barrier);
        if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at), "r"(64 + BUG) : "memory");
        __syncthreads();
        tile[t] = x[t];
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at) : "memory");
        asm volatile("{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }"
                     :: "r"(at) : "memory");
        y[t] = tile[63 - t];""",
    "endless spin": """
        y[63 - t] = x[t];
        if (t == 0) *(volatile uint64*)&barrier = BUG;
        while (*(volatile uint64*)&barrier);""",
    "unknown instruction": 'if (BUG) asm volatile("pmevent 1;"); y[63 - t] = x[t];',
}


def in_c(name, bug):
    return f"#define BUG {int(bug)}\n{C_PREAMBLE}{C_BODIES[name]}\n}}"


def in_numba(name, bug):
    from numba import cuda

    from rawkern.numba_src.lib.base import advance, carve, float32, int64, ptx, shared_address

    BUG = int(bug)
    load = ptx("ld.global.f32 $result, [$at + $skip];", returns="f", at="l", skip="n")
    copy_async = ptx("cp.async.ca.shared.global [$target], [$source], 4;", target="r", source="l")
    wait_all, unknown = ptx("cp.async.wait_all;"), ptx("pmevent 1;")
    init = ptx("mbarrier.init.shared.b64 [$at], $count;", at="r", count="r")
    arrive = ptx("mbarrier.arrive.shared.b64 _, [$at];", at="r")
    wait = ptx("{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [$at], 0; @!p bra W; }", at="r")

    def off_by_one(x, y):
        y[63 - cuda.threadIdx.x + BUG] = x[cuda.threadIdx.x]

    def misaligned(x, y):
        y[63 - cuda.threadIdx.x] = load(advance(x, cuda.threadIdx.x), 2 * BUG)

    def shared_overrun(x, y):
        tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[t + 64 * BUG] = x[t]
        cuda.syncthreads()
        y[t] = tile[63 - t]

    def missing_barrier(x, y):
        tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        tile[t] = x[t]
        if not BUG:
            cuda.syncthreads()
        y[t] = tile[63 - t]

    def missing_wait(x, y):
        tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        copy_async(shared_address(carve(tile, 4 * t, float32)), advance(x, t))
        if not BUG:
            wait_all()
        cuda.syncthreads()
        y[t] = tile[63 - t]

    def deadlock(x, y):
        tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        at = shared_address(carve(cuda.shared.array(1, int64), 0, int64))
        if t == 0:
            init(at, 64 + BUG)
        cuda.syncthreads()
        tile[t] = x[t]
        arrive(at)
        wait(at)
        y[t] = tile[63 - t]

    def endless_spin(x, y):
        flag, t = cuda.shared.array(1, int64), cuda.threadIdx.x
        y[63 - t] = x[t]
        if t == 0:
            cuda.atomic.exch(flag, 0, BUG)
        while cuda.atomic.add(flag, 0, 0):
            pass

    def unknown_instruction(x, y):
        if BUG:
            unknown()
        y[63 - cuda.threadIdx.x] = x[cuda.threadIdx.x]

    return cuda.jit(launch_bounds=64)(locals()[name.replace(" ", "_")])
