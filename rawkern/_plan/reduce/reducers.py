"""The mathematics of each reduction, as scalar functions that the reduction kernels are filled with."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from rawkern._core.dtypes import BOOL, FLOAT64, DType, compute_dtype, is_float
from rawkern._scalar.graph import to_word
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.ufuncs import UFUNCS

State: TypeAlias = Sequence[Term]


class Reducer(ABC):
    """Defines a reduction: its state, how elements become states, and how states combine and finish."""

    dtypes: tuple[DType, ...]  # of the state's fields
    identity: tuple[Any, ...]  # the state of no elements
    setting = 0  # a run-time number for `finish`, as the bits of the first field's dtype

    @abstractmethod
    def lift(self, values: Sequence[Term]) -> State:
        """The state of one element."""

    @abstractmethod
    def combine(self, a: State, b: State) -> State:
        """The state of the elements of both, in whichever order they came."""

    def append(self, a: State, b: State) -> State:
        """`combine`, where all of `b`'s elements come after `a`'s."""
        return self.combine(a, b)

    @abstractmethod
    def finish(self, state: State, setting: Term) -> Sequence[Term]: ...


def identity_of(ufunc: str, dtype: DType) -> Any:
    if ufunc in ("fmin", "fmax"):
        return math.nan
    if ufunc not in ("minimum", "maximum"):
        return getattr(np, ufunc).identity
    if dtype == BOOL:
        return ufunc == "minimum"
    low, high = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if ufunc == "minimum" else low


class Fold(Reducer):
    """Reduces by a binary ufunc, as `ufunc.reduce` does. The setting is its initial value."""

    def __init__(self, ufunc: str, dtype: DType, initial: Any = None) -> None:
        self.operation: Callable[[Term, Term], Any] = UFUNCS[ufunc]
        self.dtypes, self.identity = (compute_dtype(dtype),), (identity_of(ufunc, dtype),)
        self.setting = to_word(self.identity[0] if initial is None else initial, dtype)

    def lift(self, values: Sequence[Term]) -> State:
        return [values[0].to(self.dtypes[0])]

    def combine(self, a: State, b: State) -> State:
        return [self.operation(a[0], b[0])]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return self.combine([setting], state)


class Length(Fold):
    """The root of the sum of squares."""

    def __init__(self, dtype: DType) -> None:
        super().__init__("add", dtype)

    def lift(self, values: Sequence[Term]) -> State:
        (value,) = super().lift(values)
        return [value * value]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return [state[0].apply("sqrt")]


class ComplexProduct(Reducer):
    """Multiplies complex numbers, given as two parts."""

    def __init__(self, dtype: DType) -> None:
        self.dtypes, self.identity = (dtype, dtype), (1, 0)

    def lift(self, values: Sequence[Term]) -> State:
        return values

    def combine(self, a: State, b: State) -> State:
        return (Pair(*a) * Pair(*b)).parts

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return state


class Mean(Reducer):
    """Averages by a total and a count, so that elements can be masked out."""

    def __init__(self, dtype: DType) -> None:
        total = compute_dtype(dtype)
        self.dtypes, self.identity = (total, total if is_float(total) else FLOAT64), (0, 0)

    def lift(self, values: Sequence[Term]) -> State:
        return [values[0].to(self.dtypes[0]), values[0].builder.constant(1, self.dtypes[1])]

    def combine(self, a: State, b: State) -> State:
        return [a[0] + b[0], a[1] + b[1]]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        total, count = state
        return [total.to(count.dtype) / count]


class Variance(Reducer):
    """Chan's update of a count, a mean, and the sum of squares about it. The setting is `ddof`.

    The mean is held as one of the elements, the pivot, and an offset from it. So it keeps every digit
    of the spread, however far the data lie from zero.
    """

    SCALE = 0.25  # an exact factor on the elements, with which no difference of means overflows

    def __init__(self, dtype: DType, ddof: float, *, root: bool) -> None:
        self.dtypes, self.identity, self.root = (compute_dtype(dtype),) * 4, (0, 0, 0, 0), root
        self.setting = to_word(ddof, self.dtypes[0])

    def lift(self, values: Sequence[Term]) -> State:
        pivot = values[0].to(self.dtypes[0]) * self.SCALE
        return [pivot.like(1), pivot, pivot.like(-0.0), pivot.like(-0.0)]  # adding -0.0 compiles to nothing

    def combine(self, a: State, b: State) -> State:
        (count_a, pivot_a, offset_a, squares_a), (count_b, pivot_b, offset_b, squares_b) = a, b
        pivot = count_a.equals(0).select(pivot_b, pivot_a)
        apart = (count_b.equals(0).select(pivot, pivot_b) - pivot) + (offset_b - offset_a)
        count = count_a + count_b
        moved = apart * (count_b / count.equals(0).select(1, count))
        return [count, pivot, offset_a + moved, squares_a + squares_b + apart * (moved * count_a)]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        count, _, offset, squares = state
        freedom = (count > setting).select(count - setting, 0)
        squares = (abs(offset) < math.inf).select(squares, math.nan)  # some element was not finite
        variance = squares / freedom * self.SCALE**-2
        return [variance.apply("sqrt") if self.root else variance]


class Extreme(Reducer):
    """The position of the first largest or smallest value, with NaN beyond all. Lifts (value, position).

    The identity's position is 0, which is right when no value beats the identity's.
    """

    def __init__(self, ufunc: str, dtype: DType, position: DType) -> None:
        self.largest = ufunc == "maximum"
        self.dtypes, self.identity = (compute_dtype(dtype), position), (identity_of(ufunc, dtype), 0)

    def lift(self, values: Sequence[Term]) -> State:
        return [value.to(dtype) for value, dtype in zip(values, self.dtypes, strict=True)]

    def _beats(self, value: Term, other: Term) -> Term:
        return ~(value <= other if self.largest else other <= value) & other.equals(other)

    def combine(self, a: State, b: State) -> State:
        return _either(self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1])), b, a)

    def append(self, a: State, b: State) -> State:
        return _either(self._beats(b[0], a[0]), b, a)

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return [state[1]]


class Normaliser(Reducer):
    """The largest logit and the total of exp(logit - largest), as in the kernels' `lib/normaliser`."""

    def __init__(self, dtype: DType) -> None:
        real = compute_dtype(dtype)
        self.dtypes, self.identity = (real, real), (np.finfo(real).min, 0)

    def lift(self, values: Sequence[Term]) -> State:
        logit = values[0].to(self.dtypes[0])
        hidden = logit.equals(-math.inf)
        return [hidden.select(self.identity[0], logit), hidden.select(0, logit * 0 + 1)]  # NaN for +inf

    def combine(self, a: State, b: State) -> State:
        high, low = _either(a[0] > b[0], a, b), _either(a[0] > b[0], b, a)
        return [high[0], high[1] + low[1] * (low[0] - high[0]).apply("exp")]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return state


