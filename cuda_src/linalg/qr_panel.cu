// For each panel of a batch, which is up to a warp wide and no wider than tall: a = h[0] @ h[1] @ ... @ r, where
// h[k] = 1 - tau[k] * outer(y[:, k], conj(y[:, k])).
//
// Algorithm: Householder QR, with LAPACK's signs. One sum over the rows gives a column's length together with its
// products with the later columns.
//
// A block owns a slab (see slab.cuh), and a thread owns one column in some of its rows. The panel is read once. r goes to
// its top triangle, and y, with its ones and zeros, to an array of its own. The panel starts at row `first` of a matrix
// with `steps` values of tau. Assumes that each column of that matrix began with a largest entry near 1, so that no
// square overflows.
//
// Constants: those of slab.cuh.
#include "linalg/reflector.cuh"
#include "linalg/slab.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
qr_panel(Real* a, Real* exchange, int64* counters, Panel panel, Real* y, Real* tau, StridesY strides_y) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ Number slots[THREADS];
    const int32 width = panel.width, blocks = gridDim.x, across = 1 << panel.across_bits;
    const int32 column = threadIdx.x & (across - 1), below = threadIdx.x >> panel.across_bits, down = THREADS >> panel.across_bits;
    const Slab slab = take_slab(memory, a, panel, width);
    if (slab.matrix >= panel.batch) return;
    copy_slab<false>(slab, panel);

    Number own_scale = 0;  // which turns what is left of this thread's column into y
    for (int32 k = 0; k < width; k++) {
        // Multiply column k by each later one, below row k.
        const bool takes_part = column >= k && column < width, has_top = takes_part && blockIdx.x == 0;
        const int32 start = (blockIdx.x == 0 ? k + 1 : 0) + below, stop = takes_part ? slab.height : 0;
        Number sum = 0, top = has_top ? entry(slab, k, column) : Number(0);
        for (int32 row = start; row < stop; row += down) sum += conj(entry(slab, row, k)) * entry(slab, row, column);
        sum = combine_column<THREADS>(add, sum, slots, across);

        // Add up the blocks.
        if (blocks > 1) {
            Number* const posts = numbers(exchange) + first_post(slab, k) * width;
            if (takes_part && below == 0) posts[blockIdx.x * width + column] = sum;
            if (has_top && below == 0) posts[blocks * width + column] = top;
            sync_blocks(counters + slab.matrix, blocks);
            sum = 0;
            if (takes_part) top = posts[blocks * width + column];
            for (int32 other = below; other < blocks && takes_part; other += down) sum += posts[other * width + column];
            sum = combine_column<THREADS>(add, sum, slots, across);
        }

        // Make the reflector, from what the thread of column k has.
        const Reflector h = reflector_for(shuffle_xor(top, column ^ k), shuffle_xor(real_part(sum), column ^ k));
        __syncwarp();

        // Apply it to the later columns.
        const Number change = conj(h.tau) * (top + conj(h.scale) * sum), factor = h.scale * change;
        if (has_top && below == 0) entry(slab, k, column) = column == k ? h.beta : top - change;
        if (column == k) {
            own_scale = h.scale;
            if (has_top && below == 0) numbers(tau)[slab.matrix * panel.steps + panel.first + k] = h.tau;
        }
        else for (int32 row = start; row < stop; row += down) entry(slab, row, column) -= entry(slab, row, k) * factor;
        __syncthreads();
    }

    // Store.
    Number* const reflectors = numbers(y) + slab.matrix * strides_y.matrix + slab.top * strides_y.row;
    for (int32 row = below; row < slab.height && column < width; row += down) {
        const Number value = entry(slab, row, column);
        const bool is_above = blockIdx.x == 0 && row <= column;
        if (is_above) slab.home[row * panel.pitch + column] = value;
        reflectors[row * strides_y.row + column] = is_above ? Number(Real(row == column)) : value * own_scale;
    }
}
