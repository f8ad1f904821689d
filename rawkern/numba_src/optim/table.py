"""Many dense arrays as one long line of elements, through a table in the kernel's parameters.

Array k ends at place ends[k] of the line, and the next starts at the following multiple of WIDTH, so that no
vector spans two. No array is empty. The table's spare entries repeat the last.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    compute_type,
    device,
    int32,
    int64,
    load,
    make_pack,
    read,
    registers,
    reused,
    select,
    size_of,
    store,
    unrolled,
    write,
)
from rawkern.numba_src.lib.block_reduce import WARP
from rawkern.numba_src.lib.llvm.addresses import address_of, pointer_at


@reused
def make_stage(THREADS: int, PARTS: int) -> Function:
    """`stage(shared, column)` copies a column to shared memory, where it can be indexed.

    The first lane of each warp has a share.
    """
    WARPS = THREADS // WARP
    SHARE = PARTS // WARPS

    @device
    def stage(shared: Pointer, column: Group) -> None:
        for warp in unrolled(WARPS):
            if cuda.threadIdx.x == warp * WARP:
                for own in unrolled(SHARE):
                    shared[warp * SHARE + own] = address_of(column[warp * SHARE + own])

    return stage


@reused
def make_find_array(PARTS: int) -> Function:
    """`find_array(ends, at)` gives the array that has place `at`, by binary search."""
    HALVINGS = (PARTS - 1).bit_length()

    @device
    def find_array(ends: Pointer, at: int) -> int:
        k, left = int32(0), PARTS
        for _ in unrolled(HALVINGS):
            middle = int32(k + left // 2)
            k = select(ends[middle - 1] <= at, middle, k)
            left -= left // 2
        return k

    return find_array


@reused
def make_address_in(T: Type, WIDTH: int) -> Function:
    """`address_in(addresses, ends, k, at)` gives the address of place `at`, which is in array k."""

    @device
    def address_in(addresses: Pointer, ends: Pointer, k: int, at: int) -> Pointer:
        start = (ends[k - 1] + WIDTH - 1) & -WIDTH if k else int64(0)
        return advance(pointer_at(addresses[k], T), at - start)

    return address_in


@reused
def make_ragged(T: Type, WIDTH: int) -> tuple[Function, Function]:
    """`load_ragged(pointer, left)` and `store_ragged(pointer, left, values)`.

    A vector with `left` elements to the array's end moves in one access, unless it is ragged or not aligned.
    Zeros stand in for what lies past the end.
    """
    Real, BYTES = compute_type(T), size_of(T) * WIDTH

    @device
    def is_whole(pointer: Pointer, left: int) -> bool:
        return left >= WIDTH and address_of(pointer) & (BYTES - 1) == 0

    @device
    def load_ragged(pointer: Pointer, left: int) -> Any:
        if is_whole(pointer, left):
            return load(pointer, 0, WIDTH)
        values = registers(Real, WIDTH)
        for i in unrolled(WIDTH):
            values[i] = read(pointer, i) if i < left else Real(0)
        return make_pack(T, values, WIDTH)

    @device
    def store_ragged(pointer: Pointer, left: int, values: Pointer) -> None:
        if is_whole(pointer, left):
            store(pointer, 0, make_pack(T, values, WIDTH))
            return
        for i in unrolled(WIDTH):
            if i < left:
                write(pointer, i, values[i])

    return load_ragged, store_ragged
