// loss = log(sum(exp(logits))) - logits[label] for each row.
//
// Algorithm: online softmax, of which only the log-sum-exp is kept.
//
// A group of LANES neighbouring threads streams a row, each lane STEPS vectors at a time, and keeps only a normaliser.
// So the logits are read once, and no probability is ever stored. The label `ignored` gives 0, and any other that is no
// class gives NaN.
//
// Constants: Element, Label, Index, RANK, THREADS, LANES, STEPS, WIDTH.
#include "lib/normaliser.cuh"
#include "lib/row.cuh"
#include "lib/block_reduce.cuh"
#include "lib/offset_calculator.cuh"

using Real = compute_type<Element>;

// Where a row's logits start, and where its label lies.
struct Offsets { Index logits, label; };

extern "C" __global__ void __launch_bounds__(THREADS)
cross_entropy_row(const Element* logits, const Label* labels, Real* losses, OffsetCalc offset_calc, Index rows,
                  Index count, Index stride, int64 ignored) {
    __shared__ Normaliser<Real> slots[THREADS / WARP];
    const auto merge = [](auto a, auto b) { return merge_normalisers(a, b); };
    const int lane = threadIdx.x % LANES;
    const Index row = Index(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES, step = WIDTH > 1 ? 1 : stride;

    // Find the row and its label. A group past the last row has an empty one.
    Offsets offsets;
    locate<RANK>(row, offset_calc, offsets);
    logits += offsets.logits;
    if (row >= rows) count = 0;
    const auto [head, body] = split_row<WIDTH, WIDTH>(Index(element_number(logits)), count);
    const int64 label = row < rows ? read(labels, offsets.label) : ignored;
    const Real picked = uint64(label) < uint64(count) ? read(logits, label * step) : from_bits<float32>(0x7FC00000);

    // Stream the body, with -inf past it.
    const Real nothing = from_bits<float32>(0xFF800000);
    Real maximum = LOWEST<Real>, total = 0, nothings[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) nothings[i] = nothing;
#pragma unroll 1
    for (Index at = lane * WIDTH; at < body; at += STEPS * LANES * WIDTH) {
        Pack<Element, WIDTH> packs[STEPS];
        Real largest = maximum;
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            packs[s] = make_pack<Element, WIDTH>(nothings);
            if (at + s * LANES * WIDTH < body) packs[s] = load<WIDTH>(logits, (head + at + s * LANES * WIDTH) * step);
        }
#pragma unroll
        for (int e = 0; e < STEPS * WIDTH; e++) largest = fmax(largest, packs[e / WIDTH][e % WIDTH]);
        Real part = 0;
#pragma unroll
        for (int e = 0; e < STEPS * WIDTH; e++) part += exponential_term(packs[e / WIDTH][e % WIDTH] - largest);
        total = total * exponential_term(maximum - largest) + part, maximum = largest;
    }

    // The ends, and then the whole group.
    Normaliser<Real> whole = {maximum, total};
#pragma unroll 1
    for (Index k = lane; k < count - body; k += LANES) {
        const Real logit = read(logits, end_index(k, head, body)), own = fmax(logit, LOWEST<Real>);
        whole = merge(whole, Normaliser<Real>{own, exponential_term(logit - own)});
    }
    whole = combine_row<1>(merge, whole, slots, LANES);
    if (lane == 0 && row < rows) losses[row] = label == ignored ? 0 : get<0>(whole) - picked + log(get<1>(whole));
}
