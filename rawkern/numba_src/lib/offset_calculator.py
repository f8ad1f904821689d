"""The offset calculator, which turns a flat index into an offset in each of several strided arrays.

Its parameter lists the axes, fastest first. Each has its extent, the multiplier and shift that divide by that
extent, and then one stride for each array.
"""

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    device,
    int32,
    ptx,
    reused,
    unrolled,
)

STRIDES_AT = 3  # in each axis

_HIGH_32 = ptx("mul.hi.u32 $result, $a, $b;", returns="r", pure=True, a="r", b="r")
_HIGH_64 = ptx("mul.hi.u64 $result, $a, $b;", returns="l", pure=True, a="l", b="l")
_SHIFT_32 = ptx("shr.u32 $result, $a, $bits;", returns="r", pure=True, a="r", bits="r")
_SHIFT_64 = ptx("shr.u64 $result, $a, $bits;", returns="l", pure=True, a="l", bits="r")


@reused
def make_locate(Index: Type, RANK: int, ARRAYS: int) -> Function:
    """`locate(index, offset_calc, offsets)` computes the offsets of element `index`, one for each array.

    `offsets` are `registers` or `named_registers`.
    """
    multiply_high, shift_right = (_HIGH_32, _SHIFT_32) if Index == int32 else (_HIGH_64, _SHIFT_64)
    FIELDS = STRIDES_AT + ARRAYS

    @device
    def locate(index: int, offset_calc: Group, offsets: Pointer) -> None:
        for k in unrolled(ARRAYS):
            offsets[k] = 0
        for axis in unrolled(RANK):
            at = axis * FIELDS
            rest = Index(0)
            if axis < RANK - 1:
                rest = shift_right(multiply_high(index, offset_calc[at + 1]) + index, offset_calc[at + 2])
            position = Index(index - rest * offset_calc[at])
            for k in unrolled(ARRAYS):
                offsets[k] += position * offset_calc[at + STRIDES_AT + k]
            index = rest

    return locate
