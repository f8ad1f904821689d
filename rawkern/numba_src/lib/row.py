"""Vector access to a row that starts anywhere and has any length.

A row is a head, a body of whole aligned vectors, and a tail. Head and tail are its ends, and move
element by element.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Function, Pack, Type, device, reused, select
from rawkern.numba_src.lib.llvm.memory import scale_words
from rawkern.numba_src.lib.llvm.threads import element_number

__all__ = ["element_number", "end_index", "keep_packed", "make_split_row"]


@reused
def make_split_row(Index: Type, WIDTH: int, ALIGN: int) -> Function:
    """`split_row(start, count)` gives the lengths of the head and the body.

    The row's first element is number `start` of an aligned array, and the body begins at a multiple
    of ALIGN elements. An ALIGN of 0 promises that the row is all body.
    """

    @device
    def split_row(start: int, count: int) -> tuple[int, int]:
        if ALIGN == 0:
            return Index(0), count
        head = min(Index(-start & (ALIGN - 1)), count)
        return head, Index((count - head) & -WIDTH)

    return split_row


@device
def end_index(k: int, head: int, body: int) -> int:
    """Where in the row element `k` of the ends lies. Past the ends, this is past the row."""
    return select(k < head, k, k + body)


@device
def keep_packed(pack: Pack) -> Pack:
    """Keep a Pack or a tuple of them packed, by multiplying by a 1 that the assembler cannot see.

    It would else keep what an earlier pass widened, in twice the registers. Assumes a grid that is one
    block deep.
    """
    return scale_words(pack, cuda.gridDim.z)
