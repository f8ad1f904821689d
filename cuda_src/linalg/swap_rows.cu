// For each matrix of a batch: swap rows k and pivots[k], for k from `first` to `stop` in turn, in place. With
// `backwards` the last swap comes first, which undoes them.
//
// Algorithm: a gather. The swaps are taken a warp's worth at a time, and each row that they touch is traced back through
// them to the row whose entries it gets.
//
// A block owns a warp's width of columns, and each row that is touched moves once for each such group of swaps. The batch
// lies along y and z. The `skipped` columns from `first` on are left alone. A pivot out of range swaps nothing.
//
// Constants: THREADS, and those of lib/number.
#include "lib/number.cuh"

constexpr int WARPS = THREADS / WARP, HELD = 2 * WARP / WARPS;

extern "C" __global__ void __launch_bounds__(THREADS) swap_rows(Real* a, const int32* pivots, Extents extents) {
    __shared__ int32 targets[2 * WARP], sources[2 * WARP];  // the rows k, and then their pivots
    const int64 matrix = int64(blockIdx.z) * gridDim.y + blockIdx.y, place = int64(blockIdx.x) * WARP + threadIdx.x % WARP;
    if (matrix >= extents.batch) return;
    const int64 column = place < extents.first ? place : place + extents.skipped;
    Number* const entries = numbers(a) + matrix * extents.stride + column;
    const int32 thread = threadIdx.x;

    for (int32 first = extents.first; first < extents.stop; first += WARP) {
        // Trace the rows. Past the last swap, the first one's rows stand in.
        const int32 count = min(WARP, int32(extents.stop) - first);
        if (thread < WARP) {
            const int32 k = first + (thread < count ? thread : 0);
            const int32 row = extents.backwards ? extents.first + extents.stop - 1 - k : k, pivot = pivots[matrix * extents.steps + row];
            targets[thread] = row, targets[WARP + thread] = pivot >= 0 && pivot < extents.rows ? pivot : row;
        }
        __syncthreads();
        if (thread < 2 * WARP) {
            int32 row = targets[thread];
            for (int32 k = count - 1; k >= 0; k--)
                row = row == targets[k] ? targets[WARP + k] : row == targets[WARP + k] ? targets[k] : row;
            sources[thread] = row;
        }
        __syncthreads();

        // Load them all, and then store them. A row that is listed twice gets the same entries twice.
        Number values[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (column < extents.columns) values[i] = entries[sources[i * WARPS + thread / WARP] * extents.pitch];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (column < extents.columns) entries[targets[i * WARPS + thread / WARP] * extents.pitch] = values[i];
        __syncthreads();
    }
}
