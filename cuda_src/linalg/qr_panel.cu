// For each panel of a batch, which is up to a warp wide and no wider than tall: a = h[0] @ h[1] @ ... @ r, where
// h[k] = 1 - tau[k] * outer(y[:, k], conj(y[:, k])).
//
// Algorithm: Householder QR, with LAPACK's signs. One sum over the rows gives a column's length together with its
// products with the later columns.
//
// A block owns a slab (see slab.cuh), and a thread owns one column in some of its rows. The panel is read once. r goes to
// its top triangle, and y, with its ones and zeros, to `spill`. The panel starts at row `first` of a matrix
// with `steps` values of tau. Assumes that each column of that matrix began with a largest entry near 1, so that no
// square overflows.
//
// Constants: those of slab.cuh.
#include "linalg/reflector.cuh"
#include "linalg/slab.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
qr_panel(Real* a, Real* spill, int64* posts, Panel panel, Real* tau) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ Number slots[THREADS], shares[2 * WARP];
    const int32 width = panel.width, blocks = gridDim.x, across = 1 << panel.across_bits;
    const int32 column = threadIdx.x & (across - 1), below = threadIdx.x >> panel.across_bits, down = THREADS >> panel.across_bits;
    Number* const gathered = carve<Number>(memory, 0);  // row k, and then each block's sums
    const Slab slab = take_slab(gathered + (blocks + 1) * width, a, spill, panel, width);
    await_earlier_kernels();
    if (slab.matrix >= panel.batch) return;
    load_slab(slab, panel);

    Number own_scale = 0;  // which turns what is left of this thread's column into y
    for (int32 k = 0; k < width; k++) {
        // Multiply column k by each later one, below row k.
        const bool takes_part = column >= k && column < width, has_top = takes_part && blockIdx.x == 0;
        const int32 start = (blockIdx.x == 0 ? k + 1 : 0) + below, stop = takes_part ? slab.height : 0;
        Number sum = 0, top = has_top ? row_of(slab, k)[column] : Number(0);
        for (int32 row = start; row < stop; row += down) sum += conj(row_of(slab, row)[k]) * row_of(slab, row)[column];
        sum = combine_column<THREADS>(add, sum, slots, across);

        // Add up the blocks.
        if (blocks > 1) {
            if (column < width && below == 0) shares[column] = top, shares[width + column] = sum;
            __syncthreads();
            const int32 words = width * sizeof(Number) / 4, skipped = blockIdx.x > 0;
            all_gather(slab, posts, panel.first + k + 1, shares + skipped * width, (blockIdx.x + skipped) * words,
                       (2 - skipped) * words, gathered, (blocks + 1) * words);
            sum = 0;
            if (takes_part) top = gathered[column];
            for (int32 other = below; other < blocks && takes_part; other += down) sum += gathered[(other + 1) * width + column];
            sum = combine_column<THREADS>(add, sum, slots, across);
        }

        // Make the reflector, from what the thread of column k has.
        const Reflector h = reflector_for(shuffle_xor(top, column ^ k), shuffle_xor(real_part(sum), column ^ k));
        __syncwarp();

        // Apply it to the later columns.
        const Number change = conj(h.tau) * (top + conj(h.scale) * sum), factor = h.scale * change;
        if (has_top && below == 0) row_of(slab, k)[column] = column == k ? h.beta : top - change;
        if (column == k) {
            own_scale = h.scale;
            if (has_top && below == 0) numbers(tau)[slab.matrix * panel.steps + panel.first + k] = h.tau;
        }
        else for (int32 row = start; row < stop; row += down) row_of(slab, row)[column] -= row_of(slab, row)[k] * factor;
        __syncthreads();
    }

    // Store.
    for (int32 row = below; row < slab.height && column < width; row += down) {
        const Number value = row_of(slab, row)[column];
        const bool is_above = blockIdx.x == 0 && row <= column;
        if (is_above) slab.home[row * panel.pitch + column] = value;
        slab.spill[row * panel.spill_pitch + column] = is_above ? Number(Real(row == column)) : value * own_scale;
    }
}
