// places[i] = how many elements of the sorted `table` go before values[i], by `precedes(element, value)`.
//
// Algorithm: a binary search in each thread.
//
// A thread owns one value, and halves its range until nothing is left. The first steps of all threads read the same
// few elements, which stay in the caches. Assumes that `places` is dense.
//
// Constants: precedes, Element, Value, Index, RANK, THREADS.
#include "lib/offset_calculator.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
search_sorted(const Element* table, const Value* values, int64* places, OffsetCalc offset_calc, Index count,
              Index extent, Index step) {
    const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    Index offset, low = 0, high = extent;
    locate<RANK, 1>(index, offset_calc, &offset);
    const auto value = read(values, offset);
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        const Tuple<compute_type<Element>, compute_type<Value>> pair = {read(table, middle * step), value};
        if (precedes(pair, 0).head) low = middle + 1;
        else high = middle;
    }
    places[index] = low;
}
