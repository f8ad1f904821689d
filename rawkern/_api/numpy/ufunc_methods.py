"""`reduce`, `accumulate`, `reduceat` and `at` for any ufunc, made of calls of it on whole arrays.

An associative ufunc takes a pass for each doubling of the length. Any other takes one for each element.
"""

import math
from typing import Any

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.assignment import assign
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import arange, asarray, full
from rawkern._api.numpy.elementwise import result_type, where
from rawkern._api.numpy.gathers import put, take
from rawkern._api.numpy.searching import flatnonzero, searchsorted
from rawkern._api.numpy.sorting import argsort
from rawkern._api.numpy.views import at_least, broadcast_to, moveaxis, reshape
from rawkern._api.operands import as_operand, as_out, as_target
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from rawkern._core.spec import as_axes, as_axis, check_out_shape, reduced_shape
from rawkern._graph.numbers import NUMBERS

_ASSOCIATIVE = {
    *("add", "multiply", "minimum", "maximum", "fmin", "fmax", "hypot", "logaddexp", "logaddexp2"),
    *("gcd", "lcm", "bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
}


def _converted(ufunc: Any, x: Array, dtype: Any, out: Any = None) -> Array:
    """`x` in the dtype that the ufunc both takes and gives. `out` is an operand too, so it may widen that."""
    name, target = ufunc.__name__, as_out(out)
    if dtype is not None:
        wanted = dtypes.as_dtype(dtype)
    elif name.startswith("logical_"):
        wanted = BOOL
    elif target is not None:
        wanted = result_type(x, target)
    elif name in ("add", "multiply") and x.dtype.kind in "biu":
        wanted = UINT64 if x.dtype.kind == "u" else INT64
    else:
        wanted = x.dtype
    taken, _, given = dtypes.ufunc_signature(getattr(np, name), [wanted, wanted])
    if taken != given or (dtype is not None and given != wanted):
        raise TypeError(f"{name} of {wanted} gives {given}, so it cannot be applied to its own result")
    return x.astype(given, copy=False)


def _result(found: Array, out: Any) -> Array:
    """`found` in `out`, or as a new array in C order."""
    target = as_out(out)
    if target is None:
        return found.copy()
    check_out_shape(target.shape, found.shape)
    assign(target, found)
    return target


def _start(ufunc: Any, initial: Any, dtype: DType) -> Any:
    identity = getattr(np, ufunc.__name__).identity
    if initial is None and identity is not None:
        return np.array(identity).astype(dtype)[()]
    return None if initial is None else dtype.type(initial)


@on_operands_gpu
def reduce(
    ufunc: Any, a: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, initial: Any, mask: Any
) -> Array:
    name, x = ufunc.__name__, _converted(ufunc, as_operand(a), dtype, out)
    axes = as_axes(axis, x.ndim) if x.ndim or axis not in (0, -1) else ()
    if len(axes) > 1 and name not in _ASSOCIATIVE:
        raise ValueError(f"the order matters to {name}, so it reduces at most one axis")
    count, kept = math.prod(x.shape[it] for it in axes), reduced_shape(x.shape, axes, keepdims=False)

    def as_rows(values: Array) -> Array:
        return reshape(moveaxis(broadcast_to(values, x.shape), axes, tuple(range(len(axes)))), (count, *kept))

    start, rows = _start(ufunc, initial, x.dtype), as_rows(x)
    masks = None if mask is True else as_rows(asarray(mask))
    if masks is not None and masks.dtype != BOOL:
        raise TypeError(f"where must be an array of bool, not of {masks.dtype}")
    if start is None and (masks is not None or not count):
        raise ValueError(f"{name} has no identity, so a where mask or a zero-size array needs 'initial'")
    if name in _ASSOCIATIVE:
        if masks is not None:  # where there is no identity, a repeat of `initial` changes nothing
            neutral = _start(ufunc, None, x.dtype)
            rows, masks = where(masks, rows, start if neutral is None else neutral), None
        while (half := len(rows) // 2) > 1:
            folded = ufunc(rows[:half], rows[half : 2 * half])
            rows = concatenate([folded, rows[-1:]]) if len(rows) % 2 else folded
    found = rows[0, ...] if start is None else full(kept, start)
    for at in range(start is None, len(rows)):
        step = ufunc(found, rows[at])
        found = step if masks is None else where(masks[at], step, found)
    return _result(reshape(found, reduced_shape(x.shape, axes, keepdims)), out)


def accumulate(ufunc: Any, a: Any, axis: Any, dtype: Any, out: Any) -> Array:
    x = _converted(ufunc, as_operand(a), dtype, out)
    if not x.ndim:
        raise TypeError("cannot accumulate a 0-d array")
    along = as_axis(axis, x.ndim)
    rows = moveaxis(x, along, 0)
    if ufunc.__name__ in _ASSOCIATIVE:  # Hillis and Steele's doubling
        for bit in range(max(len(rows) - 1, 0).bit_length()):
            rows = concatenate([rows[: 2**bit], ufunc(rows[: -(2**bit)], rows[2**bit :])])
    else:
        running = [rows[:1]]
        for at in range(1, len(rows)):
            running.append(ufunc(running[-1], rows[at : at + 1]))
        rows = concatenate(running)
    return _result(moveaxis(rows, 0, along), out)


def _fold_runs(ufunc: Any, rows: Array, starts: Array, stops: Array) -> Array:
    """Reduce the rows of each run. A run that does not stop after its start is that one row."""
    found, places = take(rows, starts, 0), starts + 1
    left = at_least(stops - places, rows.ndim, rows.ndim - 1).clip(0, None)
    longest = int(left.max(initial=0))
    if ufunc.__name__ not in _ASSOCIATIVE:
        for step in range(longest):
            found = where(left > step, ufunc(found, take(rows, places + step, 0, mode="clip")), found)
        return found
    # On each turn a row is the reduction of 2**bit rows, and a run takes it if its length has that bit.
    for bit in range(longest.bit_length()):
        rows = ufunc(rows[: -(2**bit // 2)], rows[2**bit // 2 :]) if bit else rows
        taken = left & 2**bit
        found = where(taken, ufunc(found, take(rows, places, 0, mode="clip")), found)
        places = places + reshape(taken, -1)
    return found


@on_operands_gpu
def reduceat(ufunc: Any, a: Any, indices: Any, axis: Any, dtype: Any, out: Any) -> Array:
    x, starts = _converted(ufunc, as_operand(a), dtype, out), asarray(indices)
    along = as_axis(axis, x.ndim)
    if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "iu"):
        raise TypeError(f"indices must be a vector of integers, not {starts.dtype} of shape {starts.shape}")
    starts = starts.astype(INT64, copy=False)
    if (lowest := int(starts.min(initial=0))) < 0:
        raise IndexError(f"index {lowest} is out of bounds: reduceat takes no negative one")
    stops = concatenate([starts[1:], full(min(starts.size, 1), x.shape[along])])
    return _result(moveaxis(_fold_runs(ufunc, moveaxis(x, along, 0), starts, stops), 0, along), out)


@on_operands_gpu
def apply_at(ufunc: Any, a: Any, indices: Any, *operands: Any) -> None:
    """Sort the updates by their place, which keeps those of one place in order."""
    x = as_target(a)
    chosen = reshape(arange(x.size), x.shape)[indices]
    given = [full((), it, result_type(x, it)) if isinstance(it, NUMBERS) else asarray(it) for it in operands]
    kinds = [it.dtype for it in (x, *given)]
    dtypes.check_same_kind(dtypes.ufunc_signature(getattr(np, ufunc.__name__), kinds)[-1], x.dtype)
    order = argsort(chosen, None)
    places, *values = (take(broadcast_to(it, chosen.shape), order) for it in (chosen, *given))
    rank = arange(places.size) - searchsorted(places, places)
    if ufunc.__name__ in _ASSOCIATIVE and places.size:
        starts = flatnonzero(rank == 0)
        working = result_type(*kinds)
        if ufunc.__name__ == "multiply" and working.kind not in "biu":
            working = result_type(working, FLOAT64)  # the factors may overflow without their target
        rows = _converted(ufunc, values[0].astype(working), None)
        folded = _fold_runs(ufunc, rows, starts, concatenate([starts[1:], full(1, places.size)]))
        put(x, places[starts], ufunc(take(x, places[starts]), folded))
        return
    for turn in range(int(rank.max(initial=-1)) + 1):
        now = flatnonzero(rank == turn)
        put(x, places[now], ufunc(take(x, places[now]), *(it[now] for it in values)))
