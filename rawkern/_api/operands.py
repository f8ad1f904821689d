"""Checking what a function was given."""

import functools
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._array import Array
from rawkern._core.spec import ArraySpec, Shape
from rawkern._dispatch import call
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import Tracer, refuse_store, tracing
from rawkern._ops.elementwise import AS_ARRAY, COPY
from rawkern._scalar.program import run_traced
from rawkern._scalar.tracer import Traced

_NEVER_ARRAYS = frozenset({bool, int, float, str, tuple, list, dict, type(None)})


def is_device_array(value: Any) -> bool:
    """Whether it is an Array, or another library's array in GPU memory."""
    if isinstance(value, Array):
        return True
    return (
        type(value) not in _NEVER_ARRAYS
        and not isinstance(value, Traced | type)
        and exchange.is_on_device(value)
    )


def as_operand(x: Any) -> Array:
    """An Array, or another library's device array wrapped as one. Host data is refused."""
    if isinstance(x, Array):
        return x
    if isinstance(x, Traced):
        x.refuse("a function of whole arrays")
    trace = tracing()
    if exchange.is_on_device(x):
        wrapped = exchange.wrap(x)
        is_copied = trace and trace.copies_foreign
        return run_traced(None, call, (COPY, [wrapped], wrapped.dtype, "K"), {}) if is_copied else wrapped
    if trace and isinstance(x, NUMBERS):  # a fused function's number arguments serve as 0-d arrays
        return trace.apply(AS_ARRAY, (x,))
    given = f"a NumPy array of shape {x.shape}" if isinstance(x, np.ndarray) else x.__class__.__name__
    raise TypeError(f"an operand must be on the device, not {given}: upload it with rk.asarray")


def shape_of(x: Any) -> Shape:
    """Return the shape of a device array, a number or host data, without moving it."""
    return np.shape(x)


def as_out(out: Any) -> Array | None:
    """`out` as an Array that is safe to write, or None."""
    if out is None:
        return None
    (target,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if type(target) is not Tracer:
        refuse_store()
    array = as_operand(target)
    check_writeable(array._spec)
    return array


@functools.lru_cache(maxsize=1024)
def check_writeable(spec: ArraySpec) -> None:
    if not spec.writeable:
        raise ValueError(
            f"the output array of shape {spec.shape} is read-only, as a broadcast view is: copy it first"
        )
    # Interleaved axes may still be disjoint, but more elements than places never are.
    steps = sorted((abs(stride), extent) for stride, extent in zip(spec.strides, spec.shape, strict=True))
    elements = places = 1
    for stride, extent in steps:
        elements, places = elements * extent, places + stride * (extent - 1)
        if spec.size and elements > places:
            raise ValueError(f"the output array of shape {spec.shape} holds one element in several places")
