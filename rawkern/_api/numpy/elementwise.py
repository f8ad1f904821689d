"""The elementwise functions that are no ufunc of NumPy's."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._api.transforms.operation import Operation, pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._dispatch import call
from rawkern._ops.elementwise import ASTYPE, CLIP, COPY, ERF, ERFC, NDTR, ROUND, WHERE
from rawkern._ops.op import Op
from rawkern._scalar import functions
from rawkern._scalar.tracer import Traced, Tracer, kind_of
from rawkern.typing import DeviceArray, DTypeLike, Operand, Order, OrderOrKeep


class UnaryFunction(Operation):
    """An elementwise function of one array that NumPy lacks."""

    def __init__(self, op: Op, summary: str) -> None:
        arguments = "Args:\n    x: a device array or a number.\n    out: an array to store the result in."
        super().__init__(op, f"{summary}\n\n{arguments}")

    def __call__(self, x: Operand, out: DeviceArray | None = None) -> Array:  # type: ignore[override]
        """Apply the function to each element of `x`, storing in `out` if given."""
        return Operation.__call__(self, x, out=out)


erf = UnaryFunction(ERF, "Compute the error function of each element.")
erfc = UnaryFunction(ERFC, "Compute 1 - erf(x), without losing digits for a large x.")
_where = Operation(WHERE)
_clip = Operation(CLIP)
_round = Operation(ROUND, decimals=0)
_round_into_c_order = Fused(lambda x, decimals: _round(x, decimals=decimals).copy("C"))
_ndtr = Operation(NDTR)


def ndtr(x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute the standard normal distribution function of each element of `x`, storing in `out` if given."""
    return _ndtr(x, out=out)


def where(condition: Any, x: Any, y: Any, /, *, out: Any = None) -> Array:
    """`x` where `condition` holds, and `y` elsewhere."""
    return _where(condition, x, y, out=out)


def clip(
    x: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    out: DeviceArray | None = None,
    *,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
) -> Array:
    """Limit each element to a range. NaN stays NaN.

    Args:
        x: the array.
        min, max: numbers or arrays that broadcast with `x`. None leaves a side open.
        out: an array to store the result in.
        a_min, a_max: NumPy's older names for `min` and `max`.
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("clip takes each bound once: as min and max, or as a_min and a_max")
    return _clip(x, a_min if min is None else min, a_max if max is None else max, out=out)


def round(x: Operand, /, decimals: int = 0, out: DeviceArray | None = None) -> Array:
    """Round each element, with halves going to the even neighbour.

    Args:
        x: the array.
        decimals: the places to keep. A negative count rounds to tens, hundreds and so on.
        out: an array to store the result in.
    """
    decimals = operator.index(decimals)
    if decimals and out is None and isinstance(x, Array) and not lies_in(x, "A"):
        return _round_into_c_order(x, decimals)  # as NumPy does
    return _round(x, out=out, decimals=decimals)


@scalar_function
def _sinc(x: Any) -> Any:
    angle = math.pi * x
    is_small = abs(angle) < 1e-4  # there the series is as exact, and its derivatives do not cancel
    return pick(is_small, 1 - angle * angle / 6, np.sin(angle) / pick(is_small, 1, angle))


def sinc(x: Operand) -> Array:
    """Compute sin(πx) / (πx) for each element of `x`, which is 1 at 0."""
    return _sinc(x)


def lies_in(x: Array, order: str) -> bool:
    """Whether `x` needs no copy to be in `order`."""
    if order == "A":
        return lies_in(x, "C") or lies_in(x, "F")
    return order == "K" or (order in ("C", "F") and (x.T if order == "F" else x)._spec.contiguous)


def in_c_order(x: Array) -> Array:
    """A result as it is or, if its kernel laid it out otherwise, a copy."""
    return x if x._spec.contiguous else copy(x, "C")


def c_or_f(x: Array) -> Order:
    """The order of NumPy's results that are in Fortran order if `x` is, and otherwise in C order."""
    return "F" if not lies_in(x, "C") and lies_in(x, "F") else "C"


def astype(x: Any, dtype: Any, /, *, copy: bool = True, order: str = "K") -> Array:
    """`x` converted to `dtype`. Floats go to integers by truncation."""
    if isinstance(x, Traced):
        return functions.astype(x, dtype)  # type: ignore[return-value]
    x, dtype = as_operand(x), dtypes.as_dtype(dtype)
    if not copy and x.dtype == dtype and lies_in(x, order):
        return x
    return call(ASTYPE, (x,), dtype, c_or_f(x) if order == "A" else order)


def copy(x: DeviceArray, order: OrderOrKeep = "K") -> Array:
    """Copy an array into new memory with no gaps.

    Args:
        x: the array.
        order: "C" for rows, "F" for columns, "K" to keep the memory order of `x`, or "A" to keep only "F".
    """
    if isinstance(x, Tracer):  # one element, in a block program or an activation
        return x.copy()  # type: ignore[return-value]
    x = as_operand(x)
    return call(COPY, (x,), x.dtype, c_or_f(x) if order == "A" else order)


def result_type(*arrays_and_dtypes: Operand | np.ndarray | DTypeLike) -> DType:
    """Return the dtype to which `arrays_and_dtypes` promote. Python numbers among them are weak.

    bfloat16 promotes as float16 does, and the two together give float32.
    """

    def kind(item: Any) -> Any:
        if isinstance(item, bool | int | float | complex | Traced):
            return kind_of(item)
        return dtypes.as_dtype(item if isinstance(item, type | str | np.dtype) else item.dtype)

    return dtypes.result_type(*map(kind, arrays_and_dtypes))
