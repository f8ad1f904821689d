// y[i] = the sum over k of taps[k] * x[i + k - before], for the k that fall inside x: a finite impulse response filter.
//
// Algorithm: a direct convolution, with a shared tile and its halo, and a sliding window in registers.
//
// A block owns THREADS * RUN neighbouring results, and a thread RUN of them. RUN is odd, so that a warp's windows lie
// in different banks. The block stages CHUNK taps at a time, with the stretch of x that they meet. A thread then makes
// RUN * RUN multiply-adds for every 2 * RUN loads. Padding is left out and not multiplied, as an infinite tap would
// make NaN of it. y moves once, and x about once for each chunk. Assumes that RUN divides CHUNK.
//
// With REPAIR, y has results already, and a block whose own are all finite leaves them.
//
// Constants: multiply_add, Element, Sum, Index, THREADS, RUN, CHUNK, REPAIR.
#include "lib/base.cuh"

constexpr int TILE = THREADS * RUN;

DEVICE Sum add_product(Sum sum, Sum a, Sum b) { return multiply_add(Tuple<Sum, Sum, Sum>{sum, a, b}, 0).head; }

extern "C" __global__ void __launch_bounds__(THREADS)
fir(const Element* x, const Element* taps, Element* y, Counts counts, Steps steps, Index before) {
    __shared__ Sum signal[TILE + CHUNK], weights[CHUNK];
    const Index start = Index(blockIdx.x) * TILE;
    const int own = threadIdx.x * RUN;
    Sum totals[RUN] = {};

    // Look for damage. Zero times a finite number is zero.
    if constexpr (REPAIR) {
        Sum damage = 0;
        if (threadIdx.x == 0) weights[0] = 0;
#pragma unroll
        for (int r = 0; r < RUN; r++) damage += read(y, min(start + r * THREADS + Index(threadIdx.x), counts.y - 1)) * 0;
        __syncthreads();
        if (damage != 0) weights[0] = 1;
        __syncthreads();
        if (weights[0] == 0) return;
    }

#pragma unroll 1
    for (Index chunk = 0; chunk < counts.taps; chunk += CHUNK) {
        // Stage. The elements of `signal` from `low` up to `high` lie inside x.
        const Index origin = start + chunk - before;
        const int length = min(counts.taps - chunk, Index(CHUNK)), span = TILE + length - 1;
        const int low = min(max(-origin, Index(0)), Index(span)), high = max(min(counts.x - origin, Index(span)), Index(0));
        if (low >= high) continue;
        __syncthreads();
        for (int at = low + threadIdx.x; at < high; at += THREADS) signal[at] = read(x, (origin + at) * steps.x);
        for (int k = threadIdx.x; k < length; k += THREADS) weights[k] = read(taps, (chunk + k) * steps.taps);
        __syncthreads();

        // Slide the window by RUN taps at a time, if it meets no padding.
        Sum sums[RUN] = {}, window[2 * RUN - 1];
        int k = 0;
        if (low <= own && own + length + RUN - 1 <= high) {
#pragma unroll
            for (int r = 0; r < RUN - 1; r++) window[r] = signal[own + r];
#pragma unroll 1
            for (; k + RUN <= length; k += RUN) {
#pragma unroll
                for (int t = 0; t < RUN; t++) {
                    window[RUN - 1 + t] = signal[own + k + RUN - 1 + t];
#pragma unroll
                    for (int r = 0; r < RUN; r++) sums[r] = add_product(sums[r], weights[k + t], window[t + r]);
                }
#pragma unroll
                for (int r = 0; r < RUN - 1; r++) window[r] = window[RUN + r];
            }
        }

        // Take the other taps one by one.
#pragma unroll 1
        for (; k < length; k++) {
#pragma unroll
            for (int r = 0; r < RUN; r++)
                if (low <= own + k + r && own + k + r < high) sums[r] = add_product(sums[r], weights[k], signal[own + k + r]);
        }
#pragma unroll
        for (int r = 0; r < RUN; r++) totals[r] += sums[r];
    }

    // Store, by way of shared memory so that neighbouring threads write neighbours.
    __syncthreads();
#pragma unroll
    for (int r = 0; r < RUN; r++) signal[own + r] = totals[r];
    __syncthreads();
    for (int at = threadIdx.x; at < TILE && at < counts.y - start; at += THREADS) write(y, start + at, signal[at]);
}
