"""Symbolic sizes, with which a planner runs once for a whole class of shapes.

A `Size` has the value of the call at hand, and acts as that number. Its arithmetic is recorded, and each
comparison leaves a guard. Any other use, such as `int(size)` or a hash, pins it to its value. So for any
sizes that pass the guards, the planner would take the same branches, and the record gives its numbers.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Number: TypeAlias = Any  # an int, a float or a Size
Bounds: TypeAlias = tuple[float, float]  # both included

UNBOUNDED = (-math.inf, math.inf)
GLOBALS = {"gcd": math.gcd, "inf": math.inf}  # what the recorded code uses, besides builtins


class Record:
    """The arithmetic and the guards of one run of a planner, in order."""

    def __init__(self) -> None:
        self._steps: list[Size | _Guard] = []
        self._sizes: dict[str, Size] = {}  # by expression, so that each is worked out once
        self._guards: set[str] = set()

    def define(self, form: str, operands: tuple[Number, ...], value: Any, bounds: Bounds) -> Number:
        """The number that the Python expression `form` gives, with `operands` in its braces."""
        expression = form.format(*map(text, operands))
        if expression not in self._sizes:
            size = Size(self, f"n{len(self._sizes)}", expression, operands, value, bounds)
            self._sizes[expression] = size
            self._steps.append(size)
        return plain(self._sizes[expression])

    def require(self, form: str, *operands: Number) -> None:
        condition = form.format(*map(text, operands))
        if condition not in self._guards:
            self._guards.add(condition)
            self._steps.append(_Guard(condition, operands))

    def source(self, wanted: Iterable[Number]) -> list[str]:
        """Lines that work out the `wanted` numbers, or return None as soon as a guard fails."""
        live = {id(it) for it in map(plain, wanted)}
        lines = []
        for step in reversed(self._steps):
            if step.condition:
                lines.append(f"if not ({step.condition}): return None")
            if step.condition or id(step) in live:
                live.update(map(id, step.operands))
                lines += [f"{step.name} = {step.expression}"] if isinstance(step, Size) else []
        return lines[::-1]


class _Guard:
    def __init__(self, condition: str, operands: tuple[Number, ...]) -> None:
        self.condition, self.operands = condition, operands


class Size:
    """A number that depends on the operands' extents and strides."""

    def __init__(
        self,
        record: Record,
        name: str,
        expression: str,
        operands: tuple[Number, ...],
        value: Any,
        bounds: Bounds,
    ) -> None:
        self.record, self.name, self.expression, self.operands = record, name, expression, operands
        self.value = value
        self.implied = bounds  # by its operands' bounds
        self.low, self.high = bounds  # as guards have narrowed them
        self.same: Size | None = None  # another one that a guard has found it equal to

    @property
    def condition(self) -> str:
        """The one guard that stands for all its comparisons with plain numbers."""
        if self.low == self.high and self.implied[0] != self.implied[1]:
            return f"{self.name} == {self.value!r}"
        above, below = self.low > self.implied[0], self.high < self.implied[1]
        return f"{self.low} <= " * above + self.name * (above or below) + f" <= {self.high}" * below

    def pin(self) -> Any:
        """The value, for which alone the record holds from now on."""
        size = plain(self)
        if type(size) is Size:
            size.low = size.high = size.value
        return self.value

    def bit_length(self) -> Number:
        return _apply("{}.bit_length()", int.bit_length, lambda _: (0, math.inf), self)

    def __abs__(self) -> Number:
        return self if self >= 0 else -self  # type: ignore[operator]

    def __neg__(self) -> Number:
        return 0 - self  # type: ignore[operator]

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self, other: Number) -> tuple[Number, Number]:
        return self // other, self % other

    def __rdivmod__(self, other: Number) -> tuple[Number, Number]:
        return other // self, other % self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.value), (self.pin(),)


_NUMBERS = (int, float, bool, Size)


