"""Plans for attention and its gradients."""

import math
from collections.abc import Sequence
from typing import Any

from rawkern._core import dtypes
from rawkern._core.plan import View
from rawkern._core.spec import VECTOR_BYTES, ArraySpec, Shape, dense_strides
from rawkern._plan.attention import tiled, wgmma
from rawkern._plan.attention.masks import has_one_row, shows
from rawkern._plan.attention.rules import Problem
from rawkern._plan.builder import PlanBuilder, cdiv
from rawkern._plan.elementwise.maps import plan_copy, plan_fill, plan_map
from rawkern._plan.layout import memory_order
from rawkern._plan.reduce.launch import plan_reduce
from rawkern._plan.reduce.reducers import Fold
from rawkern._scalar.term import Term, scalar_graph

STATS_PADDING = 128  # covers the largest tile of queries


def _filled(plan: PlanBuilder, shape: Shape, dtype: dtypes.DType, value: float) -> View:
    view = plan.allocate(shape, dtype)
    plan_fill(plan, view, value)
    return view


def _without_hidden(plan: PlanBuilder, problem: Problem, arrays: list[View]) -> list[View]:
    """Copy k or v with zeros at the keys that the mask hides from every query.

    A hidden key has the weight 0, but the tensor cores still multiply by it, and 0 times NaN is NaN.
    """
    mask = problem.mask
    if mask is None:
        return arrays
    # The heads that share their keys become an axis of their own. Axes that the mask repeats are left out.
    batch, head, query, key = mask.strides
    strides = (batch, head * problem.group, key, head, query)
    shape = (problem.batch, problem.shared_heads, problem.keys, problem.group, problem.queries)
    seen = mask.restride(
        tuple(extent if step else 1 for extent, step in zip(shape, strides, strict=True)), strides
    )

    if math.prod(seen.shape[3:]) > 1:
        any_shows = Fold("logical_or", dtypes.BOOL), scalar_graph(lambda it: [shows(it[0])], [seen.dtype])
        (seen,) = plan_reduce(plan, *any_shows, [seen], seen.shape, (3, 4), [[dtypes.BOOL]])
    seen, copies = seen.restride(seen.shape[:4], seen.strides[:4]), []
    for view in arrays:
        copies.append(plan.allocate(view.shape, view.dtype))
        graph = scalar_graph(lambda it: [shows(it[0]).select(it[1], 0)], [seen.dtype, view.dtype])
        plan_map(plan, graph, [seen, view], copies[-1:])
    return copies


def row_order(x: ArraySpec) -> Shape:
    """The batch, head and sequence axes, from slowest to fastest in memory."""
    return tuple(memory_order(x.shape[:3], [x.strides[:3]]))


def plan_attention(plan: PlanBuilder, q: View, k: View, v: View, *rest: Any) -> View | tuple[View, View]:
    """Plan the forward pass.

    `rest` is the optional arrays, the Settings, whether to return lse, and the result's `row_order`, or None
    for that of q.
    """
    *extras, settings, wants_lse, order = rest
    problem = Problem(q, k, v, extras, settings)
    shape = (*q.shape[:3], problem.value_size)
    out = plan.allocate(shape, problem.dtype, dense_strides(shape, (*(order or row_order(q.spec)), 3)))
    if 0 in (*q.shape[:3], problem.keys):
        plan_fill(plan, out, 0)
        return (out, _filled(plan, q.shape[:3], problem.real, -math.inf)) if wants_lse else out
    q, k, v = (problem.in_vectors(plan, view) for view in (q, k, v))
    hopper = wgmma.suits_wgmma(plan, problem, (q, k, v) if out.spec.contiguous else (q, k, v, out))
    # Where queries share their row of the mask, the kernels leave out the hidden keys by themselves.
    hides = has_one_row(problem) if hopper else tiled.can_hide(problem)
    if problem.mask and not hides:
        if problem.mask.dtype == dtypes.BOOL:
            (v,) = _without_hidden(plan, problem, [v])
        else:  # adding -inf to a NaN score does not hide it
            k, v = _without_hidden(plan, problem, [k, v])
        k, v = (problem.in_vectors(plan, view) for view in (k, v))
    if hopper:
        lse = wgmma.launch_wgmma(plan, problem, q, k, v, out)
    else:
        lse = tiled.launch_tiled(plan, problem, q, k, v, out, wants_lse, hides)
    return (out, lse) if wants_lse else out


