"""Elementwise operations, copies and conversions."""

import functools
import math
from typing import Any

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, array_spec, broadcast_strides
from rawkern._ops.op import Kind, Op, dense_like
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.bits import plan_pack_bits
from rawkern._plan.elementwise.formula import plan_formula
from rawkern._plan.elementwise.maps import plan_converted, plan_copy, plan_set_bits
from rawkern._plan.elementwise.positional import plan_dropout, plan_rope
from rawkern._plan.layout import memory_order
from rawkern._scalar import functions, special, ufuncs
from rawkern._scalar.term import Pair
from rawkern._scalar.tracer import Tracer, apply_ufunc, as_term, as_tracer, kind_of, trace_of

_STEPS = """
    floor ceil trunc rint sign floor_divide remainder fmod divmod modf frexp heaviside nextafter
    copysign arctan2
"""


def _ufunc(name: str, *arguments: Any) -> Any:
    """The last argument is NumPy's `dtype`, or None."""
    *operands, dtype = arguments
    kinds = [kind_of(operand) for operand in operands]
    if dtype is None or dtypes.ufunc_signature(getattr(np, name), kinds)[-1] == dtype:
        return apply_ufunc(name, *operands)
    for kind in kinds:
        dtypes.check_same_kind(dtypes.result_type(kind, dtype) if isinstance(kind, type) else kind, dtype)
    result = apply_ufunc(name, *(as_tracer(trace_of(operands), it).astype(dtype) for it in operands))
    if (result if isinstance(result, Tracer) else result[0]).dtype != dtype:
        raise TypeError(f"{name} cannot give a result of dtype {dtype}")
    return result


UFUNCS = {
    name: Op(
        name, formula=functools.partial(_ufunc, name), jumps_with=(0, 1) if name in _STEPS.split() else ()
    )
    for name in ufuncs.UFUNCS
}
FORMULA = Op("formula", plan_formula, takes_complex=True)  # how any of these runs on its own
WHERE = Op("where", formula=functions.where, jumps_with=(0,))
CLIP = Op("clip", formula=functions.clip)
ROUND = Op("round", formula=functions.round, jumps_with=(0,))
ERF, ERFC = Op("erf", formula=functions.erf), Op("erfc", formula=functions.erfc)
NDTR = Op("ndtr", formula=functions.ndtr)
SPECIAL = {
    name: Op(name, formula=formula, jumps_with=(0,) if name == "gammasgn" else ())
    for name, formula in special.FORMULAS.items()
}
ISCLOSE = Op("isclose", formula=functions.isclose)
NAN_WHERE_NAN = Op("nan_where_nan", formula=lambda a, b: functions.where(np.isnan(a), math.nan, b))
RELU, SIGMOID = Op("relu", formula=functions.relu), Op("sigmoid", formula=functions.sigmoid)
SILU, GELU = Op("silu", formula=functions.silu), Op("gelu", formula=functions.gelu)
GELU_TANH = Op("gelu_tanh", formula=functions.gelu_tanh)
PACK_BITS = Op("pack_bits", plan_pack_bits)
DROPOUT, ROPE = Op("dropout", plan_dropout), Op("rope", plan_rope)


def _join_parts(real: Tracer, imag: Tracer) -> Tracer:
    dtype = dtypes.part_of(dtypes.result_type(real.dtype, imag.dtype, dtypes.COMPLEX64))
    pair = Pair(real.term.to(dtype), imag.term.to(dtype))
    return Tracer(real.trace, pair, np.broadcast_shapes(real.shape, imag.shape))


COMPLEX = Op("complex", formula=_join_parts)


def _plan_astype(plan: PlanBuilder, x: View, dtype: DType, order: str) -> View:
    axes = {
        "C": range(len(x.shape)),
        "F": reversed(range(len(x.shape))),
        "K": memory_order(x.shape, [x.strides]),
    }
    if order not in axes:
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    return plan_converted(plan, x, dtype, tuple(axes[order]))


# Both take a dtype and an order. Only the conversion rounds a half type that a fused kernel holds wider.
ASTYPE = Op("astype", _plan_astype, formula=lambda x, dtype, order: x.astype(dtype), takes_complex=True)
COPY = Op("copy", _plan_astype, formula=lambda x, dtype, order: x.copy(), takes_complex=True)
# One element, taken by index in a fused function. It is a copy that cannot be changed, like NumPy's scalars.
ELEMENT = Op(
    "element",
    formula=lambda x: x.copy(),
    results=lambda x: array_spec((), x.dtype, device=x.device, writeable=False),
)


def _plan_copy_into(plan: PlanBuilder, target: View, source: View) -> None:
    broadcast_strides(source.spec, target.shape)  # for its error, in the caller's terms
    plan_copy(plan, target, source)


COPY_INTO = Op("copy_into", _plan_copy_into, writes=(0,), takes_complex=True)
SET_BITS = Op("set_bits", plan_set_bits, writes=(0,), takes_complex=True)
# In an array graph: the second operand, which is like the first, is computed into it.
STORE = Op("store", lambda plan, target, value: None, writes=(0,), takes_complex=True)


def _fill(value: Any, like: ArraySpec) -> Tracer:
    if not isinstance(value, Tracer):
        return Tracer(value.trace, as_term(value.trace, value, like.dtype), like.shape)
    converted = value if value.dtype == like.dtype else value.astype(like.dtype)
    return Tracer(value.trace, converted.term, like.shape)


def _filled(value: Kind, like: ArraySpec) -> ArraySpec:
    if isinstance(value, ArraySpec):
        broadcast_strides(value, like.shape)
    return dense_like([like], like.shape, like.dtype, like.device)


AS_ARRAY = Op("as_array", formula=lambda number: as_tracer(number.trace, number))
# A number or an array, converted and broadcast to be like the spec that is its setting.
FILL = Op("fill", formula=_fill, results=_filled)
