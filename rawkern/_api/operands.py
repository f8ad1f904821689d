"""Checking what a function was given."""

import functools
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._array import Array
from rawkern._core.spec import ArraySpec
from rawkern._scalar.program import tracing
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, as_tracer

NUMBERS = int | float | complex | np.generic


def as_operand(x: Any) -> Array:
    """An Array, or another library's device array wrapped as one. Host data is refused.

    Inside a fused function it may be a tracer, which views and `call` take too.
    """
    if isinstance(x, Array):
        return x
    if isinstance(x, Traced):
        if not x.trace.takes_arrays:
            x.refuse("a function of whole arrays")
        if x.trace is not tracing():
            raise TraceError("a traced value is valid only inside its fused function")
        return as_tracer(x.trace, x)  # type: ignore[return-value]
    if exchange.is_on_device(x):
        return exchange.wrap(x)
    given = f"a NumPy array of shape {x.shape}" if isinstance(x, np.ndarray) else type(x).__name__
    raise TypeError(f"an operand must be on the device, not {given}: upload it with rk.asarray")


def as_out(out: Any) -> Array | None:
    """`out` as an Array that is safe to write, or None."""
    if out is None:
        return None
    (target,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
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
