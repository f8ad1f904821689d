"""Plans for cross_entropy, its gradient and logsumexp, which find each row's softmax normaliser."""

import math

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import INTEGERS, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES, Shape
from rawkern._plan.builder import PlanBuilder, cdiv, int64, next_power_of_two, reads, writes
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator
from rawkern._plan.matmul.operands import allocate_rows, has_padded_rows
from rawkern._plan.norm.softmax import HeldRows, spread_rows
from rawkern._plan.reduce.launch import plan_reduce, without_axes
from rawkern._plan.reduce.reducers import LogSumExp
from rawkern._plan.threads_per_row import MIN_LANES
from rawkern._scalar.term import scalar_graph

THREADS, STEPS = 256, 4
ITERATIONS = 4  # of a lane's loop: so many repay combining the lanes
LABEL_REGISTERS = 10  # what the gradient takes beyond a softmax


def plan_cross_entropy(plan: PlanBuilder, logits: View, labels: View, ignored: int) -> View:
    if not dtypes.is_float(logits.dtype) or labels.dtype not in INTEGERS:
        raise TypeError(f"logits must be floats and labels integers, not {logits.dtype} and {labels.dtype}")
    if not logits.shape or labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"logits of shape {logits.shape} need a label for each row, not labels of shape {labels.shape}"
        )
    losses, count = plan.allocate(labels.shape, compute_dtype(logits.dtype)), logits.shape[-1]
    row_count = math.prod(labels.shape)
    if not row_count:
        return losses
    rows = merge(
        axes_of(labels.shape, [logits.strides, labels.strides], reversed(range(len(labels.shape)))), 2
    )
    width = VECTOR_BYTES // logits.dtype.itemsize if logits.strides[-1] == 1 else 1
    one_iteration = next_power_of_two(cdiv(count, STEPS * width))
    filling = next_power_of_two(cdiv(plan.device.sm_count * 4 * THREADS, row_count))
    lanes = min(max(one_iteration // ITERATIONS, min(one_iteration, max(filling, MIN_LANES))), THREADS)
    index = index_dtype([logits, labels, losses], count)
    plan.launch(
        "cross_entropy_row",
        {
            "Element": logits.dtype,
            "Label": labels.dtype,
            "Index": index,
            "RANK": len(rows),
            "THREADS": THREADS,
            "LANES": lanes,
            "STEPS": STEPS,
            "WIDTH": width,
        },
        {
            "logits": reads(logits),
            "labels": reads(labels),
            "losses": writes(losses),
            "offset_calc": offset_calculator(rows, index),
            "rows": Scalar(row_count, index),
            "count": Scalar(count, index),
            "stride": Scalar(logits.strides[-1] * (count > 1), index),
            "ignored": int64(ignored),
        },
        grid=cdiv(row_count, THREADS // lanes),
        threads=THREADS,
        work=logits.spec.size,
    )
    return losses


def plan_cross_entropy_gradient(
    plan: PlanBuilder, logits: View, labels: View, g: View, ignored: int, keeps_padding: bool = False
) -> tuple[View, View]:
    """The gradient of the logits, whose rows `holds_rows` accepts, and the losses again.

    With `keeps_padding`, logits that lie in padded rows give a gradient that does too.
    """
    if keeps_padding and has_padded_rows(logits):
        y = allocate_rows(plan, logits.shape, logits.dtype)
    else:
        y = plan.allocate(logits.shape, logits.dtype)
    losses, last = plan.allocate(labels.shape, g.dtype), len(labels.shape)
    rows = merge(axes_of(labels.shape, [labels.strides, g.strides], reversed(range(last))), 2)

    def hold(x: View) -> HeldRows | None:
        return spread_rows(
            plan.device, x, y, last, range(last + 1), False, [labels, g, losses], LABEL_REGISTERS
        )

    held = hold(logits)
    if held is None:  # in vectors, a row takes fewer registers
        plan_copy(plan, y, logits)
        held = hold(y)
        assert held is not None
    held.launch(
        plan,
        "cross_entropy_gradient",
        {"CLUSTER": held.layout.cluster, "Label": labels.dtype, "LABEL_RANK": len(rows)},
        {
            "labels": reads(labels),
            "weights": reads(g),
            "losses": writes(losses),
            "label_calc": offset_calculator(rows, held.index_dtype),
            "ignored": int64(ignored),
        },
        may_overwrite=True,
    )
    return y, losses


def plan_logsumexp(plan: PlanBuilder, x: View, axes: Shape, keepdims: bool) -> View:
    dtype = dtypes.ufunc_signature(np.exp, [x.dtype])[0]
    (total,) = plan_reduce(
        plan, LogSumExp(dtype), scalar_graph(list, [x.dtype]), [x], x.shape, axes, [[dtype]]
    )
    return without_axes(total, axes, keepdims)
