// (weight, first, second) = rule(weight, gradient, first, second, factors...), for each element of many arrays.
//
// Algorithm: a multi-tensor optimizer step, which is one elementwise pass over a table of pointers.
//
// The weights form one line, and so do their gradients: see table.cuh. The state is laid out as that line is. It has
// MOMENTS moments and, for halves, float32 masters: the rule runs on those, and a weight is its master rounded. A
// weight that is not, since the user has stored in it, replaces its master.
//
// A block owns THREADS * ROUNDS neighbouring vectors, and a thread ROUNDS of those, a block's width apart. Gradients
// are read once, and all else is read once and written once: AdamW moves 28 bytes for a float32 weight, and 30 for a
// half. Assumes that the arrays are dense and disjoint, that a gradient has its weight's order, and that the state is
// aligned and fills its last vector.
//
// Constants: rule, Weight, Gradient, Factor, THREADS, ROUNDS, WIDTH, PARTS, MOMENTS, FACTORS.
#include "optim/table.cuh"

using Real = compute_type<Weight>;
constexpr int OWN = 4;  // the rule's inputs that come before the factors
using Inputs = Array<Real, OWN + FACTORS>;
template <int K> DEVICE Real get(const Inputs& inputs) { return inputs[K]; }  // as the rule reads them

extern "C" __global__ void __launch_bounds__(THREADS)
update_many(Real* masters, Real* firsts, Real* seconds, const Factor* factors, Column given_weights,
            Column given_gradients, Column given_ends) {
    __shared__ int64 weights[PARTS], gradients[PARTS], ends[PARTS];

    // Stage the table, and read the factors.
    stage(weights, given_weights);
    stage(gradients, given_gradients);
    stage(ends, given_ends);
    Inputs inputs;
#pragma unroll
    for (int f = 0; f < FACTORS; f++) inputs[OWN + f] = Real(factors[f]);
    __syncthreads();

    const int64 start = (int64(blockIdx.x) * THREADS * ROUNDS + threadIdx.x) * WIDTH;
    const int64 stop = min(start + THREADS * ROUNDS * WIDTH, ends[PARTS - 1]);
    int k = find_array(ends, start);
#pragma unroll 1
    for (int64 at = start; at < stop; at += THREADS * WIDTH) {
        // Load.
        Pack<Real, WIDTH> master, first, second;
        if constexpr (is_half<Weight>) master = load<WIDTH>(masters, at);
        if constexpr (MOMENTS > 0) first = load<WIDTH>(firsts, at);
        if constexpr (MOMENTS > 1) second = load<WIDTH>(seconds, at);
        while (ends[k] <= at) k++;
        const int64 left = ends[k] - at;
        Weight* place = address_in<Weight>(weights, ends, k, at);
        const auto weight = load_ragged(place, left);
        const auto gradient = load_ragged(address_in<Gradient>(gradients, ends, k, at), left);

        // Take each master that still rounds to its weight.
        Real values[WIDTH], new_firsts[WIDTH], new_seconds[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++) values[i] = is_half<Weight> ? master[i] : weight[i];
        if constexpr (is_half<Weight>) {
            const auto rounded = make_pack<Weight, WIDTH>(values);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) values[i] = rounded[i] == weight[i] ? values[i] : weight[i];
        }

        // Apply the rule.
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            inputs[0] = values[i], inputs[1] = gradient[i];
            inputs[2] = MOMENTS > 0 ? first[i] : 0, inputs[3] = MOMENTS > 1 ? second[i] : 0;
            const auto results = rule(inputs, Tuple<>{});
            values[i] = get<0>(results), new_firsts[i] = get<1>(results), new_seconds[i] = get<2>(results);
        }

        // Store.
        store_ragged(place, left, values);
        if constexpr (is_half<Weight>) store(masters, at, make_pack<Real, WIDTH>(values));
        if constexpr (MOMENTS > 0) store(firsts, at, make_pack<Real, WIDTH>(new_firsts));
        if constexpr (MOMENTS > 1) store(seconds, at, make_pack<Real, WIDTH>(new_seconds));
    }
}
