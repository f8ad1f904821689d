// results[i] = on_segment(values[i], the two knots around it, and their heights).
//
// Algorithm: a binary search in each thread.
//
// A thread owns one value. Outside the knots, both ends of its segment are the nearest one. Each value is read once,
// and the knots stay in the caches as far as they fit. Assumes dense vectors, and at least one knot.
//
// Constants: on_segment, Value, Index, THREADS.
#include "lib/base.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
interpolate(const Value* values, const float64* knots, const float64* heights, float64* results, Index count,
            Index extent) {
    const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const float64 value = read(values, index);

    // Find the first knot past the value.
    Index low = 0, high = extent;
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        if (knots[middle] <= value) low = middle + 1;
        else high = middle;
    }
    const Index before = max(low - 1, Index(0)), after = min(low, extent - 1);
    const Tuple<float64, float64, float64, float64, float64> segment = {value, knots[before], knots[after],
                                                                        heights[before], heights[after]};
    results[index] = on_segment(segment, 0).head;
}
