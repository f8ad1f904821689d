// y = (x - mean) / sqrt(variance + eps) * weight + bias along each row or, without CENTRED, the same with a mean of 0.
//
// Algorithm: layer norm or RMS norm in registers, with Chan's parallel variance.
//
// A group of LANES neighbouring threads, or a CLUSTER of blocks, holds a row in registers, so x is read once and y
// written once. A lane owns VECTORS vectors, a group's width apart. It finds its own moments, so that the group
// synchronises only once. The mean is the row's first element plus an offset, which keeps every digit of the spread.
// Assumes that WIDTH divides the rows, and that y, the weight and the bias are contiguous.
//
// Constants: Element, Weight, Bias, Index, RANK, THREADS, BLOCKS, LANES, CLUSTER, VECTORS, WIDTH, CENTRED,
// SCALED, SHIFTED.
#include "lib/row.cuh"
#include "lib/block_reduce.cuh"
#include "lib/offset_calculator.cuh"

using Real = compute_type<Element>;
constexpr int THREADS_PER_ROW = LANES * CLUSTER, SLOTS = THREADS / WARP * CLUSTER;

using Moments = Tuple<Real, Real, Real>;  // a count, the mean, and the sum of squares about it

// Merges the moments of two sets of elements, by Chan's update.
DEVICE Moments merge_moments(Moments a, Moments b) {
    if constexpr (!CENTRED) return {0, 0, get<2>(a) + get<2>(b)};
    const Real count = get<0>(a) + get<0>(b), apart = get<1>(b) - get<1>(a);
    const Real moved = apart * (get<0>(b) / fmax(count, Real(1)));
    return {count, get<1>(a) + moved, get<2>(a) + get<2>(b) + apart * (moved * get<0>(a))};
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) __cluster_dims__(CLUSTER)
norm_row(const Element* x, const Weight* weight, const Bias* bias, Element* y, OffsetCalc offset_calc, Index rows,
         int32 count, Index stride, Real eps) {
    __shared__ Moments slots[SLOTS];
    const int first = (blockIdx.x % CLUSTER * LANES + threadIdx.x % LANES) * WIDTH;
    const Index row = Index(blockIdx.x / CLUSTER) * (THREADS / LANES) + threadIdx.x / LANES;
    const Index step = WIDTH > 1 ? 1 : stride;

    // Load. A group past the last row has an empty one.
    Index start;
    locate<RANK, 1>(row, offset_calc, &start);
    const int left = row < rows ? count - first : 0;
    Pack<Element, WIDTH> packs[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; v++)
        if (v * THREADS_PER_ROW * WIDTH < left)
            packs[v] = load<WIDTH>(x, start + (first + v * THREADS_PER_ROW * WIDTH) * step);
    const Real pivot = CENTRED && row < rows ? read(x, start) : 0;
    sync_cluster<CLUSTER>();

    // The lane's moments.
    Real own = 0, offset = 0, squares = 0;
    if constexpr (CENTRED) {
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            Real part = 0;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) part += packs[v][i] - pivot;
            if (v * THREADS_PER_ROW * WIDTH < left) own += WIDTH, offset += part;
            packs[v] = keep_packed(packs[v]);
        }
        offset /= fmax(own, Real(1));
    }
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        Real part = 0;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) part += (packs[v][i] - pivot - offset) * (packs[v][i] - pivot - offset);
        if (v * THREADS_PER_ROW * WIDTH < left) squares += part;
    }

    // The row's moments.
    const auto merge = [](Moments a, Moments b) { return merge_moments(a, b); };
    const Moments whole = combine_row<CLUSTER>(merge, Moments{own, offset, squares}, slots, LANES);
    const Real scale = 1 / sqrt(get<2>(whole) / count + eps);
    offset = CENTRED ? get<1>(whole) : 0;

    // Normalise and store.
    y += row * count;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const int at = first + v * THREADS_PER_ROW * WIDTH;
        if (v * THREADS_PER_ROW * WIDTH >= left) break;
        const auto held = keep_packed(packs[v]);
        Real values[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            values[i] = (held[i] - pivot - offset) * scale;
            if constexpr (SCALED) values[i] *= Real(load<WIDTH>(weight, at)[i]);
            if constexpr (SHIFTED) values[i] += Real(load<WIDTH>(bias, at)[i]);
        }
        store(y, at, make_pack<Element, WIDTH>(values));
    }
}
