// The two products of attention for a warp that owns 16 rows, on any GPU. See attention/params for the layouts.
//
// With MMA they run on the tensor cores, where float32 is widened to float64, and otherwise as multiply-adds. A tile
// in shared memory has rows of DEPTH elements and PAD more, which spreads a column over the banks. Assumes that rows
// are contiguous and made of whole 16-byte vectors.
//
// Constants: MMA, ASYNC, THREADS, PAD, and those of attention/softmax.
#pragma once
#include "attention/softmax.cuh"
#include "lib/cp_async.cuh"
#include "lib/mma.cuh"

constexpr int VECTOR = 16 / sizeof(T), ROWS = THREADS / 2;
constexpr bool DOUBLES = MMA && !is_half<T>;

// One head's q, k or v in global memory. With `pack` heads taken together, row r is number r / pack of head r % pack.
struct Matrix {
    const T* start;
    int64 row_stride, head_stride;
    int rows, columns, pack;
};

DEVICE const T* row_at(Matrix matrix, uint32 row) {
    return matrix.start + row / matrix.pack * matrix.row_stride + row % matrix.pack * matrix.head_stride;
}

// Starts to copy COUNT rows into a tile, with zeros past the matrix. The whole block calls this.
// With HIDES, a row whose bit in `shown` is clear gets zeros too.
template <int COUNT, int DEPTH, bool HIDES = false>
DEVICE void stage(T* tile, Matrix matrix, int top, uint64 shown = 0) {
    constexpr int ACROSS = DEPTH / VECTOR, PIECES = COUNT * ACROSS;
#pragma unroll
    for (int turn = 0; turn < (PIECES + THREADS - 1) / THREADS; turn++) {
        const uint32 piece = turn * THREADS + threadIdx.x;
        const int row = piece / ACROSS, column = piece % ACROSS * VECTOR, place = row * (DEPTH + PAD) + column;
        bool inside = top + row < matrix.rows && column < matrix.columns;
        if constexpr (HIDES) inside &= shown >> (row & 63) & 1;
        const T* source = inside ? row_at(matrix, top + row) + column : matrix.start;
        if (PIECES % THREADS && piece >= PIECES) continue;
        if constexpr (ASYNC) copy_async(shared_address(tile + place), source, inside ? 16 : 0);
        else store(tile, place, inside ? load<VECTOR>(source, 0) : Pack<T, VECTOR>{});
    }
}

// Waits for all that the block has staged. Every warp is then done with what it read before, too.
DEVICE void wait_for_copies() {
    if constexpr (ASYNC) copy_commit(), copy_wait<0>();
    __syncthreads();
}

// A lane's pointers to its warp's rows: staged in `tile` for the tensor cores, or else where they lie.
struct WarpRows {
    const T* rows[2];
    int columns;
};

template <int DEPTH> DEVICE WarpRows load_warp_rows(T* tile, Matrix matrix, int top) {
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * 16, last = matrix.rows - 1;
    if constexpr (MMA) {
        stage<ROWS, DEPTH>(tile, matrix, top);
        if (DOUBLES) return {{tile + (first + lane / 4) * (DEPTH + PAD) + lane % 4, tile}, DEPTH};
        return {{tile + (first + lane % 16) * (DEPTH + PAD) + lane / 16 * 8, tile}, DEPTH};
    }
    const int row = top + first + lane / 4;
    return {{row_at(matrix, min(row, last)), row_at(matrix, min(row + 8, last))}, matrix.columns};
}

// scores = own @ tile.T, for a tile of N rows.
template <int N, int DEPTH> DEVICE void score(Real* scores, WarpRows own, const T* tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int e = 0; e < N / 2; e++) scores[e] = 0;
    if constexpr (DOUBLES) {
        float64 sums[N / 2] = {}, a[4], b[2];
        tile += lane / 4 * (DEPTH + PAD) + lane % 4;
#pragma unroll
        for (int k = 0; k < DEPTH; k += 8) {
#pragma unroll
            for (int i = 0; i < 4; i++) a[i] = read(own.rows[0], i % 2 * 8 * (DEPTH + PAD) + k + i / 2 * 4);
#pragma unroll
            for (int j = 0; j < N / 8; j++) {
                b[0] = read(tile, 8 * j * (DEPTH + PAD) + k), b[1] = read(tile, 8 * j * (DEPTH + PAD) + k + 4);
                mma<float64>(sums + 4 * j, a, b);
            }
        }
#pragma unroll
        for (int e = 0; e < N / 2; e++) scores[e] = sums[e];
    } else if constexpr (MMA) {
        const uint32 rows = shared_address(tile + (lane / 16 * 8 + lane % 8) * (DEPTH + PAD) + lane / 8 % 2 * 8);
#pragma unroll
        for (int k = 0; k < DEPTH / 16; k++) {
            Fragment<T> a[4], b[4];
            load_matrices<false>((uint32*)a, shared_address(own.rows[0]) + 32 * k);
#pragma unroll
            for (int j = 0; j < N / 16; j++) {
                load_matrices<false>((uint32*)b, rows + 32 * (j * (DEPTH + PAD) + k));
                mma<T>(scores + 8 * j, a, b), mma<T>(scores + 8 * j + 4, a, b + 2);
            }
        }
    } else {
#pragma unroll 1
        for (int k = 0; k < own.columns; k += VECTOR) {
            const Pack<T, VECTOR> a[2] = {load<VECTOR>(own.rows[0], k), load<VECTOR>(own.rows[1], k)};
#pragma unroll
            for (int e = 0; e < N / 2; e++) {
                const auto b = load<VECTOR>(tile, (e / 4 * 8 + lane % 4 * 2 + e % 2) * (DEPTH + PAD) + k);
#pragma unroll
                for (int i = 0; i < VECTOR; i++) scores[e] += a[e / 2 % 2][i] * b[i];
            }
        }
    }
}

