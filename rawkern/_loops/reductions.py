"""Reductions and products, as folds. Each function takes a builder, and then NumPy's arguments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT32, INT64, DType, compute_dtype, part_of
from rawkern._core.spec import as_axes
from rawkern._loops import elementwise
from rawkern._loops.elementwise import as_array, broadcast_index, joint_shape, match_extents, operate, ufunc
from rawkern._loops.expressions import ONE, ZERO, at_least_zero, constant, make, product, select
from rawkern._loops.formulas import Parts, applied, cast, identity
from rawkern._loops.host import CannotRoll
from rawkern._loops.indexing import as_integer
from rawkern._loops.statements import Fold
from rawkern._loops.values import MAX_INT, Builder, Indices, Value, as_value, number
from rawkern._ops.elementwise import UFUNCS, WHERE

MAX_PRODUCT = 2**23  # multiplications in a product of matrices, past which the tensor cores are faster


def axes_of(builder: Builder, axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    given = axis if type(axis) is tuple else (axis,)
    return as_axes(tuple(builder.fixed(as_integer(builder, it)) for it in given), ndim)


def _folded(builder: Builder, op: str, x: Value, axis: Any, keepdims: Any, dtype: DType) -> Value:
    """Fold `x` over some axes, in `dtype` or the type that holds it in a kernel."""
    if (
        type(keepdims) is not bool
        or (x.mask and (axis is not None or keepdims))
        or (dtype.kind == "c" and op != "add")
    ):
        raise CannotRoll("it has a reduction that a loop's kernel lacks")
    axes = axes_of(builder, axis, len(x.shape))
    kept = [at for at in range(len(x.shape)) if at not in axes]
    held = INT32 if dtype.itemsize < 4 and dtype.kind in "iub" else compute_dtype(dtype)
    x = elementwise.converted(builder, elementwise.converted(builder, x, dtype), held)
    nothing = identity(op, part_of(held))
    start = (
        constant(int(op != "maximum" and op != "add"), part_of(held))
        if op == "add" or dtype == BOOL
        else nothing
    )

    def total(outer: Indices) -> Parts:
        totals = [builder.variable(start) for _ in range(1 + (dtype.kind == "c"))]
        with builder.each(tuple(x.shape[at] for at in axes)) as inner:
            index = tuple(
                it
                for _, it in sorted(zip((*kept, *axes), (*outer, *inner), strict=True), key=lambda it: it[0])
            )
            for var, part in zip(totals, builder.element(x, index), strict=True):
                builder.emit(
                    Fold(var, op, select(x.mask.value.at(index)[0], part, nothing) if x.mask else part)
                )
        return cast(tuple(totals), held, dtype)

    if kept:
        builder.write(result := builder.temporary(dtype, tuple(x.shape[at] for at in kept)), total)
    else:
        result = number(dtype, *total(()), is_on_device=True)
    if not keepdims:
        return result
    shape = tuple(ONE if at in axes else it for at, it in enumerate(x.shape))
    return builder.viewed(result, shape, lambda index: tuple(index[at] for at in kept))


def count(builder: Builder, x: Value, axis: Any = None) -> Value:
    """How many elements a reduction takes, as a Python int."""
    if x.mask:
        return number(int, builder.let(_folded(builder, "add", x.mask.value, axis, False, INT64).at(())[0]))
    return number(int, product([x.shape[at] for at in axes_of(builder, axis, len(x.shape))]))


def _total(op: str) -> Callable[..., Value]:
    def total(
        builder: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
    ) -> Value:
        own = as_value(a).dtype
        wide = own if own.kind not in "iub" else dtypes.UINT64 if own.kind == "u" else INT64
        return _folded(
            builder, op, as_value(a), axis, keepdims, wide if dtype is None else dtypes.as_dtype(dtype)
        )

    return total


def _extreme(op: str) -> Callable[..., Value]:
    def extreme(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
        x = as_value(a)
        sizes = (
            count(builder, x).at(())
            if x.mask
            else [x.shape[at] for at in axes_of(builder, axis, len(x.shape))]
        )
        for size in sizes:
            if not builder.prover.proves(size - 1):
                builder.check(at_least_zero(size - 1), ValueError, f"an empty array has no {op}")
        return _folded(builder, op, x, axis, keepdims, x.dtype)

    return extreme


def _truth(op: str) -> Callable[..., Value]:
    return lambda builder, a, axis=None, *, keepdims=False: _folded(
        builder, op, as_value(a), axis, keepdims, BOOL
    )


def _position(op: str) -> Callable[..., Value]:
    def position(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
        x = builder.named(as_array(a))
        axes = axes_of(builder, axis, len(x.shape))
        best = _extreme(op)(builder, x, axis, keepdims=True)

        def flat(index: Indices) -> Parts:
            total = ZERO
            for at in axes:
                total = total * x.shape[at] + index[at]
            return (total,)

        is_best = operate(builder, "or", ufunc(builder, "equal", x, best), ufunc(builder, "not_equal", x, x))
        places = elementwise.apply(
            builder, WHERE, [is_best, builder.computed(INT64, x.shape, flat), MAX_INT - 1]
        )
        return _folded(builder, "minimum", places, axis, keepdims, INT64)

    return position


sum_, prod = _total("add"), _total("multiply")


def _inexact(x: Value) -> DType:
    return FLOAT64 if x.dtype.kind in "iub" else x.dtype


def mean(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    x = as_value(a)
    size = count(builder, x, axis)
    total = sum_(builder, x, axis, compute_dtype(_inexact(x)), keepdims=keepdims)
    return elementwise.converted(builder, ufunc(builder, "divide", total, size), _inexact(x))


def _squared(builder: Builder, x: Value) -> Value:
    return ufunc(builder, "square", ufunc(builder, "absolute", x) if x.dtype.kind == "c" else x)


def var(builder: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Value:
    x = elementwise.converted(builder, as_value(a), compute_dtype(_inexact(as_value(a))))
    gaps = ufunc(builder, "subtract", x, mean(builder, x, axis, keepdims=axis is not None))
    size = operate(builder, "sub", count(builder, x, axis), ddof)
    spread = ufunc(
        builder,
        "divide",
        sum_(builder, _squared(builder, gaps), axis, keepdims=keepdims),
        _at_least_zero(builder, size),
    )
    return elementwise.converted(builder, spread, part_of(_inexact(as_value(a))))


def _at_least_zero(builder: Builder, size: Any) -> Value:
    return number(int, builder.prover.most(as_integer(builder, size), 0))


def norm(builder: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    """The squares of a narrow type are summed in float64, where they cannot overflow."""
    x = as_array(x)
    is_vector = len(axes_of(builder, axis, len(x.shape))) == 1
    if not (ord is None or (is_vector and type(ord) is int and ord == 2)):
        raise CannotRoll("it has a norm that a loop's kernel lacks")
    wide = elementwise.converted(builder, x, dtypes.result_type(x.dtype, FLOAT64))
    root = ufunc(builder, "sqrt", sum_(builder, _squared(builder, wide), axis, keepdims=keepdims))
    return elementwise.converted(builder, root, part_of(_inexact(x)))


def matmul(builder: Builder, a: Any, b: Any) -> Value:
    x, y = as_array(a), as_array(b)
    dtype = dtypes.result_type(x.dtype, y.dtype)
    if not (x.shape and y.shape) or dtype == BOOL:
        raise CannotRoll("it has a product that a loop's kernel lacks")
    rows, columns, depth = x.shape[-2:-1], y.shape[-1:] * (len(y.shape) > 1), x.shape[-1]
    match_extents(builder, depth, y.shape[-1 - len(columns)])
    batch, held = joint_shape(builder, [x.shape[:-2], y.shape[:-2]]), compute_dtype(dtype)
    if rows and columns and ONE not in (*rows, *columns):
        x, y = builder.named(x), builder.named(y)  # as each element is used many times
        if builder.largest_now(product((*batch, *rows, *columns, depth))) > MAX_PRODUCT:
            raise CannotRoll("it has a large product of matrices")
    x, y = (elementwise.converted(builder, elementwise.converted(builder, it, dtype), held) for it in (x, y))

    def term(index: Indices) -> Parts:
        outer, (*inner, k) = index[: len(batch)], index[len(batch) :]
        left = x.at((*broadcast_index(x.shape[:-2], outer), *inner[: len(rows)], k))
        right = y.at((*broadcast_index(y.shape[:-2], outer), k, *inner[len(rows) :]))
        if held.kind == "f":  # a product that may fuse with its sum
            return (make("multiply", held, (*left, *right)),)
        return applied(UFUNCS["multiply"], [held, held], (None,), (*left, *right))

    terms = builder.computed(held, (*batch, *rows, *columns, depth), term, x, y)
    return elementwise.converted(builder, _folded(builder, "add", terms, -1, False, held), dtype)


def dot(builder: Builder, a: Any, b: Any) -> Value:
    x, y = as_array(a), as_array(b)
    if len(y.shape) > 2 and x.shape:
        raise CannotRoll("it has a product that a loop's kernel lacks")
    return (
        matmul(builder, x, y)
        if x.shape and y.shape
        else ufunc(builder, "multiply", *(replace(it, kind=it.dtype) for it in (x, y)))
    )


REDUCTIONS: dict[str, Callable[..., Value]] = {
    "sum": sum_,
    "prod": prod,
    **dict.fromkeys(("max", "amax"), _extreme("maximum")),
    **dict.fromkeys(("min", "amin"), _extreme("minimum")),
    "any": _truth("maximum"),
    "all": _truth("minimum"),
    "argmax": _position("maximum"),
    "argmin": _position("minimum"),
    "mean": mean,
    "var": var,
    "std": lambda builder, *args, **keywords: ufunc(builder, "sqrt", var(builder, *args, **keywords)),
    "count_nonzero": lambda builder, a, axis=None: sum_(
        builder, elementwise.converted(builder, a, BOOL), axis
    ),
    "norm": norm,
    "matmul": matmul,
    "dot": dot,
}
