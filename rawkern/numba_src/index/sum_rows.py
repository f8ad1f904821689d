"""table[row] = the sum of items[i] over every i with rows[i] == row. This is the gradient of an embedding.

Algorithm: a segmented sum. `order` sorts `rows`, stably, so the items of one row are a run in it, and are
added in the order that they came. No atomic is needed, and results repeat bit for bit.

A thread owns WIDTH neighbouring columns at one place in the order, and works only if a run starts there. Each
item is read once, and each row that has any is written once: the others must hold zeros already. Assumes
dense arrays, and that WIDTH divides the columns.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Kernel,
    Pack,
    Pointer,
    Type,
    boolean,
    compute_type,
    int64,
    load,
    make_pack,
    registers,
    select,
    store,
    unrolled,
)

LOADS = 4  # that a thread has in flight


def build(*, Element: Type, WIDTH: int, THREADS: int) -> Kernel:
    Sum, Loaded = compute_type(Element), Pack(Element, WIDTH)

    @cuda.jit(launch_bounds=THREADS)
    def sum_rows(
        items: Pointer, rows: Pointer, order: Pointer, table: Pointer, count: int, columns: int
    ) -> None:
        start = int64(cuda.blockIdx.x)
        row = rows[order[start]]
        if start > 0 and rows[order[start - 1]] == row:
            return

        sums, loaded, belongs = registers(Sum, WIDTH), registers(Loaded, LOADS), registers(boolean, LOADS)
        column = (cuda.blockIdx.y * THREADS + cuda.threadIdx.x) * WIDTH
        while column < columns:
            # Add the run's items. Past its end, the first stands in, so that the loads can all go first.
            for i in unrolled(WIDTH):
                sums[i] = Sum(0)
            first, is_open = start, True
            while is_open:
                for k in unrolled(LOADS):
                    item = order[min(first + k, count - 1)]
                    belongs[k] = first + k < count and rows[item] == row
                    loaded[k] = load(items, select(belongs[k], item, order[start]) * columns + column, WIDTH)
                for k in unrolled(LOADS):
                    for i in unrolled(WIDTH):
                        if belongs[k]:
                            sums[i] += loaded[k][i]
                first, is_open = first + LOADS, belongs[LOADS - 1]
            store(table, row * columns + column, make_pack(Element, sums, WIDTH))
            column += cuda.gridDim.y * THREADS * WIDTH

    return sum_rows
