"""Copy between items[i] and table[place(indices[i]) + start[i]]: a gather, a scatter or an atomic sum.

Algorithm: a vectorized gather or scatter.

A block owns THREADS * UNROLL * WIDTH neighbouring items, and a thread UNROLL vectors of them, a block's width
apart. The offset calculator gives the offsets of the indices, then the start in the table, then the item.
Assumes that a vector has one set of indices, and is aligned in both arrays.

`place` takes the indices, and the sizes followed by the words. Its four results are an offset, which is in
bounds if it is used, whether to report the indices as bad, whether a number stands in for the load, and that
number. Those that are constants cost nothing. CHECK only reports. To pad or roll, the indices are each item's
own position.
"""

from numba import cuda

from rawkern.numba_src.lib.atomic import make_atomic_add
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    device,
    load,
    make_pack,
    registers,
    store,
    unrolled,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import element_each, load_each

GATHER, SCATTER, ADD, CHECK = range(4)


def build(
    *,
    place: Function,
    Indices: Group,
    Element: Type,
    Index: Type,
    RANK: int,
    THREADS: int,
    UNROLL: int,
    WIDTH: int,
    LOADS: str,
    OPERATION: int,
) -> Kernel:
    START, ITEM, ARRAYS = (len(Indices) + it for it in range(3))
    Vector, locate, atomic_add = (
        Pack(Element, WIDTH),
        make_locate(Index, RANK, ARRAYS),
        make_atomic_add(Element),
    )

    def add(target: Pointer, pack: Pack) -> None:
        atomic_add(target, pack[0])

    def replace(target: Pointer, pack: Pack) -> None:
        store(target, 0, pack)

    put = device(add if OPERATION == ADD else replace)

    @cuda.jit(launch_bounds=THREADS)
    def indexed_copy(
        source: Pointer,
        target: Pointer,
        report: Pointer,
        indices: Group,
        sizes: Group,
        words: Group,
        offset_calc: Group,
        count: int,
    ) -> None:
        first = Index((Index(cuda.blockIdx.x) * THREADS * UNROLL + cuda.threadIdx.x) * WIDTH)
        scalars = sizes + words

        # Load. Past the end, the last vector stands in.
        packs, targets, offsets = (
            registers(Vector, UNROLL),
            registers(Index, UNROLL),
            registers(Index, ARRAYS),
        )
        numbers, any_bad = registers(Element, WIDTH), False
        for u in unrolled(UNROLL):
            locate(min(Index(first + u * THREADS * WIDTH), Index(count - WIDTH)), offset_calc, offsets)
            values = element_each(load_each(indices, offsets, offsets, 1, LOADS), 0)
            offset, is_bad, stands_in, number = place(values, scalars)
            in_table = Index(offset + offsets[START])
            any_bad |= is_bad
            for i in unrolled(WIDTH):
                numbers[i] = number
            packs[u] = make_pack(Element, numbers, WIDTH)
            if not stands_in:
                packs[u] = load(source, in_table if OPERATION == GATHER else offsets[ITEM], WIDTH)
            targets[u] = offsets[ITEM] if OPERATION == GATHER else in_table

        # Store.
        for u in unrolled(UNROLL):
            if OPERATION != CHECK and Index(first + u * THREADS * WIDTH) < count:
                put(advance(target, targets[u]), packs[u])
        if any_bad:
            report[0] = 1

    return indexed_copy
