"""Broadcasting, promotion and conversion, as NumPy does them."""

import itertools
import operator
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
from rawkern._loops.values import WEAK, Builder, Indices, Kind, Mixed, Value, as_value, number
from rawkern._ops.elementwise import UFUNCS, WHERE
from rawkern._ops.op import Op
from rawkern._scalar.powers import power_shortcut
from rawkern._scalar.tracer import COMPARISON_OPERATORS, UFUNC_OF_OPERATOR

_TWO_TYPES = "a number has either of two types, and the result depends on which"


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
        builder.check(equal(a, b), CannotRoll, "the lengths of two operands differ")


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
    _check_unrounded(value, dtype)
    if value.kind is float and dtype.kind in "iu":
        value = as_value(python_numbers.to_python(builder, int, value))
    if value.kind is int and dtype.kind in "iu" and dtype != INT64:
        own, limits = builder.let(builder.element(value)[0]), np.iinfo(dtype)
        margins = (own - int(limits.min), min(int(limits.max), 2**62) - own)
        if not all(map(builder.prover.proves, margins)):
            truth = both(*map(at_least_zero, margins))
            builder.check(truth, OverflowError, f"Python integer {{}} out of bounds for {dtype}", own)
    if value.dtype == dtype:
        return replace(value, kind=dtype, slot=None, mixed=None)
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


def _check_unrounded(value: Value, dtype: DType) -> None:
    if value.is_rounded and dtype not in (value.dtype, BOOL):
        raise CannotRoll(_TWO_TYPES)


def _typings(operands: Sequence[Any]) -> list[tuple[Kind, ...]]:
    """The kinds of some operands: first in the kernel, and then on each other path of the plain loop."""
    each = (
        [it.kind, *(it.mixed.kinds if it.mixed else ())] if isinstance(it, Value) else [_kind_of(it)]
        for it in operands
    )
    return list(itertools.product(*each))


def _is_python(kinds: Sequence[Kind]) -> bool:
    return all(isinstance(it, type) for it in kinds)


def _signature(op: Op, given: Sequence[Kind]) -> list[DType]:
    kinds = list(map(promotable, given))
    if op.name.startswith("logical_"):
        return [BOOL] * len(kinds)
    if UFUNCS.get(op.name) is not op:
        return [BOOL] * (op is WHERE) + [dtypes.result_type(*kinds[op is WHERE :])] * len(kinds)
    wanted = list(dtypes.ufunc_signature(getattr(np, op.name), kinds))
    is_exact = op.name in COMPARISON_OPERATORS.values() and wanted[0].kind in "iu"
    return [INT64] * 2 if is_exact else wanted  # as a Python int is compared exactly


def apply(
    builder: Builder, op: Op, operands: Sequence[Any], *settings: Hashable, is_operator: bool = False
) -> Value:
    """An elementwise op. A Python number that varies first takes the type that NumPy would give it."""
    given = [it for it in operands if it is not None]
    kinds, *others = _typings(given)
    wanted = _signature(op, kinds)
    for other in (_signature(op, it) for it in others if not (is_operator and _is_python(it))):
        if other != wanted and not (op.name in COMPARISON_OPERATORS.values() and other[0].kind in "ib"):
            raise CannotRoll(_TWO_TYPES)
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
        if is_ready := isinstance(operand, Value) and not operand.is_weak:
            _check_unrounded(operand, dtype)
        values.append(operand if is_ready else converted(builder, operand, dtype))
        typed.append(values[-1].dtype)
    dtype = result_dtype(op, typed, settings)
    return mapped(builder, dtype, lambda parts: applied(op, typed, settings, parts), values)


def ufunc(builder: Builder, name: str, *operands: Any) -> Value:
    return apply(builder, UFUNCS[name], operands, None)


def operate(builder: Builder, name: str, *operands: Any) -> Any:
    """The operator whose method has this name."""
    if all(map(python_numbers.is_python_number, operands)):
        result = python_numbers.operate(builder, name, *operands)
    else:
        is_power = name == "pow" and not python_numbers.is_python_number(operands[0])
        shortcut = is_power and power_shortcut(as_value(operands[0]).dtype, operands[1])
        op = UFUNCS[shortcut or UFUNC_OF_OPERATOR[name]]
        result = apply(builder, op, operands[: 1 if shortcut else None], None, is_operator=True)
    mixed = [it.mixed for it in operands if isinstance(it, Value) and it.mixed]
    paths = [it for it in _typings(operands) if _is_python(it)] if mixed else []
    function = getattr(operator, f"__{name}__")
    kinds = frozenset(type(function(*[kind(1) for kind in it])) for it in paths)  # type: ignore[operator]
    if not any(it is not result.kind for it in kinds):
        return result
    # On those paths Python does the arithmetic, in 64 bits or more. A narrow type will do only for a zero.
    is_wide = result.dtype in WEAK.values() if result.dtype != BOOL else kinds == {bool}
    are_zeros = not any(it.width for it in mixed)
    if not (is_wide or (are_zeros and result.dtype.kind in "ifc")):
        raise CannotRoll(_TWO_TYPES)
    keeps_zero = name == "mul" or (name in ("add", "sub", "neg", "abs") and len(mixed) == len(operands))
    keeps_zero |= name == "truediv" and bool(as_value(operands[0]).mixed)
    return replace(result, mixed=Mixed(kinds, 0 if are_zeros and keeps_zero else 8))


def _kind_of(constant: Any) -> Kind:
    return int if type(constant) is int else as_value(constant).kind
