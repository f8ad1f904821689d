"""Joining arrays, and splitting them."""

import itertools
from collections.abc import Sequence
from typing import Any

from rawkern._api.numpy.complex_parts import call_on_parts
from rawkern._api.numpy.creation import as_array_or_number
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.views import at_least, expand_dims, moveaxis, part_along, reshape
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import as_axis, as_integers
from rawkern._ops.index import CONCATENATE


def _operands(arrays: Any) -> list[Array]:
    found = list(map(as_array_or_number, arrays))
    if not found:
        raise ValueError("at least one array is needed")
    return found


def concatenate(
    arrays: Sequence[Any], /, axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Array:
    """The arrays one after another along an axis, or flattened. It takes a launch for each."""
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


def stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, *, dtype: Any = None) -> Array:
    """Arrays of one shape, along a new axis."""
    parts = _operands(arrays)
    if len({x.shape for x in parts}) > 1:
        raise ValueError(f"all arrays must have the same shape, not {' '.join(str(x.shape) for x in parts)}")
    return concatenate([expand_dims(x, axis) for x in parts], axis, out, dtype=dtype)


def vstack(tup: Sequence[Any], *, dtype: Any = None) -> Array:
    """Along the first axis. A vector counts as a row."""
    return concatenate([at_least(x, 2) for x in _operands(tup)], dtype=dtype)


def hstack(tup: Sequence[Any], *, dtype: Any = None) -> Array:
    """Along the second axis, or the only one."""
    parts = [at_least(x, 1) for x in _operands(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, as views."""
    return tuple(moveaxis(x, axis, 0))


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Views of so many equal parts along an axis, or of the parts between the given indices."""
    x = as_operand(ary)
    along, cuts = as_axis(axis, x.ndim), as_integers(indices_or_sections)
    if not isinstance(indices_or_sections, Sequence) and not getattr(indices_or_sections, "ndim", 0):
        if cuts[0] < 1 or x.shape[along] % cuts[0]:
            raise ValueError(f"axis {along} of shape {x.shape} does not split into {cuts[0]} equal parts")
        cuts = tuple(x.shape[along] // cuts[0] * part for part in range(1, cuts[0]))
    return [part_along(x, along, slice(*ends)) for ends in itertools.pairwise((0, *cuts, None))]
