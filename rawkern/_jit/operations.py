"""The functions of `rawkern.language`."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType, compute_dtype
from rawkern._core.spec import Shape
from rawkern._jit import python_numbers
from rawkern._jit.layout import SCALAR
from rawkern._jit.program import Variable
from rawkern._jit.values import Block, Pointer, current_trace, plane_of, shape_of
from rawkern._scalar import functions
from rawkern._scalar.term import Term
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Tracer, Weak, apply_ufunc, as_term, kind_of
from rawkern.typing import DTypeLike, Integers, Real

Value: TypeAlias = Block | Real | np.bool_

MAX_LENGTH = 2**16
_ATOMIC = (INT32, INT64, UINT32, UINT64, FLOAT32, FLOAT64)


if TYPE_CHECKING:
    constexpr = Any
else:

    class constexpr:
        """Annotates a parameter whose value is part of the kernel, such as a block's length."""


def known(value: Any, what: str) -> int:
    if isinstance(value, Traced) or not hasattr(value, "__index__"):
        raise TraceError(f"{what} must be an integer known when compiling: annotate it with rl.constexpr")
    return operator.index(value)


def _as_length(value: Any) -> int:
    length = known(value, "a block's length")
    if not 1 <= length <= MAX_LENGTH or length & (length - 1):
        raise TraceError(
            f"a block's length is a power of two up to {MAX_LENGTH}, not {length}: "
            "round it up with rk.next_power_of_2 and mask the rest, or loop"
        )
    return length


def _of_grid(kind: Any, axis: int) -> Block:
    if known(axis, "the axis") not in (0, 1, 2):
        raise TraceError(f"a grid has the axes 0, 1 and 2, not {axis}")
    trace = current_trace()
    return Block(trace, trace.variable(Variable(kind, INT32, axis=int(axis))).to(trace.index), ())


def program_id(axis: int) -> Block:
    """This program's index along an axis of the grid."""
    return _of_grid("program_id", axis)


def num_programs(axis: int) -> Block:
    """The grid's extent along an axis."""
    return _of_grid("num_programs", axis)


def arange(start: int, end: int) -> Block:
    """The integers from `start` up to but without `end`. Their count is a power of two."""
    trace, start = current_trace(), known(start, "the start of rl.arange")
    length = _as_length(known(end, "the end of rl.arange") - start)
    if start + length - 1 > np.iinfo(trace.index).max:
        raise TraceError(f"rl.arange up to {end} passes {trace.index}: add the start after .to(rl.int64)")
    position = (
        trace.variable(Variable("position", INT32, (1, length))) if length > 1 else trace.constant(0, INT32)
    )
    return Block(trace, position.to(trace.index) + start, (length,))


def as_shape(shape: Any) -> Shape:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if len(extents) > 2:
        raise TraceError(f"a block has at most two dimensions, not {len(extents)}: loop over the others")
    return tuple(map(_as_length, extents))


def full(shape: Integers, value: Value, dtype: DTypeLike) -> Block:
    """Make a block of one `value`, converted to `dtype`. `shape` has up to two extents."""
    if shape_of(value):
        raise TraceError("rl.full takes a scalar, not a block")
    dtype = dtypes.as_dtype(dtype)
    return Block(current_trace(), converted(value, dtype).astype(dtype), as_shape(shape))


def zeros(shape: Integers, dtype: DTypeLike) -> Block:
    """Make a block of zeros of `dtype`. `shape` has up to two extents."""
    return full(shape, 0, dtype)


def zeros_like(input: Block) -> Block:
    """Make a block of zeros with the shape and the dtype of `input`."""
    x = current_trace().block(input)
    return zeros(x.shape, x.dtype)


def converted(value: Any, dtype: DType) -> Term:
    kind_of(value)  # which refuses what is no number
    trace = current_trace()
    return as_term(
        trace,
        python_numbers.converted(trace, value, dtype) if python_numbers.number_of(value) else value,
        dtype,
    )


def access_terms(name: str, pointer: Any, mask: Any, *values: Any) -> tuple[list[Term], Shape]:
    """Check the arguments of the function `name`, and give the terms and the shape of its statement."""
    trace = current_trace()
    if not isinstance(pointer, Pointer):
        raise TraceError(f"rl.{name} takes a pointer first: an array argument, plus any offsets")
    if mask is not None and kind_of(mask) is not BOOL:
        raise TraceError("a mask is boolean: write a comparison, such as offsets < n")
    enabled = as_term(trace, True if mask is None else mask, BOOL)
    terms = [pointer.offset.term, enabled, *(converted(it, pointer.element) for it in values)]
    return terms, shape_of(pointer, mask, *values)


