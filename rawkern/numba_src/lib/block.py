"""The statements of rk.jit's kernels, on one thread's COUNT elements of a block.

`items` has an offset, a mask and a value for each element. Each WIDTH of them are neighbours in one aligned
vector, and share their mask unless RAGGED.
"""

from rawkern.numba_src.lib.atomic import make_atomic_add
from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    compute_type,
    device,
    load,
    make_pack,
    read,
    registers,
    reused,
    store,
    unrolled,
    write,
)
from rawkern.numba_src.lib.block_reduce import make_combine_row


@reused
def make_gather_vector(WIDTH: int, RAGGED: bool) -> Function:
    @device
    def gather_vector(items: Pointer, first: int, values: Pointer) -> bool:
        """Whether a vector's every element is enabled. Its values go to `values`."""
        whole = items[first][1]
        for i in unrolled(WIDTH):
            values[i] = items[first + i][2]
            if RAGGED:
                whole &= items[first + i][1]
        return whole

    return gather_vector


@reused
def make_load_items(Element: Type, COUNT: int, WIDTH: int, RAGGED: bool) -> Function:
    Value, gather_vector = compute_type(Element), make_gather_vector(WIDTH, RAGGED)

    @device
    def load_items(pointer: Pointer, items: Pointer, packs: Pointer) -> None:
        """Load the enabled elements.

        They stay packed, so that nothing waits for a load until its first use.
        """
        values = registers(Value, WIDTH)
        for k in unrolled(COUNT // WIDTH):
            first = k * WIDTH
            if gather_vector(items, first, values):
                packs[k] = load(pointer, items[first][0], WIDTH)
            else:
                if RAGGED:
                    for i in unrolled(WIDTH):
                        if items[first + i][1]:
                            values[i] = read(pointer, items[first][0] + i)
                packs[k] = make_pack(Element, values, WIDTH)

    return load_items


@reused
def make_store_items(Element: Type, COUNT: int, WIDTH: int, RAGGED: bool) -> Function:
    Value, gather_vector = compute_type(Element), make_gather_vector(WIDTH, RAGGED)

    @device
    def store_items(pointer: Pointer, items: Pointer) -> None:
        values = registers(Value, WIDTH)
        for k in unrolled(COUNT // WIDTH):
            first = k * WIDTH
            if gather_vector(items, first, values):
                store(pointer, items[first][0], make_pack(Element, values, WIDTH))
            elif RAGGED:
                for i in unrolled(WIDTH):
                    if items[first + i][1]:
                        write(pointer, items[first][0] + i, values[i])

    return store_items


@reused
def make_add_items(Element: Type, COUNT: int) -> Function:
    atomic_add = make_atomic_add(Element)

    @device
    def add_items(pointer: Pointer, items: Pointer, old: Pointer) -> None:
        for i in unrolled(COUNT):
            old[i] = Element(0)
            if items[i][1]:
                old[i] = Element(atomic_add(advance(pointer, items[i][0]), items[i][2]))

    return add_items


@reused
def make_reduce_items(function: Function, COUNT: int, THREADS: int) -> Function:
    combine = device(lambda a, b: function((a, b), 0)[0])
    combine_row = make_combine_row(combine, 1)

    @device
    def reduce_items(items: Pointer, slots: Pointer, total: Pointer) -> None:
        """Reduce over the block, and give every thread the result.

        `slots` is shared memory for a value from each warp.
        """
        state = items[0][0]
        for i in unrolled(COUNT - 1):
            state = combine(state, items[i + 1][0])
        total[0] = combine_row(state, slots, THREADS)

    return reduce_items
