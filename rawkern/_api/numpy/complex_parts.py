"""The parts of complex numbers. Most kernels do not know the type, and work on real views of the two."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.numpy.elementwise import c_or_f
from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._api.transforms.operation import Operation
from rawkern._array import Array
from rawkern._core.spec import check_out_shape
from rawkern._dispatch import view
from rawkern._ops.elementwise import AS_ARRAY, COMPLEX
from rawkern._ops.views import PART
from rawkern._scalar.term import Pair
from rawkern._scalar.tracer import Tracer
from rawkern.typing import DeviceArray

_zero = Fused(lambda x: np.where(True, x.dtype.type(0), x).copy(c_or_f(x)))
_angle = Fused(lambda z: np.arctan2(imag(z), real(z).astype(float) if z.dtype == bool else real(z)))
joined, _copy = Operation(COMPLEX), Operation(AS_ARRAY)


def is_complex(*arrays: Array) -> bool:
    return any(x.dtype.kind == "c" for x in arrays)


def real(val: DeviceArray, /) -> Array:
    """Return the real part of the array `val`, as a view."""
    z = as_operand(val)
    return view(PART, z, 0) if is_complex(z) else z


def imag(val: DeviceArray, /) -> Array:
    """Return the imaginary part of the array `val`: a view or, for a real array, new zeros."""
    z = as_operand(val)
    return view(PART, z, 1) if is_complex(z) else _zero(z)


def angle(z: DeviceArray, deg: bool = False) -> Array:
    """Compute each element's angle from the positive real axis, from -pi to pi.

    Args:
        z: a complex or real array.
        deg: give degrees instead of radians.
    """
    radians = _angle(as_operand(z))
    return np.rad2deg(radians) if deg else radians


def exactly(fused: Fused, *arguments: Any, out: Array | None) -> Array:
    """Call a fused function, and copy its result to any `out`, which must have the same shape."""
    result = fused(*arguments)
    if out is None:
        return result
    check_out_shape(out.shape, result.shape)
    return _copy(result, out=out)


def parts_of(x: Any) -> list[Any]:
    """A real array or traced element alone, or the two parts of a complex one."""
    if isinstance(x, Tracer):
        return [Tracer(x.trace, term, x.shape) for term in x.terms]
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def by_parts(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply a real function to real numbers, or to each part of complex ones."""
    parts = list(map(function, parts_of(x)))
    if isinstance(x, Tracer) and parts[1:]:
        return Tracer(x.trace, Pair(parts[0].term, parts[1].term), parts[0].shape)
    return joined(*parts) if parts[1:] else parts[0]
