"""Packing bits into bytes, and unpacking them."""

from __future__ import annotations

import operator
from typing import Any, Literal

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import arange, zeros
from rawkern._api.numpy.elementwise import in_c_order
from rawkern._api.numpy.views import at_least, moveaxis, reshape
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import UINT8
from rawkern._dispatch import call
from rawkern._ops.elementwise import PACK_BITS
from rawkern.typing import Operand


def _checked(bitorder: str) -> str:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    return bitorder


def _lines(x: Array, axis: Any) -> Array:
    return reshape(x, -1) if axis is None else moveaxis(at_least(x, 1), axis, -1)


def _of_length(lines: Array, length: int) -> Array:
    """Cut short, or filled up with zeros."""
    missing = length - lines.shape[-1]
    return (
        concatenate([lines, zeros((*lines.shape[:-1], missing), lines.dtype)], -1)
        if missing > 0
        else lines[..., :length]
    )


def packbits(a: Operand, /, axis: int | None = None, bitorder: Literal["big", "little"] = "big") -> Array:
    """Make a byte of every eight elements, with a bit for each that is not zero.

    Args:
        a: booleans or integers.
        axis: None flattens the array first.
        bitorder: "big" puts the first element in the highest bit.
    """
    x = as_operand(a)
    if x.dtype.kind not in "biu":
        raise TypeError(f"packbits takes booleans or integers, not {x.dtype}")
    lines = _lines(x, axis)
    packed = call(PACK_BITS, (lines,), _checked(bitorder), words=lines.shape[-1:])
    return packed if axis is None else in_c_order(moveaxis(packed, -1, axis))


@on_operands_gpu
def unpackbits(
    a: Operand,
    /,
    axis: int | None = None,
    count: int | None = None,
    bitorder: Literal["big", "little"] = "big",
) -> Array:
    """Make eight elements of every byte, each 0 or 1.

    Args:
        a: an array of uint8.
        axis: None flattens the array first.
        count: how many to keep along that axis or, if negative, to drop.
        bitorder: "big" takes the highest bit first.
    """
    x = as_operand(a)
    if x.dtype != UINT8:
        raise TypeError(f"unpackbits takes uint8, not {x.dtype}")
    lines = _lines(x, axis)
    total = 8 * lines.shape[-1]
    length = total if count is None else operator.index(count) + total * (count < 0)
    if length < 0:
        raise ValueError(f"cannot drop {total - length} of {total} bits")
    shifts = arange(8, dtype=UINT8)[:: -1 if _checked(bitorder) == "big" else 1]
    bits = reshape(lines[..., None] >> shifts & 1, (*lines.shape[:-1], total))
    return in_c_order(moveaxis(_of_length(bits, length), -1, axis or 0))
