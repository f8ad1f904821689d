"""Python's own arithmetic, on the numbers in a loop that are no NumPy scalars.

It raises where Python does. Where an int passes 62 bits the kernel gives up, and Python runs the loop.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from rawkern._core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64
from rawkern._loops.expressions import (
    ONE,
    Expr,
    as_index,
    at_least_zero,
    both,
    constant,
    converted,
    either,
    equal,
    interval,
    make,
    negated,
)
from rawkern._loops.formulas import applied, cast, ufunc
from rawkern._loops.host import CannotRoll, Table
from rawkern._loops.values import MAX_INT, WEAK, Builder, Value, as_value
from rawkern._ops.elementwise import UFUNCS
from rawkern._scalar.graph import from_word
from rawkern._scalar.tracer import COMPARISON_OPERATORS, UFUNC_OF_OPERATOR

_SMALL_STEP = 2**20  # no loop is long enough for steps of this size to pass 63 bits
_TOO_LARGE = (
    "a Python int in a rolled loop passed 62 bits: use a NumPy integer, which wraps around, or a float"
)
# Of the functions in `math`, the ufunc.
MATH = {
    name: name
    for name in [
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "fabs",
        "hypot",
    ]
}
MATH |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
MATH |= {name: name for name in ("copysign", "isnan", "isinf", "isfinite", "floor", "ceil", "trunc")}


def is_python_number(operand: Any) -> bool:
    return operand.is_weak if isinstance(operand, Value) else type(operand) in WEAK


def _reader(operand: Any) -> Callable[[Table], Any] | None:
    """How the host finds a number in its table, if it can."""
    if not isinstance(operand, Value):
        return (lambda table: operand) if type(operand) in WEAK else None
    slot, index = operand.slot, operand.at(())[0] if operand.kind is int else None
    if slot is not None:
        return operator.itemgetter(slot)
    return (lambda table: interval(index, table)[0]) if index and index.is_on_host else None


def on_host(builder: Builder, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function` of numbers that the host has before the launch, or None if it has not all of them."""
    if not any(isinstance(it, Value) for it in operands):
        return function(*operands)
    readers = [it for it in map(_reader, operands) if it]
    if len(readers) < len(operands):
        return None
    slot = builder.steps.add(builder.table, lambda table: function(*[read(table) for read in readers]))
    if type(builder.table[slot]) is bool:  # so that only the branch which it takes is read
        builder.steps.expect(builder.table, repr)
        return builder.table[slot]
    return builder.from_host(slot, f"{builder.line} {function.__name__}")


def _weak(builder: Builder, kind: type, part: Expr, *sources: Value) -> Value:
    return builder.computed(kind, (), lambda _: (part,), *sources, is_on_device=False)


def _real(builder: Builder, value: Value, dtype: Any) -> Expr:
    return converted(builder.element(value)[0], dtype)


def operate(builder: Builder, name: str, *operands: Any) -> Any:
    """The operator whose method has this name."""
    function = getattr(operator, f"__{name}__")
    kinds = {it.kind if isinstance(it, Value) else type(it) for it in operands}
    is_linear = name in ("add", "sub", "neg") or (name == "mul" and int in map(type, operands))
    stays_symbolic = is_linear and kinds == {int} and any(isinstance(it, Value) for it in operands)
    if not stays_symbolic and (found := on_host(builder, function, operands)) is not None:
        return found
    values = [as_value(it) for it in operands]
    if complex in kinds:
        if name not in ("add", "sub", "mul", "neg"):
            raise CannotRoll(f"it applies {name} to a Python complex number")
        parts = [part for it in values for part in cast(builder.element(it), it.dtype, COMPLEX128)]
        result = applied(UFUNCS[UFUNC_OF_OPERATOR[name]], [COMPLEX128] * len(values), (None,), parts)
        return builder.computed(complex, (), lambda _: result, *values, is_on_device=False)
    if kinds == {bool} and name in ("and", "or"):
        join = both if name == "and" else either
        return _weak(builder, bool, join(*(_real(builder, it, BOOL) for it in values)), *values)
    if kinds == {int, float} and name in COMPARISON_OPERATORS:
        (exact,) = (builder.let(builder.element(it)[0]) for it in values if it.kind is int)
        if builder.magnitude(exact) > 2**53:
            truth = both(at_least_zero(2**53 - exact), at_least_zero(2**53 + exact))
            builder.check(truth, CannotRoll, "it compares a float with an int past 53 bits")
    if float in kinds or name == "truediv":
        part = _of_floats(builder, name, *(_real(builder, it, FLOAT64) for it in values))
        return _weak(builder, bool if name in COMPARISON_OPERATORS else float, part, *values)
    part = _of_ints(builder, name, *(builder.let(_real(builder, it, INT64)) for it in values))
    is_truth = name in COMPARISON_OPERATORS or (kinds == {bool} and name == "xor")
    return _weak(builder, bool if is_truth else int, converted(part, BOOL) if is_truth else part)


def _of_floats(builder: Builder, name: str, *operands: Expr) -> Expr:
    if name in ("truediv", "floordiv", "mod") and not _is_nonzero(builder, operands[1]):
        builder.check(
            ufunc("not_equal", operands[1], constant(0, FLOAT64)), ZeroDivisionError, "division by zero"
        )
    result = ufunc(UFUNC_OF_OPERATOR[name], *operands)
    return _finite(builder, result, operands, CannotRoll) if name == "pow" else result


def _finite(builder: Builder, result: Expr, operands: Sequence[Expr], error: type[Exception]) -> Expr:
    """Python raises where finite operands have no finite result."""
    truth = ufunc("isfinite", result := builder.let(result))
    for it in operands:
        truth = either(truth, ufunc("isnan", it))
        truth = either(truth, both(ufunc("isinf", it), negated(ufunc("isnan", result))))
    builder.check(truth, error, "math domain error, or a result that is out of range")
    return result


