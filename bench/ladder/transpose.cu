// out = the transpose of x, which is m x n. Both are multiples of TILE. A block is TILE x ROWS threads.
constexpr int TILE = 32, ROWS = 8, PITCH = TILE + 1;

// A warp reads 32 neighbours, but writes to 32 different rows: 4 bytes of each 32-byte sector.
__global__ void naive(const float* x, float* out, int m, int n) {
    const int j = blockIdx.x * TILE + threadIdx.x;
    for (int step = 0; step < TILE; step += ROWS) {
        const int i = blockIdx.y * TILE + threadIdx.y + step;
        out[j * m + i] = x[i * n + j];
    }
}

// A warp writes 32 neighbours. Its reads are scattered now, but L1 keeps their sectors for the others.
__global__ void coalesced(const float* x, float* out, int m, int n) {
    const int i = blockIdx.y * TILE + threadIdx.x;
    for (int step = 0; step < TILE; step += ROWS) {
        const int j = blockIdx.x * TILE + threadIdx.y + step;
        out[j * m + i] = x[i * n + j];
    }
}

// The tile turns in shared memory, so that both sides are coalesced.
__global__ void shared_tiles(const float* x, float* out, int m, int n) {
    // The extra column puts a column's elements in 32 different banks.
    __shared__ float tile[TILE][PITCH];
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE, lane = threadIdx.x;
    for (int step = 0; step < TILE; step += ROWS) {
        const int row = threadIdx.y + step;
        tile[row][lane] = x[(top + row) * n + left + lane];
    }
    __syncthreads();
    for (int step = 0; step < TILE; step += ROWS) {
        const int row = threadIdx.y + step;
        out[(left + row) * m + top + lane] = tile[lane][row];
    }
}