// Adds to the accumulators weights @ the first COLUMNS columns of a tile of N rows.
template <int N, int COLUMNS, int DEPTH> DEVICE void accumulate(Real* acc, const Real* weights, const T* tile) {
    const int lane = threadIdx.x % 32;
    if constexpr (DOUBLES) {
        // A lane's weights are for two neighbouring rows of the tile, so it takes those as its two values of k.
        tile += lane % 4 * 2 * (DEPTH + PAD) + lane / 4;
        float64 a[N / 2];
#pragma unroll
        for (int e = 0; e < N / 2; e++) a[e] = weights[e / 4 * 4 + e % 2 * 2 + e / 2 % 2];
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j++) {
            // float32 accumulators take half the registers, so only one tile's sums are float64.
            float64 sums[4];
#pragma unroll
            for (int i = 0; i < 4; i++) sums[i] = is_same<T, float64> ? acc[4 * j + i] : 0;
#pragma unroll
            for (int k = 0; k < N / 8; k++) {
                const int at = 8 * k * (DEPTH + PAD) + 8 * j;
                const float64 b[2] = {read(tile, at), read(tile, at + DEPTH + PAD)};
                mma<float64>(sums, a + 4 * k, b);
            }
#pragma unroll
            for (int i = 0; i < 4; i++)
                acc[4 * j + i] = is_same<T, float64> ? Real(sums[i]) : acc[4 * j + i] + Real(sums[i]);
        }
    } else if constexpr (MMA) {
        const uint32 rows = shared_address(tile + lane % 16 * (DEPTH + PAD) + lane / 16 * 8);
        Fragment<T> a[N / 4], b[4];
        pack_weights<N>((uint32*)a, (const float*)weights);
#pragma unroll
        for (int k = 0; k < N / 16; k++)
#pragma unroll
            for (int j = 0; j < COLUMNS / 16; j++) {
                load_matrices<true>((uint32*)b, rows + 32 * (k * (DEPTH + PAD) + j));
                mma<T>(acc + 8 * j, a + 4 * k, b), mma<T>(acc + 8 * j + 4, a + 4 * k, b + 2);
            }
    } else {
        // The four lanes of a row exchange their weights by shuffles.
#pragma unroll 1
        for (int distance = 0; distance < 4; distance++)
#pragma unroll
            for (int n = 0; n < N / 4; n++) {
                const int e = n / 2 * 4 + n % 2, row = n / 2 * 8 + (lane % 4 ^ distance) * 2 + n % 2;
                const Real upper = shuffle_xor(weights[e], distance), lower = shuffle_xor(weights[e + 2], distance);
#pragma unroll
                for (int j = 0; j < COLUMNS / 8; j++) {
                    const auto pair = load<2>(tile, row * (DEPTH + PAD) + 8 * j + lane % 4 * 2);
                    acc[4 * j] += upper * pair[0], acc[4 * j + 1] += upper * pair[1];
                    acc[4 * j + 2] += lower * pair[0], acc[4 * j + 3] += lower * pair[1];
                }
            }
    }
}

// Stores a lane's part of its row `h`, of which `count` columns exist. They go in pairs if PAIRS.
template <int COLUMNS, bool PAIRS, class Output>
DEVICE void store_row(Output* row, const Real* acc, int h, Real factor, int count) {
#pragma unroll
    for (int j = 0; j < COLUMNS / 8; j++) {
        const int column = 8 * j + threadIdx.x % 4 * 2;
        const Real pair[2] = {acc[4 * j + 2 * h] * factor, acc[4 * j + 2 * h + 1] * factor};
        if (PAIRS && column < count) store(row, column, make_pack<Output, 2>(pair));
        if (!PAIRS && column < count) write(row, column, pair[0]);
        if (!PAIRS && column + 1 < count) write(row, column + 1, pair[1]);
    }
}
