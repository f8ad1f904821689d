"""Drawing from a generator's state, which holds Philox's key and counter on the current device."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from rawkern._api.numpy import creation
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.random.parameters import (
    draw_shape,
    float_dtype,
    has_marker,
    is_number,
    real,
    shapes_of,
    uploaded,
    whole,
)
from rawkern._api.operands import is_device_array
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT64, INTEGERS, UINT64, DType
from rawkern._core.spec import Shape, array_spec
from rawkern._dispatch import call
from rawkern._ops.random import DRAW, SAMPLE
from rawkern._plan.builder import cdiv
from rawkern._runtime.ordering import is_capturing
from rawkern._scalar import distributions, laws
from rawkern._scalar.graph import to_word
from rawkern._scalar.sampling import Law, marker


def fill(state: Array, formula: distributions.Formula, shape: Shape, dtype: DType, *scalars: Any) -> Array:
    """Draw by a formula that takes numbers alone, and never rejects."""
    scalar_dtype = dtypes.compute_dtype(dtype) if dtypes.is_float(dtype) else UINT64
    width = len(distributions.draw_graph(formula, dtype, scalar_dtype, len(scalars)).outputs)
    words = [*(to_word(scalar, scalar_dtype) for scalar in scalars), cdiv(math.prod(shape), width)]
    like = array_spec(shape, dtype, device=state._spec.device)
    return call(DRAW, (state,), formula, like, scalar_dtype, len(scalars), words=words)


def sample(state: Array, law: Law, size: Any, dtype: Any, *parameters: Any) -> Array:
    """Draw from a law, with parameters that are numbers, lists or device arrays."""
    dtype = float_dtype(dtype) if law.dtype == FLOAT64 else dtype
    given = {
        name: whole(value, name) if rule.dtype == INT64 else _in_float64(real(value))
        for (name, rule), value in zip(law.parameters.items(), parameters, strict=True)
    }
    shape = draw_shape(size, *shapes_of(*given.values()))
    _check_on_host(law, given)
    words = [to_word(it, law.parameters[name].dtype) for name, it in given.items() if is_number(it)]
    arrays = [uploaded(it) for it in given.values() if not is_number(it)]
    like = array_spec(shape, dtype, device=state._spec.device)
    are_arrays = tuple(not is_number(it) for it in given.values())
    return call(SAMPLE, (state, *arrays), law, like, are_arrays, words=[*words, like.size])


def _in_float64(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.astype(FLOAT64)
    return float(value) if is_number(value) else value


def _check_on_host(law: Law, given: dict[str, Any]) -> None:
    """Apply the rules that need no device array. As in NumPy, a law of floats takes NaN and gives NaN."""
    for text, holds, names in law.rules:
        values = [given[name] for name in names]
        if any(isinstance(it, Array) for it in values):
            continue
        if not all(map(is_number, values)) or holds(*values) is not True:
            with np.errstate(all="ignore"):
                is_fine = holds(*values)
            for value in values if law.dtype == FLOAT64 else ():
                is_fine = is_fine | np.isnan(value)
            if not np.all(is_fine):
                at = np.argmin(is_fine)
                shown = (
                    f"{name} = {np.broadcast_to(given[name], np.shape(is_fine)).flat[at]}" for name in names
                )
                raise ValueError(f"{law.formula.__name__} needs {text}, and has {', '.join(shown)}")


@Fused
def _shifted(z: Any, loc: Any, scale: Any) -> Any:
    return (loc + scale * z).astype(z.dtype)


def normal(state: Array, loc: Any, scale: Any, size: Any, dtype: Any) -> Array:
    loc, scale = real(loc), real(scale)
    shape, dtype = draw_shape(size, *shapes_of(loc, scale)), float_dtype(dtype)
    if scale < 0 if is_number(scale) else isinstance(scale, np.ndarray) and (scale < 0).any():
        raise ValueError(f"scale must not be negative, and is {scale}")
    if is_number(loc) and is_number(scale):
        return fill(state, distributions.normal, shape, dtype, float(loc), float(scale))
    loc, scale = uploaded(loc), uploaded(scale)
    return _shifted(normal(state, 0.0, 1.0, shape, dtype), loc, scale)


@Fused
def _stretched(u: Any, low: Any, high: Any) -> Any:
    """Spread uniform values between bounds, whose distance may not fit their own type."""
    bounds = result_type(low, high)
    if not dtypes.is_float(bounds):
        low, high = (creation.asarray(it, result_type(bounds, u)) for it in (low, high))
    elif bounds != dtypes.FLOAT16 and all(dtypes.is_float(getattr(it, "dtype", BOOL)) for it in (low, high)):
        # Halving huge bounds is exact, and changes no other draw. float16's distance is held in float32.
        limit = float(ml_dtypes.finfo(bounds).max) / 2
        is_huge = np.logical_or(abs(low) > limit, abs(high) > limit)
        low, high = (np.where(is_huge, it / 2, it) for it in (low, high))
        values = low + (high - low) * u
        return np.where(is_huge, 2 * values, values).astype(u.dtype)
    return (low + (high - low) * u).astype(u.dtype)


def uniform(state: Array, low: Any, high: Any, size: Any, dtype: Any) -> Array:
    low, high = real(low), real(high)
    shape, dtype = draw_shape(size, *shapes_of(low, high)), float_dtype(dtype)
    if not (is_number(low) and is_number(high)):
        is_on_host = not (isinstance(low, Array) or isinstance(high, Array))
        if is_on_host and not np.all(np.isfinite(low) & np.isfinite(high) & (low <= high)):
            raise ValueError(f"uniform needs finite bounds with low <= high, not {low} and {high}")
        low, high = uploaded(low), uploaded(high)
        return _stretched(uniform(state, 0.0, 1.0, shape, dtype), low, high)
    low, high = float(low), float(high)
    largest = float(ml_dtypes.finfo(dtype).max)
    if not (
        -largest <= low <= high <= largest and high - low <= float(np.finfo(dtypes.compute_dtype(dtype)).max)
    ):
        raise ValueError(f"uniform needs low <= high, with a range that {dtype} holds, not {low} and {high}")
    last = dtype.type(high)
    if float(last) >= high > low:
        last = np.nextafter(last, dtype.type(-math.inf))
    return fill(state, distributions.uniform, shape, dtype, low, high - low, float(last))


def _bound(value: Any, name: str) -> Any:
    """A bound of `integers`. An integer in a 0-d array is read where the host can, and so is a number."""
    is_readable = isinstance(value, np.ndarray) or (is_device_array(value) and not is_capturing())
    is_scalar = not value.shape if is_readable else hasattr(value, "__index__") and not is_device_array(value)
    return value.__index__() if is_scalar else whole(value, name)


def integers(state: Array, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool = False) -> Array:
    dtype = dtypes.as_dtype(dtype)
    if dtype not in (BOOL, *INTEGERS):
        raise TypeError(f"integers needs an integer or bool dtype, not {dtype}")
    low, high = (0, _bound(low, "high")) if high is None else (_bound(low, "low"), _bound(high, "high"))
    least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (isinstance(low, int) and isinstance(high, int)):
        return _between_arrays(state, low, high, int(not endpoint), (least, most), size, dtype)
    shape, count = draw_shape(size), high - low + bool(endpoint)
    if count < 1 or low < least or low + count - 1 > most:
        raise ValueError(f"the integers from {low} to {high} are none, or do not all fit {dtype}")
    if count <= 2**32:
        return fill(state, distributions.narrow_integers, shape, dtype, low % 2**64, count)
    return fill(state, distributions.wide_integers, shape, dtype, low % 2**64, count % 2**32, count >> 32)


def _between_arrays(
    state: Array, low: Any, high: Any, gap: int, limits: tuple[int, int], size: Any, dtype: DType
) -> Array:
    """Integers from `low` to `high - gap`, inclusive."""
    if any(isinstance(it, Array) and it.dtype == UINT64 for it in (low, high)):
        raise TypeError("bounds that are arrays must be of a type that int64 holds, not uint64")
    if is_number(high):  # 2**63 itself is no int64
        high, gap = high - gap, 0
    bounds = [it.tolist() if isinstance(it, np.ndarray) else it for it in (low, high)]
    drawn = dtype if has_marker(dtype) else INT64
    values = sample(state, laws.integers, size, drawn, *bounds, gap, limits[0], min(limits[1], 2**63 - 1))
    if drawn != dtype and any(isinstance(it, Array) for it in bounds) and (values == marker(INT64)).any():
        raise ValueError(f"some of the ranges are empty, or do not fit {dtype}")
    return values.astype(dtype, copy=False)
