// outputs[row, :] = finish(inputs[row, :], the states of several reductions of the row), in one pass over memory.
//
// Algorithm: a persistent reduction, in which a row stays in registers through several fused passes.
//
// A group of LANES neighbouring threads, or a CLUSTER of blocks, holds a row of the inputs that HELD names in
// registers. A lane owns VECTORS vectors, a group's width apart. Each pass lifts the row's elements to states and
// combines them, and may use the states of the passes before it. The inputs that LOADS names are loaded last.
// ROW_STORES names the outputs that have one result for each row. With REPACK, only the loaded words stay in registers
// between passes, and what was made of them is made again. Assumes that WIDTH divides the rows.
//
// Constants: lift, identity, append, combine and States for each pass; finish, Inputs, Outputs, Index, RANK,
// THREADS, BLOCKS, LANES, CLUSTER, VECTORS, WIDTH, REPACK, HELD, LOADS, STORES, ROW_STORES.
#include "reduce/fold.cuh"
#include "lib/row.cuh"
#include "lib/block_reduce.cuh"

constexpr int INPUTS = length<Inputs>, ARRAYS = INPUTS + length<Outputs>;
constexpr int APART = LANES * CLUSTER * WIDTH, SLOTS = THREADS / WARP * CLUSTER;
using Held = packs_of<Inputs, WIDTH>;

// Runs the reduction passes from PASS on, and returns all the states. `known` is the states so far. `left` is the
// elements from the lane's first on, so only its last vector can be idle.
template <int PASS, class Known> DEVICE auto run_passes(Held* held, int left, Known known, Scalars scalars) {
    if constexpr (PASS == length<States>) return known;
    else {
        using State = values_of<item_type<PASS, States>>;
        __shared__ State slots[SLOTS];
        const item_type<PASS, Lift> lift = {};
        const auto append_states = on_pairs(item_type<PASS, Append>{});
        State state = item_type<PASS, Identity>{}(0, scalars);
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            State vector = lift(concatenate(element_each(held[v], 0), known), scalars);
#pragma unroll
            for (int i = 1; i < WIDTH; i++)
                vector = append_states(vector, lift(concatenate(element_each(held[v], i), known), scalars));
            if (v > 0) vector = append_states(state, vector);
            if (v < VECTORS - 1 || v * APART < left) state = vector;
            if (REPACK) held[v] = keep_packed(held[v]);
        }
        state = combine_row<CLUSTER>(on_pairs(item_type<PASS, Combine>{}), state, slots, LANES);
        return run_passes<PASS + 1>(held, left, concatenate(known, state), scalars);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) __cluster_dims__(CLUSTER)
row_program(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, OffsetCalc offset_calc,
            Along along, Index rows, int32 count) {
    const int first = (blockIdx.x % CLUSTER * LANES + threadIdx.x % LANES) * WIDTH;
    const Index row = Index(blockIdx.x / CLUSTER) * (THREADS / LANES) + threadIdx.x / LANES;

    // Load. A group past the last row repeats it, and so does a lane past the last vector.
    Index starts[ARRAYS], steps[ARRAYS], offsets[ARRAYS];
    locate<RANK, ARRAYS>(min(row, rows - 1), offset_calc, starts);
#pragma unroll
    for (int k = 0; k < ARRAYS; k++) {
        const char access = k >= INPUTS ? STORES[k - INPUTS] : HELD[k] == '-' ? LOADS[k] : HELD[k];
        steps[k] = step_of(access, along[k]);
    }
    const auto find_vector = [&](int v) {
        const int at = v < VECTORS - 1 ? first + v * APART : min(first + v * APART, count - WIDTH);
#pragma unroll
        for (int k = 0; k < ARRAYS; k++) offsets[k] = starts[k] + at * steps[k];
    };
    Held held[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        find_vector(v);
        held[v] = load_each<WIDTH>(inputs, offsets, steps, HELD);
    }
    sync_cluster<CLUSTER>();

    // Reduce.
    const auto known = run_passes<0>(held, count - first, Tuple<>{}, scalars);

    // Finish and store.
    if (row >= rows) return;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        if (v == VECTORS - 1 && first + v * APART >= count) return;
        find_vector(v);
        const auto late = load_each<WIDTH>(inputs, offsets, steps, LOADS);
        const auto function = [&](auto values, const Scalars&) { return finish(concatenate(values, known), scalars); };
        const auto packs = apply<Outputs, WIDTH>(function, either_each(held[v], late, HELD), scalars);
        store_each(outputs, offsets + INPUTS, steps + INPUTS, packs, STORES);
        if (v == 0 && first == 0) store_each(outputs, offsets + INPUTS, steps + INPUTS, packs, ROW_STORES);
    }
}
