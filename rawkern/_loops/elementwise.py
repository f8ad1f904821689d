"""Broadcasting, promotion and conversion, as NumPy does them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, INT64, DType
from rawkern._loops import python_numbers
from rawkern._loops.expressions import ONE, ZERO, Expr, at_least_zero, both, constant, equal
from rawkern._loops.formulas import Parts, Typed, applied, cast, result_dtype
from rawkern._loops.host import CannotRoll
from rawkern._loops.values import Builder, Indices, Kind, Value, as_value, number
from rawkern._ops.elementwise import UFUNCS, WHERE
from rawkern._ops.op import Op
from rawkern._scalar.powers import power_shortcut
from rawkern._scalar.tracer import COMPARISON_OPERATORS, UFUNC_OF_OPERATOR


def as_array(operand: Any) -> Value:
    """An operand whose shape is known."""
    value = as_value(operand)
    if value.mask:
        raise CannotRoll("it needs the length of what a mask selects")
    return value


def promotable(kind: Kind) -> Any:
    return BOOL if kind is bool else kind


def match_extents(builder: Builder, a: Expr, b: Expr) -> None:
    """Make sure that two extents are equal. Those that depend on data are compared as the loop runs."""
    if not builder.prover.same(a, b):
        if all(it.count for it in (a - b).free):
            raise CannotRoll("two shapes are not known to match")
        builder.check(equal(a, b), ValueError, "the lengths of two operands differ by {}", a - b)


def joint_shape(builder: Builder, shapes: Sequence[Indices]) -> Indices:
    joint = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at, extent in enumerate(shape, len(joint) - len(shape)):
            if joint[at] is ONE:
                joint[at] = extent
            elif extent is not ONE:
                match_extents(builder, joint[at], extent)
    return tuple(joint)


def broadcast_index(shape: Indices, index: Indices) -> Indices:
    """Where an array of this shape has the element at an index of a larger one."""
    return tuple(
        ZERO if extent is ONE else it
        for extent, it in zip(shape, index[len(index) - len(shape) :], strict=True)
    )


def check_fits(result: Value, target: Value) -> None:
    """Refuse what `out=` and `+=` do, and a plain store does not."""
    dtypes.check_same_kind(result.dtype, target.dtype)
    if len(result.shape) > len(target.shape):
        raise CannotRoll("two shapes are not known to match")


def converted(builder: Builder, operand: Any, dtype: DType) -> Value:
    """As a store converts it. A Python int must fit."""
    if not isinstance(operand, Value) and dtype.kind != "c":
        return number(dtype, constant(dtype.type(operand), dtype))
    value = as_value(operand)
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise CannotRoll("it drops an imaginary part")
    if value.kind is float and dtype.kind in "iu":
        value = as_value(python_numbers.to_python(builder, int, value))
    if value.kind is int and dtype.kind in "iu" and dtype != INT64:
        own, limits = builder.let(builder.element(value)[0]), np.iinfo(dtype)
        margins = (own - int(limits.min), min(int(limits.max), 2**62) - own)
        if not all(map(builder.prover.proves, margins)):
            truth = both(*map(at_least_zero, margins))
            builder.check(truth, OverflowError, f"Python integer {{}} out of bounds for {dtype}", own)
    if value.dtype == dtype:
        return replace(value, kind=dtype, slot=None)
    source, at = value.dtype, value.at
    return builder.computed(
        dtype, value.shape, lambda index: cast(at(index), source, dtype), value, mask=value.mask
    )


def mapped(
    builder: Builder, dtype: DType, function: Callable[[list[Expr]], Parts], values: Sequence[Value]
) -> Value:
    """`function` of the parts of each element of some values, which broadcast."""
    masks = [it.mask for it in values if it.mask]
    if masks and any(it.shape and not (it.mask and it.mask.key == masks[0].key) for it in values):
        raise CannotRoll("it needs the length of what a mask selects")

    def at(index: Indices) -> Parts:
        return function([part for it in values for part in it.at(broadcast_index(it.shape, index))])

    shape = joint_shape(builder, [it.shape for it in values])
    return builder.computed(dtype, shape, at, *values, mask=masks[0] if masks else None)


def apply(builder: Builder, op: Op, operands: Sequence[Any], *settings: Hashable) -> Value:
    """An elementwise op. A Python number that varies first takes the type that NumPy would give it."""
    given = [it for it in operands if it is not None]
    kinds = [promotable(it.kind if isinstance(it, Value) else _kind_of(it)) for it in given]
    if op.name.startswith("logical_"):
        wanted = [BOOL] * len(kinds)
    elif UFUNCS.get(op.name) is op:
        wanted = list(dtypes.ufunc_signature(getattr(np, op.name), kinds))
        if op.name in COMPARISON_OPERATORS.values() and wanted[0].kind in "iu":
            wanted = [INT64] * 2  # as a Python int is compared exactly
    else:
        wanted = [BOOL] * (op is WHERE) + [dtypes.result_type(*kinds[op is WHERE :])] * len(kinds)
    has_arrays, types = any(isinstance(it, Value) for it in given), iter(wanted)
    typed, values = list[Typed](), list[Value]()
    for at, operand in enumerate(operands):
        dtype = None if operand is None else next(types)
        if dtype is None or (has_arrays and not isinstance(operand, Value)):
            typed.append((operand, repr(operand)))
            continue
        if op.name == "power" and at and dtype.kind in "iu" and kinds[1] is int:
            exponent = builder.element(as_value(operand))[0]
            builder.check(
                at_least_zero(exponent),
                ValueError,
                "integers to the negative power {} are not allowed",
                exponent,
            )
        is_ready = isinstance(operand, Value) and not operand.is_weak
        values.append(operand if is_ready else converted(builder, operand, dtype))
        typed.append(values[-1].dtype)
    dtype = result_dtype(op, typed, settings)
    return mapped(builder, dtype, lambda parts: applied(op, typed, settings, parts), values)


def ufunc(builder: Builder, name: str, *operands: Any) -> Value:
    return apply(builder, UFUNCS[name], operands, None)


def operate(builder: Builder, name: str, *operands: Any) -> Any:
    """The operator whose method has this name."""
    if all(map(python_numbers.is_python_number, operands)):
        return python_numbers.operate(builder, name, *operands)
    is_power = name == "pow" and not python_numbers.is_python_number(operands[0])
    if is_power and (shortcut := power_shortcut(as_value(operands[0]).dtype, operands[1])):
        return ufunc(builder, shortcut, operands[0])
    return ufunc(builder, UFUNC_OF_OPERATOR[name], *operands)


def _kind_of(constant: Any) -> Kind:
    return int if type(constant) is int else as_value(constant).kind
