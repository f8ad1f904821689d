"""The distinct values of an array. Their number depends on the data, so these wait for the device."""

from __future__ import annotations

import math
from typing import NamedTuple, overload

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.complex_parts import is_complex
from rawkern._api.numpy.creation import empty, zeros
from rawkern._api.numpy.elementwise import where
from rawkern._api.numpy.gathers import put, take
from rawkern._api.numpy.masks import compress, find, pack_firsts, waits_for_shape
from rawkern._api.numpy.ordering import lexsort
from rawkern._api.numpy.rearranging import pad
from rawkern._api.numpy.scans import cumsum
from rawkern._api.numpy.sorting import argsort, sort
from rawkern._api.numpy.views import moveaxis, reshape
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import INT64
from rawkern._core.spec import as_axis
from rawkern.typing import DeviceArray


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: Array
    inverse_indices: Array


def _order(x: Array) -> Array:
    """Argsort `x`. Complex numbers go by real and then imaginary part, and any with a NaN last."""
    if not is_complex(x):
        return argsort(x)
    return lexsort([x.imag, where(x == x, x.real, math.nan)])


def _ranks(slices: Array) -> Array:
    """For each slice, an integer that sorts and compares as it does."""
    rows = reshape(slices, (len(slices), math.prod(slices.shape[1:])))
    ranks = zeros(len(rows), INT64)
    if rows.size:
        order = lexsort(rows.T[::-1])
        ordered = take(rows, order, 0, mode="clip")
        put(ranks, order[1:], cumsum((ordered[1:] != ordered[:-1]).any(1)), mode="clip")
    return ranks


@overload
def unique(
    ar: DeviceArray, *, axis: int | None = None, equal_nan: bool = True, sorted: bool = True
) -> Array: ...
@overload
def unique(
    ar: DeviceArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Array | tuple[Array, ...]: ...
@waits_for_shape
@on_operands_gpu
def unique(
    ar: DeviceArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Array | tuple[Array, ...]:
    """Find the distinct values, sorted. With anything more asked for, the result is a tuple.

    This waits for the device.

    Args:
        ar: the array.
        return_index: also give the position at which each value first occurs.
        return_inverse: also give, for each element, its place among the values.
        return_counts: also give how often each value occurs.
        axis: find the distinct slices along it, by a sort for each element of one. None flattens the array.
        equal_nan: count all NaNs as one value. With an axis they never are, as in NumPy.
        sorted: ignored, as the values always are.
    """
    given = as_operand(ar)
    if axis is not None and (as_axis(axis, given.ndim) or given.ndim > 1):
        first, *others = unique(_ranks(moveaxis(given, axis, 0)), True, return_inverse, return_counts)[1:]
        found = take(given, first, axis, mode="clip"), *[first] * bool(return_index), *others
        return found if found[1:] else found[0]
    x = reshape(given, -1)
    order = _order(x) if return_index or return_inverse or is_complex(x) else None
    ordered = sort(x) if order is None else take(x, order, mode="clip")
    is_first, packed = pack_firsts(ordered, bool(equal_nan))
    results = [compress(ordered, packed)]
    if return_index and order is not None:
        results.append(compress(order, packed))
    if return_inverse and order is not None:
        results.append(empty(given.shape, INT64))
        put(results[-1], order, cumsum(is_first) - 1, mode="clip")
    if return_counts:
        (starts,) = find(is_first, packed)
        results.append(pad(starts[1:], ((0, 1),), constant_values=x.size) - starts)
    return tuple(results) if len(results) > 1 else results[0]


def unique_values(x: DeviceArray, /) -> Array:
    """Find the distinct values of `x`, sorted. Each NaN is distinct, as in the other `unique_` functions."""
    return unique(x, equal_nan=False)


def unique_counts(x: DeviceArray, /) -> UniqueCountsResult:
    """Find the distinct values of `x`, and how often each occurs."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: DeviceArray, /) -> UniqueInverseResult:
    """Find the distinct values of `x`, and each element's place among them."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_all(x: DeviceArray, /) -> UniqueAllResult:
    """Find the distinct values of `x`, with the indices, the inverse and the counts of `unique`."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))
