"""results[i] = on_segment(values[i], the two knots around it, and their heights).

Algorithm: a binary search in each thread.

A thread owns one value. Outside the knots, both ends of its segment are the nearest one. Each value is read
once, and the knots stay in the caches as far as they fit. Assumes dense vectors, and at least one knot.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Function, Kernel, Pointer, Type, float64, read


def build(*, on_segment: Function, Value: Type, Index: Type, THREADS: int) -> Kernel:
    @cuda.jit(launch_bounds=THREADS)
    def interpolate(
        values: Pointer, knots: Pointer, heights: Pointer, results: Pointer, count: int, extent: int
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        if index >= count:
            return
        value = float64(read(values, index))

        # Find the first knot past the value.
        low, high = Index(0), extent
        while low < high:
            middle = Index(low + ((high - low) >> 1))
            if knots[middle] <= value:
                low = Index(middle + 1)
            else:
                high = middle
        before, after = max(Index(low - 1), Index(0)), min(low, Index(extent - 1))
        segment = (value, knots[before], knots[after], heights[before], heights[after])
        results[index] = on_segment(segment, ())[0]

    return interpolate
