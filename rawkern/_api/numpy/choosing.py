"""Choosing and storing elements by conditions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rawkern._api.interop.copying import copyto
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.building import resize
from rawkern._api.numpy.creation import as_arrays, asarray, empty, zeros_like
from rawkern._api.numpy.elementwise import in_c_order, result_type, where
from rawkern._api.numpy.gathers import check_mode, take
from rawkern._api.numpy.masks import find_rows, holds_anywhere, pack
from rawkern._api.numpy.searching import count_nonzero, flatnonzero, searchsorted
from rawkern._api.numpy.views import broadcast_to, part_along, reshape
from rawkern._api.operands import as_operand, as_target, as_weak_operand, shape_of, stored_in
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, INT64
from rawkern._core.spec import broadcast_shapes
from rawkern.typing import ArrayLike, DeviceArray, IndexMode, Operand


@on_operands_gpu
def select(condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0) -> Array:
    """Take each element from the first of `choicelist` whose mask in `condlist` holds, or else `default`."""
    conditions, (found, *choices) = as_arrays(list(condlist)), map(as_weak_operand, [default, *choicelist])
    if len(conditions) != len(choices) or not choices:
        raise ValueError(
            f"select needs as many choices as conditions, and some: {len(choices)} and {len(conditions)}"
        )
    if any(it.dtype != BOOL for it in conditions):
        raise TypeError(f"conditions must be boolean, not {' '.join(str(it.dtype) for it in conditions)}")
    dtype = result_type(found, *choices)
    found = np.asarray(found, dtype)[()] if type(found) in (bool, int, float) else asarray(found, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        found = where(condition, choice, found)
    return in_c_order(found)


@on_operands_gpu
def choose(
    a: Operand,
    choices: Sequence[Operand] | DeviceArray,
    out: DeviceArray | None = None,
    mode: IndexMode = "raise",
) -> Array:
    """Take each element from the choice that an array of integers names.

    Args:
        a: the integers.
        choices: arrays and numbers that broadcast with `a`, or an array whose first axis holds them.
        out: an array to store the result in.
        mode: for an integer out of range. "raise" waits for the device, and raises ValueError.
    """
    check_mode(mode)
    picks, options = as_operand(a), list(map(as_weak_operand, choices))  # type: ignore[arg-type]
    if picks.dtype.kind not in "biu" or not options:
        raise (TypeError if options else ValueError)(
            f"choose takes integers and some choices, not {picks.dtype} and {len(options)}"
        )
    picks, last = picks.astype(INT64, copy=False), len(options) - 1
    if mode == "raise" and ((picks < 0) | (picks > last)).any():
        raise ValueError(f"choose has {len(options)} choices, and an index is out of that range")
    picks = picks % len(options) if mode == "wrap" else picks.clip(0, last)
    return stored_in(out, select([picks == at for at in range(len(options))], options, False))


@on_operands_gpu
def compress(
    condition: Operand, a: Operand, axis: int | None = None, out: DeviceArray | None = None
) -> Array:
    """Keep the slices of `a` along `axis` at which the vector `condition` holds, in any `out`. This waits."""
    mask = as_operand(condition)
    if mask.ndim != 1:
        raise ValueError(f"the condition must be a vector, not of shape {mask.shape}")
    return take(as_operand(a), flatnonzero(mask), axis, out)


@on_operands_gpu
def extract(condition: Operand, arr: Operand) -> Array:
    """Keep the elements of `arr` at which `condition` holds, with both flattened. This waits."""
    return compress(reshape(as_operand(condition), -1), arr)


def _mask_for(x: Array, mask: Any) -> Array:
    given = as_operand(mask)
    if given.size != x.size:
        raise ValueError(f"a mask of shape {given.shape} does not fit an array of shape {x.shape}")
    return reshape(given, x.shape).astype(BOOL, copy=False)


@on_operands_gpu
def place(arr: DeviceArray, mask: Operand, vals: ArrayLike) -> None:
    """Store `vals`, in turn and over again, in the elements of `arr` at which `mask` holds. This waits."""
    x = as_target(arr)
    chosen, values = _mask_for(x, mask), asarray(vals, x.dtype)
    count = int(count_nonzero(chosen))
    if count and not values.size:
        raise ValueError("cannot place values from an empty array")
    x[chosen] = resize(values, count)


@on_operands_gpu
def putmask(a: DeviceArray, /, mask: Operand, values: ArrayLike) -> None:
    """Store in `a`, where `mask` holds, the elements at the same flat places of `values`, which repeat."""
    x = as_target(a)
    chosen, given = _mask_for(x, mask), asarray(values, None if hasattr(values, "shape") else x.dtype)
    if given.size:
        copyto(x, reshape(given, ()) if given.size == 1 else resize(given, x.shape), "safe", chosen)


@on_operands_gpu
def piecewise(
    x: Operand,
    condlist: Operand,
    funclist: Sequence[Callable[..., Operand] | Operand],
    *args: object,
    **kw: object,
) -> Array:
    """Evaluate a function that is defined in pieces. Calling one waits for the device.

    Args:
        x: the array, whose dtype the result has.
        condlist: a mask, or a list of them. Where several hold, the last counts.
        funclist: a number or a function for each, and perhaps one more for where none holds.
        args, kw: more arguments for those functions, after the elements of `x` that they get.
    """
    values = as_operand(x)
    is_one = len(shape_of(condlist)) <= min(values.ndim, 1)
    masks = [it.astype(BOOL, copy=False) for it in as_arrays([condlist] if is_one else list(condlist))]  # type: ignore[arg-type]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    if len(funclist) != len(masks):
        raise ValueError(f"{len(masks)} conditions need as many functions or one more, not {len(funclist)}")
    result = zeros_like(values)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (inside := values[mask]).size:
            result[mask] = piece(inside, *args, **kw)
    return result


@on_operands_gpu
def argwhere(a: Operand) -> Array:
    """Find where `a` is not zero, as a row of indices for each such element. This waits for the device."""
    x = as_operand(a)
    return find_rows(x, pack(x)) if x.ndim else empty((int(bool(x)), 0), INT64)


@on_operands_gpu
def digitize(x: Operand, bins: ArrayLike, right: bool = False) -> Array:
    """Find the bin of each element. Checking the bins waits for the device.

    Args:
        x: the values.
        bins: the edges, rising or falling.
        right: a bin includes its higher edge, and not its lower one.
    """
    values, edges = as_operand(x), asarray(bins)
    dtypes.refuse_complex("digitize", [values.dtype, edges.dtype])
    if edges.ndim != 1:
        raise ValueError(f"bins must be a vector, not of shape {edges.shape}")
    side: Any = "left" if right else "right"
    later, earlier = part_along(edges, 0, slice(1, None)), part_along(edges, 0, slice(-1))
    if not holds_anywhere(later < earlier):
        return searchsorted(edges, values, side)
    if holds_anywhere(later > earlier):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return edges.size - searchsorted(edges[::-1], values, side)


def array_equiv(a1: Operand, a2: Operand) -> bool:
    """Say whether `a1` and `a2` broadcast together, and are then equal. This waits for the device."""
    x, y = as_arrays([a1, a2])
    try:
        shape = broadcast_shapes(x.shape, y.shape)
    except ValueError:
        return False
    return bool((broadcast_to(x, shape) == y).all())
