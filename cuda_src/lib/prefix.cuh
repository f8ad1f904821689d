// Warp-level exclusive scans, which combine states in a fixed order.
#pragma once
#include "lib/block_reduce.cuh"

// Wraps a generated scalar function, which takes and returns tuples, as a function of two numbers.
template <class Function> DEVICE auto on_numbers(Function function) {
    return [=](auto a, auto b) { return function(Tuple<decltype(a), decltype(b)>{a, b}, 0).head; };
}

template <class State> struct Prefix { State before, total; };

// Scans within a warp, over the bits of the thread index from `first` up to but without `stop`. It has no branch, so
// that the shuffles of several calls overlap.
template <class Combine, class State>
DEVICE Prefix<State> scan_warp(Combine combine, State state, State identity, int first, int stop) {
    State before = identity;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const State other = shuffle_xor(state, distance);
        const int bit = distance & (stop - first);
        before = threadIdx.x & bit ? combine(other, before) : before;
        state = bit ? combine(state, other) : state;
    }
    return {before, state};
}