def load(pointer: Pointer, mask: Value | None = None, other: Value | None = None) -> Block:
    """The elements at `pointer`. Where `mask` is false nothing is read, and the result is `other`, or 0."""
    trace = current_trace()
    terms, shape = access_terms("load", pointer, mask, 0 if other is None else other)
    return Block(trace, trace.compute("load", terms, shape, pointer.element, array=pointer.array), shape)


def store(pointer: Pointer, value: Value, mask: Value | None = None) -> None:
    """Write `value` at `pointer`, converted to the array's dtype, wherever `mask` is true."""
    terms, shape = access_terms("store", pointer, mask, value)
    if plane_of(shape) != plane_of(shape_of(pointer)):
        raise TraceError(
            f"rl.store cannot put several of a {shape} block's elements at one address: add offsets, "
            "or reduce it first"
        )
    current_trace().emit("store", terms, shape, array=pointer.array)


def atomic(how: str, pointer: Pointer, values: list[Value], mask: Value | None, sem: str | None) -> Block:
    trace, (terms, shape) = current_trace(), access_terms(f"atomic_{how}", pointer, mask, *values)
    dtype, is_bitwise = pointer.element, how in ("and", "or", "xor")
    if dtype not in _ATOMIC or (is_bitwise and dtypes.is_float(dtype)):
        kinds = "integers" if is_bitwise else "arrays"
        raise TraceError(f"rl.atomic_{how} takes 32 and 64-bit {kinds}, not {dtype}")
    if sem not in (None, "relaxed", "acquire", "release", "acq_rel"):
        raise TraceError(f"sem is 'relaxed', 'acquire', 'release' or 'acq_rel', not {sem!r}")
    is_ordered = None if sem is None else sem != "relaxed"
    old = trace.compute("atomic", terms, shape, dtype, array=pointer.array, how=how, is_ordered=is_ordered)
    return Block(trace, old, shape)


