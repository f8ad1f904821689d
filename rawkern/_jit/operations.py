"""The functions of `rawkern.language`."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType, compute_dtype
from rawkern._core.spec import Shape
from rawkern._jit import python_numbers
from rawkern._jit.program import Variable
from rawkern._jit.values import Block, Pointer, current_trace, length_of, shape_of
from rawkern._plan.reduce.reducers import identity_of
from rawkern._scalar import functions
from rawkern._scalar.term import Term, scalar_graph
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Tracer, Weak, apply_ufunc, as_term, kind_of
from rawkern._scalar.ufuncs import UFUNCS
from rawkern.typing import DTypeLike, Integers, Real

Value: TypeAlias = Block | Real | np.bool_

MAX_LENGTH = 2**16
_ATOMIC = (INT32, INT64, UINT32, UINT64, FLOAT32, FLOAT64)


if TYPE_CHECKING:
    constexpr = Any
else:

    class constexpr:
        """Annotates a parameter whose value is part of the kernel, such as a block's length."""


def _known(value: Any, what: str) -> int:
    if isinstance(value, Traced) or not hasattr(value, "__index__"):
        raise TraceError(f"{what} must be an integer known when compiling: annotate it with rl.constexpr")
    return operator.index(value)


def _as_length(value: Any) -> int:
    length = _known(value, "a block's length")
    if not 1 <= length <= MAX_LENGTH or length & (length - 1):
        raise TraceError(
            f"a block's length is a power of two up to {MAX_LENGTH}, not {length}: "
            "round it up with rk.next_power_of_2 and mask the rest, or loop"
        )
    return length


def _of_grid(kind: Any, axis: int) -> Block:
    if _known(axis, "the axis") not in (0, 1, 2):
        raise TraceError(f"a grid has the axes 0, 1 and 2, not {axis}")
    trace = current_trace()
    return Block(trace, trace.variable(Variable(kind, INT32, 1, int(axis))).to(trace.index), ())


def program_id(axis: int) -> Block:
    """This program's index along an axis of the grid."""
    return _of_grid("program_id", axis)


def num_programs(axis: int) -> Block:
    """The grid's extent along an axis."""
    return _of_grid("num_programs", axis)


def arange(start: int, end: int) -> Block:
    """The integers from `start` up to but without `end`. Their count is a power of two."""
    trace, start = current_trace(), _known(start, "the start of rl.arange")
    length = _as_length(_known(end, "the end of rl.arange") - start)
    return Block(
        trace, trace.variable(Variable("position", INT32, length)).to(trace.index) + start, (length,)
    )


def full(shape: Integers, value: Value, dtype: DTypeLike) -> Block:
    """Make a block of one `value`, converted to `dtype`. `shape` is `(length,)`, or `()` for a scalar."""
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if len(extents) > 1:
        raise TraceError(f"a block has one dimension, not {len(extents)}: loop over the others")
    if shape_of(value):
        raise TraceError("rl.full takes a scalar, not a block")
    dtype = dtypes.as_dtype(dtype)
    return Block(current_trace(), _converted(value, dtype).astype(dtype), tuple(map(_as_length, extents)))


def zeros(shape: Integers, dtype: DTypeLike) -> Block:
    """Make a block of zeros of `dtype`. `shape` is `(length,)`, or `()` for a scalar."""
    return full(shape, 0, dtype)


def _converted(value: Any, dtype: DType) -> Term:
    kind_of(value)  # which refuses what is no number
    trace = current_trace()
    return as_term(
        trace,
        python_numbers.converted(trace, value, dtype) if python_numbers.number_of(value) else value,
        dtype,
    )


def _held(shape: Shape) -> Term:
    return current_trace().variable(Variable("held", BOOL, length_of(shape)))


def _access(op: str, pointer: Any, mask: Any, value: Any) -> Block:
    trace = current_trace()
    if not isinstance(pointer, Pointer):
        raise TraceError(f"rl.{op} takes a pointer first: an array argument, plus any offsets")
    if mask is not None and kind_of(mask) is not BOOL:
        raise TraceError("a mask is boolean: write a comparison, such as offsets < n")
    shape, dtype = shape_of(pointer, mask, value), pointer.dtype
    if length_of(shape) > length_of(shape_of(pointer)) and op == "store":
        raise TraceError("rl.store cannot put a block at one address: add offsets, or reduce it first")
    length, enabled = length_of(shape), as_term(trace, True if mask is None else mask, BOOL)
    if op != "load" or length > 1:  # every thread loads a scalar
        enabled &= _held(shape)
    terms = [pointer.offset.term, enabled, _converted(value, dtype)]
    (result,) = trace.emit(op, terms, length, [Variable("computed", dtype, length)], array=pointer.array)
    return Block(trace, result, shape)


