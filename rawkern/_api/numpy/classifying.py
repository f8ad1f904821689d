"""Telling kinds of numbers apart: real ones, infinities and NaN."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from rawkern._api.numpy.complex_parts import by_parts
from rawkern._api.numpy.creation import zeros_like
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.operands import as_operand, as_target, holds_device_array
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64
from rawkern._graph.numbers import NUMBERS
from rawkern.typing import ArrayLike, DeviceArray, DTypeLike, Operand, Real


def iscomplexobj(x: ArrayLike) -> bool:
    """Say whether the dtype of `x`, which may be host data, is complex."""
    if holds_device_array(x):
        return any(map(iscomplexobj, x))  # type: ignore[arg-type]
    return (x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype).kind == "c"


def isrealobj(x: ArrayLike) -> bool:
    """Say whether the dtype of `x`, which may be host data, is not complex."""
    return not iscomplexobj(x)


def iscomplex(x: Operand) -> Array:
    """Say for each element of `x` whether it has an imaginary part."""
    z = as_operand(x)
    return z.imag != 0 if z.dtype.kind == "c" else zeros_like(z, BOOL, "C")


def isreal(x: Operand) -> Array:
    """Say for each element of `x` whether its imaginary part is 0."""
    return ~iscomplex(x)


def real_if_close(a: Operand, tol: float = 100) -> Array:
    """Return the real part of `a` if every imaginary one is under `tol`, in epsilons if over 1. It waits."""
    z = as_operand(a)
    if z.dtype.kind != "c":
        return z
    limit = tol * float(np.finfo(z.dtype).eps) if tol > 1 else tol
    return z.real if (abs(z.imag) < limit).all() else z


def _is_infinity(x: Any, infinity: float, out: Any) -> Array:
    values = as_operand(x)
    dtypes.refuse_complex("the sign of an infinity", [values.dtype])
    return np.equal(values, infinity, out=out)


def isposinf(x: Operand, out: DeviceArray | None = None) -> Array:
    """Say for each element of `x` whether it is +inf, in any `out`."""
    return _is_infinity(x, np.inf, out)


def isneginf(x: Operand, out: DeviceArray | None = None) -> Array:
    """Say for each element of `x` whether it is -inf, in any `out`."""
    return _is_infinity(x, -np.inf, out)


_LARGEST = {it: float(ml_dtypes.finfo(it).max) for it in dtypes.ALL if dtypes.is_float(it)}


@scalar_function
def _replace_specials(x: Any, nan: Any, high: Any, low: Any) -> Any:
    def replaced(part: Any) -> Any:
        return pick(np.isnan(part), nan, pick(np.isinf(part), pick(part > 0, high, low), part)).astype(
            part.dtype
        )

    return by_parts(replaced, x)


@scalar_function
def _make_finite(x: Any) -> Any:
    """The usual replacements, as constants, which cost the host nothing."""
    largest = _LARGEST[x.dtype]
    return pick(np.isnan(x), 0, pick(np.isinf(x), pick(x > 0, x.dtype.type(largest), -largest), x)).astype(
        x.dtype
    )


def nan_to_num(
    x: Operand, copy: bool = True, nan: Real = 0.0, posinf: Real | None = None, neginf: Real | None = None
) -> Array:
    """Replace each NaN and infinity by a number.

    Args:
        x: the array.
        copy: False changes `x` in place.
        nan: the number for NaN.
        posinf, neginf: those for the infinities, by default the dtype's largest and lowest.
    """
    z = as_operand(x) if copy or isinstance(x, NUMBERS) else as_target(x)
    real = dtypes.part_of(z.dtype)
    if not dtypes.is_float(real):
        return z.copy("K") if copy else z
    largest = _LARGEST[real]
    given = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    is_zero = not isinstance(nan, Array) and repr(nan) == "0.0"  # and not -0.0
    if is_zero and posinf is neginf is None and real is z.dtype:  # the usual call
        return _make_finite(z, out=None if copy else z)
    numbers = [real.type(it) if isinstance(it, int | float) else it for it in given]
    return _replace_specials(z, *numbers, out=None if copy else z)


def promote_types(type1: DTypeLike, type2: DTypeLike, /) -> dtypes.DType:
    """Return the dtype to which `type1` and `type2` promote. See `rk.result_type`."""
    return result_type(np.dtype(type1), np.dtype(type2))


def common_type(*arrays: DeviceArray) -> type:
    """Return the floating-point or complex scalar type that holds all `arrays`. Integers need float64."""
    if any(it.dtype == BOOL for it in arrays):
        raise TypeError("common_type takes numbers, and not booleans")
    return result_type(*(FLOAT64 if it.dtype.kind in "iu" else it.dtype for it in arrays)).type
