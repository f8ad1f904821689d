// For each panel of a batch, which is up to a warp wide and no wider than tall: p @ a = l @ u, in place.
//
// Algorithm: the right-looking LU factorisation with partial pivoting.
//
// A block owns a slab (see slab.cuh), and a thread owns some of its rows. For each column, every block posts its best
// row, and then all choose the same one. The panel is read once and written once. It starts at row `first` of a matrix
// with `steps` pivots, and `pivots` and `info` are as in lu_team for that whole matrix.
//
// Constants: those of slab.cuh.
#include "linalg/pivots.cuh"
#include "linalg/slab.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
lu_panel(Real* a, Real* exchange, int64* counters, Panel panel, int32* pivots, int32* info, int32* posted) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ Candidate slots[2][WARP];
    __shared__ Number pivot_row[WARP];
    const int32 width = panel.width, blocks = gridDim.x, thread = threadIdx.x;
    const Slab slab = take_slab(memory, a, panel, width | 1);
    if (slab.matrix >= panel.batch) return;
    copy_slab<false>(slab, panel);

    int32 failed = 0;
    for (int32 k = 0; k < width; k++) {
        // Find the slab's best row.
        const int32 start = blockIdx.x == 0 ? k : 0;
        Candidate best = {-1, start};
        for (int32 row = thread; row < slab.height; row += THREADS)
            if (row >= start) best = better(best, {magnitude(entry(slab, row, k)), row});
        best = combine_row<1>(better, best, slots[0], THREADS);
        __syncthreads();
        int32 chosen = best.tail.head;
        Number upper = 0, lower = 0;  // this thread's entries of the pivot's row, and of row k
        if (thread < width) upper = entry(slab, chosen, thread), lower = entry(slab, start, thread);

        // Choose among the blocks.
        if (blocks > 1) {
            const int64 post = first_post(slab, k);
            Number* const posts = numbers(exchange) + post * width;
            if (thread < width) posts[blockIdx.x * width + thread] = upper;
            if (thread < width && blockIdx.x == 0) posts[blocks * width + thread] = lower;
            if (thread == 0) posted[post + blockIdx.x] = slab.top + chosen;
            sync_blocks(counters + slab.matrix, blocks);
            best = {-1, 0};
            for (int32 other = thread; other < blocks; other += THREADS)
                best = better(best, {magnitude(posts[other * width + k]), other});
            best = combine_row<1>(better, best, slots[1], THREADS);
            chosen = posted[post + best.tail.head];
            if (thread < width) upper = posts[best.tail.head * width + thread], lower = posts[blocks * width + thread];
        }
        if (best.head == 0 && !failed) failed = panel.first + k + 1;

        // Swap the rows.
        if (thread < width) {
            pivot_row[thread] = upper;
            if (chosen >= slab.top && chosen < slab.top + slab.height) entry(slab, chosen - slab.top, thread) = lower;
            if (blockIdx.x == 0) entry(slab, k, thread) = upper;
        }
        if (blockIdx.x == 0 && thread == 0) pivots[slab.matrix * panel.steps + panel.first + k] = panel.first + chosen;
        __syncthreads();

        // Eliminate.
        for (int32 row = thread; row < slab.height && best.head != 0; row += THREADS) {
            if (blockIdx.x == 0 && row <= k) continue;
            const Number factor = entry(slab, row, k) = divided(entry(slab, row, k), pivot_row[k]);
            for (int32 column = k + 1; column < width; column++) entry(slab, row, column) -= factor * pivot_row[column];
        }
    }

    // Store.
    __syncthreads();
    copy_slab<true>(slab, panel);
    if (blockIdx.x == 0 && thread == 0 && (panel.first == 0 || info[slab.matrix] == 0)) info[slab.matrix] = failed;
}