def load(pointer: Pointer, mask: Value | None = None, other: Value | None = None) -> Block:
    """The elements at `pointer`. Where `mask` is false nothing is read, and the result is `other`, or 0."""
    return _access("load", pointer, mask, 0 if other is None else other)


def store(pointer: Pointer, value: Value, mask: Value | None = None) -> None:
    """Write `value` at `pointer`, converted to the array's dtype, wherever `mask` is true."""
    _access("store", pointer, mask, value)


def atomic_add(pointer: Pointer, val: Value, mask: Value | None = None) -> Block:
    """Add `val` to the elements at `pointer`, and return what they held, or 0 where `mask` is false."""
    if isinstance(pointer, Pointer) and pointer.dtype not in _ATOMIC:
        raise TraceError(
            f"rl.atomic_add takes 32 and 64-bit arrays, not {pointer.dtype}: add up in a wider one"
        )
    old = _access("atomic_add", pointer, mask, val)
    if length_of(old.shape) > 1:
        return old
    return Block(old.trace, _reduce("add", old.term, 0, ()), old.shape)  # from the one thread that added


def _reduce(ufunc: str, term: Term, identity: Any, shape: Shape) -> Term:
    dtype = compute_dtype(term.dtype) if term.is_float or term.dtype.itemsize >= 4 else INT32
    operation: Callable[..., Any] = UFUNCS[ufunc]
    combine = scalar_graph(lambda pair: [operation(*pair)], [dtype, dtype])
    value, result = _held(shape).select(term.to(dtype), identity), Variable("computed", dtype, 1)
    return (
        current_trace().emit("reduce", [value], length_of(shape), [result], combine=combine)[0].to(term.dtype)
    )


def _block(value: Any, axis: int | None) -> Block:
    if axis is not None and _known(axis, "the axis") not in (0, -1):
        raise TraceError(f"a block has one axis, so axis must be 0 or None, not {axis}")
    return current_trace().block(value)


def sum(input: Value, axis: int | None = None) -> Block:
    """Add up `input` along its only `axis`: half types in float32, and integers and booleans in 64 bits."""
    x = _block(input, axis)
    dtype = x.dtype if x.term.is_float else UINT64 if x.dtype.kind == "u" else INT64
    return Block(x.trace, _reduce("add", x.term.to(dtype), 0, x.shape), ())


def _extreme(ufunc: str, x: Block) -> Block:
    return Block(x.trace, _reduce(ufunc, x.term, identity_of(ufunc, x.dtype), x.shape), ())


def max(input: Value, axis: int | None = None) -> Block:
    """Find the largest element of `input` along its only `axis`, or NaN if there is one."""
    return _extreme("maximum", _block(input, axis))


def min(input: Value, axis: int | None = None) -> Block:
    """Find the smallest element of `input` along its only `axis`, or NaN if there is one."""
    return _extreme("minimum", _block(input, axis))


def _first(ufunc: str, x: Any) -> Block:
    length = length_of(x.shape)
    return min(where((x == _extreme(ufunc, x)) | (x != x), arange(0, length), length))


def argmax(input: Value, axis: int | None = None) -> Block:
    """Find where the largest element of `input` first is along its only `axis`. NaN counts as largest."""
    return _first("maximum", _block(input, axis))


def argmin(input: Value, axis: int | None = None) -> Block:
    """Find where the smallest element of `input` first is along its only `axis`. NaN counts as smallest."""
    return _first("minimum", _block(input, axis))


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
    return (x + (div - 1)) // div  # type: ignore[operator]


def _rsqrt(x: Tracer) -> Tracer:
    dtype = dtypes.ufunc_signature(np.sqrt, [x.dtype])[0]
    return Tracer(x.trace, x.term.to(dtype).apply("rsqrt"), x.shape)


def unary(name: str) -> Callable[[Any], Block]:
    own = {"erf": functions.erf, "sigmoid": functions.sigmoid, "rsqrt": _rsqrt, "abs": operator.abs}

    def function(x: Any) -> Block:
        return _elementwise(own.get(name) or (lambda operand: apply_ufunc(name, operand)), x)

    return function


for _reduction in (sum, max, min, argmax, argmin):
    setattr(Block, _reduction.__name__, _reduction)