def _of_ints(builder: Builder, name: str, a: Expr, b: Expr = ONE) -> Expr:
    prover = builder.prover
    if name in COMPARISON_OPERATORS:
        truths = {"ge": a - b, "gt": a - b - 1, "le": b - a, "lt": b - a - 1}
        return (
            at_least_zero(truths[name])
            if name in truths
            else equal(a, b)
            if name == "eq"
            else negated(equal(a, b))
        )
    if name in ("neg", "pos", "invert", "abs"):
        return prover.most(a, -a) if name == "abs" else {"neg": -a, "pos": a, "invert": -1 - a}[name]
    if name in ("and", "or", "xor"):
        return make(name, INT64, (a, b))
    if name == "pow" and b.number is not None and 0 <= b.number <= 8:
        return _of_ints(builder, "mul", a, _of_ints(builder, name, a, b - 1)) if b.number else ONE
    if name in ("lshift", "rshift") or (name == "pow" and a.number == 2):
        if not (prover.proves(b) and prover.proves(61 - b)):
            builder.check(
                both(at_least_zero(b), at_least_zero(61 - b)),
                CannotRoll,
                "a shift or a power is not from 0 to 61",
            )
        power = (
            builder.let(ufunc("left_shift", ONE, b))
            if b.number is None
            else as_index(2 ** min(max(b.number, 0), 61))
        )
        return (
            power if name == "pow" else _of_ints(builder, "mul", a, power) if name == "lshift" else a // power
        )
    if name in ("floordiv", "mod"):
        if not (prover.proves((b := builder.pinned(b)) - 1) or prover.proves(-1 - b)):
            builder.check(negated(equal(b, 0)), ZeroDivisionError, "integer division or modulo by zero")
        return a // b if name == "floordiv" else a % b
    if name not in ("add", "sub", "mul"):
        raise CannotRoll(f"it applies {name} to Python ints")
    sizes = builder.magnitude(a), builder.magnitude(b)
    if math.prod(sizes) > MAX_INT if name == "mul" else sum(sizes) > MAX_INT + _SMALL_STEP:
        _check_range(
            builder, ufunc(UFUNC_OF_OPERATOR[name], converted(a, FLOAT64), converted(b, FLOAT64)), CannotRoll
        )
    return getattr(operator, name)(a, b)


def _check_range(builder: Builder, value: Expr, error: type[Exception] = OverflowError) -> None:
    builder.check(ufunc("less", ufunc("fabs", value), constant(MAX_INT, FLOAT64)), error, _TOO_LARGE)


def to_python(builder: Builder, kind: type, operand: Any) -> Any:
    """`int`, `float`, `bool` or `complex` of a number."""
    if is_python_number(operand) and (found := on_host(builder, kind, [operand])) is not None:
        return found
    value = as_value(operand)
    if value.mask or any(it.number != 1 or kind is not bool for it in value.shape):
        raise CannotRoll(f"it converts an array to {kind.__name__}")
    if value.dtype.kind == "c" and kind in (int, float):
        raise CannotRoll(f"it converts a complex number to {kind.__name__}")
    if value.is_rounded and kind is not bool:
        raise CannotRoll(f"it converts a number that has either of two types to {kind.__name__}")
    parts = builder.element(value, (as_index(0),) * len(value.shape))
    if value.kind is int and kind is bool:
        return _weak(builder, bool, negated(equal(parts[0], 0)), value)
    if kind is int and value.kind is not int and (value.dtype.kind not in "iub" or value.dtype.itemsize == 8):
        if value.dtype.kind not in "iu":
            builder.check(
                negated(ufunc("isnan", parts[0])), ValueError, "cannot convert float NaN to integer"
            )
        _check_range(builder, converted(parts[0], FLOAT64))
    is_plain = value.dtype.kind != "c" and kind in (int, float)
    result = (converted(parts[0], WEAK[kind]),) if is_plain else cast(parts, value.dtype, WEAK[kind])
    return builder.computed(kind, (), lambda _: result, value, is_on_device=False)


def call_math(builder: Builder, name: str, *operands: Any) -> Any:
    if (
        all(map(is_python_number, operands))
        and (found := on_host(builder, getattr(math, name), operands)) is not None
    ):
        return found
    if (
        name not in MATH
        or len(operands) != 1 + (name in ("hypot", "atan2", "copysign"))
        or (name in ("floor", "ceil", "trunc") and as_value(operands[0]).dtype.kind != "f")
    ):
        raise CannotRoll(f"it calls math.{name}")
    values = [as_value(to_python(builder, float, it)) for it in operands]
    reals = [_real(builder, it, FLOAT64) for it in values]
    result = ufunc(MATH[name], *reals)
    if name in ("floor", "ceil", "trunc"):
        return to_python(builder, int, _weak(builder, float, result, *values))
    if result.dtype == BOOL:
        return _weak(builder, bool, result, *values)
    error = OverflowError if name in ("exp", "expm1", "sinh", "cosh") else ValueError
    return _weak(builder, float, _finite(builder, result, reals, error))


def _is_nonzero(builder: Builder, divisor: Expr) -> bool:
    """Whether a float is sure not to be zero."""
    if divisor.op == "param":
        slot = divisor.data
        return builder.table[builder.steps.add(builder.table, lambda table: table[slot] != 0, bool)]
    if divisor.op == "convert" and (index := divisor.args[0]).dtype == INT64:
        return builder.prover.proves(index - 1) or builder.prover.proves(-1 - index)
    return divisor.op == "constant" and from_word(divisor.data, FLOAT64) != 0
