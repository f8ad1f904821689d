"""The parts of complex numbers. No kernel knows the type: each works on real views of the two parts."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused, Operation
from rawkern._array import Array, restride
from rawkern._core import dtypes
from rawkern._core.spec import check_out_shape
from rawkern._dispatch import call
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._scalar.program import refuse_out, tracing
from rawkern._scalar.term import Pair
from rawkern._scalar.tracer import Tracer

_zero = Operation("imag", lambda x: np.where(True, x.dtype.type(0), x), "")
_angle = Operation(
    "angle", lambda z: np.arctan2(imag(z), real(z).astype(float) if z.dtype == bool else real(z)), ""
)


def is_complex(*arrays: Array) -> bool:
    return any(x.dtype.kind == "c" for x in arrays)


def _part(z: Any, at: int) -> Array:
    if isinstance(z, Tracer):
        return z.viewed_as(z.terms[at], z.shape)  # type: ignore[return-value]
    doubled = tuple(2 * stride for stride in z._spec.strides)
    return restride(restride(z, z.shape, doubled, dtype=dtypes.part_of(z.dtype)), z.shape, doubled, skip=at)


def real(val: Any, /) -> Array:
    """The real part, as a view."""
    z = as_operand(val)
    return _part(z, 0) if is_complex(z) else z


def imag(val: Any, /) -> Array:
    """The imaginary part: a view or, of a real array, zeros."""
    z = as_operand(val)
    return _part(z, 1) if is_complex(z) else _zero(z)


def angle(z: Any, deg: bool = False) -> Array:
    """The angle from the positive real axis, in radians or degrees."""
    radians = _angle(as_operand(z))
    return np.rad2deg(radians) if deg else radians


def _join(x: Any, y: Any) -> Tracer:
    dtype = dtypes.part_of(dtypes.result_type(x.dtype, y.dtype, dtypes.COMPLEX64))
    return Tracer(x.trace, Pair(x.term.to(dtype), y.term.to(dtype)), np.broadcast_shapes(x.shape, y.shape))


joined = Operation("complex", _join, "")


def _call_on_parts(planner: Any, settings: tuple[Hashable, ...], count: int, *operands: Any) -> Array:
    values, others = operands[: len(operands) - count], operands[len(operands) - count :]
    return joined(*(call(planner, [*map(part, values), *others], *settings) for part in (real, imag)))


_on_parts = Fused(_call_on_parts)


def call_on_parts(
    planner: Callable[..., Any],
    values: Sequence[Array],
    others: Sequence[Array],
    *settings: Hashable,
    out: Array | None = None,
) -> Array:
    """`call`, for work that is linear in `values`, so that complex ones can go part by part."""
    if not is_complex(*values):
        return call(planner, (*values, *others), *settings, out=out)
    return exactly(_on_parts, planner, settings, len(others), *values, *others, out=out)


def exactly(fused: Fused, *arguments: Any, out: Array | None) -> Array:
    """A fused function's result in an `out` that must have its very shape."""
    if out is not None and tracing():
        refuse_out()
    result = fused(*arguments)
    if out is None:
        return result
    check_out_shape(out.shape, result.shape)
    dtypes.check_same_kind(result.dtype, out.dtype)
    call(plan_copy, (out, result))
    return out
