// The gradients of a layer norm or, without CENTRED, an RMS norm. With n = (x - mean) * scale and u = g * weight,
// dx = (u - mean(u) - n * mean(u * n)) * scale + addend along each row, and dweight and dbias sum g * n and g down the
// columns.
//
// Algorithm: one pass over rows in registers, by persistent blocks that keep their column sums in registers too.
//
// A group of LANES neighbouring threads takes rows in turn, and a lane owns the same VECTORS vectors of each. So x, g
// and the addend are read once, and dx written once. The statistics are computed again. Each block leaves a row of
// partial sums for the weight, if SCALED, and then one for the bias, if SHIFTED, for another launch to add in a fixed
// order. Assumes that all arrays are contiguous, and that WIDTH divides the rows.
//
// With AHEAD, a group prefetches its next row.
//
// Constants: Element, Weight, THREADS, BLOCKS, LANES, VECTORS, WIDTH, CENTRED, SCALED, SHIFTED, ADDED, AHEAD.
#include "lib/prefetch.cuh"
#include "lib/row.cuh"
#include "lib/block_reduce.cuh"

using Real = compute_type<Element>;
using Sums = Tuple<Real, Real>;
constexpr int GROUPS = THREADS / LANES, WARPS = THREADS / WARP, SPAN = LANES * WIDTH;

// Element i of u, in the vector at column `at`.
DEVICE Real weighted(Pack<Element, WIDTH> g, const Weight* weight, int at, int i) {
    return SCALED ? g[i] * Real(load<WIDTH>(weight, at)[i]) : g[i];
}

// Adds up the groups' column sums, through `staged`, and stores a row of them.
DEVICE void store_partials(Real* target, const Real* sums, Real* staged, int count) {
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        __syncthreads();
        store(staged, threadIdx.x * WIDTH, make_pack<Real, WIDTH>(sums + v * WIDTH));
        __syncthreads();
#pragma unroll 1
        for (int column = threadIdx.x; column < min(SPAN, count - v * SPAN); column += THREADS) {
            Real total = 0;
#pragma unroll
            for (int group = 0; group < GROUPS; group++) total += staged[group * SPAN + column];
            target[v * SPAN + column] = total;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
norm_backward(const Element* g, const Element* x, const Weight* weight, const Element* addend, Element* dx,
              Real* partials, int64 rows, int32 count, Real eps) {
    __shared__ Sums slots[2 * WARPS];
    __shared__ __align__(16) Real staged[THREADS * WIDTH];
    const auto add = [](Sums a, Sums b) { return Sums{get<0>(a) + get<0>(b), get<1>(a) + get<1>(b)}; };
    const int first = threadIdx.x % LANES * WIDTH;
    const int64 step = int64(gridDim.x) * GROUPS;
    const Real share = Real(1) / count;
    Real by_weight[VECTORS * WIDTH] = {}, by_bias[VECTORS * WIDTH] = {};

#pragma unroll 1
    for (int64 top = int64(blockIdx.x) * GROUPS; top < rows; top += step) {
        // Load, and prefetch the addend and the next row. A group past the last row has an empty one.
        const int64 row = top + threadIdx.x / LANES, start = row * count + first, next = start + step * count;
        const int left = row < rows ? count - first : 0;
        Pack<Element, WIDTH> xs[VECTORS], gs[VECTORS];
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (v * SPAN < left) xs[v] = load<WIDTH>(x, start + v * SPAN), gs[v] = load<WIDTH>(g, start + v * SPAN);
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            if (ADDED && v * SPAN < left) prefetch(addend + start + v * SPAN);
            if (AHEAD && v * SPAN < left && row + step < rows) prefetch(x + next + v * SPAN), prefetch(g + next + v * SPAN);
        }

        // The means. Without them, a barrier still keeps a warp from reusing the slots too soon.
        Real mean = 0, mean_u = 0;
        if constexpr (CENTRED) {
#pragma unroll
            for (int v = 0; v < VECTORS; v++) {
                if (v * SPAN >= left) break;
#pragma unroll
                for (int i = 0; i < WIDTH; i++) mean += xs[v][i], mean_u += weighted(gs[v], weight, first + v * SPAN, i);
            }
            const Sums totals = combine_row<1>(add, Sums{mean, mean_u}, slots, LANES);
            mean = get<0>(totals) * share, mean_u = get<1>(totals) * share;
        }
        else if (LANES > WARP) __syncthreads();

        // The spread, and how much of u lies along x.
        Real squares = 0, along = 0;
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            if (v * SPAN >= left) break;
            if (CENTRED) xs[v] = keep_packed(xs[v]), gs[v] = keep_packed(gs[v]);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                const Real centred = xs[v][i] - mean;
                squares += centred * centred, along += centred * weighted(gs[v], weight, first + v * SPAN, i);
            }
        }
        const Sums totals = combine_row<1>(add, Sums{squares, along}, slots + WARPS, LANES);
        const Real scale = 1 / sqrt(get<0>(totals) * share + eps), mean_un = get<1>(totals) * share * scale;

        // Store, and add to the column sums.
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            if (v * SPAN >= left) break;
            const auto held_x = keep_packed(xs[v]), held_g = keep_packed(gs[v]);
            Real values[WIDTH];
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                const Real n = (held_x[i] - mean) * scale;
                values[i] = (weighted(held_g, weight, first + v * SPAN, i) - mean_u - n * mean_un) * scale;
                if (ADDED) values[i] += load<WIDTH>(addend, start + v * SPAN)[i];
                by_weight[v * WIDTH + i] += held_g[i] * n, by_bias[v * WIDTH + i] += held_g[i];
            }
            store(dx, start + v * SPAN, make_pack<Element, WIDTH>(values));
        }
    }

    partials += int64(blockIdx.x) * (SCALED + SHIFTED) * count;
    if (SCALED) store_partials(partials, by_weight, staged, count);
    if (SHIFTED) store_partials(partials + SCALED * count, by_bias, staged, count);
}
