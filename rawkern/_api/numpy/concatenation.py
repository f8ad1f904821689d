"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.inspection import can_cast
from rawkern._api.numpy.long_joins import join_many
from rawkern._api.numpy.views import at_least, moveaxis, part_along, reshape
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import as_axis, as_integers
from rawkern._dispatch import call
from rawkern._graph.trace import tracing
from rawkern._ops.index import CONCATENATE, STACK
from rawkern._ops.op import Op
from rawkern._plan.index.join import CAPACITIES, joined_dtype
from rawkern.typing import Casting, DeviceArray, DTypeLike, Integers, Operand

_ARRAY = frozenset({Array})


def _operands(arrays: Any) -> list[Array]:
    found = list(arrays)
    if not found:
        raise ValueError("at least one array is needed")
    return found if _ARRAY.issuperset(map(type, found)) else as_arrays(found)


def _join(op: Op, parts: list[Array], axis: int, out: Any, dtype: Any, casting: Casting) -> Array:
    dtype, out = None if dtype is None else dtypes.as_dtype(dtype), as_out(out)
    if casting != "same_kind":
        dtype = dtype or (joined_dtype([x.dtype for x in parts], None) if out is None else out.dtype)
        if refused := [x.dtype for x in parts if not can_cast(x, dtype, casting)]:
            raise TypeError(f"cannot cast {refused[0]} to {dtype} with casting rule {casting!r}")
        parts = [x.astype(dtype, copy=False) for x in parts]
    if tracing():
        return call(op, parts, axis, joined_dtype([x.dtype for x in parts], dtype), out=out)
    whole = join_many(parts, axis, dtype, op is STACK) if len(parts) > CAPACITIES[0] else None
    if whole is None:
        return call(op, parts, axis, dtype, out=out)
    return whole if out is None else call(CONCATENATE, [whole], 0, None, out=out)


def concatenate(
    arrays: Iterable[DeviceArray],
    /,
    axis: int | None = 0,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    """Join arrays along an axis that they have.

    Args:
        arrays: of one shape, but for `axis`.
        axis: None flattens each array first.
        out: an array to store the result in.
        dtype: the result's, by default that to which the arrays promote.
        casting: the conversions to allow. See `rk.can_cast`.

    Example:
        >>> x = rk.asarray([[1.0, 2.0]])
        >>> rk.concatenate([x, x]).tolist()
        [[1.0, 2.0], [1.0, 2.0]]
    """
    parts = _operands(arrays) if axis is not None else [reshape(x, -1) for x in _operands(arrays)]
    ndim = len(parts[0]._spec.shape)
    if not ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated: use stack")
    return _join(CONCATENATE, parts, as_axis(axis or 0, ndim), out, dtype, casting)


def stack(
    arrays: Iterable[Operand],
    axis: int = 0,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    """Join arrays along a new axis.

    Args:
        arrays: arrays of one shape, or numbers.
        axis: where the new axis is in the result.
        out: an array to store the result in.
        dtype: the result's, by default that to which the arrays promote.
        casting: the conversions to allow. See `rk.can_cast`.
    """
    parts = _operands(arrays)
    return _join(STACK, parts, as_axis(axis, len(parts[0]._spec.shape) + 1), out, dtype, casting)


def vstack(
    tup: Iterable[Operand], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    """Join arrays along the first axis.

    Args:
        tup: the arrays. A vector counts as a row.
        dtype: the result's, by default that to which the arrays promote.
        casting: the conversions to allow. See `rk.can_cast`.
    """
    parts = _operands(tup)
    if parts[0].ndim == 1 and len({x._spec.shape for x in parts}) == 1:
        return _join(STACK, parts, 0, None, dtype, casting)
    return _join(
        CONCATENATE, [x if len(x._spec.shape) > 1 else at_least(x, 2) for x in parts], 0, None, dtype, casting
    )


def hstack(
    tup: Iterable[Operand], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    """Join arrays along the second axis, or vectors end to end.

    Args:
        tup: the arrays.
        dtype: the result's, by default that to which the arrays promote.
        casting: the conversions to allow. See `rk.can_cast`.
    """
    parts = [x if x._spec.shape else at_least(x, 1) for x in _operands(tup)]
    return _join(CONCATENATE, parts, int(parts[0].ndim > 1), None, dtype, casting)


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
