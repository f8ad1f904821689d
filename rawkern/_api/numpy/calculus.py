"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import as_arrays, asarray, empty_like
from rawkern._api.numpy.elementwise import in_c_order, result_type, where
from rawkern._api.numpy.gathers import take
from rawkern._api.numpy.rearranging import diff
from rawkern._api.numpy.sorting import argsort
from rawkern._api.numpy.views import at_least, moveaxis, part_along, reshape
from rawkern._api.operands import as_operand, as_weak_operand
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64
from rawkern._core.spec import as_axes, as_axis
from rawkern._dispatch import call
from rawkern._graph.trace import is_differentiated, tracing
from rawkern._ops.index import INTERPOLATE
from rawkern.typing import ArrayLike, Axes, Operand, Real


@on_operands_gpu
def ediff1d(ary: Operand, to_end: Operand | None = None, to_begin: Operand | None = None) -> Array:
    """Subtract each element of the flattened `ary` from the next, between any `to_begin` and `to_end`."""
    x = reshape(as_operand(ary), -1)
    parts = [it for it in (to_begin, x[1:] - x[:-1], to_end) if it is not None]
    return concatenate(as_arrays(parts), None, dtype=x.dtype)


_slope = scalar_function(lambda before, after, run: (after - before) / run)


@scalar_function
def _parabolas_slope(f0: Any, f1: Any, f2: Any, first: Any, second: Any, at: int) -> Any:
    """At an end of three points, which are `first` and `second` apart, the slope of their parabola."""
    left, right = (f1 - f0) / first, (f2 - f1) / second
    bend = (right - left) / (first + second)
    return right + bend * second if at else left - bend * first


@scalar_function
def _middle_slope(f0: Any, f1: Any, f2: Any, first: Any, second: Any, all_equal: Any) -> Any:
    """The same at the middle point. If all the steps are equal it takes no part, even if it is NaN."""
    weighted = (f1 - f0) / first * second + (f2 - f1) / second * first
    return pick(all_equal, f2 - f0, weighted) / (first + second)


