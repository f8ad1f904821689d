"""The NumPy functions that a rolled loop may call. Each takes a builder, and then NumPy's arguments."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, INT64, part_of
from rawkern._loops import elementwise
from rawkern._loops.elementwise import as_array, match_extents, ufunc
from rawkern._loops.expressions import (
    ONE,
    ZERO,
    Expr,
    at_least_zero,
    constant,
    product,
)
from rawkern._loops.formulas import Parts
from rawkern._loops.host import CannotRoll
from rawkern._loops.indexing import as_integer, getitem, turns
from rawkern._loops.reductions import REDUCTIONS, axes_of, matmul, sum_
from rawkern._loops.shifts import chosen, clamped, shifted
from rawkern._loops.values import Builder, Indices, Value, as_value
from rawkern._ops.elementwise import CLIP, ROUND, WHERE

FUNCTIONS: dict[str, Callable[..., Any]] = dict(REDUCTIONS)
# Those that make an array from nothing. NumPy's own would make it on the host.
CREATING = ("empty", "zeros", "ones", "full", "arange", "eye", "array", "asarray", "ndarray")


def _known_as(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _axis(builder: Builder, axis: Any, ndim: int) -> int:
    if axis is None:
        raise CannotRoll("it flattens an array")
    (found,) = axes_of(builder, axis, ndim)
    return found


def _integers(builder: Builder, given: Any) -> Indices:
    return tuple(as_integer(builder, it) for it in (given if isinstance(given, tuple) else (given,)))


def _shape(builder: Builder, given: Any) -> Indices:
    shape = _integers(builder, given)
    if not all(map(builder.prover.proves, shape)):
        raise CannotRoll("an extent may be negative")
    return shape


def _with(index: Indices, axis: int, *entries: Expr) -> Indices:
    return *index[:axis], *entries, *index[axis + 1 :]


def _new(
    builder: Builder, x: Value, shape: Indices, place: Callable[[Indices], Indices], **others: Any
) -> Value:
    """A new array, each of whose elements is one of `x`."""
    return builder.computed(x.dtype, shape, lambda index: x.at(place(index)), x, **others)


# ---- Making arrays ----


@_known_as("empty", "ndarray")
def _empty(builder: Builder, shape: Any, dtype: Any = None) -> Value:
    return builder.temporary(FLOAT64 if dtype is None else dtypes.as_dtype(dtype), _shape(builder, shape))


def _filled(builder: Builder, shape: Indices, fill: Any, dtype: Any) -> Value:
    value = elementwise.converted(
        builder, fill, as_value(fill).dtype if dtype is None else dtypes.as_dtype(dtype)
    )
    if value.shape:
        raise CannotRoll("it fills an array with another")
    return _new(builder, value, shape, lambda _: (), is_on_device=True)


def _like(builder: Builder, a: Any, fill_value: Any, dtype: Any = None) -> Value:
    return _filled(builder, as_array(a).shape, fill_value, as_array(a).dtype if dtype is None else dtype)


FUNCTIONS |= {
    "full": lambda builder, shape, fill_value, dtype=None: _filled(
        builder, _shape(builder, shape), fill_value, dtype
    ),
    "zeros": lambda builder, shape, dtype=None: _filled(builder, _shape(builder, shape), 0.0, dtype),
    "ones": lambda builder, shape, dtype=None: _filled(builder, _shape(builder, shape), 1.0, dtype),
    "full_like": _like,
    "zeros_like": lambda builder, a, dtype=None: _like(builder, a, 0, dtype),
    "ones_like": lambda builder, a, dtype=None: _like(builder, a, 1, dtype),
}


@_known_as("empty_like")
def _empty_like(builder: Builder, a: Any, dtype: Any = None) -> Value:
    return builder.temporary(
        as_array(a).dtype if dtype is None else dtypes.as_dtype(dtype), as_array(a).shape
    )


@_known_as("arange")
def _arange(builder: Builder, first: Any, second: Any = None, step: Any = 1, /, dtype: Any = None) -> Value:
    if any(as_value(it).kind is not int for it in (first, second, step) if it is not None):
        raise CannotRoll("it calls arange on other numbers than Python's ints")
    start, stop = _integers(builder, (0, first) if second is None else (first, second))
    stride = builder.fixed(as_integer(builder, step))
    size = builder.prover.most(turns(builder, start, stop, stride), 0)
    ramp = builder.computed(INT64, (size,), lambda index: (start + index[0] * stride,))
    return ramp if dtype is None else astype(builder, ramp, dtype)


@_known_as("eye", "identity")
def _eye(builder: Builder, n: Any, /, *, dtype: Any = FLOAT64) -> Value:
    ramp = _arange(builder, n)
    return astype(builder, ufunc(builder, "equal", getitem(builder, ramp, (..., None)), ramp), dtype)


@_known_as("astype")
def astype(builder: Builder, x: Any, dtype: Any) -> Value:
    value = elementwise.converted(builder, x, dtypes.as_dtype(dtype))
    return builder.computed(value.dtype, value.shape, value.at, value, mask=value.mask)


@_known_as("copy")
def copy(builder: Builder, a: Any) -> Value:
    return astype(builder, a, as_value(a).dtype)


@_known_as("array")
def _array(builder: Builder, a: Any, dtype: Any = None) -> Value:
    if not isinstance(a, tuple):
        return replace(astype(builder, a, as_value(a).dtype if dtype is None else dtype), is_on_device=True)
    return replace(_stack(builder, tuple(_array(builder, it, dtype) for it in a)), is_on_device=True)


@_known_as("asarray")
def _asarray(builder: Builder, a: Any, dtype: Any = None) -> Value:
    is_ready = isinstance(a, Value) and a.shape and (dtype is None or dtypes.as_dtype(dtype) == a.dtype)
    return a if is_ready else _array(builder, a, dtype)


# ---- Views ----


@_known_as("transpose", "permute_dims")
def transpose(builder: Builder, a: Any, axes: Any = None) -> Value:
    x = as_array(a)
    order = axes_of(builder, axes, len(x.shape))[:: -1 if axes is None else 1]
    back = [order.index(at) for at in range(len(x.shape))]
    return builder.viewed(
        x, tuple(x.shape[at] for at in order), lambda index: tuple(index[at] for at in back)
    )


@_known_as("swapaxes")
def _swapaxes(builder: Builder, a: Any, axis1: Any, axis2: Any) -> Value:
    order = list(range(len(as_array(a).shape)))
    first, second = (_axis(builder, it, len(order)) for it in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(builder, a, tuple(order))


@_known_as("flip")
def _flip(builder: Builder, m: Any, axis: Any = None) -> Value:
    axes = axes_of(builder, axis, ndim := len(as_array(m).shape))
    return getitem(builder, m, (*(slice(None, None, -1 if at in axes else 1) for at in range(ndim)), ...))


@_known_as("expand_dims")
def _expand_dims(builder: Builder, a: Any, axis: Any) -> Value:
    return getitem(builder, a, (*[slice(None)] * _axis(builder, axis, len(as_array(a).shape) + 1), None))


@_known_as("diagonal")
def _diagonal(builder: Builder, a: Any) -> Value:
    rows, columns = as_array(a).shape
    return replace(
        builder.viewed(a, (builder.prover.least(rows, columns),), lambda index: index * 2), writeable=False
    )


@_known_as("reshape")
def reshape(builder: Builder, a: Any, shape: Any) -> Value:
    x, asked = as_array(a), _integers(builder, shape)
    size, known = product(x.shape), product([it for it in asked if it is not -ONE])
    if asked.count(-ONE) == 1 and builder.prover.proves(known - 1):
        asked = tuple(size // known if it is -ONE else it for it in asked)
    if not (all(map(builder.prover.proves, asked)) and builder.prover.same(size, product(asked))):
        raise CannotRoll("two shapes are not known to match")

    def place(index: Indices) -> Indices:
        flat, found = ZERO, list[Expr]()
        for extent, it in zip(asked, index, strict=True):
            flat = flat * extent + it
        for extent in reversed(x.shape[1:]):
            flat, found = flat // extent, [flat % extent, *found]
        return (flat, *found)[: len(x.shape)]

    if x.memory and x.is_whole and (x.memory.is_dense or len(x.shape) < 2):
        return builder.viewed(x, asked, place)
    return _new(builder, x, asked, place, may_be_view=x.may_be_view or x.memory is not None)


def part(builder: Builder, z: Any, at: int) -> Value:
    """The real or the imaginary part."""
    x = as_value(z)
    if x.dtype.kind != "c":
        return _like(builder, x, 0) if at else x
    kind = float if x.is_weak else part_of(x.dtype)
    return builder.computed(
        kind, x.shape, lambda index: (x.at(index)[at],), x, mask=x.mask, may_be_view=bool(x.memory)
    )


# ---- Joining. An element that is not chosen is loaded too, so its index stays in range. ----


@_known_as("concatenate", "concat")
def _concatenate(builder: Builder, arrays: Sequence[Any], axis: Any = 0) -> Value:
    if not isinstance(arrays, tuple):
        raise CannotRoll("it joins the rows of an array")
    dtype = dtypes.result_type(*(as_array(it).dtype for it in arrays))
    first, *others = parts = [elementwise.converted(builder, it, dtype) for it in arrays]
    along = _axis(builder, axis, len(first.shape))
    for it in others:
        for own, other in zip(_with(first.shape, along), _with(it.shape, along), strict=True):
            match_extents(builder, own, other)
    if not all(builder.prover.proves(it.shape[along] - 1) for it in parts):
        raise CannotRoll("it joins an array that may be empty")

    def at(index: Indices) -> Parts:
        own, found = index[along], Parts()
        for it in parts:
            extent = it.shape[along]
            element = it.at(_with(index, along, ZERO if extent is ONE else clamped(own, extent)))
            own, found = own - extent, chosen(at_least_zero(own), element, found) if found else element
        return found

    return builder.computed(
        dtype, _with(first.shape, along, sum((it.shape[along] for it in parts), ZERO)), at, *parts
    )


@_known_as("stack")
def _stack(builder: Builder, arrays: Sequence[Any], axis: Any = 0) -> Value:
    return _concatenate(builder, tuple(_expand_dims(builder, it, axis) for it in arrays), axis)


def _at_least(builder: Builder, arrays: Sequence[Any], ndim: int) -> tuple[Value, ...]:
    given = map(as_array, arrays)
    return tuple(getitem(builder, it, (*[None] * (ndim - len(it.shape)), ...)) for it in given)


@_known_as("hstack")
def _hstack(builder: Builder, tup: Sequence[Any]) -> Value:
    arrays = _at_least(builder, tup, 1)
    return _concatenate(builder, arrays, int(len(arrays[0].shape) > 1))


@_known_as("roll")
def _roll(builder: Builder, a: Any, shift: Any, axis: Any = None) -> Value:
    x = as_array(a)
    if axis is None and len(x.shape) != 1:
        return reshape(
            builder, _roll(builder, reshape(builder, x, -1), shift), tuple(_number(it) for it in x.shape)
        )
    shifts, axes = _integers(builder, shift), _integers(builder, 0 if axis is None else axis)
    moves: dict[int, Expr] = {}
    for moved, each in zip(shifts * len(axes) if len(shifts) == 1 else shifts, axes, strict=True):
        along = _axis(builder, _number(each), len(x.shape))
        moves[along] = moves.get(along, ZERO) + moved
    return shifted(builder, x, x.shape, {at: it % x.shape[at] for at, it in moves.items()}, "wrap")


def _number(index: Expr) -> Value:
    return Value(int, (), lambda _: (index,), is_on_device=False)


@_known_as("pad")
def _pad(
    builder: Builder, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Value:
    x = as_array(array)
    pairs = pad_width if isinstance(pad_width, tuple) else (pad_width,)
    pairs = pairs if isinstance(pairs[0], tuple) else (pairs,)
    widths = [
        _shape(builder, it * 2 if len(it) == 1 else it)
        for it in (pairs * len(x.shape) if len(pairs) == 1 else pairs)
    ]
    shape = tuple(before + extent + after for (before, after), extent in zip(widths, x.shape, strict=True))
    fills = builder.named(_filled(builder, (), constant_values, x.dtype)).at(())
    moves = {axis: before for axis, (before, _) in enumerate(widths)}
    return shifted(builder, x, shape, moves, mode, [fills] * (2 * len(moves) * (mode == "constant")))


def _triangle(builder: Builder, m: Any, k: Any, sign: int) -> Value:
    x, diagonal = as_array(m), as_integer(builder, k)
    if len(x.shape) < 2:
        raise CannotRoll("it takes a triangle of a vector")

    def at(index: Indices) -> Parts:
        kept = x.at(index)
        return chosen(
            at_least_zero((index[-1] - index[-2] - diagonal) * sign),
            kept,
            (constant(0, kept[0].dtype),) * len(kept),
        )

    return builder.computed(x.dtype, x.shape, at, x)


@_known_as("diff")
def _diff(builder: Builder, a: Any, *, axis: Any = -1) -> Value:
    whole = (slice(None),) * _axis(builder, axis, len(as_array(a).shape))
    later, earlier = (getitem(builder, a, (*whole, it)) for it in (slice(1, None), slice(-1)))
    return ufunc(builder, "not_equal" if later.dtype.kind == "b" else "subtract", later, earlier)


def outer(builder: Builder, name: str, a: Any, b: Any) -> Value:
    """The `outer` method of a ufunc."""
    x, y = (copy(builder, as_array(it)) for it in (a, b))
    return ufunc(builder, name, getitem(builder, x, (..., *[None] * len(y.shape))), y)


def _flat(builder: Builder, a: Any) -> Value:
    return a if len(as_array(a).shape) == 1 else reshape(builder, a, -1)


FUNCTIONS |= {
    "where": lambda builder, condition, x, y: elementwise.apply(builder, WHERE, [condition, x, y]),
    "clip": lambda builder, a, low, high, /: elementwise.apply(builder, CLIP, [a, low, high]),
    "round": lambda builder, a, decimals=0: elementwise.apply(builder, ROUND, [a], operator.index(decimals)),
    "real": lambda builder, val: part(builder, val, 0),
    "imag": lambda builder, val: part(builder, val, 1),
    "ravel": lambda builder, a: (
        reshape(builder, a, -1) if len(as_array(a).shape) > 1 else _ambiguous(builder, a)
    ),
    "flatten": lambda builder, a: copy(builder, _flat(builder, a)),
    "vstack": lambda builder, tup: _concatenate(builder, _at_least(builder, tup, 2)),
    "triu": lambda builder, m, k=0: _triangle(builder, m, k, 1),
    "tril": lambda builder, m, k=0: _triangle(builder, m, k, -1),
    "outer": lambda builder, a, b: outer(builder, "multiply", _flat(builder, a), _flat(builder, b)),
    "trace": lambda builder, a: sum_(builder, _diagonal(builder, a)),
    "vdot": lambda builder, a, b: matmul(
        builder, ufunc(builder, "conjugate", _flat(builder, a)), _flat(builder, b)
    ),
}


def _ambiguous(builder: Builder, a: Any) -> Value:
    """A vector that is a view or a copy, as its stride has it."""
    x = _flat(builder, a)
    return _new(builder, x, x.shape, tuple, may_be_view=True)
