"""Householder QR, and products with its reflectors.

Reflector k is `1 - tau[k] * outer(y[:, k], conj(y[:, k]))`, where `y` has ones on its diagonal and zeros
above. A run of them multiplies to `1 - y @ inverse(s) @ adjoint(y)`. There `s` is the upper triangle of
`adjoint(y) @ y` with `1 / tau` on its diagonal, which is known as the UT transform.
"""

from rawkern._core.dtypes import result_type
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_converted, plan_fill
from rawkern._plan.linalg import blocks
from rawkern._plan.linalg.blocks import (
    block,
    by_parts,
    conjugate,
    diagonal_numbers,
    first_part,
    fixed,
    map_parts,
    product,
    set_identity,
    subtract_product,
    workspace,
    writes_parts,
)
from rawkern._plan.linalg.slabs import Slabs
from rawkern._plan.linalg.triangular import solve_in_place
from rawkern._plan.matmul.product import with_axis

RUN = 128  # the most reflectors that are applied at once


def reflect(
    plan: PlanBuilder, y: View, tau: View, c: View, *, adjoint: bool, is_identity: bool = False
) -> None:
    """`c = q @ c`, or `adjoint(q) @ c`, where q is the product of the reflectors. `tau` is (batch, count).

    If c `is_identity`, a run leaves the columns before its own as they are.
    """
    starts = range(0, y.shape[-1], RUN)
    for first in starts if adjoint else reversed(starts):
        rows, run = slice(first, None), slice(first, first + RUN)
        changed = block(c, rows, rows) if is_identity else block(c, rows)
        _reflect_run(plan, block(y, rows, run), block(with_axis(tau, 0), run), changed, adjoint)


def _reflect_run(plan: PlanBuilder, y: View, tau: View, c: View, adjoint: bool) -> None:
    if 0 in c.shape:
        return
    turned = blocks.adjoint(plan, y)
    gram, weights = product(plan, turned, y), product(plan, turned, c)
    solve_in_place(plan, gram, weights, adjoint, conjugate(plan, tau) if adjoint else tau)
    subtract_product(plan, c, y, weights)


def plan_householder(plan: PlanBuilder, a: View, scales: View) -> tuple[View, View, View]:
    """Returns the triangle, `y` and `tau`. The real `scales` are near each column's largest entry.

    The work is in their precision, which may be wider than the matrix's.
    """
    a, scales = fixed(a), fixed(scales)
    (batch, m, n), steps, dtype = a.shape, min(a.shape[1:]), result_type(a.dtype, scales.dtype)
    work = workspace(plan, a.shape, dtype)
    y, tau = plan.allocate((batch, m, steps), dtype), plan.allocate((batch, steps), dtype)
    map_parts(plan, work, lambda x, scale: x.to(scale.dtype) / scale, by_parts(a), with_axis(scales, 0))
    slabs = Slabs(plan, work)
    if steps > slabs.width:  # a panel stores the zeros in its own square only
        plan_fill(plan, by_parts(block(y, slice(steps))), 0)

    def factor(first: int, stop: int, reach: int) -> None:
        """Reduce the columns from `first` to `stop`, and reflect those up to `reach`."""
        while first < stop:
            is_leaf = stop - first <= slabs.width
            cut = stop if is_leaf else first + first_part(stop - first, slabs.width, RUN)
            rows, done = slice(first, None), slice(first, cut)
            reflectors = block(y, rows, done)
            if is_leaf:
                slabs.launch(
                    "qr_panel", block(work, rows, done), reflectors, first, steps, {"tau": writes_parts(tau)}
                )
            else:
                factor(first, cut, cut)
            later = block(work, rows, slice(cut, reach))
            _reflect_run(plan, reflectors, block(with_axis(tau, 0), done), later, True)
            first = cut

    factor(0, steps, n)
    r = plan.allocate((batch, steps, n), dtype)
    inputs = by_parts(block(work, slice(steps))), with_axis(scales, 0), diagonal_numbers(r)
    map_parts(plan, r, lambda x, scale, diagonal: (diagonal < 0).select(x.like(0), x * scale), *inputs)
    return r, y, tau


def plan_reflected(plan: PlanBuilder, y: View, tau: View, c: View, adjoint: bool) -> View:
    result = plan_converted(plan, fixed(c), c.dtype)
    reflect(plan, fixed(y), fixed(tau), result, adjoint=adjoint)
    return result


def plan_form_q(plan: PlanBuilder, y: View, tau: View, columns: int) -> View:
    """The first `columns` of the reflectors' product."""
    y, tau = fixed(y), fixed(tau)
    q = plan.allocate((*y.shape[:-1], columns), y.dtype)
    set_identity(plan, q)
    reflect(plan, y, tau, q, adjoint=False, is_identity=True)
    return q