def plain(number: Number) -> Number:
    """A Size as its value if that is pinned, and else as the one Size that stands for all that equal it."""
    while type(number) is Size:
        if number.low == number.high:
            return number.value
        if number.same is None:
            break
        number = number.same
    return number


def value_of(number: Number) -> Any:
    """The value in the call at hand. Nothing that is planned may depend on it."""
    return number.value if type(number) is Size else number


def pinned(value: Any) -> Any:
    """A value, or nested tuples of values, with plain numbers in place of Sizes."""
    if type(value) is tuple:
        return tuple(map(pinned, value))
    return value.pin() if type(value) is Size else value


def text(number: Number) -> str:
    """How the recorded code spells a number that `plain` has given."""
    return number.name if type(number) is Size else f"({number!r})" if number < 0 else repr(number)


def _bounds(number: Number) -> Bounds:
    return (number.low, number.high) if type(number) is Size else (number, number)


def _apply(form: str, function: Callable[..., Any], bound: Callable[..., Bounds], *given: Number) -> Number:
    operands = tuple(map(plain, given))
    value = function(*map(value_of, operands))
    record = next((it.record for it in operands if type(it) is Size), None)
    if record is None:
        return value
    return record.define(
        form, operands, value, bound(*map(_bounds, operands)) if type(value) is int else UNBOUNDED
    )


# ---- Arithmetic, with the bounds that let most guards be left out ----


def _corners(function: Callable[[Any, Any], Any], a: Bounds, b: Bounds) -> Bounds:
    """The bounds of a function that is monotonic in each operand."""
    if math.inf in map(abs, (*a, *b)):
        return (0, math.inf) if min(*a, *b) >= 0 and function is not operator.sub else UNBOUNDED
    found = [function(x, y) for x in a for y in b]
    return min(found), max(found)


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    return _corners(operator.floordiv, a, b) if b[0] > 0 else UNBOUNDED


def _remainder(a: Bounds, b: Bounds) -> Bounds:
    return (0, b[1] - 1) if b[0] >= 0 else UNBOUNDED


def _shifted(a: Bounds, b: Bounds) -> Bounds:
    return (a[0], math.inf) if a[0] >= 0 else UNBOUNDED


def _arithmetic(name: str, sign: str, bound: Callable[..., Bounds], identity: int | None = None) -> None:
    function, commutes = getattr(operator, f"__{name}__"), sign in "+*"

    def operate(a: Number, b: Number) -> Number:
        if type(a) not in _NUMBERS or type(b) not in _NUMBERS:
            return function(pinned(a), pinned(b))  # as in `(0,) * size`
        a, b = plain(a), plain(b)
        if commutes and type(b) is Size and (type(a) is not Size or a.name > b.name):
            a, b = b, a
        if type(b) is type(value_of(a)) is int and b == identity:
            return a
        return _apply(f"{{}} {sign} {{}}", function, bound, a, b)

    setattr(Size, f"__{name}__", operate)
    setattr(Size, f"__r{name}__", lambda b, a: operate(a, b))


_arithmetic("add", "+", functools.partial(_corners, operator.add), 0)
_arithmetic("sub", "-", functools.partial(_corners, operator.sub), 0)
_arithmetic("mul", "*", functools.partial(_corners, operator.mul), 1)
_arithmetic("floordiv", "//", _quotient, 1)
_arithmetic("mod", "%", _remainder)
_arithmetic("lshift", "<<", _shifted, 0)
for _name, _sign in {"rshift": ">>", "truediv": "/", "pow": "**", "and": "&", "or": "|"}.items():
    _arithmetic(_name, _sign, lambda a, b: UNBOUNDED)


