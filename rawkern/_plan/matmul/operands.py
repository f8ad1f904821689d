"""Operands as the tensor-core kernels need them: in aligned rows, and for tf32x3 in two parts."""

from collections.abc import Sequence

import numpy as np

from rawkern._core.dtypes import BYTES, FLOAT32, DType
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES, Shape, dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, reads, writes
from rawkern._plan.elementwise.maps import plan_copy, plan_map
from rawkern._plan.layout import Axis, axes_of, index_dtype, merge, offset_calculator
from rawkern._plan.matmul.product import runs_along_k, transposed
from rawkern._scalar.term import Term, scalar_graph

THREADS, VECTORS = 256, 2  # of pad_rows
LINE_BYTES = 128
MAX_TF32 = (2 - 2**-10) * 2.0**127


def _split_tf32(values: list[Term]) -> Sequence[Term]:
    """Split a float32 into a tf32 value and the rest.

    Infinity goes in the rest, which only ever meets the other operand's high part.
    """
    (x,) = values
    beyond = abs(x).equals(np.inf).select(x.like(1), MAX_TF32).apply("copysign", x)
    high = (abs(x) < MAX_TF32).select(x.apply("nearest_tf32"), beyond)
    return high, x - high


SPLIT_TF32 = scalar_graph(_split_tf32, [FLOAT32])


def fastest_last(operand: View) -> View:
    return operand if runs_along_k(operand) else transposed(operand)


def batch_strides(view: View) -> Shape:
    return tuple(
        stride if extent > 1 else 0 for extent, stride in zip(view.shape[:-2], view.strides, strict=False)
    )


def pitch_of(view: View) -> int:
    """The elements from one row to the next."""
    return view.strides[-2] if view.shape[-2] > 1 else _padded(view.shape[-1], view.dtype)


def is_dense(operand: View, dtype: DType) -> bool:
    """Whether it has that dtype, and no gaps along one axis of its matrices."""
    return operand.dtype == dtype and fastest_last(operand).strides[-1] == 1


def is_aligned(view: View, dtype: DType) -> bool:
    """Whether the rows are dense, of that dtype and aligned to 16 bytes, and run forwards without overlap."""
    columns, steps = view.shape[-1], (pitch_of(view), *batch_strides(view))
    if view.dtype != dtype or view.spec.align < VECTOR_BYTES or (view.strides[-1] != 1 and columns > 1):
        return False
    return steps[0] >= columns and all(it >= 0 and it * dtype.itemsize % VECTOR_BYTES == 0 for it in steps)


def aligned_copy(plan: PlanBuilder, view: View, dtype: DType) -> View:
    """Copy a batch into padded rows. A matrix that is broadcast is copied once."""
    source = _distinct(view)
    copy = allocate_rows(plan, source.shape, dtype)
    if source.dtype == dtype and source.strides[-1] == 1 and dtype.kind != "c":
        _pad_rows(plan, copy, source)
    else:
        plan_copy(plan, copy, source)
    return copy.restride(view.shape, batch_strides(copy) + copy.strides[-2:])


def aligned(
    plan: PlanBuilder, operand: View, dtype: DType, *, copy: bool = False, any_axis: bool = False
) -> View:
    """Return the operand if its rows are aligned, or else a copy that runs along the same axis.

    The tensor cores cannot transpose 8-bit integers, so those come to run along k, unless `any_axis` will do.
    """
    if dtype in BYTES and not any_axis and not runs_along_k(operand):
        return aligned_copy(plan, operand, dtype)
    view = fastest_last(operand)
    if is_aligned(view, dtype) and not copy:
        return operand
    view = aligned_copy(plan, view, dtype)
    return view if runs_along_k(operand) else transposed(view)


def high_and_low(plan: PlanBuilder, operand: View) -> View:
    """Split an operand for tf32x3, and return its high parts, in aligned rows along k.

    In memory each matrix is followed by its low parts.
    """
    source = _distinct(operand)
    both = allocate_rows(plan, (*source.shape[:-2], 2, *source.shape[-2:]), FLOAT32)
    strides = both.strides[:-3] + both.strides[-2:]
    high, low = (both.restride(source.shape, strides, skip=plane * both.strides[-3]) for plane in range(2))
    graph = scalar_graph(lambda values: _split_tf32([values[0].to(FLOAT32)]), [source.dtype])
    plan_map(plan, graph, [source], [high, low])
    return high.restride(operand.shape, batch_strides(high) + high.strides[-2:])


def _padded(columns: int, dtype: DType) -> int:
    """The padded length of a row.

    Long rows start on a cache line: a box that straddles lines costs L2 nearly twice as much.
    """
    width = (LINE_BYTES if columns * dtype.itemsize > 4 * LINE_BYTES else VECTOR_BYTES) // dtype.itemsize
    return cdiv(columns, width) * width


def _distinct(view: View) -> View:
    batch = (extent if step else 1 for extent, step in zip(view.shape, batch_strides(view), strict=False))
    return view.restride((*batch, *view.shape[-2:]), view.strides)


def _padded_shape(shape: Shape, dtype: DType) -> Shape:
    return (*shape[:-1], _padded(shape[-1], dtype))


def allocate_rows(plan: PlanBuilder, shape: Shape, dtype: DType) -> View:
    """A new array in C order, whose rows are padded to start on aligned addresses."""
    whole = plan.allocate(_padded_shape(shape, dtype), dtype)
    return whole.restride(shape, whole.strides)


def has_padded_rows(view: View) -> bool:
    """Whether it is laid out as by `allocate_rows`."""
    return view.strides == dense_strides(_padded_shape(view.shape, view.dtype))


def _pad_rows(plan: PlanBuilder, target: View, source: View) -> None:
    target, source = target.as_bits(), source.as_bits()
    word, width = source.dtype, VECTOR_BYTES // source.dtype.itemsize
    columns, rank = source.shape[-1], len(source.shape)
    rows = merge(axes_of(source.shape, [source.strides, (0,) * rank], reversed(range(rank - 1))), 2)
    vectors, index = _padded(columns, word) // width, index_dtype([target, source])
    count = source.spec.size // columns * vectors
    plan.launch(
        "pad_rows",
        {"Word": word, "Index": index, "RANK": 1 + len(rows), "VECTORS": VECTORS, "THREADS": THREADS},
        {
            "source": reads(source),
            "target": writes(target),
            "offset_calc": offset_calculator([Axis(vectors, (0, width)), *rows], index),
            "columns": Scalar(columns, index),
            "count": Scalar(count, index),
        },
        grid=cdiv(count, VECTORS * THREADS),
        threads=THREADS,
        work=source.spec.size,
        pdl=True,
    )
