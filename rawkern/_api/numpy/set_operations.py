"""Arrays as sets. All but `isin` wait for the device, as their size depends on the data."""

from __future__ import annotations

from typing import Any, Literal

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import as_arrays, full
from rawkern._api.numpy.elementwise import in_c_order, result_type
from rawkern._api.numpy.gathers import take
from rawkern._api.numpy.ordering import sort_complex
from rawkern._api.numpy.searching import searchsorted
from rawkern._api.numpy.sets import unique
from rawkern._api.numpy.sorting import sort
from rawkern._api.numpy.views import reshape
from rawkern._array import Array
from rawkern._core.dtypes import FLOAT64, INT64, UINT64
from rawkern.typing import Operand


def _comparable(x: Array, table: Array) -> tuple[Array, Array]:
    """Real arrays of one dtype, whose elements are equal just where those of `x` and `table` are."""
    dtype = result_type(x, table)
    if dtype.kind == "c":
        labels = unique(concatenate([x, table], None), return_inverse=True, equal_nan=False)[1]
        return reshape(labels[: x.size], x.shape), labels[x.size :]
    if dtype == FLOAT64 and {x.dtype.kind, table.dtype.kind} == {"i", "u"}:  # which would round
        table = table[(table >= 0) & (table < 2**63)]
        dtype = UINT64 if x.dtype == UINT64 else INT64
    return x.astype(dtype, copy=False), table.astype(dtype, copy=False)


@on_operands_gpu
def isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> Array:
    """Say for each element whether it is among some others. NaN never is.

    Args:
        element, test_elements: the arrays or numbers.
        assume_unique, kind: hints of NumPy's, which change nothing. This is always a binary search.
        invert: say whether it is not.
    """
    if kind not in (None, "sort", "table"):
        raise ValueError(f"kind must be None, 'sort' or 'table', not {kind!r}")
    x, table = _comparable(*as_arrays([element, test_elements]))
    if not table.size:
        return full(x.shape, bool(invert))
    table = sort(table, None)
    nearest = take(table, searchsorted(table, x), mode="clip")
    return in_c_order(nearest != x if invert else nearest == x)


def _sets(ar1: Any, ar2: Any, assume_unique: bool) -> list[Array]:
    return [reshape(it, -1) if assume_unique else unique(it) for it in as_arrays([ar1, ar2])]


def union1d(ar1: Operand, ar2: Operand) -> Array:
    """Find the distinct values that are in `ar1` or `ar2`, sorted."""
    return unique(concatenate(as_arrays([ar1, ar2]), None))


def intersect1d(ar1: Operand, ar2: Operand, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """Find the distinct values that are in both of two arrays, sorted.

    Args:
        ar1, ar2: the arrays, which are flattened.
        assume_unique: a hint of NumPy's, which changes nothing.
        return_indices: give the places where each first occurs in either array too.
    """
    given = as_arrays([ar1, ar2])
    if not return_indices:
        x, y = (unique(it) for it in given)
        return x[isin(x, y)].astype(result_type(x, y), copy=False)
    (x, in_first), (y, in_second) = (unique(it, True) for it in given)
    is_shared = isin(x, y)
    return x[is_shared].astype(result_type(x, y), copy=False), in_first[is_shared], in_second[isin(y, x)]


def setdiff1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Array:
    """Find the distinct values of `ar1` that are not in `ar2`: sorted or, with `assume_unique`, in order."""
    x, y = _sets(ar1, ar2, assume_unique)
    return x[isin(x, y, invert=True)]


def setxor1d(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Array:
    """Find the distinct values in just one of `ar1` and `ar2`, sorted. `assume_unique` saves two sorts."""
    x, y = _sets(ar1, ar2, assume_unique)
    found = concatenate([x[isin(x, y, invert=True)], y[isin(y, x, invert=True)]])
    return sort_complex(found) if found.dtype.kind == "c" else sort(found)
