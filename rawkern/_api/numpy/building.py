"""Building an array out of others: adding and dropping slices, blocks, and diagonals."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from rawkern._api.interop.files import on_host
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.assignment import assign
from rawkern._api.numpy.concatenation import concatenate, stack
from rawkern._api.numpy.creation import (
    arange,
    as_arrays,
    asarray,
    empty,
    eye,
    ones,
    zeros,
)
from rawkern._api.numpy.elementwise import c_or_f, in_c_order, result_type, where
from rawkern._api.numpy.gathers import take
from rawkern._api.numpy.rearranging import keep_diagonals, tile
from rawkern._api.numpy.scans import cumprod
from rawkern._api.numpy.searching import flatnonzero
from rawkern._api.numpy.shapes import atleast_3d
from rawkern._api.numpy.views import at_least, broadcast_to, diagonal, moveaxis, part_along, reshape
from rawkern._api.operands import as_operand, as_target, check_writeable
from rawkern._array import Array
from rawkern._core.dtypes import BOOL, FLOAT64, INT64
from rawkern._core.spec import as_axes, as_axis, as_shape
from rawkern._dispatch import view
from rawkern._ops.views import DIAGONAL
from rawkern.typing import ArrayLike, Axes, DeviceArray, DTypeLike, Integers, Operand


def append(arr: Operand, values: Operand, axis: int | None = None) -> Array:
    """Join `values` to the end of a copy of `arr` along `axis`. None flattens both."""
    return concatenate(as_arrays([arr, values]), axis)


def column_stack(tup: Iterable[Operand]) -> Array:
    """Join the arrays in `tup` along their second axis, with each vector as a column."""
    parts = as_arrays(list(tup))
    if len({x._spec.shape for x in parts}) == 1 and parts[0].ndim == 1:
        return stack(parts, 1)
    return concatenate([at_least(x, 2, int(x.ndim == 1)) for x in parts], 1)


def dstack(tup: Iterable[Operand]) -> Array:
    """Join the arrays in `tup` along their third axis, as `atleast_3d` shows them."""
    return concatenate(list(map(atleast_3d, as_arrays(list(tup)))), 2)


def _leaves(nested: Any, depth: int = 0) -> list[tuple[int, Any]]:
    if isinstance(nested, tuple):
        raise TypeError("block takes nested lists, and a tuple is not one")
    if not isinstance(nested, list):
        return [(depth, nested)]
    if not nested:
        raise ValueError("a list of blocks cannot be empty")
    return [leaf for item in nested for leaf in _leaves(item, depth + 1)]


@on_operands_gpu
def block(arrays: Operand) -> Array:
    """Assemble an array from `arrays`, nested lists of blocks. The innermost join along the last axis."""
    depths, leaves = zip(*_leaves(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"the blocks lie at different depths in the lists: {min(depths)} and {max(depths)}")
    blocks = as_arrays(leaves)
    ndim, following = max(depths[0], *(x.ndim for x in blocks)), iter(blocks)

    def join(nested: Any, depth: int) -> Array:
        if not depth:
            return at_least(next(following), ndim)
        return concatenate([join(item, depth - 1) for item in nested], -depth)

    return in_c_order(join(arrays, depths[0])) if depths[0] else blocks[0].copy()


def _flat_unless(arr: Any, axis: Any) -> tuple[Array, int]:
    x = as_operand(arr)
    return (reshape(x, -1), 0) if axis is None else (x, as_axis(axis, x.ndim))


def _read_places(obj: Any) -> np.ndarray:
    places = on_host(obj)
    if places.size and places.dtype.kind not in "biu":
        raise IndexError(f"indices must be integers or booleans, not {places.dtype}")
    return places if places.size else places.astype(INT64)


def _in_order_of(x: Array, result: Array) -> Array:
    return result.astype(result.dtype, c_or_f(x), copy=False)


@on_operands_gpu
def delete(arr: Operand, obj: ArrayLike | slice, axis: int | None = None) -> Array:
    """Copy an array without some of its slices.

    Args:
        arr: the array.
        obj: an index, a slice, several indices or a mask. For the last three, this waits for the device.
        axis: None flattens the array first.
    """
    x, along = _flat_unless(arr, axis)
    extent = x.shape[along]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        if not -extent <= obj < extent:
            raise IndexError(f"index {obj} is out of bounds for axis {along} with size {extent}")
        at = int(obj) % extent
        return _in_order_of(
            x, concatenate([part_along(x, along, it) for it in (slice(at), slice(at + 1, None))], along)
        )
    is_kept = ones(extent, BOOL)
    places = obj if isinstance(obj, slice) else asarray(obj)
    if isinstance(places, Array) and places.dtype == BOOL and places.shape != (extent,):
        raise ValueError(f"a mask for an axis of extent {extent} cannot have shape {places.shape}")
    if isinstance(places, slice) or places.size:
        is_kept[places] = False
    return _in_order_of(x, take(x, flatnonzero(is_kept), along, mode="clip"))


@on_operands_gpu
def insert(arr: Operand, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> Array:
    """Copy an array with more slices in it.

    Args:
        arr: the array.
        obj: the index, slice, indices or mask before which they go. One on the device is waited for.
        values: what to put there, which is converted to the dtype of `arr`.
        axis: None flattens the array first.
    """
    x, along = _flat_unless(arr, axis)
    extent, added = x.shape[along], asarray(values, x.dtype)
    places = np.arange(*obj.indices(extent)) if isinstance(obj, slice) else _read_places(obj)
    if places.ndim > 1 or (places.dtype == BOOL and not places.ndim):
        raise ValueError(
            f"insert takes an index or a vector of them, not {places.dtype} of shape {places.shape}"
        )
    places = np.flatnonzero(places) if places.dtype == BOOL else places.astype(INT64)
    if (outside := places[(places < -extent) | (places > extent)]).size:
        raise IndexError(f"index {outside[0]} is out of bounds for axis {along} with size {extent}")
    if places.size == 1:
        added = at_least(added, x.ndim) if places.ndim else moveaxis(at_least(added, x.ndim), 0, along)
        middle = broadcast_to(added, (*x.shape[:along], added.shape[along], *x.shape[along + 1 :]))
        before, after = (
            part_along(x, along, it) for it in (slice(places.item()), slice(places.item(), None))
        )
        return _in_order_of(x, concatenate([before, middle, after], along))
    places = np.where(places < 0, places + extent, places)
    places[places.argsort(kind="stable")] += np.arange(places.size)  # each is moved on by those before it
    result = empty((*x.shape[:along], extent + places.size, *x.shape[along + 1 :]), x.dtype, c_or_f(x))
    is_old, leading = ones(extent + places.size, BOOL), (slice(None),) * along
    is_old[places] = False
    result[(*leading, places)] = added
    result[(*leading, is_old)] = x
    return result


@on_operands_gpu
def resize(a: Operand, new_shape: Integers) -> Array:
    """Fill an array of `new_shape` with the elements of `a`, repeated in C order as often as it takes."""
    x, shape = reshape(as_operand(a), -1), as_shape(new_shape)
    count = math.prod(shape)
    if not (x.size and count):
        return zeros(shape, x.dtype)
    return reshape(tile(x[:count], -(-count // x.size))[:count], shape)


def trim_zeros(filt: Operand, trim: Literal["f", "b", "fb", "bf"] = "fb", axis: Axes = None) -> Array:
    """Return a view without the slices of zeros at the ends. This waits for the device.

    Args:
        filt: the array.
        trim: "f" for the front, "b" for the back, or both.
        axis: the axes to trim, by default all.
    """
    x, ends = as_operand(filt), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim must be 'f', 'b' or 'fb', not {trim!r}")
    parts = [slice(None)] * x.ndim
    for along in as_axes(axis, x.ndim):
        used = flatnonzero(x.any(tuple(it for it in range(x.ndim) if it != along)))
        first, last = (int(used[0]), int(used[-1]) + 1) if used.size else (0, 0)
        parts[along] = slice(first if "f" in ends else 0, last if "b" in ends or not used.size else None)
    return x[(*parts, ...)]


def _is_same_diagonal(diagonal: Any, k: Any) -> Any:
    return (diagonal >= k) & (diagonal <= k)  # a planner's terms have no ==


@on_operands_gpu
def diag(v: Operand, k: int = 0) -> Array:
    """Make a matrix with the vector `v` on its diagonal `k`, or return a view of that of the matrix `v`."""
    x, k = as_operand(v), operator.index(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not an array of shape {x.shape}")
    if k:
        x = concatenate([zeros(abs(k), x.dtype), x][:: 1 if k > 0 else -1])  # by column
    return keep_diagonals(x, k, _is_same_diagonal)


def diagflat(v: Operand, k: int = 0) -> Array:
    """Make a matrix with the elements of `v` on its diagonal `k`."""
    return diag(reshape(as_operand(v), -1), k)


@on_operands_gpu
def fill_diagonal(a: DeviceArray, val: ArrayLike, wrap: bool = False) -> None:
    """Store values on the main diagonal, in place.

    Args:
        a: a matrix, or an array whose extents are all equal.
        val: a number, or values that repeat as often as it takes.
        wrap: in a tall matrix, start again below each square, after a row's gap.
    """
    x = as_target(a)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"fill_diagonal takes a matrix or an array with equal extents, not shape {x.shape}")
    check_writeable(x._spec)
    values = val if isinstance(val, int | float | complex) else asarray(val, x.dtype)
    if isinstance(values, Array) and not values.size:
        return
    if wrap and x.ndim == 2 and len(x) > x.shape[1]:
        places = arange(0, x.size, x.shape[1] + 1)
        x.put(places, values)
        return
    line = view(DIAGONAL, x, (tuple(range(x.ndim)),), True)
    assign(line, resize(values, line.size) if isinstance(values, Array) else values)


def identity(n: int, dtype: DTypeLike | None = None) -> Array:
    """Make the identity matrix of `n` rows, in `dtype` or else float64."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = FLOAT64) -> Array:
    """Make a matrix of `N` rows and `M` columns in `dtype`, with ones on and below the diagonal `k`."""
    return (arange(N if M is None else M) - operator.index(k) <= arange(N)[:, None]).astype(dtype, copy=False)


@on_operands_gpu
def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Array:
    """Make a matrix whose `N` columns are powers of the vector `x`, the highest first unless `increasing`."""
    values = as_operand(x)
    if values.ndim != 1:
        raise ValueError(f"vander takes a vector, not an array of shape {values.shape}")
    (count,), dtype = as_shape(values.size if N is None else N), result_type(values, INT64)
    powers = cumprod(where(arange(count) > 0, values[:, None].astype(dtype), dtype.type(1)), 1)
    return in_c_order(powers if increasing else powers[:, ::-1])


def kron(a: Operand, b: Operand) -> Array:
    """Compute the Kronecker product: a block for each element of `a`, which is that element times `b`."""
    x, y = as_arrays([a, b])
    x, y = at_least(x, y.ndim), at_least(y, x.ndim)
    spread: Sequence[Any] = (slice(None), None) * x.ndim
    product = x[tuple(spread)] * y[tuple(spread[::-1])]
    return reshape(product, tuple(map(operator.mul, x.shape, y.shape)))
