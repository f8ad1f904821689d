// c = a @ b, for a of m x k and b of k x n. m and n are multiples of WIDE, and k of TILE.
// The first three kernels have blocks of TILE x TILE threads, and the last two of THREADS.
constexpr int TILE = 32, WIDE = 128, THREADS = 256;
// The padding keeps the lanes of a warp in different banks.
constexpr int A_PITCH = TILE + 4, B_PITCH = WIDE + 8;
// A block copies a tile in STEPS patches of ROWS x TILE.
constexpr int ROWS = THREADS / TILE, STEPS = WIDE * TILE / THREADS;

// A thread for each element. A warp goes down a column, so its loads of a lie in 32 different rows.
__global__ void naive(const float* a, const float* b, float* c, int n, int k) {
    const int i = blockIdx.y * TILE + threadIdx.x, j = blockIdx.x * TILE + threadIdx.y;
    float total = 0;
    for (int at = 0; at < k; at++) total += a[i * k + at] * b[at * n + j];
    c[i * n + j] = total;
}

// A warp goes along a row: it loads one element of a, and 32 neighbours of b.
__global__ void coalesced(const float* a, const float* b, float* c, int n, int k) {
    const int i = blockIdx.y * TILE + threadIdx.y, j = blockIdx.x * TILE + threadIdx.x;
    float total = 0;
    for (int at = 0; at < k; at++) total += a[i * k + at] * b[at * n + j];
    c[i * n + j] = total;
}

// A block loads each element once, and uses it TILE times from shared memory.
__global__ void shared_tiles(const float* a, const float* b, float* c, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int row = threadIdx.y, column = threadIdx.x;
    const int i = blockIdx.y * TILE + row, j = blockIdx.x * TILE + column;
    float total = 0;
    for (int start = 0; start < k; start += TILE) {
        a_tile[row][column] = a[i * k + start + column];
        b_tile[row][column] = b[(start + row) * n + j];
        __syncthreads();
        for (int at = 0; at < TILE; at++) total += a_tile[row][at] * b_tile[at][column];
        __syncthreads();
    }
    c[i * n + j] = total;
}

// The block copies its WIDE rows of a and WIDE columns of b, TILE deep from `start`.
__device__ void load_tiles(const float* a, const float* b, float a_tile[][A_PITCH], float b_tile[][B_PITCH],
                           int start, int n, int k) {
    const int top = blockIdx.y * WIDE, left = blockIdx.x * WIDE;
    const int row = threadIdx.x / TILE, column = threadIdx.x % TILE;
#pragma unroll
    for (int step = 0; step < STEPS; step++)
        a_tile[row + step * ROWS][column] = a[(top + row + step * ROWS) * k + start + column];
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const int down = row + step / 4 * ROWS, across = column + step % 4 * TILE;
        b_tile[down][across] = b[(start + down) * n + left + across];
    }
}

// A thread holds 8 x 8 accumulators, 16 apart, so 16 loads from shared memory feed 64 multiply-adds.
__global__ void __launch_bounds__(THREADS)
register_tiles(const float* a, const float* b, float* c, int n, int k) {
    __shared__ float a_tile[WIDE][A_PITCH], b_tile[TILE][B_PITCH];
    const int row = threadIdx.x / 16, column = threadIdx.x % 16;
    float acc[64] = {};
    for (int start = 0; start < k; start += TILE) {
        load_tiles(a, b, a_tile, b_tile, start, n, k);
        __syncthreads();
        for (int at = 0; at < TILE; at++)
#pragma unroll
            for (int s = 0; s < 64; s++)
                acc[s] += a_tile[row + s / 8 * 16][at] * b_tile[at][column + s % 8 * 16];
        __syncthreads();
    }
    const int i = blockIdx.y * WIDE + row, j = blockIdx.x * WIDE + column;
#pragma unroll
    for (int s = 0; s < 64; s++) c[(i + s / 8 * 16) * n + j + s % 8 * 16] = acc[s];
}

__device__ int to_tf32(float value) {
    int word;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
    return word;
}

// A warp adds a 16 x 8 by 8 x 8 product to its accumulators. Each lane holds 4 of those, 4 of a and 2 of b.
__device__ void mma(float* acc, const int* a, const int* b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A warp holds 64 x 32 accumulators as 4 x 4 tiles of the tensor cores, whose operands are tf32.
__global__ void __launch_bounds__(THREADS)
tensor_cores(const float* a, const float* b, float* c, int n, int k) {
    __shared__ float a_tile[WIDE][A_PITCH], b_tile[TILE][B_PITCH];
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    const int top = warp / 4 * 64, left = warp % 4 * 32;
    float acc[64] = {};
    int a_parts[16], b_parts[8];
    for (int start = 0; start < k; start += TILE) {
        load_tiles(a, b, a_tile, b_tile, start, n, k);
        __syncthreads();
        for (int at = 0; at < TILE; at += 8) {
            // Each lane takes the elements that the instruction expects of it.
#pragma unroll
            for (int p = 0; p < 16; p++) {
                const int row = top + p / 4 * 16 + p % 2 * 8 + group;
                a_parts[p] = to_tf32(a_tile[row][at + p % 4 / 2 * 4 + member]);
            }
#pragma unroll
            for (int p = 0; p < 8; p++)
                b_parts[p] = to_tf32(b_tile[at + p % 2 * 4 + member][left + p / 2 * 8 + group]);
#pragma unroll
            for (int t = 0; t < 16; t++) mma(acc + 4 * t, a_parts + t / 4 * 4, b_parts + t % 4 * 2);
        }
        __syncthreads();
    }
    const int i = blockIdx.y * WIDE + top + group, j = blockIdx.x * WIDE + left + 2 * member;
#pragma unroll
    for (int s = 0; s < 64; s++)
        c[(i + s / 16 * 16 + s % 4 / 2 * 8) * n + j + s % 16 / 4 * 8 + s % 2] = acc[s];
}
