"""Arrays as text, in NumPy's style and under its print options."""

import numpy as np

from rawkern._api.interop.transfer import NO_HOST_READ, asnumpy
from rawkern._api.operands import as_operand
from rawkern._array import Array, restride
from rawkern._core.dtypes import BFLOAT16, BOOL, COMPLEX128, FLOAT64, INT64
from rawkern._graph.trace import Tracer, flush_trace, tracing, unchecked
from rawkern.typing import DeviceArray


def _shown(x: Array) -> tuple[np.ndarray, bool]:
    """Download only the elements that get printed, and say whether they are just the edges."""
    options = np.get_printoptions()
    summarised, edge = x.size > options["threshold"], options["edgeitems"] + 1
    shape: list[int] = []
    strides: list[int] = []
    for extent, stride in zip(x.shape, x._spec.strides, strict=True):
        long = summarised and extent > 2 * edge
        shape += [2, edge] if long else [extent]
        strides += [(extent - edge) * stride, stride] if long else [stride]
    flush_trace(NO_HOST_READ, waits=True)
    host = unchecked(asnumpy, restride(x, tuple(shape), tuple(strides)))  # text carries no gradient
    host = host.reshape([min(extent, 2 * edge) if summarised else extent for extent in x.shape])
    return host.astype(np.float32) if x.dtype == BFLOAT16 else host, summarised


def _placeholder(x: Array) -> str:
    """What prints for an array that the host cannot wait for, as in a strict function. Otherwise ""."""
    trace = tracing()
    if trace and trace.runner and not trace.strict and (type(x) is not Tracer or x._trace is trace):
        trace.flush(waits=True)
    elif trace or type(x) is Tracer:
        return f"Array(traced, shape={x.shape}, dtype={x.dtype})"
    return ""


def to_repr(x: Array) -> str:
    if text := _placeholder(x):
        return text
    host, summarised = _shown(x)
    body = np.array2string(
        host, separator=", ", prefix="Array(", suffix=")", threshold=0 if summarised else None
    )
    notes = [f"shape={x.shape}"] * (summarised or (x.size == 0 and x.ndim > 1))
    notes += [f"dtype={x.dtype}"] * (x.size == 0 or x.dtype not in (BOOL, INT64, FLOAT64, COMPLEX128))
    return f"Array({', '.join([body, *notes])})"


def array_repr(
    arr: DeviceArray,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """Return the `repr` of `arr`, with the options `max_line_width`, `precision` and `suppress_small`."""
    with np.printoptions(precision, linewidth=max_line_width, suppress=suppress_small):
        return to_repr(as_operand(arr))


def array_str(
    a: DeviceArray,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """Return the `str` of `a`. See `rk.array_repr`."""
    with np.printoptions(precision, linewidth=max_line_width, suppress=suppress_small):
        return to_str(as_operand(a))


def array2string(a: DeviceArray, *args: object, **kwargs: object) -> str:
    """Download `a`, and format it by NumPy's function, with its `args` and `kwargs`."""
    return np.array2string(asnumpy(a), *args, **kwargs)  # type: ignore[arg-type]


def to_str(x: Array) -> str:
    if text := _placeholder(x):
        return text
    host, summarised = _shown(x)
    return np.array2string(host, threshold=0) if summarised else str(host)
