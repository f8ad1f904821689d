"""The distinct values of an array. Their number depends on the data, so these wait for the device."""

import math
from typing import Any, NamedTuple

from rawkern._api.numpy.complex_parts import is_complex
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import empty, full
from rawkern._api.numpy.elementwise import where
from rawkern._api.numpy.gathers import put, take
from rawkern._api.numpy.rearranging import diff
from rawkern._api.numpy.scans import cumsum
from rawkern._api.numpy.searching import flatnonzero, refuse_traced_shape
from rawkern._api.numpy.sorting import argsort, sort
from rawkern._api.numpy.views import reshape
from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import BOOL, INT64

_differs = Fused(lambda x, y, equal_nan: (x != y) & ~(equal_nan & (x != x) & (y != y)))


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _order(x: Array) -> Array:
    """Complex numbers go by their real parts and then the others, and any with a NaN last."""
    if not is_complex(x):
        return argsort(x)
    first = argsort(x.imag)
    return take(first, argsort(take(where(x == x, x.real, math.nan), first, mode="clip")), mode="clip")


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct values, sorted. If asked: where each is first, which each element is, and the counts."""
    if axis is not None:
        raise ValueError(f"unique takes no axis but None, not {axis}")
    refuse_traced_shape()
    x = reshape(as_operand(ar), -1)
    order = _order(x) if return_index or return_inverse or is_complex(x) else None
    ordered = sort(x) if order is None else take(x, order, mode="clip")
    is_first = full(x.shape, True, BOOL)
    _differs(ordered[1:], ordered[:-1], bool(equal_nan), out=is_first[1:])
    starts = flatnonzero(is_first)
    results = [take(ordered, starts, mode="clip")]
    if return_index:
        results.append(take(order, starts, mode="clip"))
    if return_inverse:
        results.append(empty(ar.shape, INT64))
        put(results[-1], order, cumsum(is_first) - 1, mode="clip")
    if return_counts:
        results.append(diff(concatenate([starts, full(1, x.size)])))
    return tuple(results) if len(results) > 1 else results[0]


def unique_values(x: Any, /) -> Array:
    """`unique`, in which each NaN is distinct, as it is in the other `unique_` functions."""
    return unique(x, equal_nan=False)


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values, and which of them each element is."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_all(x: Any, /) -> UniqueAllResult:
    """The distinct values, where each is first, which of them each element is, and their counts."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))
