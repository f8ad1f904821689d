// Copies between items[i] and table[place(indices[i]) + start[i]]: a gather, a scatter or, by atomics, a sum.
//
// Algorithm: a vectorized gather or scatter.
//
// A block owns THREADS * UNROLL * WIDTH neighbouring items, and a thread UNROLL vectors of them, a block's width apart.
// The offset calculator gives the offsets of the indices, then the start in the table, then the item. Assumes that a
// vector has one set of indices, and is aligned in both arrays.
//
// `place` takes the indices, and the sizes followed by the words. Its four results are an offset, which is in bounds
// if it is used, whether to report the indices as bad, whether a number stands in for the load, and that number. Those
// that are constants cost nothing. CHECK only reports. To pad or roll, the indices are each item's own position.
//
// Constants: place, Indices, Element, Index, RANK, THREADS, UNROLL, WIDTH, LOADS, OPERATION.
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

enum { GATHER, SCATTER, ADD, CHECK };
constexpr int START = length<Indices>, ITEM = START + 1, ARRAYS = START + 2;
constexpr int SIZES = sizeof(Sizes) / sizeof(int64), WORDS = sizeof(Words) / sizeof(int64);

template <class T> DEVICE void put(T* target, Pack<T, WIDTH> pack) {
    if constexpr (OPERATION == ADD) atomicAdd(target, pack[0]);
    else store(target, 0, pack);
}

extern "C" __global__ void __launch_bounds__(THREADS)
indexed_copy(const Element* source, Element* target, int64* report, sources_of<Indices> indices, Sizes sizes,
             Words words, OffsetCalc offset_calc, Index count) {
    const Index first = (Index(blockIdx.x) * THREADS * UNROLL + threadIdx.x) * WIDTH;
    int64 scalars[SIZES + WORDS];
#pragma unroll
    for (int k = 0; k < SIZES + WORDS; k++) scalars[k] = k < SIZES ? sizes[k] : words[k - SIZES];

    // Load. Past the end, the last vector stands in.
    Pack<Element, WIDTH> packs[UNROLL];
    Index targets[UNROLL], offsets[ARRAYS];
    bool any_bad = false;
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        locate<RANK, ARRAYS>(min(first + u * THREADS * WIDTH, count - WIDTH), offset_calc, offsets);
        const auto placed = place(element_each(load_each<1>(indices, offsets, offsets, LOADS), 0), scalars);
        const Index in_table = get<0>(placed) + offsets[START];
        any_bad |= get<1>(placed);
        packs[u] = Pack<Element, WIDTH>::of_bits([&](int) { return narrow<Element>(get<3>(placed)); });
        if (!get<2>(placed)) packs[u] = load<WIDTH>(source, OPERATION == GATHER ? in_table : offsets[ITEM]);
        targets[u] = OPERATION == GATHER ? offsets[ITEM] : in_table;
    }

    // Store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (OPERATION != CHECK && first + u * THREADS * WIDTH < count) put(target + targets[u], packs[u]);
    if (any_bad) *report = 1;
}
