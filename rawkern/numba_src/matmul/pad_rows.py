"""Copies dense rows of any alignment into rows that are padded to a multiple of 16 bytes.

Algorithm: a copy with scalar loads and vectorized stores.

A thread writes VECTORS vectors, and reads each one element by element, which L1 turns into whole lines.
The padding repeats a row's last element. Every byte moves once.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    make_pack,
    named_registers,
    read,
    registers,
    size_of,
    store,
    unrolled,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.pdl import await_earlier_kernels


class Place(NamedTuple):
    """Where a vector lies: the offset of its row in the source, and its first column."""

    row: int
    column: int


def build(*, Word: Type, Index: Type, RANK: int, VECTORS: int, THREADS: int) -> Kernel:
    WIDTH = 16 // size_of(Word)
    HELD, locate = VECTORS * WIDTH, make_locate(Index, RANK, len(Place._fields))

    @cuda.jit(launch_bounds=THREADS)
    def pad_rows(source: Pointer, target: Pointer, offset_calc: Group, columns: int, count: int) -> None:
        first = Index(cuda.blockIdx.x * VECTORS * THREADS + cuda.threadIdx.x)
        words = registers(Word, HELD)
        await_earlier_kernels()
        for turn in unrolled(VECTORS):
            place = named_registers(Index, Place)
            locate(min(Index(first + turn * THREADS), Index(count - 1)), offset_calc, place)
            for i in unrolled(WIDTH):
                column = min(Index(place.column + i), Index(columns - 1))
                words[turn * WIDTH + i] = read(source, Index(place.row + column))
        for turn in unrolled(VECTORS):
            at = Index(first + turn * THREADS)
            if at < count:
                store(target, Index(at * WIDTH), make_pack(Word, advance(words, turn * WIDTH), WIDTH))

    return pad_rows
