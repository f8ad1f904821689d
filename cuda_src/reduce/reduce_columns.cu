// A reduction of each column, where memory runs across the columns.
//
// outputs[column] = finish(the states lift(inputs[:, column]), combined).
//
// Algorithm: a coalesced column reduction: serial in each thread, then by warp shuffles and shared memory.
//
// A group of 2^lane_bits threads owns WIDTH neighbouring columns, and neighbouring threads belong to neighbouring
// groups. On each iteration a lane loads STEPS vectors, a group's height apart, and folds them before it adds them to
// its running states. The grid's y splits a column into shares; each then has its own run of `results` outputs, for
// another launch to combine. Each input is read once. Assumes that WIDTH divides the fastest kept extent.
//
// Constants: lift, identity, append, combine, finish, Inputs, States, Outputs, Index, KEPT_RANK,
// REDUCED_RANK, THREADS, STEPS, WIDTH, LOADS.
#include "reduce/fold.cuh"
#include "lib/block_reduce.cuh"

using State = values_of<States>;
constexpr int INPUTS = length<Inputs>;

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_columns(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, Kept kept, Reduced reduced,
               Index results, Index count, Index share, int32 lane_bits) {
    __shared__ State slots[THREADS];
    const auto append_states = on_pairs(append);
    const int lanes = 1 << lane_bits, across = THREADS >> lane_bits, lane = (threadIdx.x << lane_bits) / THREADS;
    const Index column = (Index(blockIdx.x) * across + (threadIdx.x & (across - 1))) * WIDTH;

    // Find the columns. A group past the last one has an empty share.
    Index bases[INPUTS], steps[INPUTS];
    locate<KEPT_RANK, INPUTS>(column, kept, bases);
#pragma unroll
    for (int k = 0; k < INPUTS; k++) steps[k] = kept[STRIDES_AT + k];
    State states[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) states[i] = identity(0, scalars);
    const Index start = Index(blockIdx.y) * share, stop = column < results ? start + min(share, count - start) : 0;

#pragma unroll 1
    for (Index index = start + lane; index < stop; index += STEPS * lanes) {
        // Load.
        packs_of<Inputs, WIDTH> loaded[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            const Index at = index + s * lanes;
            if (s == 0 || at < stop) loaded[s] = load_at<WIDTH, REDUCED_RANK>(inputs, bases, reduced, at, steps, LOADS);
        }

        // Fold the iteration's elements of each column.
        State partial[WIDTH];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            if (s > 0 && index + s * lanes >= stop) break;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                const State element = lift(element_each(loaded[s], i), scalars);
                partial[i] = s > 0 ? append_states(partial[i], element) : element;
            }
        }
#pragma unroll
        for (int i = 0; i < WIDTH; i++) states[i] = append_states(states[i], partial[i]);
    }

    // Combine the lanes, and store.
#pragma unroll
    for (int i = 0; i < WIDTH; i++) states[i] = combine_column<THREADS>(on_pairs(combine), states[i], slots, across);
    if (lane == 0 && column < results)
        store_results<WIDTH>(finish, outputs, Index(blockIdx.y) * results + column, states, scalars);
}
