// Copies between items[i] and table[place(indices[i], scalars) + start[i]]: a gather, a scatter or, by atomics, a sum.
//
// Algorithm: a vectorized gather or scatter.
//
// A block owns THREADS * UNROLL * WIDTH neighbouring items, and a thread UNROLL vectors of them, a block's width apart.
// `place` keeps every index in bounds. The offset calculator gives the offsets of the indices, then the start in the
// table, then the item. Assumes that a vector has one set of indices, and is aligned in both arrays.
//
// Constants: place, Indices, Element, Index, RANK, THREADS, UNROLL, WIDTH, LOADS, OPERATION.
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

enum { GATHER, SCATTER, ADD };
constexpr int START = length<Indices>, ITEM = START + 1, ARRAYS = START + 2;

template <class T> DEVICE void put(T* target, Pack<T, WIDTH> pack) {
    if constexpr (OPERATION == ADD) atomicAdd(target, pack[0]);
    else store(target, 0, pack);
}

extern "C" __global__ void __launch_bounds__(THREADS)
indexed_copy(const Element* source, Element* target, sources_of<Indices> indices, Scalars scalars,
             OffsetCalc offset_calc, Index count) {
    const Index first = (Index(blockIdx.x) * THREADS * UNROLL + threadIdx.x) * WIDTH;

    // Load. Past the end, the last vector stands in.
    Pack<Element, WIDTH> packs[UNROLL];
    Index targets[UNROLL], offsets[ARRAYS];
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        locate<RANK, ARRAYS>(min(first + u * THREADS * WIDTH, count - WIDTH), offset_calc, offsets);
        const auto values = element_each(load_each<1>(indices, offsets, offsets, LOADS), 0);
        const Index in_table = Index(place(values, scalars).head) + offsets[START];
        packs[u] = load<WIDTH>(source, OPERATION == GATHER ? in_table : offsets[ITEM]);
        targets[u] = OPERATION == GATHER ? offsets[ITEM] : in_table;
    }

    // Store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (first + u * THREADS * WIDTH < count) put(target + targets[u], packs[u]);
}