class LogSumExp(Normaliser):
    """log(sum(exp(logits))), which is +inf if any logit is."""

    def lift(self, values: Sequence[Term]) -> State:
        logit = values[0].to(self.dtypes[0])
        return _either(
            logit.equals(math.inf), [logit.like(np.finfo(logit.dtype).max), logit], super().lift(values)
        )

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return [state[0] + state[1].apply("log")]


class Masked(Reducer):
    """Another reducer, over the elements whose last value is true."""

    def __init__(self, inner: Reducer) -> None:
        self.inner = inner
        self.dtypes, self.identity, self.setting = inner.dtypes, inner.identity, inner.setting

    def lift(self, values: Sequence[Term]) -> State:
        return _either(values[-1], self.inner.lift(values[:-1]), self.identity)

    def combine(self, a: State, b: State) -> State:
        return self.inner.combine(a, b)

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return self.inner.finish(state, setting)


class WithoutNan(Masked):
    """Another reducer, over the elements that are not NaN, converted to any `dtype` after that test."""

    def __init__(self, inner: Reducer, dtype: DType | None) -> None:
        super().__init__(inner)
        self._dtype = dtype

    def lift(self, values: Sequence[Term]) -> State:
        value, *masks = values
        converted = value if self._dtype is None else value.astype(self._dtype)
        return super().lift([converted, *masks, value.equals(value)])


class Together(Reducer):
    """Several reducers at once, with their states end to end. Each lifts its own values."""

    def __init__(self, parts: Sequence[Reducer]) -> None:
        self.parts = parts
        self.dtypes = tuple(dtype for part in parts for dtype in part.dtypes)
        self.identity = tuple(value for part in parts for value in part.identity)

    def _split(self, *states: State) -> Iterator[tuple[Reducer, list[State]]]:
        stops = itertools.accumulate(len(part.dtypes) for part in self.parts)
        for part, stop in zip(self.parts, stops, strict=True):
            yield part, [state[stop - len(part.dtypes) : stop] for state in states]

    def lift(self, values: Sequence[Term]) -> State:
        return values

    def combine(self, a: State, b: State) -> State:
        return [field for part, own in self._split(a, b) for field in part.combine(*own)]

    def append(self, a: State, b: State) -> State:
        return [field for part, own in self._split(a, b) for field in part.append(*own)]

    def finish(self, state: State, setting: Term | None = None) -> Sequence[Term]:
        """One result of each, whose setting is a constant."""
        return [
            part.finish(own, own[0].builder.add("constant", part.dtypes[0], value=part.setting))[0]
            for part, (own,) in self._split(state)
        ]


def _either(condition: Term, if_true: State, if_false: Sequence[Any]) -> State:
    return [condition.select(one, other) for one, other in zip(if_true, if_false, strict=True)]