def atomic_add(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Add `val` to the elements at `pointer` where `mask` is true, and return what they held.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("add", pointer, [val], mask, sem)


def _axis(x: Block, axis: int) -> int:
    """An axis of a block, as one of its plane. A scalar has one axis here."""
    rank = x.ndim or 1
    if not -rank <= known(axis, "the axis") < rank:
        raise TraceError(f"this block has {'two axes' if rank > 1 else 'one axis'}, so axis cannot be {axis}")
    return axis % rank + 2 - rank


def _working(term: Term) -> Term:
    """In a type that shuffles take."""
    return term.to(compute_dtype(term.dtype) if term.is_float or term.dtype.itemsize >= 4 else INT32)


def _reduce(ufunc: str, x: Block, axis: int | None, keep_dims: bool) -> Block:
    if keep_dims not in (False, True, None):  # NumPy has the dtype in its place
        raise TraceError(f"keep_dims is True or False, not {keep_dims!r}: convert a block with .to(dtype)")
    trace, term, (rows, columns) = current_trace(), _working(x.term), plane_of(x.shape)
    along = None if axis is None else _axis(x, axis)
    to = SCALAR if along is None else (rows, 1) if along else (1, columns)
    result = trace.compute("reduce", [term], x.shape, term.dtype, to, how=ufunc).to(x.dtype)
    if keep_dims:
        return Block(trace, result, to[2 - x.ndim :])
    if along is None or x.ndim < 2:
        return Block(trace, result, ())
    return Block(trace, trace.transposed(result) if along else result, (x.shape[1 - along],))


def _summand(value: Value) -> Block:
    x = current_trace().block(value)
    return x if x.term.is_float else x.to(UINT64 if x.dtype.kind == "u" else INT64)


def sum(input: Value, axis: int | None = None, keep_dims: bool = False) -> Block:
    """Add up `input` along `axis`, or all of it: half types in float32, and integers in 64 bits.

    With `keep_dims`, a reduced axis stays, with one element.
    """
    return _reduce("add", _summand(input), axis, keep_dims)


def max(input: Value, axis: int | None = None, keep_dims: bool = False) -> Block:
    """Find the largest element of `input` along `axis`, or of all. It is NaN if there is one.

    With `keep_dims`, a reduced axis stays, with one element.
    """
    return _reduce("maximum", current_trace().block(input), axis, keep_dims)


def min(input: Value, axis: int | None = None, keep_dims: bool = False) -> Block:
    """Find the smallest element of `input` along `axis`, or of all. It is NaN if there is one.

    With `keep_dims`, a reduced axis stays, with one element.
    """
    return _reduce("minimum", current_trace().block(input), axis, keep_dims)


def _first(ufunc: str, value: Value, axis: int | None, keep_dims: bool) -> Block:
    x: Any = current_trace().block(value)
    rows, columns = plane_of(x.shape)
    place = arange(0, columns)
    if x.ndim == 2 and (axis is None or _axis(x, axis) == 0):
        place = arange(0, rows)[:, None] * columns + place if axis is None else arange(0, rows)[:, None]
    is_found = (x == _reduce(ufunc, x, axis, True)) | (x != x)
    return min(where(is_found, place, x.size), axis, keep_dims)


def argmax(input: Value, axis: int | None = None, keep_dims: bool = False) -> Block:
    """Find where the largest element of `input` first is along `axis`, or in C order. NaN is largest.

    With `keep_dims`, a reduced axis stays, with one element.
    """
    return _first("maximum", input, axis, keep_dims)


def argmin(input: Value, axis: int | None = None, keep_dims: bool = False) -> Block:
    """Find where the smallest element of `input` first is along `axis`, or in C order. NaN is smallest.

    With `keep_dims`, a reduced axis stays, with one element.
    """
    return _first("minimum", input, axis, keep_dims)


def _scan(ufunc: str, value: Value, axis: int | None) -> Block:
    trace, x = current_trace(), _summand(value)
    if axis is None and x.ndim == 2:
        raise TraceError("a scan of a block of two dimensions needs its axis")
    term = _working(x.term)
    result = trace.compute("scan", [term], x.shape, term.dtype, how=ufunc, axis=_axis(x, axis or 0))
    return Block(trace, result.to(x.dtype), x.shape)


def cumsum(input: Value, axis: int | None = None) -> Block:
    """The running sums of `input` along `axis`: half types in float32, and integers in 64 bits."""
    return _scan("add", input, axis)


def cumprod(input: Value, axis: int | None = None) -> Block:
    """The running products of `input` along `axis`: half types in float32, and integers in 64 bits."""
    return _scan("multiply", input, axis)


def _elementwise(function: Callable[..., Any], *operands: Any) -> Block:
    """Python numbers stay weak beside a block. Alone, they take the kernel's own types."""
    shape_of(*operands)
    if not any(isinstance(operand, Tracer) for operand in operands):
        operands = tuple(map(current_trace().block, operands))
    return function(*operands)


def where(condition: Value, x: Value, y: Value) -> Block:
    """`x` where `condition` holds, and `y` elsewhere. Both are computed."""
    if all(isinstance(value, Weak) or type(value) in (int, float) for value in (x, y)):
        trace = current_trace()
        x = Block(trace, as_term(trace, x, trace.dtype_of(x, y)), ())
    return _elementwise(functions.where, condition, x, y)


def maximum(x: Value, y: Value) -> Block:
    """Take the larger of `x` and `y`, or NaN if either is."""
    return _elementwise(lambda *operands: apply_ufunc("maximum", *operands), x, y)


def minimum(x: Value, y: Value) -> Block:
    """Take the smaller of `x` and `y`, or NaN if either is."""
    return _elementwise(lambda *operands: apply_ufunc("minimum", *operands), x, y)


def cdiv(x: Block | int, div: Block | int) -> Any:
    """`x / div` rounded up, for a positive `div`."""
    if any(isinstance(it, Block) and it.dtype.itemsize < 4 for it in (x, div)):  # whose sum could wrap
        return x // div + (x % div != 0)  # type: ignore[operator]
    return (x + (div - 1)) // div  # type: ignore[operator]


def _rsqrt(x: Tracer) -> Tracer:
    dtype = dtypes.ufunc_signature(np.sqrt, [x.dtype])[0]
    return Tracer(x.trace, x.term.to(dtype).apply("rsqrt"), x.shape)


def unary(name: str) -> Callable[[Any], Block]:
    own = {"erf": functions.erf, "sigmoid": functions.sigmoid, "rsqrt": _rsqrt, "abs": operator.abs}

    def function(x: Any) -> Block:
        return _elementwise(own.get(name) or (lambda operand: apply_ufunc(name, operand)), x)

    return function


for _reduction in (sum, max, min, argmax, argmin, cumsum, cumprod):
    setattr(Block, _reduction.__name__, _reduction)
