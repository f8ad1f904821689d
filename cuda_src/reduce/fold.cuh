// What the reduction kernels share.
//
// Five scalar functions define a reduction. `lift` makes a state of one element of the inputs, and
// `identity` is the state of none. `combine` merges two states; `append` does so more cheaply where
// the second is known to come later. `finish` turns a state into the results.
#pragma once
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

// Wraps a generated scalar function, which takes two states in one tuple, as a function of the two.
template <class Function> DEVICE auto on_pairs(Function function) {
    return [=](auto first, auto second) { return function(concatenate(first, second), 0); };
}

// Loads a Pack from each input, at element `index` of an offset calculator, counted from the offsets `bases`.
template <int WIDTH, int RANK, class Sources, class Index, class OffsetCalc>
DEVICE auto load_at(Sources inputs, const Index* bases, const OffsetCalc& offset_calc, Index index, const Index* steps,
                    const char* access) {
    constexpr int INPUTS = length<Sources>;
    Index offsets[INPUTS];
    locate<RANK, INPUTS>(index, offset_calc, offsets);
#pragma unroll
    for (int k = 0; k < INPUTS; k++) offsets[k] += bases[k];
    return load_each<WIDTH>(inputs, offsets, steps, access);
}

// Finishes WIDTH states, and stores their results as one vector in each output.
template <int WIDTH, class Finish, class... T, class Index, class State, class Scalars>
DEVICE void store_results(Finish finish, Tuple<T*...> outputs, Index offset, const State* states,
                          const Scalars& scalars) {
    static_for<sizeof...(T)>([&](auto k) {
        using Element = item_type<k.value, Tuple<T...>>;
        compute_type<Element> values[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            const auto results = finish(states[i], scalars);
            values[i] = get<k.value>(results);
        }
        store(get<k.value>(outputs), offset, make_pack<Element, WIDTH>(values));
    });
}
