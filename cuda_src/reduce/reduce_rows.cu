// A reduction of each row, where memory runs along the rows.
//
// outputs[row] = finish(the states lift(inputs[row, :]), combined).
//
// Algorithm: a tree reduction: serial in each thread, then by warp shuffles and shared memory.
//
// A group of 2^lane_bits neighbouring threads owns ROWS rows, which interleave with those of the other groups. On each
// iteration a lane loads STEPS vectors of each, a group's width apart, and folds them before it adds them to its
// running state, which keeps chains of roundings short. The grid's y splits a row into shares; each then has its own
// run of `results` outputs, for another launch to combine. Or the blocks of a CLUSTER take a share each, and combine
// them through distributed shared memory; then a group is a whole block. Each input is read once. Assumes that WIDTH
// divides the fastest reduced extent, unless RAGGED. Then there is one reduced axis, ROWS is 1, and the first input
// alone is read in vectors.
//
// Constants: lift, identity, append, combine, finish, Inputs, States, Outputs, Index, KEPT_RANK,
// REDUCED_RANK, THREADS, STEPS, WIDTH, LOADS, ROWS, RAGGED, CLUSTER.
#include "reduce/fold.cuh"
#include "lib/row.cuh"
#include "lib/block_reduce.cuh"

using State = values_of<States>;
constexpr int INPUTS = length<Inputs>, WARPS = THREADS / WARP;

extern "C" __global__ void __launch_bounds__(THREADS) __cluster_dims__(CLUSTER)
reduce_rows(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, Kept kept, Reduced reduced,
            Index results, Index count, Index share, int32 lane_bits) {
    __shared__ State slots[ROWS * WARPS * CLUSTER];
    const auto append_states = on_pairs(append);
    const auto combine_states = on_pairs(combine);
    const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1), groups = THREADS >> lane_bits;
    const Index first_row = Index(blockIdx.x / CLUSTER) * ROWS * groups + (threadIdx.x >> lane_bits);
    const int part = CLUSTER > 1 ? blockIdx.x % CLUSTER : blockIdx.y;  // which share
    sync_cluster<CLUSTER>();

    // Find the rows. A group past the last row repeats it, and stores nothing.
    Index bases[ROWS * INPUTS], steps[INPUTS];
    State states[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        locate<KEPT_RANK, INPUTS>(min(first_row + r * groups, results - 1), kept, bases + r * INPUTS);
        states[r] = identity(0, scalars);
    }
#pragma unroll
    for (int k = 0; k < INPUTS; k++) steps[k] = reduced[STRIDES_AT + k];
    const auto [head, body] = split_row<WIDTH, RAGGED * WIDTH>(Index(element_number(get<0>(inputs) + bases[0])), count);
    const Index start = Index(part) * share, stop = head + start + min(share, body - start);

    const int apart = lanes * WIDTH;
#pragma unroll 1
    for (Index index = head + start + lane * WIDTH; index < stop; index += STEPS * apart) {
        // Load.
        packs_of<Inputs, WIDTH> loaded[STEPS * ROWS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                const Index at = index + s * apart;
                if (s == 0 || at < stop)
                    loaded[s * ROWS + r] = load_at<WIDTH, REDUCED_RANK>(inputs, bases + r * INPUTS, reduced, at, steps,
                                                                        LOADS);
            }
        }

        // Fold each vector, then the iteration's vectors.
        State partial[ROWS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            if (s > 0 && index + s * apart >= stop) break;
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                State vector = lift(element_each(loaded[s * ROWS + r], 0), scalars);
#pragma unroll
                for (int i = 1; i < WIDTH; i++)
                    vector = append_states(vector, lift(element_each(loaded[s * ROWS + r], i), scalars));
                partial[r] = s > 0 ? append_states(partial[r], vector) : vector;
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) states[r] = append_states(states[r], partial[r]);
    }

    // The first share takes the row's ends.
    if (RAGGED && part == 0) {
#pragma unroll 1
        for (Index k = lane; k < count - body; k += lanes) {
            const auto end = load_at<1, REDUCED_RANK>(inputs, bases, reduced, end_index(k, head, body), steps, LOADS);
            states[0] = combine_states(states[0], lift(element_each(end, 0), scalars));
        }
    }

    // Combine the lanes, and store.
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        states[r] = combine_row<CLUSTER>(combine_states, states[r], slots + r * WARPS, lanes);
        const Index row = first_row + r * groups;
        if (lane == 0 && row < results && blockIdx.x % CLUSTER == 0)
            store_results<1>(finish, outputs, Index(blockIdx.y) * results + row, states + r, scalars);
    }
}
