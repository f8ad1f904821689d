// The statements of rk.jit's kernels, on one thread's COUNT elements of a block.
//
// `items` has an offset, a mask and a value for each element. Each WIDTH of them are neighbours in one aligned vector,
// and share their mask unless RAGGED.
#pragma once
#include "lib/block_reduce.cuh"

template <class T> using Access = Tuple<int64, boolean, compute_type<T>>;

template <int K, class Results> DEVICE auto result(Results results) { return get<K>(results); }

// Whether a vector's every element is enabled. Its values go to `values`.
template <int WIDTH, bool RAGGED, class Each, class Value> DEVICE bool gather_vector(const Each* items, Value* values) {
    bool whole = get<1>(items[0]);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        values[i] = get<2>(items[i]);
        if constexpr (RAGGED) whole &= get<1>(items[i]);
    }
    return whole;
}

// Loads the enabled elements. They stay packed, so that nothing waits for a load until its first use.
template <int COUNT, int WIDTH, bool RAGGED, class T>
DEVICE void load_items(const T* pointer, const Access<T>* items, Pack<T, WIDTH>* packs) {
#pragma unroll
    for (int k = 0; k < COUNT / WIDTH; k++, items += WIDTH) {
        compute_type<T> values[WIDTH];
        if (gather_vector<WIDTH, RAGGED>(items, values)) packs[k] = load<WIDTH>(pointer, get<0>(items[0]));
        else {
            if constexpr (RAGGED) {
#pragma unroll
                for (int i = 0; i < WIDTH; i++)
                    if (get<1>(items[i])) values[i] = read(pointer, get<0>(items[0]) + i);
            }
            packs[k] = make_pack<T, WIDTH>(values);
        }
    }
}

template <int COUNT, int WIDTH, bool RAGGED, class T> DEVICE void store_items(T* pointer, const Access<T>* items) {
#pragma unroll
    for (int k = 0; k < COUNT / WIDTH; k++, items += WIDTH) {
        compute_type<T> values[WIDTH];
        if (gather_vector<WIDTH, RAGGED>(items, values)) store(pointer, get<0>(items[0]), make_pack<T, WIDTH>(values));
        else if constexpr (RAGGED) {
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                if (get<1>(items[i])) write(pointer, get<0>(items[0]) + i, values[i]);
        }
    }
}

template <int COUNT, class T> DEVICE void add_items(T* pointer, const Access<T>* items, T* old) {
    using Added = choose<is_same<T, int64>, uint64, T>;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        old[i] = 0;
        if (get<1>(items[i]))
            old[i] = atomicAdd(reinterpret_cast<Added*>(pointer + get<0>(items[i])), get<2>(items[i]));
    }
}

// Reduces over the block, and gives every thread the result. `slots` is shared memory for a value from each warp.
template <int COUNT, int THREADS, class Function, class T>
DEVICE void reduce_items(Function function, const Tuple<T>* items, T* slots, T* total) {
    const auto combine = [=](T a, T b) { return function(Tuple<T, T>{a, b}, 0).head; };
    T state = items[0].head;
#pragma unroll
    for (int i = 1; i < COUNT; i++) state = combine(state, items[i].head);
    total[0] = combine_row<1>(combine, state, slots, THREADS);
}