def _extreme(function: Callable[..., Any], numbers: Iterable[Number]) -> Number:
    def of_two(a: Number, b: Number) -> Number:
        a, b = plain(a), plain(b)
        if type(value_of(a)) is not type(value_of(b)):  # a Size is always of one type
            return function(a, b)
        first, second = (_bounds(a), _bounds(b)) if function is min else (_bounds(b), _bounds(a))
        if a is b or first[1] <= second[0]:
            return a
        if second[1] <= first[0]:
            return b
        form = "{1} if {1} < {0} else {0}" if function is min else "{1} if {1} > {0} else {0}"
        return _apply(form, function, lambda x, y: (function(x[0], y[0]), function(x[1], y[1])), a, b)

    return functools.reduce(of_two, numbers)


def least(*numbers: Number) -> Number:
    """`min`, with no guard on which of the numbers that is."""
    return _extreme(min, numbers) if Size in map(type, numbers) else min(numbers)


def most(*numbers: Number) -> Number:
    """`max`, with no guard on which of the numbers that is."""
    return _extreme(max, numbers) if Size in map(type, numbers) else max(numbers)


def gcd(*numbers: Number) -> int:
    """`math.gcd`, which pins the result but not the numbers."""
    sizes = [it for it in map(plain, numbers) if type(it) is Size]
    known = math.gcd(*(it for it in map(plain, numbers) if type(it) is not Size))
    if known == 1 or not sizes:
        return known
    form = f"gcd({', '.join('{}' for _ in (known, *sizes))})"
    return pinned(_apply(form, math.gcd, lambda *_: (0, math.inf), known, *sizes))


# ---- Guards ----


def _is_less(a: Number, b: Number) -> bool:
    """`a < b`, with a guard unless the bounds decide it."""
    (a_low, a_high), (b_low, b_high), holds = _bounds(a), _bounds(b), value_of(a) < value_of(b)
    if a is b or a_high < b_low or a_low >= b_high:
        return holds
    if type(a) is Size and type(a.value) is type(b) is int:
        a.low, a.high = (a_low, b - 1) if holds else (b, a_high)
    elif type(b) is Size and type(b.value) is type(a) is int:
        b.low, b.high = (a + 1, b_high) if holds else (b_low, a)
    else:
        _record_of(a, b).require("{} < {}" if holds else "{} >= {}", a, b)
    return holds


def _is_equal(a: Number, b: Number) -> bool:
    """`a == b`. Two Sizes that are equal are one from then on."""
    (a_low, a_high), (b_low, b_high), holds = _bounds(a), _bounds(b), value_of(a) == value_of(b)
    if a is b or a_high < b_low or b_high < a_low or Size not in (type(a), type(b)):
        return holds
    a, b = (a, b) if type(a) is Size else (b, a)
    if type(b) is not Size and type(a.value) is type(b) is int:
        if holds:
            a.pin()
        else:
            _is_less(a, b) or _is_less(b, a)
        return holds
    a.record.require("{} == {}" if holds else "{} != {}", *sorted((a, b), key=text))
    if holds and type(b) is Size and type(a.value) is type(b.value):
        if not _is_less(b_low, a_low):
            a, b = b, a
        b.same = a
    return holds


def _record_of(a: Number, b: Number) -> Record:
    return a.record if type(a) is Size else b.record


def _comparisons() -> Iterator[tuple[str, Callable[[Number, Number], bool]]]:
    yield "lt", _is_less
    yield "gt", lambda a, b: _is_less(b, a)
    yield "le", lambda a, b: not _is_less(b, a)
    yield "ge", lambda a, b: not _is_less(a, b)
    yield "eq", _is_equal
    yield "ne", lambda a, b: not _is_equal(a, b)


def _comparison(name: str, compare: Callable[[Number, Number], bool]) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if type(other) in _NUMBERS:
            return compare(plain(self), plain(other))
        return getattr(operator, name)(self.pin(), other) if hasattr(other, "__float__") else NotImplemented

    return method


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: function(self.pin(), *more)


for _name, _compare in _comparisons():
    setattr(Size, f"__{_name}__", _comparison(_name, _compare))
for _function in (int, float, str, repr, format, hash, round, operator.index):
    setattr(Size, f"__{_function.__name__}__", _by_value(_function))
