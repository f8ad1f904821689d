"""The gradients of gathers, scatters, joins, borders and Fourier transforms."""

import itertools
from typing import Any

import numpy as np

from rawkern._api.gradients.cells import gathered_back, is_inexact, positions
from rawkern._api.gradients.rules import Step, apply, expansion, later_operands, rule
from rawkern._api.numpy import fft
from rawkern._api.numpy.creation import arange, zeros
from rawkern._api.numpy.gathers import take
from rawkern._api.numpy.rearranging import pad, roll
from rawkern._api.numpy.searching import searchsorted
from rawkern._api.numpy.views import at_least, part_along
from rawkern._core.dtypes import INT64, compute_dtype
from rawkern._core.spec import array_spec
from rawkern._graph.trace import active_tape
from rawkern._ops import index as ops
from rawkern._ops.fft import FFT
from rawkern._plan.index.plan import selected_shape

where: Any = np.where
MIN_ROW_LENGTH = 32


def _has_long_rows(table: Any, g: Any, indices: Any) -> bool:
    """Whether it is an embedding, whose rows are summed in a fixed order. Others take atomic adds."""
    is_whole_rows = g.shape == indices.shape + table.shape[1:] and g.dtype.kind != "c"
    return is_whole_rows and g.size > 0 and g.size >= MIN_ROW_LENGTH * indices.size


@rule(ops.SUM_ROWS, reads=[1])
def _sum_rows(step: Step, g: Any) -> list[Any]:
    return [take(g, step.operands[1], 0, mode="clip")]


@rule(ops.GATHER, reads=later_operands)
def _gather(step: Step, g: Any) -> list[Any]:
    (table, *indices), selection = step.operands, step.settings[0]
    if (
        selection.indexed == (0,)
        and selection.follows[:1] in ((), (None,))
        and _has_long_rows(table, g, indices[0])
    ):
        rows = take(
            arange(table.shape[0]), indices[0], mode="clip" if selection.mode == "clip" else "wrap"
        ).ravel()
        summed = apply(ops.SUM_ROWS, (g.reshape(len(rows), -1), rows), table.shape[0])
        return [summed.reshape(table.shape)]
    total = zeros(table.shape, compute_dtype(g.dtype))
    apply(ops.SCATTER_ADD, (total, g.astype(total.dtype, copy=False), *indices), *step.settings)
    return [total]


@rule(ops.SCATTER_ADD, reads=lambda wanted: range(2, len(wanted)))
def _scatter_add(step: Step, g: Any) -> list[Any]:
    return [g, apply(ops.GATHER, (g, *step.operands[2:]), *step.settings) if step.wanted[1] else None]


@rule(ops.SCATTER_ADD_WORD)
def _scatter_add_word(step: Step, g: Any) -> list[Any]:
    return [g]


@rule(ops.SCATTER_WORD, ops.SCATTER, reads=later_operands)
def _scatter_constants(step: Step, g: Any) -> list[Any]:
    indices = step.operands[2:] if step.op is ops.SCATTER else step.operands[1:-1]
    rest = g.copy("K")
    apply(ops.SCATTER, (rest, zeros((), g.dtype), *indices), *step.settings)
    return [rest]


@expansion(ops.SCATTER)
def _scatter(x: Any, items: Any, *rest: Any) -> Any:
    """Of the items for one element, only the one that is stored has a gradient. So choose it first."""
    *indices, selection = rest
    if not (active_tape().is_active(items) and is_inexact(x.dtype)):
        return NotImplemented
    numbers = positions(array_spec(selected_shape(x._spec, [it._spec for it in indices], selection), INT64))
    winners = zeros(x.shape, INT64)
    apply(ops.SCATTER, (winners, numbers, *indices), selection)
    chosen = where(apply(ops.GATHER, (winners, *indices), selection) == numbers, items.astype(x.dtype), -0.0)
    apply(ops.SCATTER, (x, -zeros((), x.dtype), *indices), selection)
    return apply(ops.SCATTER_ADD, (x, chosen, *indices), selection)


@rule(ops.HISTOGRAM, reads=[1])
def _bincount(step: Step, g: Any) -> list[Any]:
    return [g, None, take(g, step.operands[1].astype(INT64), mode="clip")]


@expansion(ops.INTERPOLATE)
def _interpolate(x: Any, knots: Any, heights: Any) -> Any:
    after = searchsorted(knots, x, "right")
    x0, x1, y0, y1 = (take(it, at, mode="clip") for it in (knots, heights) for at in (after - 1, after))
    is_inside = (after > 0) & (after < len(knots))
    share = where(is_inside | (x != x), x - x0, 0) / where(is_inside, x1 - x0, 1)
    return y0 + (y1 - y0) * share


@rule(ops.CONCATENATE)
def _concatenate(step: Step, g: Any) -> list[Any]:
    axis = step.settings[0]
    ends = [0, *itertools.accumulate(it.shape[axis] for it in step.operands)]
    return [part_along(g, axis, slice(*it)) for it in itertools.pairwise(ends)]


@rule(ops.STACK)
def _stack(step: Step, g: Any) -> list[Any]:
    return [g[(slice(None),) * step.settings[0] + (at, ...)] for at in range(len(step.operands))]


@rule(ops.TRIANGLE)
def _triangle(step: Step, g: Any) -> list[Any]:
    return [apply(ops.TRIANGLE, (g, step.operands[1]), *step.settings)]


@rule(ops.SHIFT)
def _shift(step: Step, g: Any) -> list[Any]:
    (x, *words), (like, axes, mode) = step.operands, step.settings
    if mode == "constant":
        for axis, start in zip(axes, words, strict=False):
            g = part_along(g, axis, slice(start, start + x.shape[axis]))
        return [g]
    if mode == "wrap" and like.shape == x.shape:
        return [roll(g, [-it for it in words], axes)]
    picks = apply(
        ops.SHIFT, (positions(x), *words), array_spec(like.shape, INT64, device=like.device), axes, mode
    )
    return [gathered_back(picks, g, x)]


@rule(FFT)
def _transform(step: Step, g: Any) -> list[Any]:
    """The adjoint runs the other way, with the same scale. What was cut off has no gradient."""
    it, x = step.settings[0], step.operands[0]
    n, axis = it.length, it.axis
    if it.kind == "c2r":  # each frequency also stands for its mirror image, unless it is its own
        k = at_least(arange(it.taken), g.ndim, g.ndim - 1 - axis)
        found = fft.rfft(g, n, axis) if it.inverse else fft.ihfft(g, n, axis, "forward")
        found = where((k == 0) | (2 * k == n), found, 2 * found)
    else:
        found = fft.fft(g, n, axis) if it.inverse else fft.ifft(g, n, axis, "forward")
    found = part_along(found if it.scale == 1 else found * it.scale, axis, slice(x.shape[axis]))
    missing = x.shape[axis] - found.shape[axis]
    return [pad(found, [(0, missing * (at == axis)) for at in range(g.ndim)]) if missing else found]
