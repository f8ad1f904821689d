"""Finding and counting elements. A result whose shape depends on the data waits for the device."""

import operator
from typing import Any

import numpy as np

from rawkern._api.numpy import elementwise
from rawkern._api.numpy.creation import arange, as_array_or_number, upload_if_list, zeros
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.gathers import extremes, store, take, unravel
from rawkern._api.numpy.scans import cumsum
from rawkern._api.numpy.views import reshape
from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import BOOL, FLOAT64, INT32, INT64, check_same_kind
from rawkern._core.spec import as_axes
from rawkern._dispatch import call
from rawkern._graph.trace import refuse_in_trace
from rawkern._ops.index import SCATTER_ADD, SEARCH
from rawkern._plan.index.plan import Selection

_count_nonzero = Fused(lambda x, axes, keepdims: (x != 0).sum(axes, keepdims=keepdims))


def refuse_traced_shape() -> None:
    refuse_in_trace("a shape that depends on data cannot be traced: write rk.where, or a reduction's where=")


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """How many elements over some axes are not zero."""
    x = as_operand(a)
    return _count_nonzero(x, as_axes(axis, x.ndim), bool(keepdims))


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    """Where each of `v` would go in the sorted `a`: before its equals or, on the "right", after them."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    table = as_operand(a)
    if sorter is not None:
        if np.shape(sorter) != table.shape:
            raise ValueError(f"sorter must have shape {table.shape}, not {np.shape(sorter)}")
        table = take(table, sorter, 0)
    values = as_array_or_number(upload_if_list(v))
    return call(SEARCH, (table, values), side == "right")


def flatnonzero(a: Any) -> Array:
    """The positions, in C order, of the elements that are not zero."""
    x = as_operand(a)
    refuse_traced_shape()
    counter = INT32 if x.size < 2**31 else INT64
    counts = cumsum(reshape(x.astype(BOOL, copy=False), -1), dtype=counter)
    return searchsorted(counts, arange(int(counts[-1]) if x.size else 0, dtype=counter), "right")


def nonzero(a: Any) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero, in C order."""
    x = as_operand(a)
    if not x.ndim:
        raise ValueError("nonzero takes an array of at least one dimension, not a 0-d one")
    positions = flatnonzero(x)
    return (positions,) if x.ndim == 1 else unravel(positions, x.size, *x.shape, mode="raise")


def where(condition: Any, /, *choices: Any, out: Any = None) -> Any:
    """`where(condition, x, y)` is `x` where `condition` holds, and `y` elsewhere. Alone it is `nonzero`."""
    if len(choices) not in (0, 2):
        raise ValueError("either both or neither of x and y should be given")
    return elementwise.where(condition, *choices, out=out) if choices else nonzero(condition)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    """How often each number from 0 up occurs in `x` or, in float64 and in no fixed order, their weights."""
    x, least = as_operand(x), operator.index(minlength)
    if x.dtype.kind not in "iub":
        raise TypeError(f"bincount takes integers, not {x.dtype}")
    if x.ndim != 1 or least < 0:
        raise ValueError(
            f"bincount takes one dimension and a minlength of 0 or more, not {x.shape} and {least}"
        )
    if weights is not None and as_operand(weights).shape != x.shape:
        raise ValueError(f"weights must have shape {x.shape}, not {weights.shape}")
    check_same_kind(FLOAT64 if weights is None else weights.dtype, FLOAT64)
    refuse_traced_shape()
    x = x.astype(result_type(x, "u1"), copy=False)
    low, high = map(int, extremes(x)) if x.size else (0, -1)
    if low < 0:
        raise ValueError(f"bincount takes no negative number, and there is {low}")
    counts = zeros(max(high + 1, least), INT64 if weights is None else FLOAT64)
    store(
        SCATTER_ADD,
        counts,
        [x],
        Selection(x.shape, (None,), (0,), "raise"),
        1 if weights is None else weights,
    )
    return counts
