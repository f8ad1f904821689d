"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from rawkern._api.numpy.complex_parts import call_on_parts
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.views import at_least, expand_dims, moveaxis, part_along, reshape
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import as_axis, as_integers
from rawkern._ops.index import CONCATENATE
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand


def _operands(arrays: Any) -> list[Array]:
    found = as_arrays(list(arrays))
    if not found:
        raise ValueError("at least one array is needed")
    return found


def concatenate(
    arrays: Iterable[DeviceArray],
    /,
    axis: int | None = 0,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Join arrays along an axis that they have. It takes a launch for each.

    Args:
        arrays: of one shape, but for `axis`.
        axis: None flattens each array first.
        out: an array to store the result in.
        dtype: the result's, by default that to which the arrays promote.

    Example:
        >>> x = rk.asarray([[1.0, 2.0]])
        >>> rk.concatenate([x, x]).tolist()
        [[1.0, 2.0], [1.0, 2.0]]
    """
    parts = [reshape(x, -1) if axis is None else x for x in _operands(arrays)]
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated: use stack")
    dtype = result_type(*parts) if dtype is None else dtypes.as_dtype(dtype)
    for part in parts:
        dtypes.check_same_kind(part.dtype, dtype)
    if dtype.kind == "c":
        parts = [x.astype(dtype, copy=False) for x in parts]
    along = as_axis(axis or 0, parts[0].ndim)
    return call_on_parts(CONCATENATE, parts, [], along, dtypes.part_of(dtype), out=as_out(out))


def stack(
    arrays: Iterable[Operand],
    axis: int = 0,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Join arrays along a new axis.

    Args:
        arrays: arrays of one shape, or numbers.
        axis: where the new axis is in the result.
        out: an array to store the result in.
        dtype: the result's, by default that to which the arrays promote.
    """
    parts = _operands(arrays)
    if len({x.shape for x in parts}) > 1:
        raise ValueError(f"all arrays must have the same shape, not {' '.join(str(x.shape) for x in parts)}")
    return concatenate([expand_dims(x, axis) for x in parts], axis, out, dtype=dtype)


def vstack(tup: Iterable[Operand], *, dtype: DTypeLike | None = None) -> Array:
    """Join arrays along the first axis.

    Args:
        tup: the arrays. A vector counts as a row.
        dtype: the result's, by default that to which the arrays promote.
    """
    return concatenate([at_least(x, 2) for x in _operands(tup)], dtype=dtype)


def hstack(tup: Iterable[Operand], *, dtype: DTypeLike | None = None) -> Array:
    """Join arrays along the second axis, or vectors end to end.

    Args:
        tup: the arrays.
        dtype: the result's, by default that to which the arrays promote.
    """
    parts = [at_least(x, 1) for x in _operands(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


def unstack(x: DeviceArray, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Return the slices of `x` along `axis`, as views."""
    return tuple(moveaxis(x, axis, 0))


def split(ary: DeviceArray, indices_or_sections: Integers, axis: int = 0) -> list[Array]:
    """Cut an array into views along an axis.

    Args:
        ary: the array.
        indices_or_sections: a number of equal parts, or the indices at which to cut.
        axis: the axis to cut.
    """
    x = as_operand(ary)
    along, cuts = as_axis(axis, x.ndim), as_integers(indices_or_sections)
    if not isinstance(indices_or_sections, Sequence) and not getattr(indices_or_sections, "ndim", 0):
        if cuts[0] < 1 or x.shape[along] % cuts[0]:
            raise ValueError(f"axis {along} of shape {x.shape} does not split into {cuts[0]} equal parts")
        cuts = tuple(x.shape[along] // cuts[0] * part for part in range(1, cuts[0]))
    return [part_along(x, along, slice(*ends)) for ends in itertools.pairwise((0, *cuts, None))]
