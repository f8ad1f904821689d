// For each matrix of a batch: swap rows k and pivots[k], for k from `first` to `stop` in turn, in place. With
// `backwards` the last swap comes first, which undoes them.
//
// Algorithm: a gather. The swaps are taken a warp's worth at a time, and each row that they touch is traced back through
// them to the row whose entries it gets.
//
// A block owns a warp's width of columns, and each row that is touched moves once for each such group of swaps. The batch
// lies along y and z. The `skipped` columns from `first` on are left alone. A pivot out of range swaps nothing.
//
// After an LU panel, whose swaps are one group, the columns from `stop` to `reach` also get their rows of u. That is
// forward substitution with the panel's unit triangle, in which a lane owns a row.
//
// Constants: THREADS, and those of lib/number.
#include "lib/number.cuh"
#include "lib/pdl.cuh"

constexpr int WARPS = THREADS / WARP, SHARE = WARP / WARPS, HELD = 2 * SHARE;

extern "C" __global__ void __launch_bounds__(THREADS) swap_rows(Real* a, const int32* pivots, Extents extents) {
    __shared__ int32 targets[2 * WARP], sources[2 * WARP];  // the rows k, and then their pivots
    __shared__ Number triangle[WARP][WARP + 1], tops[WARP][WARP + 1];
    const int32 thread = threadIdx.x, warp = thread / WARP, lane = thread % WARP, width = extents.skipped;
    const int64 matrix = int64(blockIdx.z) * gridDim.y + blockIdx.y, corner = int64(blockIdx.x) * WARP;
    await_earlier_kernels();
    if (matrix >= extents.batch) return;
    const int64 column = corner + lane < extents.first ? corner + lane : corner + lane + width;
    Number* const origin = numbers(a) + matrix * extents.stride;
    Number* const entries = origin + column;

    const bool solves = corner + WARP > extents.first && corner + width < extents.reach;
    Number factors[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        const int32 row = i * WARPS + warp;
        factors[i] = solves && lane < row && row < width ? origin[(extents.first + row) * extents.pitch + extents.first + lane] : Number(0);
    }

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
            values[i] = column < extents.columns ? entries[sources[i * WARPS + warp] * extents.pitch] : Number(0);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (column < extents.columns) entries[targets[i * WARPS + warp] * extents.pitch] = values[i];
#pragma unroll
        for (int i = 0; i < SHARE; i++) triangle[i * WARPS + warp][lane] = factors[i], tops[i * WARPS + warp][lane] = values[i];
        __syncthreads();
    }
    if (!solves) return;

    // Substitute, in SHARE columns for each warp.
    Number own[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) own[i] = tops[lane][warp * SHARE + i];
    for (int32 k = 0; k < width - 1; k++)
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            const Number known = shuffle_xor(own[i], lane ^ k);
            if (lane > k) own[i] -= triangle[lane][k] * known;
        }
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        const int64 solved = corner + warp * SHARE + i + width;
        if (lane < width && solved >= extents.stop && solved < extents.reach) origin[(extents.first + lane) * extents.pitch + solved] = own[i];
    }
}
