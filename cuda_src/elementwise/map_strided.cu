// outputs[i] = function(inputs[i], scalars), over operands of any strides.
//
// Algorithm: a vectorized elementwise loop, with one tile for each block.
//
// A block owns THREADS * UNROLL * WIDTH neighbouring elements, and a thread UNROLL vectors of them, a
// block's width apart. Each operand moves once, and all of a thread's loads start before its first
// store. Assumes that WIDTH divides the fastest extent whenever there is more than one axis.
//
// Constants: function, Inputs, Outputs, Index, RANK, THREADS, UNROLL, WIDTH, LOADS, STORES.
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

constexpr int INPUTS = length<Inputs>, ARRAYS = INPUTS + length<Outputs>;
constexpr int TILE = THREADS * UNROLL * WIDTH;

extern "C" __global__ void __launch_bounds__(THREADS)
map_strided(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, OffsetCalc offset_calc,
            Index count) {
    const Index start = Index(blockIdx.x) * TILE;
    Index offsets[ARRAYS], steps[ARRAYS];
#pragma unroll
    for (int k = 0; k < ARRAYS; k++) steps[k] = offset_calc[STRIDES_AT + k];

    // The last block may be ragged: it goes element by element.
    if (count - start < TILE) {
#pragma unroll 1
        for (Index index = start + threadIdx.x; index < count; index += THREADS) {
            locate<RANK, ARRAYS>(index, offset_calc, offsets);
            const auto results = apply<Outputs, 1>(function, load_each<1>(inputs, offsets, steps, LOADS), scalars);
            store_each(outputs, offsets + INPUTS, steps + INPUTS, results, STORES);
        }
        return;
    }

    // Load.
    const Index first = start + threadIdx.x * WIDTH;
    packs_of<Inputs, WIDTH> loaded[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        locate<RANK, ARRAYS>(first + u * THREADS * WIDTH, offset_calc, offsets);
        loaded[u] = load_each<WIDTH>(inputs, offsets, steps, LOADS);
    }

    // Compute and store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        locate<RANK, ARRAYS>(first + u * THREADS * WIDTH, offset_calc, offsets);
        const auto packs = apply<Outputs, WIDTH>(function, loaded[u], scalars);
        store_each(outputs, offsets + INPUTS, steps + INPUTS, packs, STORES);
    }
}
