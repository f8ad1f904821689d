// Teams: each small matrix of a batch is held in shared memory, and worked on by `lanes` neighbouring threads.
//
// `lanes` is a power of two, from one thread to the whole block. A team of more than a warp has its block to itself.
// All of a block's threads move its matrices in and out together, so that neighbours touch neighbouring addresses. An
// offset calculator gives each element's place in global and in shared memory, and starts with the matrix's two axes.
// A team past the end of the batch works on whatever its tile holds, and stores nothing.
//
// Constants: Index, RANK, and those of lib/number.
#pragma once
#include "lib/number.cuh"
#include "lib/offset_calculator.cuh"

constexpr int LOADS = 4;  // that a thread has in flight
constexpr int FEW_LANES = 2;
enum Diagonal { DIVIDES, IS_ONE, MULTIPLIES };

struct Team {
    Number *tiles, *tile;  // the block's, and the team's own
    Index first, matrix;   // the block's first matrix, and the team's
    int32 lane, lanes, held, spacing;
    bool is_live;
};

DEVICE Team join_team(uint8* memory, Teams teams) {
    const int32 lanes = 1 << teams.lane_bits, count = blockDim.x >> teams.lane_bits, own = threadIdx.x >> teams.lane_bits;
    const Index first = Index(blockIdx.x) * count;
    const int32 held = min(Index(count), teams.batch - first), spacing = teams.spacing;
    Number* const tiles = carve<Number>(memory, 0);
    return {tiles, tiles + own * spacing, first, first + own, int32(threadIdx.x) & (lanes - 1), lanes, held, spacing, own < held};
}

DEVICE void sync_team(Team team) {
    if (team.lanes > WARP) __syncthreads();
    else __syncwarp();
}

// sync_team, which also tells whether `test` holds for any thread that takes part in it.
DEVICE bool any_beside(Team team, bool test) {
    if (team.lanes > WARP) return __syncthreads_or(test);
    __syncwarp();
    return __any_sync(0xFFFFFFFF, test);
}

DEVICE Number dot(const Number* row, const Number* column, int32 pitch, int32 count) {
    Number sum = 0;
    for (int32 i = 0; i < count; i++) sum += row[i] * column[i * pitch];
    return sum;
}

// Copies the block's matrices to `start` in their tiles. They can be read after a barrier.
template <class Calc> DEVICE void copy_in(Team team, int32 start, const Real* source, const Calc& calc) {
    const Index size = calc[0] * calc[STRIDES_AT + 2], stop = (team.first + team.held) * size;
    for (Index first = team.first * size + threadIdx.x; first < stop; first += LOADS * blockDim.x) {
        Number values[LOADS];
        Index offsets[LOADS][2];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            locate<RANK, 2>(min(first + i * Index(blockDim.x), stop - 1), calc, offsets[i]);
            values[i] = numbers(source)[offsets[i][0]];
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * Index(blockDim.x) < stop) team.tiles[start + offsets[i][1] - team.first * team.spacing] = values[i];
    }
}

// Waits for the block, and copies its matrices from `start` in their tiles.
template <class Calc> DEVICE void copy_out(Team team, int32 start, Real* target, const Calc& calc) {
    const Index size = calc[0] * calc[STRIDES_AT + 2], stop = (team.first + team.held) * size;
    __syncthreads();
    for (Index at = team.first * size + threadIdx.x; at < stop; at += blockDim.x) {
        Index offsets[2];
        locate<RANK, 2>(at, calc, offsets);
        numbers(target)[offsets[0]] = team.tiles[start + offsets[1] - team.first * team.spacing];
    }
}

DEVICE void fill_with_nan(Team team, Number* matrix, int32 pitch, int32 rows, int32 columns) {
    for (int32 row = team.lane; row < rows; row += team.lanes)
        for (int32 column = 0; column < columns; column++) matrix[row * pitch + column] = not_a_number();
}

// Forward substitution: b = inverse(t) @ b, for a lower triangle t of n rows and `count` columns of b. Both step by
// `pitch` from row to row, and t by `step` along one. With both negative, it is back substitution. 2 ** across_bits
// lanes share the columns. Whoever brings a row up to date last also divides it, so that a row takes one barrier. If
// that leaves FEW_LANES for each column, one does it alone, with no barrier and no stores but its results.
DEVICE void substitute(Team team, const Number* t, Number* b, int32 pitch, int32 step, int32 n, int32 count,
                       int32 across_bits, int32 diagonal) {
    const int32 across = 1 << across_bits, down = team.lanes >> across_bits, below = team.lane >> across_bits;
    const auto finished = [&](int32 row, Number value) {
        const Number entry = t[row * (pitch + step)];
        return diagonal == DIVIDES ? divided(value, entry) : diagonal == MULTIPLIES ? value * entry : value;
    };
    if (down <= FEW_LANES) {
        for (int32 column = team.lane; column < count; column += team.lanes)
            for (int32 row = 0; row < n; row++) {
                Number value = b[row * pitch + column];
                for (int32 i = 0; i < row; i++) value -= t[row * pitch + i * step] * b[i * pitch + column];
                b[row * pitch + column] = finished(row, value);
            }
        return sync_team(team);
    }
    for (int32 next = 0; next < n; next++) {
        for (int32 column = team.lane & (across - 1); column < count; column += across) {
            if (next > 0) {
                const Number known = b[(next - 1) * pitch + column];
                for (int32 row = next + below; row < n; row += down)
                    b[row * pitch + column] -= t[row * pitch + (next - 1) * step] * known;
            }
            if (below == 0) b[next * pitch + column] = finished(next, b[next * pitch + column]);
        }
        sync_team(team);
    }
}
