"""Random orders and choices, by sorting random keys."""

from __future__ import annotations

import math
import operator
from collections.abc import MutableSequence
from typing import Any

import ml_dtypes
import numpy as np

from rawkern._api.numpy.creation import empty, ones
from rawkern._api.numpy.gathers import put, take, take_along_axis
from rawkern._api.numpy.random.draws import fill, integers, sample
from rawkern._api.numpy.random.parameters import draw_shape, has_marker, marked, read, real, uploaded
from rawkern._api.numpy.searching import searchsorted
from rawkern._api.numpy.sorting import argsort, topk
from rawkern._api.operands import as_out, is_device_array, stored_in
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from rawkern._core.spec import Shape, as_axis
from rawkern._scalar import distributions, laws

# From this many items on, a small sample without replacement is drawn with no key for each item.
_LARGE_POPULATION = 2**16

_marked = Fused(marked)


def _keys(state: Array, shape: Shape) -> Array:
    """With 64 bits each, two keys are too seldom equal to favour any order."""
    return fill(state, distributions.bits, shape, UINT64)


def permutation(state: Array, x: Any, axis: int) -> Array:
    if isinstance(x, int | np.integer):
        return argsort(_keys(state, (max(int(x), 0),)))
    items = uploaded(read(x))
    axis = as_axis(axis, items.ndim)
    return take(items, permutation(state, items.shape[axis], 0), axis, mode="clip")


def shuffle(state: Array, x: Any, axis: int) -> None:
    if isinstance(x, MutableSequence):
        if axis:
            raise NotImplementedError("a list can be shuffled along axis 0 alone")
        before = list(x)
        for at, source in enumerate(permutation(state, len(x), 0).tolist()):
            x[at] = before[source]
        return
    if isinstance(x, np.ndarray) or not is_device_array(x) or not x.shape:
        raise TypeError(f"shuffle takes a list, or a device array that has an axis, not {x!r}")
    target = as_out(x)
    stored_in(target, permutation(state, target, axis))


def permuted(state: Array, x: Any, axis: int | None, out: Any) -> Array:
    items, target = uploaded(read(x)), as_out(out)
    if target is not None and target.shape != items.shape:
        raise ValueError(f"out must have the shape of x, {items.shape}, not {target.shape}")
    if axis is None:
        return stored_in(target, permutation(state, items.reshape(-1), 0).reshape(items.shape))
    axis = as_axis(axis, items.ndim)
    order = argsort(_keys(state, items.shape), axis)
    return stored_in(target, take_along_axis(items, order, axis, mode="clip"))


def _distinct(state: Array, population: int, count: int) -> Array:
    """Draw `count` different integers below `population`, in a random order."""
    if population < _LARGE_POPULATION or count > population // 16:
        return topk(_keys(state, (population,)), count)[1]
    # Draw with replacement, and skip the repeats. The chance that the spare draws run out is under 1e-40.
    drawn = integers(state, population, None, count + count // 4 + 64, INT64)
    order = argsort(drawn)  # it is stable, so the first of equal draws stays first
    ascending, is_first = take(drawn, order, mode="clip"), ones(drawn.shape, BOOL)
    put(is_first, order[1:], ascending[1:] != ascending[:-1], mode="clip")
    return take(drawn, argsort(is_first, descending=True)[:count], mode="clip")


def slack(dtype: DType) -> float:
    """How far from 1 a sum of probabilities may be, as in NumPy: the root of their dtype's precision."""
    return math.sqrt(ml_dtypes.finfo(dtype if dtypes.is_float(dtype) else FLOAT64).eps)


def _are_chances(p: Any, needed: int) -> Any:
    """Whether they are probabilities, and enough of them are not 0. This runs on the host too."""
    return (p >= 0).all() & (abs(p.astype(FLOAT64).sum() - 1) <= slack(p.dtype)) & ((p > 0).sum() >= needed)


_check_chances = Fused(_are_chances)
# Integers add up exactly, so an item whose chance is 0 gets no share at all.
_shares = Fused(lambda p: np.rint(p.astype(FLOAT64) * 2.0**62).astype(INT64))
_logarithms = Fused(lambda p: np.log(p.astype(FLOAT64)))


def _weighted(state: Array, p: Array, count: int, replace: bool) -> Array:
    if replace:
        ends = _shares(p).cumsum()
        return searchsorted(ends, integers(state, ends[-1:], None, count, INT64), "right")
    # With Gumbel's noise on the logarithms, the largest come in the order of successive draws.
    return topk(sample(state, laws.gumbel, None, FLOAT64, _logarithms(p), 1.0), count)[1]


def choice(state: Array, a: Any, size: Any, replace: bool, p: Any, axis: int) -> Array:
    if isinstance(a, float | np.floating):
        raise ValueError(f"a must be an array, a list or an integer, not {a!r}")
    items = None if isinstance(a, int | np.integer) else read(a)
    if items is None or not items.ndim:
        items, population = None, operator.index(a)
    else:
        axis = as_axis(axis, items.ndim)
        population = items.shape[axis]
    shape = draw_shape(size)
    count = math.prod(shape)
    if count and population < 1:
        raise ValueError(f"there is nothing to choose from: a has {population} items")
    if count > max(population, 0) and not replace:
        raise ValueError(f"{count} of {population} items cannot be chosen with replace=False")

    is_valid = None
    if p is not None:
        p, needed = real(p), 0 if replace else count
        if getattr(p, "shape", ()) != (population,):
            raise ValueError(f"p must have shape {(population,)}, not {getattr(p, 'shape', ())}")
        is_valid = _check_chances(p, needed) if isinstance(p, Array) else _are_chances(p, needed)
        if not isinstance(p, Array) or not (items is None or has_marker(items.dtype)):
            if not is_valid:
                enough = "" if replace else f", with at least {count} that are not 0"
                raise ValueError(f"p must be probabilities that are not negative and sum to 1{enough}")
            is_valid = None

    items, p = uploaded(items), uploaded(p)
    if not count:
        chosen = empty(0, INT64)
    elif p is not None:
        chosen = _weighted(state, p, count, replace)
    else:
        chosen = (
            integers(state, population, None, count, INT64)
            if replace
            else _distinct(state, population, count)
        )
    chosen = chosen.reshape(shape)
    if items is not None:
        chosen = take(items, chosen, axis, mode="clip")
    return chosen if is_valid is None else _marked(chosen, is_valid)
