"""The functions of `rawkern.language` on blocks of two dimensions: products and tensor descriptors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, UINT32, DType, compute_dtype
from rawkern._core.options import current_options
from rawkern._jit.operations import Value, access_terms, arange, as_shape, store, where, zeros
from rawkern._jit.program import Descriptor, Product
from rawkern._jit.values import Block, Pointer, current_trace, is_integer, joined_shape, plane_of, shape_of
from rawkern._scalar.term import Term
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Tracer, as_term, host_value


def trans(input: Block) -> Block:
    """The transpose of `input`, a block of two dimensions. `input.T` is the same."""
    if not isinstance(input, Block) or input.ndim != 2:
        raise TraceError("rl.trans takes a block of two dimensions")
    return input.T


def broadcast_to(input: Value, shape: Sequence[int]) -> Block:
    """Repeat `input` to fill `shape`."""
    x, extents = current_trace().block(input), as_shape(shape)
    if joined_shape(x.shape, extents) != extents:
        raise TraceError(f"a block of shape {x.shape} does not broadcast to {extents}")
    return Block(x.trace, x.term, extents)


def _nearest_tf32(term: Term) -> Term:
    return term.differs(term).select(np.nan, term.apply("nearest_tf32"))


def dot(input: Block, other: Block, acc: Block | None = None, input_precision: str | None = None) -> Block:
    """The matrix product of `input` and `other`, added to any `acc`.

    Half types give float32, and 8-bit integers int32. For float32, `input_precision` overrides the
    `precision` option.
    """
    a, b = input, other
    if not all(isinstance(it, Block) and it.ndim == 2 for it in (a, b)) or a.shape[1] != b.shape[0]:
        raise TraceError(
            f"rl.dot takes blocks of shapes (M, K) and (K, N), not {shape_of(a)} and {shape_of(b)}"
        )
    dtype, shape = dtypes.result_type(a.dtype, b.dtype), (a.shape[0], b.shape[1])
    if not dtypes.is_float(dtype) and dtype not in (INT8, UINT8):
        raise TraceError(f"rl.dot takes floats, or 8-bit integers of one dtype, not {a.dtype} and {b.dtype}")
    result = compute_dtype(dtype) if dtypes.is_float(dtype) else INT32
    if acc is not None and not (isinstance(acc, Block) and (acc.shape, acc.dtype) == (shape, result)):
        raise TraceError(f"the accumulator of this rl.dot must be a block of {result} with shape {shape}")
    if input_precision not in (None, "ieee", "tf32", "tf32x3"):
        raise TraceError(f"input_precision is 'ieee', 'tf32' or 'tf32x3', not {input_precision!r}")
    precision = (input_precision or current_options().precision) if dtype == FLOAT32 else "ieee"
    if precision == "tf32x3":
        product = _in_three_parts(a.to(dtype), b.to(dtype))
        return product if acc is None else acc + product
    return _product(a, b, zeros(shape, result) if acc is None else acc, dtype, precision == "tf32")


def _product(a: Block, b: Block, acc: Block, dtype: DType, allows_tf32: bool) -> Block:
    trace, terms = current_trace(), [acc.term, a.term.to(dtype), b.term.to(dtype)]
    product = Product(dtype, a.shape[1], allows_tf32)
    return Block(trace, trace.compute("dot", terms, acc.shape, acc.dtype, product=product), acc.shape)


def _in_three_parts(a: Block, b: Block) -> Block:
    """tf32x3: the high parts' product, and each high part's with the other low one."""

    def high_part(x: Any) -> Block:
        nearest: Any = Block(x.trace, _nearest_tf32(x.term), x.shape)
        cut = (x.to(UINT32, bitcast=True) & 0xFFFFE000).to(FLOAT32, bitcast=True)
        return where(np.isinf(nearest), cut, nearest)

    high_a, high_b = high_part(a), high_part(b)
    small: Any = _product(a - high_a, high_b, zeros((a.shape[0], b.shape[1]), FLOAT32), FLOAT32, True)
    small = _product(high_a, b - high_b, small, FLOAT32, True)
    # An infinity makes NaN of the small terms, and the high parts alone give what IEEE would.
    return _product(high_a, high_b, where(np.isfinite(small), small, 0), FLOAT32, True)


class tensor_descriptor:
    """A vector or a matrix in an array, which is read and written a block at a time.

    `make_tensor_descriptor` makes one, of its `base`, `shape`, `strides` and `block_shape`.
    """

    def __init__(
        self,
        base: Pointer,
        shape: Sequence[Block | int],
        strides: Sequence[Block | int],
        block_shape: Sequence[int],
    ) -> None:
        self.shape, self.strides, self.block_shape = tuple(shape), tuple(strides), as_shape(block_shape)
        self.dtype, self._base, self._number = base.element, base, -1
        trace, numbers = current_trace(), (*self.shape, *self.strides)
        if len(self.shape) == 2 and not any(isinstance(it, Tracer) for it in numbers):
            words = range(len(trace.scalars), len(trace.scalars) + len(numbers))
            trace.scalars += [(host_value(it), INT64) for it in numbers]
            self._number = len(trace.descriptors)
            is_moved = base.offset.term.index != trace.constant(0, INT64).index
            trace.descriptors.append(
                Descriptor(base.array, tuple(words), plane_of(self.block_shape), is_moved)
            )
            if is_moved:  # TMA would give zeros for a matrix that starts ahead of its array
                trap = trace.statement("trap", [], descriptor=self._number)
                trace.emit("if", [base.offset.term < 0], body=(trap,))

    def _places(self, offsets: Sequence[Block | int]) -> tuple[Pointer, Any]:
        if not _are_integers(offsets, len(self.shape)):
            raise TraceError(f"this descriptor takes a list of {len(self.shape)} integer scalars as offsets")
        trace, pointer = current_trace(), self._base
        mask: Any = True
        for axis, (first, extent, stride) in enumerate(zip(offsets, self.shape, self.strides, strict=True)):
            start = Block(trace, as_term(trace, first, INT64), ())
            steps = arange(0, self.block_shape[axis])
            steps = steps[:, None] if axis < len(offsets) - 1 else steps
            # Bounds move to the block's corner, so that each element costs 32-bit comparisons only.
            end = Block(trace, as_term(trace, extent, INT64), ()) - start
            low, high = (_clamped(it.term, steps.size).to(steps.dtype) for it in (-start, end))
            mask &= Block(trace, (steps.term >= low) & (steps.term < high), steps.shape)
            apart = Block(trace, as_term(trace, stride, INT64), ())
            pointer = pointer + start * apart + steps.to(INT64) * apart
        return pointer, mask

    def load(self, offsets: Sequence[Block | int]) -> Block:
        """The block whose first element is at `offsets`. It is 0 outside the tensor."""
        trace, (pointer, mask) = current_trace(), self._places(offsets)
        terms, shape = access_terms("load", pointer, mask, 0)
        if self._number >= 0:
            corner = (_clamped(as_term(trace, it, INT64), 2**30, -(2**30)).to(INT32) for it in offsets)
            terms += [self._base.offset.term, *corner]
        loaded = trace.compute("load", terms, shape, self.dtype, array=pointer.array, descriptor=self._number)
        return Block(trace, loaded, shape)

    def store(self, offsets: Sequence[Block | int], value: Value) -> None:
        """Write the block `value` from `offsets` on, but for its part outside the tensor."""
        pointer, mask = self._places(offsets)
        store(pointer, value, mask)


def _clamped(term: Term, high: int, low: int = 0) -> Term:
    return (term < low).select(low, (term > high).select(high, term))


def _are_integers(values: Any, count: int) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) == count
    return is_list and all(is_integer(it) and not shape_of(it) for it in values)


def make_tensor_descriptor(
    base: Pointer, shape: Sequence[Block | int], strides: Sequence[Block | int], block_shape: Sequence[int]
) -> tensor_descriptor:
    """Describe a vector or a matrix that starts at `base`, with `shape` and with `strides` in elements.

    `.load(offsets)` and `.store(offsets, value)` then move one block of `block_shape`, and need no mask.
    """
    if not isinstance(base, Pointer) or shape_of(base):
        raise TraceError("a descriptor's base is one pointer: an array argument, plus any scalar offset")
    rank = len(as_shape(block_shape))
    if not rank or not _are_integers(shape, rank) or not _are_integers(strides, rank):
        raise TraceError(
            "a descriptor's shape, strides and block_shape are lists of one or two integers each"
        )
    return tensor_descriptor(base, shape, strides, block_shape)


Block.__matmul__ = Block.dot = dot  # type: ignore[assignment, method-assign, attr-defined]
