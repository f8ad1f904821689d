// A reduction of reductions over all pairs (i, j): distances between points, say, and the nearest of them.
//
// outputs[i] = finish(the states lift(inputs[i, j], inner[i, j]) over j, combined), where inner[i, j] is the states
// inner_lift(inputs[i, j, :]), combined.
//
// Algorithm: an all-pairs reduction with register blocking, which never stores the matrix of pairs.
//
// The inputs are small, and come from the caches. A thread owns one result, and every `splits`th j; each split has
// its own run of `results` outputs, for another launch to combine. It takes STEPS values of j at once, which share
// the loads of the inputs that do not change with j: those whose bit of CHANGING is clear. DEPTH is the length of
// the inner reduction, or 0 if that is `depth`. Assumes that WIDTH divides it.
//
// Constants: lift, identity, append, finish, inner_lift, inner_identity, inner_append, Inputs, States, Inner,
// Outputs, Index, KEPT_RANK, REDUCED_RANK, THREADS, STEPS, WIDTH, DEPTH, CHANGING, LOADS, INNER_LOADS.
#include "reduce/fold.cuh"

using State = values_of<States>;
constexpr int INPUTS = length<Inputs>;

extern "C" __global__ void __launch_bounds__(THREADS, 4)
reduce_pairs(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, Kept kept, Reduced reduced,
             Along along, Index results, Index count, Index splits, int32 depth) {
    const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x, split = thread / results;
    if (split >= splits) return;
    const auto append_states = on_pairs(append);
    const auto append_inner = on_pairs(inner_append);
    Index bases[INPUTS], steps[INPUTS], offsets[INPUTS];
    locate<KEPT_RANK, INPUTS>(thread - split * results, kept, bases);
#pragma unroll
    for (int k = 0; k < INPUTS; k++) steps[k] = step_of(INNER_LOADS[k], along[k]);

    State state = identity(0, scalars);
#pragma unroll 1
    for (Index index = split; index < count; index += STEPS * splits) {
        // Find the pairs. Past the end, the last stands in.
        Index starts[STEPS * INPUTS];
        values_of<Inner> inner[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            locate<REDUCED_RANK, INPUTS>(min(index + s * splits, count - 1), reduced, offsets);
#pragma unroll
            for (int k = 0; k < INPUTS; k++) starts[s * INPUTS + k] = bases[k] + (CHANGING >> k & 1 ? offsets[k] : 0);
            inner[s] = inner_identity(0, scalars);
        }

        // Reduce within each pair.
        const auto fold_vectors = [&](int at) {
#pragma unroll
            for (int s = 0; s < STEPS; s++) {
#pragma unroll
                for (int k = 0; k < INPUTS; k++) offsets[k] = starts[s * INPUTS + k] + at * steps[k];
                const auto packs = load_each<WIDTH>(inputs, offsets, steps, INNER_LOADS);
#pragma unroll
                for (int i = 0; i < WIDTH; i++)
                    inner[s] = append_inner(inner[s], inner_lift(element_each(packs, i), scalars));
            }
        };
#pragma unroll
        for (int at = 0; at < DEPTH; at += WIDTH) fold_vectors(at);
#pragma unroll 1
        for (int at = 0; DEPTH == 0 && at < depth; at += WIDTH) fold_vectors(at);

        // Fold the iteration's pairs.
        State partial;
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            const auto packs = load_each<1>(inputs, starts + s * INPUTS, steps, LOADS);
            const State pair = lift(concatenate(element_each(packs, 0), inner[s]), scalars);
            const State longer = s > 0 ? append_states(partial, pair) : pair;
            if (s == 0 || index + s * splits < count) partial = longer;
        }
        state = append_states(state, partial);
    }
    store_results<1>(finish, outputs, thread, &state, scalars);
}
