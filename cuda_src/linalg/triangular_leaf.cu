// For each lower triangle t of a batch, with up to ROWS * 32 rows: b = inverse(t) @ b, in place.
//
// Algorithm: forward substitution. An upper triangle comes as a view that is flipped both ways.
//
// A block holds t in shared memory, and a warp owns COLUMNS columns of b. A lane holds ROWS rows of those in registers, and
// each solved row is passed on by a shuffle, so that only the load needs a barrier. The batch lies along y and z. b is read
// once and written once. Nothing above the diagonal counts. With DIVIDES, `diagonal` is that of t. Otherwise it has the
// reciprocals or, if `extents.is_unit`, does not count.
//
// Constants: ROWS, COLUMNS, DIVIDES, THREADS, and those of lib/number.
#include "lib/pdl.cuh"
#include "linalg/divisor.cuh"

constexpr int ORDER = ROWS * WARP, PITCH = ORDER + 1, LOADS = ORDER * ORDER / THREADS;

extern "C" __global__ void __launch_bounds__(THREADS)
triangular_leaf(const Real* t, const Real* diagonal, Real* b, StepsT steps_t, StepsDiagonal steps_diagonal, StepsB steps_b,
                Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    Number* const triangle = carve<Number>(memory, 0);
    const int32 n = extents.rows, lane = threadIdx.x % WARP;
    const int64 matrix = int64(blockIdx.z) * gridDim.y + blockIdx.y;
    const int64 first = (int64(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP) * COLUMNS;
    await_earlier_kernels();
    if (matrix >= extents.batch) return;

    // Load. Neighbouring threads go along the rows of t or, if it is turned, down its columns.
    const Number* const source = numbers(t) + matrix * steps_t.matrix;
    Number* const own = numbers(b) + matrix * steps_b.matrix + lane * steps_b.row + first * steps_b.column;
    const int32 along = threadIdx.x % ORDER, across = threadIdx.x / ORDER;
    Number entries[LOADS], x[ROWS][COLUMNS], given[ROWS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const int32 line = across + i * (THREADS / ORDER), row = extents.is_turned ? along : line, column = along + line - row;
        entries[i] = column < row && row < n ? source[row * steps_t.row + column * steps_t.column] : Number(0);
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const int32 row = r * WARP + lane;
        given[r] = row < n && !extents.is_unit ? numbers(diagonal)[matrix * steps_diagonal.matrix + row * steps_diagonal.row] : Number(1);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            x[r][c] = row < n && first + c < extents.count ? own[r * WARP * steps_b.row + c * steps_b.column] : Number(0);
    }
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const int32 line = across + i * (THREADS / ORDER), row = extents.is_turned ? along : line;
        triangle[row * PITCH + along + line - row] = entries[i];
    }
    __syncthreads();
    if (first >= extents.count) return;

    // Substitute, a warp's height of rows at a time, and store those.
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const Divisor divisor = divisor_of(given[r]);
        const auto solved = [&](Number value) { return DIVIDES ? over(value, divisor) : value * given[r]; };
#pragma unroll 4
        for (int32 k = 0; k < min(WARP, n - r * WARP); k++)
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) {
                const Number known = shuffle_xor(solved(x[r][c]), lane ^ k);
#pragma unroll
                for (int later = r; later < ROWS; later++) {
                    const Number updated = x[later][c] - triangle[(later * WARP + lane) * PITCH + r * WARP + k] * known;
                    if (later > r || lane > k) x[later][c] = updated;
                }
            }
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            if (r * WARP + lane < n && first + c < extents.count) own[r * WARP * steps_b.row + c * steps_b.column] = solved(x[r][c]);
    }
}
