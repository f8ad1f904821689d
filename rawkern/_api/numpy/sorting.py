"""Sorting and top-k. Equal elements keep their order, and -0.0 equals 0.0."""

from __future__ import annotations

import operator
from typing import Any

from rawkern._api.numpy.elementwise import in_c_order
from rawkern._api.numpy.views import reshape
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.spec import as_axis
from rawkern._dispatch import call
from rawkern._ops.op import Op
from rawkern._ops.sort import ARGSORT, SORT, TOPK
from rawkern._plan.layout import memory_order
from rawkern.typing import DeviceArray

_KINDS = ("quicksort", "mergesort", "heapsort", "stable")


def _sort(op: Op, x: Array, axis: Any, kind: Any, order: Any, stable: Any, descending: Any) -> Array:
    if kind is not None:
        if not isinstance(kind, str):
            raise TypeError(f"sort kind must be str, not {type(kind).__name__}")
        if not any(name[0] == kind[:1].lower() for name in _KINDS):  # NumPy reads the first letter alone
            raise ValueError(f"sort kind must be one of {', '.join(_KINDS)}, not {kind!r}")
        if stable is not None:
            raise ValueError("kind and stable can't be provided at the same time: use only one of them")
    if order is not None:
        raise ValueError("cannot specify order when the array has no fields")
    if axis is None:
        x, axis = reshape(x, -1), 0
    found = call(op, (x,), as_axis(axis, x.ndim), "descending" if descending else "ascending")
    if op is SORT and memory_order(x.shape, [x._spec.strides]) != list(range(x.ndim)):
        return found  # NumPy's is not in C order either
    return in_c_order(found)


def sort(
    a: DeviceArray,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """Return a sorted copy. NaNs come last in either direction, and every element keeps its bits.

    Args:
        a: the array. Complex numbers are refused.
        axis: None flattens the array first.
        kind, stable: they change nothing, as every sort is stable.
        order: only None, as arrays have no fields.
        descending: put the largest first.

    Example:
        >>> rk.sort(rk.asarray([3.0, 1.0, 2.0]))
        Array([1., 2., 3.])
    """
    return _sort(SORT, as_operand(a), axis, kind, order, stable, descending)


def argsort(
    a: DeviceArray,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """Return the int64 indices from which `sort` takes its elements.

    Args:
        a: the array. Complex numbers are refused.
        axis: None flattens the array first.
        kind, stable: they change nothing, as every sort is stable.
        order: only None, as arrays have no fields.
        descending: put the largest first.
    """
    x = as_operand(a)
    return _sort(ARGSORT, x if x.ndim else reshape(x, 1), axis, kind, order, stable, descending)


def topk(x: DeviceArray, k: int, axis: int = -1) -> tuple[Array, Array]:
    """Find the largest values along an axis, largest first, and their int64 indices. NumPy lacks it.

    NaN is the largest value, and of equal values the lowest index comes first.

    Args:
        x: the array.
        k: how many to keep.
        axis: the axis to search.

    Example:
        >>> values, indices = rk.topk(rk.asarray([3.0, 1.0, 7.0]), 2)
        >>> values.tolist(), indices.tolist()
        ([7.0, 3.0], [2, 0])
    """
    array = as_operand(x)
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an integer, not {k!r}")
    return call(TOPK, (array,), as_axis(axis, array.ndim), operator.index(k))
