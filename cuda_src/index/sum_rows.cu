// table[row] = the sum of items[i] over every i with rows[i] == row. This is the gradient of an embedding.
//
// Algorithm: a segmented sum. `order` sorts `rows`, stably, so the items of one row are a run in it, and are added in the
// order that they came. No atomic is needed, and results repeat bit for bit.
//
// A thread owns WIDTH neighbouring columns at one place in the order, and works only if a run starts there. Each item is
// read once, and each row that has any is written once: the others must hold zeros already. Assumes dense arrays, and
// that WIDTH divides the columns.
//
// Constants: Element, WIDTH, THREADS.
#include "lib/base.cuh"

constexpr int LOADS = 4;  // that a thread has in flight

extern "C" __global__ void __launch_bounds__(THREADS)
sum_rows(const Element* items, const int64* rows, const int64* order, Element* table, int64 count, int64 columns) {
    const int64 start = blockIdx.x, row = rows[order[start]];
    if (start > 0 && rows[order[start - 1]] == row) return;

    for (int64 column = (blockIdx.y * THREADS + threadIdx.x) * WIDTH; column < columns; column += gridDim.y * THREADS * WIDTH) {
        // Add the run's items. Past its end, the first stands in, so that the loads can all go first.
        compute_type<Element> sums[WIDTH] = {};
        for (int64 first = start, is_open = 1; is_open; first += LOADS) {
            Pack<Element, WIDTH> loaded[LOADS];
            bool belongs[LOADS];
#pragma unroll
            for (int k = 0; k < LOADS; k++) {
                const int64 item = order[min(first + k, count - 1)];
                belongs[k] = first + k < count && rows[item] == row;
                loaded[k] = load<WIDTH>(items, (belongs[k] ? item : order[start]) * columns + column);
            }
#pragma unroll
            for (int i = 0; i < LOADS * WIDTH; i++)
                if (belongs[i / WIDTH]) sums[i % WIDTH] += loaded[i / WIDTH][i % WIDTH];
            is_open = belongs[LOADS - 1];
        }
        store(table, row * columns + column, make_pack<Element, WIDTH>(sums));
    }
}
