"""Applying an elementwise function to vectors of its operands. See `llvm.operands` for access strings."""

from collections.abc import Sequence

from rawkern.numba_src.lib.base import Function, Group, Type, device, registers, unrolled
from rawkern.numba_src.lib.llvm.operands import (
    element_each,
    load_each,
    pack_each,
    packs_of,
    stage_each,
    store_each,
    values_of,
)

__all__ = ["element_each", "letter_bits", "load_each", "make_apply", "packs_of", "stage_each", "store_each"]


def letter_bits(access: str, letter: str) -> int:
    """Bit k is set if operand k has this letter. A kernel cannot index a string, but it folds these."""
    return sum(1 << k for k, own in enumerate(access) if own == letter)


def make_apply(function: Function, outputs: Sequence[Type], WIDTH: int) -> Function:
    """`apply(packs, scalars, outputs)` returns a Pack of results for each of the pointers `outputs`."""
    Results = values_of(outputs)

    @device
    def apply(packs: Group, scalars: Group, outputs: Group) -> Group:
        results = registers(Results, WIDTH)
        for i in unrolled(WIDTH):
            results[i] = function(element_each(packs, i), scalars)
        return pack_each(outputs, results, WIDTH)

    return apply
