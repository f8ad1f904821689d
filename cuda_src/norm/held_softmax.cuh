// The softmax of rows that are held in registers: the body of softmax_block, softmax_cluster and
// cross_entropy_gradient.
//
// A lane owns VECTORS vectors, a group's width apart, and ENDS single elements of the row's ends. It finds the
// normaliser of its own logits, so that the group synchronises only once. Halves stay packed, and are widened anew on
// each pass. Assumes that the group can hold the row and, if WIDTH > 1, that x and y are aligned alike.
//
// Constants: Element, Index, RANK, THREADS, LANES, VECTORS, WIDTH, ALIGN, ENDS, LOG.
#pragma once
#include "lib/normaliser.cuh"
#include "lib/row.cuh"
#include "lib/block_reduce.cuh"
#include "lib/offset_calculator.cuh"

// Where a row starts in each array.
struct Offsets { Index x, y; };

// What makes a row the gradient of a cross-entropy: its label's place or one of these two, its weight, and its loss.
constexpr int32 NO_CLASS = -1, IGNORED = -2;
template <class Real> struct Labelled { int32 place; Real weight, *loss; };

template <int CLUSTER, bool COLUMNS, bool LABELLED = false>
DEVICE void held_softmax(const Element* x, Element* y, const OffsetCalc& offset_calc, Index rows, int32 count,
                         Index stride_x, Index stride_y, Labelled<compute_type<Element>> label = {}) {
    using Real = compute_type<Element>;
    constexpr int THREADS_PER_ROW = LANES * CLUSTER, ROWS_PER_BLOCK = THREADS / LANES;
    constexpr int SLOTS = COLUMNS ? THREADS : THREADS / WARP * CLUSTER;
    __shared__ Normaliser<Real> slots[SLOTS];
    const int lane = COLUMNS ? threadIdx.x / ROWS_PER_BLOCK : blockIdx.x % CLUSTER * LANES + threadIdx.x % LANES;
    const Index row = Index(blockIdx.x / CLUSTER) * ROWS_PER_BLOCK
                      + (COLUMNS ? threadIdx.x % ROWS_PER_BLOCK : threadIdx.x / LANES);
    const Index step_x = WIDTH > 1 ? 1 : stride_x, step_y = WIDTH > 1 ? 1 : stride_y;

    // Find the row. A group past the last row has an empty one.
    Offsets offsets;
    locate<RANK>(row, offset_calc, offsets);
    if (row >= rows) count = 0;
    const auto [head, body] = split_row<WIDTH, ALIGN>(int32(offsets.y), count);
    const Element* source = x + (offsets.x + (head + lane * WIDTH) * step_x);
    Element* target = y + (offsets.y + (head + lane * WIDTH) * step_y);
    const int left = body - lane * WIDTH;

    // Load, with -inf past the row.
    const Real nothing = from_bits<float32>(0xFF800000);
    Real values[WIDTH], ends[ENDS + 1];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) values[i] = nothing;
    Pack<Element, WIDTH> packs[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        packs[v] = make_pack<Element, WIDTH>(values);
        if (v * THREADS_PER_ROW * WIDTH < left) packs[v] = load<WIDTH>(source, v * THREADS_PER_ROW * WIDTH * step_x);
    }
#pragma unroll
    for (int e = 0; e < ENDS; e++) {
        const int at = end_index(lane + e * THREADS_PER_ROW, head, body);
        ends[e] = at < count ? read(x, offsets.x + at) : nothing;
    }
    // The lane that holds the label's logit. Lane 0 stands in if there is none.
    const int in_body = label.place - head, in_ends = in_body < 0 ? label.place : label.place - body;
    const uint32 holder = label.place < 0 ? 0 : uint32(in_body) < body ? in_body / WIDTH : in_ends;
    const bool has_label = LABELLED && row < rows && holder % THREADS_PER_ROW == lane;
    const Real picked = has_label && label.place >= 0 ? read(x, offsets.x + label.place * step_x) : 0;
    sync_cluster<CLUSTER>();

    // The lane's normaliser.
    Real maximum = LOWEST<Real>, total = 0;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) maximum = fmax(maximum, packs[v][i]);
    }
#pragma unroll
    for (int e = 0; e < ENDS; e++) maximum = fmax(maximum, ends[e]);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        packs[v] = keep_packed(packs[v]);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) total += exponential_term(packs[v][i] - maximum);
    }
#pragma unroll
    for (int e = 0; e < ENDS; e++) total += exponential_term(ends[e] - maximum);

    // The row's normaliser.
    const auto merge = [](auto a, auto b) { return merge_normalisers(a, b); };
    Normaliser<Real> whole = {maximum, total};
    if constexpr (COLUMNS) whole = combine_column<THREADS>(merge, whole, slots, ROWS_PER_BLOCK);
    else whole = combine_row<CLUSTER>(merge, whole, slots, LANES);
    maximum = get<0>(whole), total = get<1>(whole);
    const bool is_ignored = LABELLED && label.place == IGNORED;
    if (is_ignored) {  // whatever its logits are
        maximum = 0, total = 1, label.weight = 0;
#pragma unroll
        for (int v = 0; v < VECTORS; v++) packs[v] = make_pack<Element, WIDTH>(values);
#pragma unroll
        for (int e = 0; e < ENDS; e++) ends[e] = nothing;
    }
    const Real undefined = from_bits<float32>(0x7FC00000), weight = label.place == NO_CLASS ? undefined : label.weight;
    const Real scale = LOG ? log(total) : (LABELLED ? weight : 1) / total;
    const auto normalise = [&](Real logit) {
        if (LABELLED) return exponential_term(logit - maximum) * scale;
        return LOG ? logit - maximum - scale : exponential(logit - maximum) * scale;
    };

    // Normalise and store.
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        packs[v] = keep_packed(packs[v]);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) values[i] = normalise(packs[v][i]);
        if (v * THREADS_PER_ROW * WIDTH < left)
            store(target, v * THREADS_PER_ROW * WIDTH * step_y, make_pack<Element, WIDTH>(values));
    }
#pragma unroll
    for (int e = 0; e < ENDS; e++) {
        const int at = end_index(lane + e * THREADS_PER_ROW, head, body);
        if (at < count) write(y, offsets.y + at, normalise(ends[e]));
    }
    if (!has_label) return;
    *label.loss = is_ignored ? 0 : label.place < 0 ? undefined : maximum - picked + log(total);
    if (label.place >= 0) write(y, offsets.y + label.place * step_y, (exponential(picked - maximum) / total - 1) * weight);
}