def plan_attention_backward(
    plan: PlanBuilder, dout: View, q: View, k: View, v: View, out: View, lse: View, *rest: Any
) -> tuple[View, ...]:
    """Plan dq, dk and dv. `rest` is the optional arrays, and the Settings."""
    problem = Problem(q, k, v, rest[:-1], rest[-1])
    shape = (*q.shape[:3], problem.value_size)
    for name, view, wanted in (("dout", dout, shape), ("out", out, shape), ("lse", lse, shape[:3])):
        if view.shape != wanted:
            raise ValueError(f"{name} must have shape {wanted}, not {view.shape}")
        if not dtypes.is_float(view.dtype):
            raise TypeError(f"{name} must be a floating-point array, not {view.dtype}")
    gradients = tuple(plan.allocate(view.shape, problem.dtype) for view in (q, k, v))
    _plan_gradients(plan, problem, (dout, q, k, v, out, lse), gradients)
    return gradients


def plan_backward_laid_out(plan: PlanBuilder, *given: Any) -> View | tuple[View, ...]:
    """`plan_attention_backward` for a tape, with one more setting ahead of the Settings.

    None gives each gradient its operand's order of axes. Otherwise it is the spec of one array, with the
    offset and the strides of q, k and v in it, and the result is the gradient of that array.
    """
    *views, joint, settings = given
    operands = views[1:4]
    problem = Problem(*operands, views[6:], settings)  # type: ignore[call-arg]
    if joint is None:
        orders = (dense_strides(it.shape, (*row_order(it.spec), 3)) for it in operands)
        gradients = tuple(map(plan.allocate, (it.shape for it in operands), [problem.dtype] * 3, orders))
    else:
        whole = plan.allocate(joint[0].shape, problem.dtype, joint[0].strides)
        gradients = tuple(
            whole.restride(it.shape, strides, skip=offset // it.dtype.itemsize)
            for it, (offset, strides) in zip(operands, joint[1], strict=True)
        )
    _plan_gradients(plan, problem, views[:6], gradients)
    return whole if joint else gradients


def _plan_gradients(
    plan: PlanBuilder, problem: Problem, views: Sequence[View], gradients: Sequence[View]
) -> None:
    """A gradient that the kernel cannot store where it lies goes through an array in C order."""
    dout, q, k, v, out, lse = views
    if 0 in (*dout.shape, problem.keys):
        for view in gradients:
            plan_fill(plan, view, 0)
        return
    k, v = _without_hidden(plan, problem, [k, v])
    inputs = [problem.in_vectors(plan, view) for view in (q, dout, k, v)]
    hopper = wgmma.suits_wgmma(plan, problem, inputs)

    def target_for(view: View) -> View:
        rows = problem.as_vectors(view) if hopper else None
        if rows and wgmma.suits_wgmma(plan, problem, [rows]):
            return rows
        return (
            view
            if view.spec.contiguous and view.spec.align == VECTOR_BYTES
            else plan.allocate(view.shape, view.dtype)
        )

    targets = list(map(target_for, gradients))
    launch = wgmma.launch_backward_wgmma if hopper else tiled.launch_backward_tiled
    launch(plan, problem, inputs, _plan_stats(plan, problem, dout, out, lse), targets)
    for view, target in zip(gradients, targets, strict=True):
        if target.slot != view.slot:
            plan_copy(plan, view, target)


def _plan_stats(plan: PlanBuilder, problem: Problem, dout: View, out: View, lse: View) -> View:
    """Each query's lse, and its delta: the dot product of its out and dout. Rows are padded with zeros."""
    real, padded = problem.real, cdiv(problem.queries, STATS_PADDING) * STATS_PADDING
    product = scalar_graph(lambda both: [both[0].to(real) * both[1].to(real)], [dout.dtype, out.dtype])
    (delta,) = plan_reduce(plan, Fold("add", real), product, [dout, out], out.shape, (3,), [[real]])
    stats = plan.allocate((2, problem.matrices, padded), real)
    if padded > problem.queries:
        plan_fill(plan, stats, 0)

    def gather(values: list[Term]) -> list[Term]:
        """Pair lse with delta. A row that saw no key gets +inf, which makes all its probabilities 0."""
        return [values[0].equals(-math.inf).select(math.inf, values[0].to(real)), values[1]]

    strides = (problem.heads * padded, padded, 1)
    targets = [stats.restride(lse.shape, strides, skip=part * stats.strides[0]) for part in range(2)]
    plan_map(
        plan,
        scalar_graph(gather, [lse.dtype, real]),
        [lse, delta.restride(lse.shape, delta.strides[:3])],
        targets,
    )
    return stats
