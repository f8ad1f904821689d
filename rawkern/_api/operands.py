"""Checking what a function was given."""

import functools
import sys
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._array import Array
from rawkern._core.dtypes import check_same_kind
from rawkern._core.spec import ArraySpec, Shape, check_out_shape
from rawkern._dispatch import call
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import tracing
from rawkern._ops.elementwise import AS_ARRAY, COPY
from rawkern._scalar.program import run_traced
from rawkern._scalar.tracer import Traced

LEFT_OUT: Any = vars(np)["_NoValue"]  # NumPy's default for an argument where None has a meaning
LISTS = (list, tuple, range)
_PLAIN_NUMBERS = frozenset({bool, int, float, complex})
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
    """Take a device array of any library, or make one of a list or a number. A NumPy array is refused."""
    if isinstance(x, Array):
        return x
    if isinstance(x, LISTS):
        from rawkern._api.numpy.creation import asarray  # which is built on this module

        return asarray(x)
    if isinstance(x, Traced):
        x.refuse("a function of whole arrays")
    trace = tracing()
    if exchange.is_on_device(x):
        wrapped = exchange.wrap(x)
        is_copied = trace and trace.copies_foreign
        return run_traced(None, call, (COPY, [wrapped], wrapped.dtype, "K"), {}) if is_copied else wrapped
    if trace and isinstance(x, NUMBERS):  # a fused function's number arguments serve as 0-d arrays
        return trace.apply(AS_ARRAY, (x,))
    if isinstance(x, NUMBERS) and not isinstance(x, str):
        from rawkern._api.numpy.creation import full

        return full((), x)
    if isinstance(x, np.ndarray):
        given, advice = f"a NumPy array of shape {x.shape}", f"upload it with rk.asarray{dask_advice()}"
    elif hasattr(type(x), "__dask_graph__"):
        given, advice = "a Dask collection", "call NumPy's function, or this one in map_blocks"
    elif hasattr(type(x), "__array__"):
        given, advice = x.__class__.__name__, "upload it with rk.asarray"
    else:
        raise TypeError(f"an operand must be an array on the device, not {x.__class__.__name__}")
    raise TypeError(f"an operand must be on the device, not {given}: {advice}")


def as_weak_operand(x: Any) -> Any:
    """`as_operand`, but a number stays one, so that it does not widen the arrays beside it."""
    return x if isinstance(x, NUMBERS) else as_operand(x)


def as_target(x: Any) -> Array:
    """An operand that is to be changed, and so cannot be a copy of a list or a number."""
    if isinstance(x, (*LISTS, *NUMBERS)):
        raise TypeError(
            f"only an array on the device can be changed, not {type(x).__name__}: make one with rk.asarray"
        )
    return as_operand(x)


def dask_advice() -> str:
    """What to add to an error about host data, which Dask mixes with ours until it is taught otherwise."""
    is_untaught = "dask.array" in sys.modules and "rawkern._dask" not in sys.modules
    return ". If this is a chunk of a Dask array, import rawkern.dask first" * is_untaught


def holds_device_array(value: Any) -> bool:
    """Whether it is a list or tuple with a device array in it, at any depth."""
    if not isinstance(value, list | tuple) or _PLAIN_NUMBERS.issuperset(map(type, value)):
        return False
    return any(
        not isinstance(it, NUMBERS) and (holds_device_array(it) or is_device_array(it)) for it in value
    )


def shape_of(x: Any) -> Shape:
    """Return the shape of a device array, a number or host data, without moving it."""
    if type(x) is Array:
        return x._spec.shape
    return (len(x), *shape_of(x[0])) if holds_device_array(x) else np.shape(x)


def as_out(out: Any) -> Array | None:
    """`out` as an Array that is safe to write, or None."""
    if out is None:
        return None
    (target,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if isinstance(target, np.ndarray):
        raise TypeError("out must be on the device, not a NumPy array: make it with rk.empty or rk.asarray")
    array = as_target(target)
    check_writeable(array._spec)
    return array


def stored_in(out: Any, result: Array) -> Array:
    """A finished result or, if there is an `out`, a copy of it there."""
    target = as_out(out)
    if target is None:
        return result
    check_out_shape(target.shape, result.shape)
    check_same_kind(result.dtype, target.dtype)
    target[...] = result
    return target


def check_writeable(spec: ArraySpec) -> None:
    if not spec.writeable or len(spec.shape) > 1 or 0 in spec.strides:
        _check_writeable(spec)


@functools.lru_cache(maxsize=1024)
def _check_writeable(spec: ArraySpec) -> None:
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
