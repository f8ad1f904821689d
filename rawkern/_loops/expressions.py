"""Expressions: the values that a rolled loop computes. Equal ones are one object.

An int64 is kept as a sum of other expressions with integer factors, so that indices can be reasoned about.
"""

import math
import operator
import weakref
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rawkern._core.dtypes import BOOL, INT64, DType, compute_dtype
from rawkern._scalar.graph import to_word

_interned: weakref.WeakValueDictionary[Hashable, "Expr"] = weakref.WeakValueDictionary()
_OF_INTEGERS = ("sum", "min", "max", "times", "floor_divide", "remainder")
_NOTHING: frozenset[Any] = frozenset()


class Expr:
    """`op` is one of these, or a scalar primitive.

    "sum"                        `data` has a factor for each of `args`, and then a constant
    "min", "max", "times"        of two int64
    "floor_divide", "remainder"  as in Python
    "at_least_zero", "not"       truths
    "constant"                   of another type than int64. `data` has its bits.
    "bits"                       the element, of the dtype in `data`, whose bits an int64 has
    "load"                       `data` is a Memory and which part of a complex number; `args` are indices
    "call"                       `data` is a ufunc's name, its scalar graph, and which of that one's results
    """

    __slots__ = (
        "__weakref__",
        "args",
        "data",
        "dtype",
        "free",
        "has_fixed_range",
        "is_on_host",
        "loads",
        "op",
        "rank",
    )
    op: str
    dtype: DType
    args: tuple["Expr", ...]
    data: Any
    free: frozenset["Var"]  # the variables in it
    loads: frozenset["Expr"]
    rank: int  # orders a sum's terms, alike in every process
    is_on_host: bool  # whether it is an integer that the host can work out before the launch
    has_fixed_range: bool  # whether its interval is the same for all of the host's numbers

    @property
    def number(self) -> int | None:
        """Its value, if it is a constant int64."""
        return self.data[0] if self.op == "sum" and not self.args else None

    def __add__(self, other: "Index") -> "Expr":
        return combined((1, self), (1, other))

    __radd__ = __add__

    def __sub__(self, other: "Index") -> "Expr":
        return combined((1, self), (-1, other))

    def __rsub__(self, other: int) -> "Expr":
        return combined((-1, self), (1, other))

    def __neg__(self) -> "Expr":
        return combined((-1, self))

    def __mul__(self, other: "Index") -> "Expr":
        other = as_index(other)
        for factor, rest in ((other.number, self), (self.number, other)):
            if factor is not None:
                return combined((factor, rest))
        return make("times", INT64, (self, other))

    def __floordiv__(self, other: "Index") -> "Expr":
        return _divided("floor_divide", self, as_index(other))

    def __mod__(self, other: "Index") -> "Expr":
        return _divided("remainder", self, as_index(other))


Index: TypeAlias = Expr | int


class Var(Expr):
    """A variable. A loop's counter runs from 0 up to its `count`. One that is set only once has a `value`."""

    __slots__ = ("count", "value")

    def __init__(self, dtype: DType, rank: int, count: Expr | None = None, value: Expr | None = None) -> None:
        self.op, self.dtype, self.args, self.data, self.rank = "var", compute_dtype(dtype), (), None, rank
        self.free, self.loads, self.count, self.value = frozenset([self]), _NOTHING, count, value
        self.is_on_host, self.has_fixed_range = False, not count and (not value or value.has_fixed_range)


class Param(Expr):
    """A number that the host works out for each launch. `data` is its slot in the host's table."""

    __slots__ = ()

    def __init__(self, dtype: DType, slot: int) -> None:
        self.op, self.dtype, self.args, self.data, self.rank = (
            "param",
            compute_dtype(dtype),
            (),
            slot,
            -2 - slot,
        )
        self.free, self.loads, self.is_on_host = _NOTHING, _NOTHING, dtype == INT64
        self.has_fixed_range = False


def make(op: str, dtype: DType, args: tuple[Expr, ...] = (), data: Hashable = None) -> Expr:
    key = (op, dtype, args, data)
    if (found := _interned.get(key)) is not None:
        return found
    made = Expr()
    made.op, made.dtype, made.args, made.data = key
    made.free = _NOTHING.union(*[it.free for it in args])
    made.loads = _NOTHING.union(*[it.loads for it in args], [made] * (op == "load"))
    made.is_on_host = op in _OF_INTEGERS and all(it.is_on_host for it in args)
    made.has_fixed_range = op not in (*_OF_INTEGERS, "select") or all(it.has_fixed_range for it in args)
    made.rank = hash((zlib.crc32(op.encode()), *[it.rank for it in args], *(data if op == "sum" else ())))  # type: ignore[misc]
    return _interned.setdefault(key, made)


def constant(value: Any, dtype: DType) -> Expr:
    if dtype == INT64:
        return as_index(int(np.int64(value)))
    return make("constant", compute_dtype(dtype), (), to_word(value, dtype))


def as_index(value: Index) -> Expr:
    return value if isinstance(value, Expr) else make("sum", INT64, (), (value,))


ZERO, ONE, TRUE, FALSE = as_index(0), as_index(1), constant(True, BOOL), constant(False, BOOL)


def terms_of(index: Expr) -> tuple[dict[Expr, int], int]:
    """An int64 as the factors of its terms, and a constant."""
    if index.op != "sum":
        return {index: 1}, 0
    return dict(zip(index.args, index.data, strict=False)), index.data[-1]


def summed(terms: Mapping[Expr, int], offset: int) -> Expr:
    args = tuple(sorted((it for it, factor in terms.items() if factor), key=operator.attrgetter("rank")))
    if len(args) == 1 and terms[args[0]] == 1 and not offset:
        return args[0]
    return make("sum", INT64, args, (*map(terms.__getitem__, args), offset))


