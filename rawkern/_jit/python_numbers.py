"""Python numbers that change from turn to turn of a rolled loop, such as its counter.

They live on the device, as int64, float64 or bool, and act as Python's do: beside a block they are weak.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT64, INTEGERS, DType
from rawkern._scalar.term import Term
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import (
    COMPARISON_OPERATORS,
    COMPARISONS,
    UFUNC_OF_OPERATOR,
    Tracer,
    Weak,
    apply_ufunc,
    as_term,
    host_value,
    kind_of,
    on_host,
)

if TYPE_CHECKING:
    from rawkern._jit.intervals import Intervals

DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64}
# The host cannot see a bound from the device. It refuses what would pass int64 for one of even this size.
MODEST = 2**14
# These give the same value whether a narrow block is widened or not.
_NEVER_WRAP = ("right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "remainder", "minimum", "maximum")


class Number(NamedTuple):
    """What marks a scalar block as a Python number."""

    kind: type
    slot: int  # of its interval, if it is an int
    is_proved: bool  # false if it depends on a bound from the device, so that its interval is a guess
    is_wide: bool  # whether it may then pass int32, so that it is an int64 beside any block of integers


def number_of(value: Any) -> Number | None:
    return vars(value).get("number") if isinstance(value, Tracer) else None


def python_type(value: Any) -> type | None:
    """bool, int or float for what would be a Python number in the plain function, and otherwise None."""
    if number := number_of(value):
        return number.kind
    kind = value.kind if isinstance(value, Weak) else type(value)
    return kind if kind in DTYPES else None


def marked(term: Term, number: Number) -> Tracer:
    block = Tracer(term.builder, term.to(DTYPES[number.kind]), ())  # type: ignore[arg-type]
    vars(block)["number"] = number
    return block


def on_the_host(*values: Any) -> list[Any]:
    """Some values as the host has them, or an empty list if only the device has one."""
    known = [vars(it).get("mirror", it) if isinstance(it, Tracer) else it for it in values]
    return [] if any(isinstance(it, Tracer) for it in known) else known


def mirrored(result: Tracer, test: Callable[..., Any], *operands: Any) -> Tracer:
    """Note that a boolean on the device is `test(*operands)`, if the host can work that out too."""
    if known := on_the_host(*operands):
        vars(result)["mirror"] = on_host(test, bool, *known)
    return result


def slot_of(intervals: "Intervals", value: Any) -> int:
    """The slot for the interval of any integer or bool."""
    number = number_of(value)
    if number and number.kind is int:
        return number.slot
    if not isinstance(value, Tracer):
        return intervals.known(host_value(value), host_value(value))
    limits = (0, 1) if value.dtype == BOOL else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    return intervals.known(host_value(max(limits[0], -MODEST)), host_value(min(limits[1], MODEST)))


def is_proved(*values: Any) -> bool:
    return all((number := number_of(it)) and number.is_proved for it in values if isinstance(it, Tracer))


def is_wide(*values: Any) -> bool:
    return any(
        number.is_wide if (number := number_of(it)) else not np.can_cast(it.dtype, np.int32)
        for it in values
        if isinstance(it, Tracer)
    )


def operate(trace: Any, method: str, operands: Sequence[Any]) -> Any:
    """An operator, or min or max, on Python numbers. None unless it or one of them is on the device."""
    kinds = [python_type(it) for it in operands]
    if not all(kinds):
        return None
    if not any(map(number_of, operands)):
        if method not in COMPARISON_OPERATORS:
            return None
        return mirrored(
            apply_ufunc(UFUNC_OF_OPERATOR[method], *operands), getattr(operator, method), *operands
        )
    if method == "invert" and kinds == [bool]:
        return None  # it negates a mask, where Python would give -1 or -2
    if method == "divmod":
        return operate(trace, "floordiv", operands), operate(trace, "mod", operands)
    samples = [kind(1) for kind in filter(None, kinds)]
    if method in ("min", "max"):
        if len(set(kinds)) > 1:
            return None  # the result's type would depend on the values
        kind, name = type(samples[0]), f"{method}imum"
    else:
        kind, name = type(getattr(operator, f"__{method}__")(*samples)), UFUNC_OF_OPERATOR[method]
    working = FLOAT64 if float in kinds else BOOL if {kind, *kinds} == {bool} else INT64
    result = apply_ufunc(name, *(Tracer(trace, as_term(trace, it, working), ()) for it in operands))
    slot = (
        trace.intervals.apply(method, [slot_of(trace.intervals, it) for it in operands])
        if kind is int
        else -1
    )
    may_grow = method in ("mul", "lshift", "pow") and not is_proved(*operands)
    wide = kind is int and (may_grow or is_wide(*operands))
    return marked(result.term, Number(kind, slot, is_proved(*operands), wide))


def weakened(trace: Any, operands: Sequence[Any], name: str) -> Sequence[Any]:
    """The operands of an elementwise function, with each such number in the dtype of the blocks beside it."""
    numbers = list(map(number_of, operands))
    if not any(numbers) or all(map(python_type, operands)):
        return operands
    kinds = [
        it.kind if it and it.kind is not bool else kind_of(x) for it, x in zip(numbers, operands, strict=True)
    ]
    dtype = dtypes.result_type(*kinds)
    is_exact = name in COMPARISONS or name == "divide" or any(it and it.is_wide for it in numbers)
    if is_exact and dtype in INTEGERS:
        return operands
    ints = [it for it in numbers if it and it.kind is int]
    if (
        dtype in INTEGERS
        and dtype.itemsize < 4
        and not all(it.is_proved and name in _NEVER_WRAP for it in ints)
    ):
        raise TraceError(
            f"a Python int that a loop changes may not fit a block of {dtype}: convert either with .to(dtype)"
        )
    return [converted(trace, x, dtype) if it else x for it, x in zip(numbers, operands, strict=True)]


def converted(trace: Any, value: Tracer, dtype: DType) -> Tracer:
    """A Python number in `dtype`. As in NumPy, an int must fit."""
    number = number_of(value)
    if number and number.kind is int and number.is_proved and dtype in INTEGERS:
        trace.intervals.require(number.slot, dtype)
    return value.astype(dtype)
