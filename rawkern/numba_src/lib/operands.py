"""Applying an elementwise function to vectors of its operands. See `llvm.operands` for access strings."""

from collections.abc import Sequence

from rawkern.numba_src.lib.base import Function, Group, Type, device, registers, reused, uint64, unrolled
from rawkern.numba_src.lib.llvm.operands import (
    advance_each,
    element_each,
    load_each,
    pack_each,
    packs_of,
    stage_each,
    store_all,
    store_each,
    values_of,
)

__all__ = [
    "advance_each",
    "element_each",
    "load_each",
    "make_apply",
    "make_step_of",
    "pack_each",
    "packs_of",
    "stage_each",
    "store_all",
    "store_each",
    "values_of",
]


@reused
def make_step_of(Index: Type, access: str) -> Function:
    """`step_of(k, step)` is operand k's step, as a constant where its letter implies one."""
    # A kernel cannot index a string, but it folds these bits.
    DENSE, STRIDED = (sum(1 << k for k, own in enumerate(access) if own in it) for it in ("v", "gi"))

    @device
    def step_of(k: int, step: int) -> int:
        return (
            step
            if uint64(STRIDED) >> uint64(k) & uint64(1)
            else Index(uint64(DENSE) >> uint64(k) & uint64(1))
        )

    return step_of


@reused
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
