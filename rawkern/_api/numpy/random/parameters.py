"""Reading and checking a distribution's parameters.

Numbers and lists are checked on the host. The kernels check device arrays, and mark the bad values.
"""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from rawkern._api.interop.transfer import read_host, refuse_masked
from rawkern._api.numpy.creation import asarray, full
from rawkern._api.operands import LISTS, as_operand, holds_device_array
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import INT32, INT64, DType
from rawkern._core.spec import Shape, as_shape, broadcast_shapes
from rawkern._runtime.ordering import is_capturing
from rawkern._scalar.sampling import marker

MAX_CAPTURED_LIST = 256


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float | np.generic)


def float_dtype(dtype: Any) -> DType:
    found = dtypes.as_dtype(dtype)
    if not dtypes.is_float(found):
        raise TypeError(f"this distribution needs a floating-point dtype, not {found}")
    return found


def read(value: Any) -> Any:
    """A list as a NumPy array, which the host can check, and anything else as an Array."""
    if isinstance(value, LISTS) and not holds_device_array(value):
        refuse_masked(value)
        host = read_host(value)
        dtypes.as_dtype(host.dtype)  # which refuses strings and objects
        return host
    return as_operand(value)


def real(value: Any) -> Any:
    """A parameter as a number, or as `read` gives it."""
    if type(value) is float or type(value) is int:
        return value
    found = value if is_number(value) or isinstance(value, complex) else read(value)
    dtypes.refuse_complex("a distribution", [dtypes.as_dtype(getattr(found, "dtype", type(found)))])
    return found


def whole(value: Any, name: str) -> Any:
    """A parameter that counts something. On the host, a float such as 1e6 will do."""
    found = real(value)
    if isinstance(found, Array):
        if found.dtype.kind not in "iub":
            raise TypeError(f"{name} must hold integers, not {found.dtype}")
        return found
    if type(found) is not int and not np.all(np.isfinite(found) & (np.floor(found) == found)):
        raise TypeError(f"{name} must be a whole number, not {found}")
    if is_number(found):
        return int(found)
    if found.size and not -(2**63) <= int(found.min()) <= int(found.max()) < 2**63:
        raise OverflowError(f"{name} must fit int64")
    return found.astype(INT64)


def uploaded(value: Any) -> Any:
    """Upload what `read` left on the host. A graph, which cannot do that, fills in a short list."""
    if not isinstance(value, np.ndarray):
        return value
    if is_capturing() and 0 < value.size <= MAX_CAPTURED_LIST:
        return asarray([full((), it) for it in value.flat]).reshape(value.shape)
    return asarray(value)


def draw_shape(size: Any, *shapes: Shape) -> Shape:
    """`size`, or else the shape that the parameters broadcast to."""
    shape = broadcast_shapes(*shapes) if size is None else as_shape(size)
    if shapes and broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"parameters of shapes {list(shapes)} do not broadcast to size {shape}")
    return shape


def shapes_of(*parameters: Any) -> list[Shape]:
    return [it.shape for it in parameters if not is_number(it)]


def has_marker(dtype: DType) -> bool:
    """Whether a dtype has a value that nobody would take for a draw. Without one, the host must check."""
    return dtype in (INT32, INT64) or dtype.kind == "c" or dtypes.is_float(dtype)


def marked(values: Any, is_valid: Any) -> Any:
    """`values`, with the marker wherever the parameters were bad. This can be traced."""
    return np.where(is_valid, values, marker(values.dtype))
