// For each panel of a batch, which is up to WIDTH wide: the Cholesky factor l of its top square, and below that the
// panel's other rows times inverse(l).conj().T.
//
// Algorithm: the right-looking Cholesky factorisation.
//
// A thread holds one row in registers, and shifts it left at each column, so that the loop needs no unrolling. Every block
// factors the top square for itself in its first WIDTH threads, so no block waits for another. The batch lies along y and
// z. Both arrays have dense columns, so that neighbouring threads touch neighbouring addresses, and each moves once.
// Nothing above the diagonal counts, or is stored. The panel starts at row `first` of a matrix, whose `info` is as in
// cholesky_team.
//
// Constants: WIDTH, THREADS, and those of lib/number.
#include "lib/number.cuh"
#include "lib/pdl.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
cholesky_panel(const Real* a, Real* l, int32* info, Panel panel) {
    __shared__ __align__(16) Number tops[2][WIDTH];  // a column of the top square, from its diagonal down
    const int32 width = panel.width, thread = threadIdx.x;
    const int64 matrix = int64(blockIdx.z) * gridDim.y + blockIdx.y;
    const int64 row = thread < WIDTH ? thread : thread + int64(blockIdx.x) * (THREADS - WIDTH);
    await_earlier_kernels();
    if (matrix >= panel.batch) return;

    // Load. A thread past the last row repeats it.
    const Number* const source = numbers(a) + matrix * panel.stride_a + min(row, panel.rows - 1);
    Number* const target = numbers(l) + matrix * panel.stride_l + row;
    const bool stores = row < panel.rows && (thread >= WIDTH || blockIdx.x == 0);
    Number rest[WIDTH];
#pragma unroll
    for (int j = 0; j < WIDTH; j++) rest[j] = j < width ? source[j * panel.pitch_a] : Number(0);

    int32 failed = 0;
    for (int32 k = 0; k < width; k++) {
        // Share column k, and divide it by the pivot's root.
        Number* const top = tops[k & 1];
        if (thread >= k && thread < WIDTH) top[thread - k] = rest[0];
        __syncthreads();
        const Real pivot = real_part(top[0]), scale = rsqrt(pivot);
        if (!(pivot > 0) && !failed) failed = panel.first + k + 1;
        const Number entry = scaled(thread == k ? Number(pivot) : rest[0], scale), factor = scaled(entry, scale);
        if (stores && thread >= k) target[k * panel.pitch_l] = entry;

        // Update the later columns. More checks for their end would each make the loads wait.
#pragma unroll
        for (int j = 1; j < WIDTH; j++) {
            if (j == WIDTH / 2 && j >= width - k) break;
            rest[j - 1] = rest[j] - factor * conj(top[j]);
        }
    }
    if (blockIdx.x == 0 && thread == 0 && (panel.first == 0 || info[matrix] == 0)) info[matrix] = failed;
}
