"""Plans for layer_norm and rms_norm: a row in registers where it fits, and two passes where it does not."""

import math
from collections.abc import Sequence
from typing import Any

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_map
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator, vector_width
from rawkern._plan.reduce.launch import plan_reduce
from rawkern._plan.reduce.reducers import Mean, State, Variance
from rawkern._plan.threads_per_row import row_layout
from rawkern._scalar.term import Term, scalar_graph

# What a lane gives to its row in a cluster, which needs more blocks on an SM to hide its wait.
ROW_REGISTERS = 32
OTHER_REGISTERS = 32  # what a thread needs besides


def plan_norm(plan: PlanBuilder, x: View, *rest: Any) -> View:
    """Plan a layer norm or an RMS norm along the last axis.

    `rest` is the weight and the bias where given, their names, whether to centre, and eps.
    """
    *views, names, centred, eps = rest
    given: dict[str, View] = dict(zip(names, views, strict=True))
    if not x.shape:
        raise ValueError("a norm needs an array with at least one axis")
    for name, view in {"x": x, **given}.items():
        if not dtypes.is_float(view.dtype):
            raise TypeError(f"{name} must be a floating-point array, not {view.dtype}")
        if name != "x" and view.shape != x.shape[-1:]:
            raise ValueError(
                f"{name} must have shape {x.shape[-1:]} for x of shape {x.shape}, not {view.shape}"
            )
    y = plan.allocate(x.shape, x.dtype)
    if x.spec.size and not _plan_held(plan, x, y, given, centred, eps):
        _plan_two_passes(plan, x, y, given, centred, eps)
    return y


def _plan_held(
    plan: PlanBuilder, x: View, y: View, given: dict[str, View], centred: bool, eps: float
) -> bool:
    """Launch `norm_row` if a row fits in registers, and return whether it does."""
    count = x.shape[-1]
    rows = merge(axes_of(x.shape, [x.strides], reversed(range(len(x.shape) - 1))), 1)
    width = vector_width(x, [count, *(axis.strides[0] for axis in rows)]) if x.strides[-1] == 1 else 1
    registers = cdiv(width * x.dtype.itemsize, 4) * (2 if width * x.dtype.itemsize <= 4 else 1)
    layout = row_layout(plan.device, count // width, registers)
    if layout and layout.cluster > 1:
        layout = row_layout(plan.device, count // width, registers, ROW_REGISTERS) or layout
    if layout is None:
        return False

    def dense(view: View) -> View:
        in_vectors = view.spec.contiguous and view.spec.align == VECTOR_BYTES
        return view if in_vectors else plan_converted(plan, view, view.dtype)

    # An array that is absent is never read, so x stands in.
    weight, bias = (dense(given[name]) if name in given else x for name in ("weight", "bias"))
    row_count, index = math.prod(x.shape[:-1]), index_dtype([x, y])
    needed = layout.vectors * registers + OTHER_REGISTERS * (2 if x.dtype == FLOAT64 else 1)
    plan.launch(
        "norm_row",
        {
            "Element": x.dtype,
            "Weight": weight.dtype,
            "Bias": bias.dtype,
            "Index": index,
            "RANK": len(rows),
            "THREADS": layout.threads,
            "BLOCKS": layout.blocks_per_sm(needed),
            "LANES": layout.lanes,
            "CLUSTER": layout.cluster,
            "VECTORS": layout.vectors,
            "WIDTH": width,
            "CENTRED": centred,
            "SCALED": "weight" in given,
            "SHIFTED": "bias" in given,
        },
        {
            "x": reads(x),
            "weight": reads(weight),
            "bias": reads(bias),
            "y": writes(y),
            "offset_calc": offset_calculator(rows, index),
            "rows": Scalar(row_count, index),
            "count": int32(count),
            "stride": Scalar(x.strides[-1] * (count > 1), index),
            "eps": Scalar(eps, compute_dtype(x.dtype)),
        },
        grid=layout.grid(row_count),
        threads=layout.threads,
        work=x.spec.size,
    )
    return True


class _Moments(Variance):
    """The mean as an element and an offset from it, and the variance."""

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return [state[1] / self.SCALE, state[2] / self.SCALE, *super().finish(state, setting)]


def _plan_two_passes(
    plan: PlanBuilder, x: View, y: View, given: dict[str, View], centred: bool, eps: float
) -> None:
    """Reduce each row to its moments, and read it again to apply them."""
    real = compute_dtype(x.dtype)
    lift = scalar_graph(lambda values: [values[0] if centred else values[0] * values[0]], [x.dtype])
    reducer = _Moments(real, 0, root=False) if centred else Mean(real)
    moments = plan_reduce(
        plan, reducer, lift, [x], x.shape, (len(x.shape) - 1,), [[real]] * (3 if centred else 1)
    )

    def normalise(values: list[Term]) -> list[Term]:
        value, *others = (term.to(real) for term in values)
        if centred:
            value = value - others.pop(0) - others.pop(0)
        value = value / (others.pop(0) + eps).apply("sqrt")
        for name, other in zip(given, others, strict=True):
            value = value * other if name == "weight" else value + other
        return [value]

    inputs = [x, *moments, *given.values()]
    plan_map(plan, scalar_graph(normalise, [view.dtype for view in inputs]), inputs, [y])
