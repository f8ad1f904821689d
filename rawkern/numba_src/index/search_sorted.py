"""places[i] = how many elements of the sorted `table` go before values[i], by `precedes(element, value)`.

Algorithm: a binary search in each thread.

A thread owns one value, and halves its range until nothing is left. The first steps of all threads read the
same few elements, which stay in the caches. Assumes that `places` is dense.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Function, Group, Kernel, Pointer, Type, read, registers
from rawkern.numba_src.lib.offset_calculator import make_locate


def build(*, precedes: Function, Element: Type, Value: Type, Index: Type, RANK: int, THREADS: int) -> Kernel:
    locate = make_locate(Index, RANK, 1)

    @cuda.jit(launch_bounds=THREADS)
    def search_sorted(
        table: Pointer,
        values: Pointer,
        places: Pointer,
        offset_calc: Group,
        count: int,
        extent: int,
        step: int,
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        if index >= count:
            return
        offset, low, high = registers(Index, 1), Index(0), extent
        locate(index, offset_calc, offset)
        value = read(values, offset[0])
        while low < high:
            middle = Index(low + ((high - low) >> 1))
            if precedes((read(table, Index(middle * step)), value), ())[0]:
                low = Index(middle + 1)
            else:
                high = middle
        places[index] = low

    return search_sorted