def _derivative(f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the first axis. `spacing` is one step, or the coordinates."""
    if len(f) <= edge_order:
        raise ValueError(f"a gradient needs {edge_order + 1} elements along an axis, not {len(f)}")
    is_even = not getattr(spacing, "ndim", 0)
    if not is_even and spacing.shape != (len(f),):
        raise ValueError(f"the coordinates must be a vector of {len(f)}, not of shape {spacing.shape}")
    spacing = spacing * 1.0  # as sums and differences of integers may wrap around
    steps = spacing if is_even else at_least(diff(spacing), f.ndim, f.ndim - 1)

    def gaps(start: int, count: int) -> Any:
        return steps if is_even else steps[start : start + count]

    def triples(start: int, count: int) -> tuple[Any, ...]:
        points = (f[start + k : start + k + count] for k in range(3))
        return *points, gaps(start, count), gaps(start + 1, count)

    # Each piece goes straight to its place, but a fused function cannot store in a part of an array.
    found = None if tracing() else empty_like(f)
    first, middle, last = (None,) * 3 if found is None else (found[:1], found[1:-1], found[-1:])
    if is_even:
        middle = _slope(f[:-2], f[2:], 2.0 * steps, out=middle)
    else:
        # The short formula would hide how the slope depends on the middle coordinate.
        all_equal = not is_differentiated(steps) and (steps == steps[0]).all()
        middle = _middle_slope(*triples(0, len(f) - 2), all_equal, out=middle)
    if edge_order == 2:
        first = _parabolas_slope(*triples(0, 1), at=0, out=first)
        last = _parabolas_slope(*triples(len(f) - 3, 1), at=2, out=last)
    else:
        first = _slope(f[:1], f[1:2], gaps(0, 1), out=first)
        last = _slope(f[-2:-1], f[-1:], gaps(len(f) - 2, 1), out=last)
    return concatenate([first, middle, last], dtype=f.dtype) if found is None else found


@on_operands_gpu
def gradient(f: Operand, *varargs: Operand, axis: Axes = None, edge_order: Literal[1, 2] = 1) -> Any:
    """Estimate derivatives by central differences. Several axes give a tuple.

    Args:
        f: the samples.
        varargs: one step for all axes or, for each, a step or the coordinates.
        axis: one axis, several, or None for all.
        edge_order: the accuracy of the one-sided differences at the ends.
    """
    x = as_operand(f)
    axes, spacings = as_axes(axis, x.ndim), [as_weak_operand(it) for it in varargs or [1.0]]
    if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0):
        spacings *= len(axes)
    if len(spacings) != len(axes) or x.dtype == BOOL:
        raise TypeError(f"gradient takes numbers, and a spacing for all of {len(axes)} axes or one for each")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    x = x.astype(result_type(x, 1.0), copy=False)
    found = [
        in_c_order(moveaxis(_derivative(moveaxis(x, along, 0), spacing, edge_order), 0, along))
        for along, spacing in zip(axes, spacings, strict=True)
    ]
    return found[0] if len(found) == 1 else tuple(found)


_trapezia = scalar_function(lambda left, right, width: width * (right + left) / 2.0)


@on_operands_gpu
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    """Integrate `y` along `axis` by the trapezoidal rule, over the coordinates `x` or in steps of `dx`."""
    heights, widths = as_operand(y), dx
    along = as_axis(axis, heights.ndim)
    if x is not None:
        places = as_operand(x)
        is_vector = places.ndim == 1
        widths = (
            at_least(diff(places), heights.ndim, heights.ndim - 1 - along)
            if is_vector
            else diff(places, axis=axis)
        )
    return _trapezia(
        part_along(heights, along, slice(-1)), part_along(heights, along, slice(1, None)), widths
    ).sum(axis)


@on_operands_gpu
def interp(
    x: Operand,
    xp: ArrayLike,
    fp: ArrayLike,
    left: Operand | None = None,
    right: Operand | None = None,
    period: Real | None = None,
) -> Array:
    """Interpolate linearly between points, in float64 or complex128.

    Args:
        x: where to do so.
        xp, fp: the points' rising coordinates, and their values.
        left, right: the results outside them, by default the first and the last value.
        period: makes the coordinates periodic, and then they need not rise.
    """
    at, places, values = as_operand(x), asarray(xp), asarray(fp)
    dtypes.refuse_complex("the coordinates of interp", [at.dtype, places.dtype])
    if places.ndim != 1 or places.shape != values.shape or not places.size:
        raise ValueError(
            f"xp and fp must be vectors of one length, and not empty: {places.shape} and {values.shape}"
        )
    places = places.astype(FLOAT64, copy=False)
    values = values.astype(result_type(values, FLOAT64), copy=False)
    if period is not None:
        if period == 0:
            raise ValueError("the period cannot be 0")
        length, left, right = abs(float(period)), None, None
        at, order = at.astype(FLOAT64, copy=False) % length, argsort(places % length)
        places, values = (take(it, order, mode="clip") for it in (places % length, values))
        places = concatenate([places[-1:] - length, places, places[:1] + length])
        values = concatenate([values[-1:], values, values[:1]])
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    found, *imaginary = (call(INTERPOLATE, (at, places, part)) for part in parts)
    found = joined(found, *imaginary) if imaginary else found
    found = found if left is None else where(at < places[0], left, found)
    return in_c_order(found if right is None else where(at > places[-1], right, found))


@scalar_function
def _correction(before: Any, after: Any, low: Any, period: Any, least: Any) -> Any:
    """The multiple of the period that brings a step between `low` and `low + period`."""
    step = after - before
    wrapped = (step - low) % period + low
    wrapped = pick((wrapped == low) & (step > 0) & np.equal(low + period, -low), -low, wrapped)
    return pick(abs(step) < least, 0, wrapped - step)


def unwrap(p: Operand, discont: Real | None = None, axis: int = -1, *, period: Real = 2 * math.pi) -> Array:
    """Add multiples of `period` to `p` along `axis`, to undo each jump of `discont` or half a period."""
    x = as_operand(p)
    along, dtype = as_axis(axis, x.ndim), result_type(x, period)
    low = -(period // 2 if dtype.kind in "iu" else period / 2)
    first, before, after = (part_along(x, along, it) for it in (slice(1), slice(-1), slice(1, None)))
    shifts = _correction(before, after, low, period, period / 2 if discont is None else discont).cumsum(along)
    return concatenate([first, (after + shifts).astype(dtype, copy=False)], along, dtype=dtype)