def combined(*parts: tuple[int, Index]) -> Expr:
    total: dict[Expr, int] = {}
    offset = 0
    for scale, part in parts:
        terms, own = terms_of(part) if isinstance(part, Expr) else ({}, part)
        offset += scale * own
        for term, factor in terms.items():
            total[term] = total.get(term, 0) + scale * factor
    return summed(total, offset)


def _divided(op: str, a: Expr, b: Expr) -> Expr:
    terms, offset = terms_of(a)
    if (divisor := b.number) and not any(factor % divisor for factor in terms.values()):
        whole = summed({it: factor // divisor for it, factor in terms.items()}, offset // divisor)
        return whole if op == "floor_divide" else as_index(offset % divisor)
    return make(op, INT64, (a, b))


def product(extents: Sequence[Expr]) -> Expr:
    return math.prod(extents, start=ONE)


def at_least_zero(index: Expr) -> Expr:
    if index.number is not None:
        return TRUE if index.number >= 0 else FALSE
    return make("at_least_zero", BOOL, (index,))


def both(a: Expr, b: Expr) -> Expr:
    return FALSE if FALSE in (a, b) else b if a is TRUE else a if b is TRUE else make("and", BOOL, (a, b))


def negated(truth: Expr) -> Expr:
    if truth.op == "at_least_zero":
        return at_least_zero(-1 - truth.args[0])
    if truth.op == "constant":
        return FALSE if truth is TRUE else TRUE
    return truth.args[0] if truth.op == "not" else make("not", BOOL, (truth,))


def either(a: Expr, b: Expr) -> Expr:
    return negated(both(negated(a), negated(b)))


def equal(a: Expr, b: Index) -> Expr:
    return both(at_least_zero(a - b), at_least_zero(b - a))


def select(truth: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if truth.op == "constant" or if_true is if_false:
        return if_true if truth is TRUE else if_false
    return make("select", if_true.dtype, (truth, if_true, if_false))


def converted(value: Expr, dtype: DType) -> Expr:
    """By C's conversion."""
    return value if value.dtype == dtype else make("convert", dtype, (value,))


def facts_of(truth: Expr) -> list[Expr]:
    """Integers that are at least zero where `truth` holds."""
    if truth.op == "and" and truth.dtype == BOOL:
        return [*facts_of(truth.args[0]), *facts_of(truth.args[1])]
    return list(truth.args) if truth.op == "at_least_zero" else []


class Substitution:
    """Replaces expressions by others. A counter whose count changes becomes a new variable."""

    def __init__(self, replacements: Mapping[Any, Expr]) -> None:
        self._done: dict[Expr, Expr] = dict(replacements)

    def __call__(self, value: Expr) -> Expr:
        if (found := self._done.get(value)) is None:
            found = self._done[value] = self._rebuilt(value)
        return found

    def _rebuilt(self, value: Expr) -> Expr:
        if isinstance(value, Var) and value.count and (count := self(value.count)) is not value.count:
            return Var(INT64, value.rank, count)
        args = tuple(map(self, value.args))
        if args == value.args:
            return value
        if value.op == "sum":
            return combined(*zip(value.data, args, strict=False), (1, value.data[-1]))
        return make(value.op, value.dtype, args, value.data)


Interval: TypeAlias = tuple[Any, Any]  # of ints, or of infinities


def interval(index: Expr, table: Any, found: dict[Expr, Interval] | None = None) -> Interval:
    """Bounds on an integer, for the numbers in the host's table. For one that is on the host, its value.

    The table may hold bounds in place of numbers. `found` has the answers for variables and for parts.
    """
    known = {} if found is None else found

    def of(it: Expr) -> Interval:
        if it not in known:
            known[it] = interval(it, table, known)
        return known[it]

    if index in known:
        return known[index]
    op = index.op
    if op == "sum":
        low = high = index.data[-1]
        for term, factor in zip(index.args, index.data, strict=False):
            least, most = of(term)[:: 1 if factor > 0 else -1]
            low, high = low + factor * least, high + factor * most
        return low, high
    if op == "param" and index.is_on_host:
        return value if type(value := table[index.data]) is tuple else (int(value), int(value))
    if isinstance(index, Var) and index.count:
        return 0, max(of(index.count)[1] - 1, 0)
    if isinstance(index, Var) and index.value:
        return of(index.value)
    if op in ("min", "max", "select") and index.dtype == INT64:
        (a, b), (c, d) = map(of, index.args[-2:])
        return (max if op == "max" else min)(a, c), (min if op == "min" else max)(b, d)
    if op in ("times", "floor_divide", "remainder"):
        return _of_two(op, *map(of, index.args))
    if op == "and" and any((it.number or -1) > 0 for it in index.args):
        return 0, max(it.number or 0 for it in index.args)
    narrow = index.args[0].dtype if op == "convert" else index.dtype
    if narrow == BOOL:
        return 0, 1
    is_narrow = narrow.kind in "iu" and narrow.itemsize < 8
    return (int(np.iinfo(narrow).min), int(np.iinfo(narrow).max)) if is_narrow else (-math.inf, math.inf)


def _of_two(op: str, a: Interval, b: Interval) -> Interval:
    if op == "remainder" and a[0] == a[1] and b[0] == b[1] != 0:
        return (a[0] % b[0],) * 2
    if op == "remainder" and b[0] > 0:
        return 0, b[1] - 1
    if op == "remainder" or math.inf in map(abs, (*a, *b)) or (op == "floor_divide" and b[0] <= 0 <= b[1]):
        return -math.inf, math.inf
    corners = [x * y if op == "times" else x // y for x in a for y in b]
    return min(corners), max(corners)
