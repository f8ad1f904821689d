// out[i] = a value from the law whose parameters are inputs[i] and scalars, where state holds Philox's key and counter.
//
// Algorithm: rejection sampling or, for a count with a small mean, inversion by a search up from 0.
//
// A thread owns EACH elements, a block's width apart, and has one loop for the trials of them all. So a lane that
// succeeds goes on, and does not wait for the unluckiest of its warp. `prepare` works out all that an element's trials
// share, and `attempt` turns that and 2 * BLOCKS random words into a verdict and a value. For a count k, `search` gives
// P(k + 1) / P(k) and the value that k stands for. A trial's words depend on the element's position and the trial's
// number alone, so any launch shape gives the same stream. Each parameter is read once, and a later launch moves the
// counter on. Assumes that `out` is dense.
//
// Constants: prepare, attempt, search, Inputs, T, Index, RANK, THREADS, EACH, BLOCKS, TRIALS, LOADS.
#include "lib/offset_calculator.cuh"
#include "lib/operands.cuh"
#include "lib/philox.cuh"

constexpr int ARRAYS = length<Inputs> + 1;

// The first results of `prepare`.
constexpr int MARKER = 0, IS_VALID = 1, SEARCHES = 2, CHANCE_OF_ZERO = 3;

extern "C" __global__ void __launch_bounds__(THREADS)
random_sampler(const uint64* state, sources_of<Inputs> inputs, T* out, Scalars scalars, OffsetCalc offset_calc,
               Index count) {
    Index index = Index(blockIdx.x) * THREADS * EACH + threadIdx.x;
    if (index >= count) return;
    const Index stop = index + min(count - index, Index(THREADS * EACH));
    const uint64 key = state[0], counter = state[1];
    const auto prepare_at = [&](Index at) {
        Index offsets[ARRAYS];
        locate<RANK, ARRAYS>(at, offset_calc, offsets);
        return prepare(element_each(load_each<1>(inputs, offsets, offsets, LOADS), 0), scalars);
    };
    auto held = prepare_at(index);

#pragma unroll 1
    for (int trial = 0; index < stop;) {
        // Make one trial. Bad parameters get none, and leave the marker.
        compute_type<T> value = get<MARKER>(held);
        bool is_done = !get<IS_VALID>(held);
        uint64 words[2 * BLOCKS];
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            const auto drawn = philox(counter + index, 1 + trial * BLOCKS + block, key, 10);
            words[2 * block] = uint64(get<1>(drawn)) << 32 | get<0>(drawn);
            words[2 * block + 1] = uint64(get<3>(drawn)) << 32 | get<2>(drawn);
        }
        if (!is_done && !get<SEARCHES>(held)) {
            const auto result = attempt(held, words);
            is_done = get<0>(result);
            if (is_done) value = get<1>(result);
        } else if (!is_done) {
            // Take each count's chance off a uniform value. If rounding leaves some of that over, try again.
            float64 rest = float64(words[0] >> 11) * 0x1p-53, chance = get<CHANCE_OF_ZERO>(held);
            int64 k = 0;
#pragma unroll 1
            for (; rest >= chance && chance > 0; k++) {
                rest -= chance;
                chance = __dmul_rn(chance, search(held, &k).head);
            }
            const auto found = search(held, &k);
            is_done = chance > 0;
            if (is_done) value = get<1>(found);
        }

        // Store, and go on to the next element.
        if (is_done || ++trial == TRIALS) {
            write(out, index, value);
            index += THREADS, trial = 0;
            if (ARRAYS > 1 && index < stop) held = prepare_at(index);
        }
    }
}
