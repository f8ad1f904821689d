"""The plan for `conv_transpose2d`: one dense convolution for each phase of the stride.

Along an axis, tap k carries pixel i to result `i * stride - padding + k * dilation`. So the results that are
equal modulo the stride, a phase, hear from the same taps, and are an ordinary convolution of the images with
those taps reversed. Each stores straight into its part of the result, and none multiplies by zeros between
the pixels.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rawkern._core import dtypes
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._core.spec import Shape, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.conv.plan import Settings, epilogue_for, launch_conv
from rawkern._plan.conv.window import CHANNELS_LAST, Slide, is_channels_last, permuted
from rawkern._plan.elementwise.maps import plan_converted, plan_map
from rawkern._plan.epilogue import Epilogue, broadcast
from rawkern._scalar.term import build_graph, replay


class _Phase(NamedTuple):
    """Along one axis, the convolution that gives every `stride`-th result."""

    results: range
    taps: range
    pixels: range  # those that it reads
    slide: Slide


def _phases(
    pixels: int, taps: int, results: int, stride: int, padding: int, dilation: int
) -> Iterator[_Phase]:
    """Those that have a tap, a pixel and a result."""
    common = math.gcd(stride, dilation)
    period, spacing = stride // common, dilation // common  # between a phase's taps, and their pixels
    for last in range(max(taps - period, 0), taps):
        shift, phase = divmod(last * dilation - padding, stride)  # result j starts from pixel j - shift
        own, heard = range(phase, results, stride), range(last, -1, -period)
        stop = len(own) - shift + (len(heard) - 1) * spacing
        if own and (read := range(max(-shift, 0), min(stop, pixels))):
            before, after = read.start + shift, stop - read.stop
            slide = Slide(len(read), len(heard), 1, before, spacing if heard[1:] else 1, after - before)
            yield _Phase(own, heard, read, slide)


def _part(view: View, down: range, across: range) -> View:
    """Some of the rows and columns, which are the last two axes."""
    (*others, row, column), shape = view.strides, (*view.shape[:-2], len(down), len(across))
    steps = (step * it.step * (len(it) > 1) for step, it in ((row, down), (column, across)))
    return view.restride(shape, (*others, *steps), skip=down.start * row + across.start * column)


def plan_conv_transpose(
    plan: PlanBuilder, x: View, w: View, *rest: Any, then: Epilogue | None = None
) -> View:
    """`rest` is the bias if there is one, the Settings of the `conv2d`, and the result's height and width."""
    *bias, settings, size = rest
    groups, shape = settings.groups, (x.shape[0], settings.groups * w.shape[1], *size)
    epilogue = epilogue_for(x, w.dtype, w.spec.size // max(shape[1], 1), next(iter(bias), None), None, then)
    y = plan.allocate(
        shape, epilogue.dtype, dense_strides(shape, CHANNELS_LAST if is_channels_last(x) else None)
    )
    epilogue.check(y)
    epilogue = epilogue.viewed(lambda view: broadcast(view, shape))
    if not y.spec.size:
        return y
    phases = _all_phases(x.shape[2:], w.shape[2:], size, settings)
    if len(phases) < math.prod(map(min, settings.stride, size)):
        _plan_unheard(plan, epilogue, y)

    dtype, channels = dtypes.result_type(x.dtype, w.dtype), w.shape[0] // groups
    by_group = w.restride(
        (groups, w.shape[1], channels, *w.shape[2:]),
        (channels * w.strides[0], w.strides[1], w.strides[0], *w.strides[2:]),
    )
    for down, across in phases:
        taps = plan_converted(plan, _part(by_group, down.taps, across.taps), dtype, (0, 1, 3, 4, 2))
        filters = taps.restride((shape[1], *taps.shape[2:]), taps.strides[1:])
        *extras, target = (_part(it, down.results, across.results) for it in (*epilogue.extras, y))
        second = epilogue.second and _part(epilogue.second, down.results, across.results)
        own = replace(epilogue, extras=tuple(permuted(it, CHANNELS_LAST) for it in extras), second=second)
        images = _part(x, down.pixels, across.pixels)
        launch_conv(plan, images, filters, target, (down.slide, across.slide), groups, own)
    return y


def _all_phases(pixels: Shape, taps: Shape, size: Shape, settings: Settings) -> Sequence[tuple[_Phase, ...]]:
    return list(itertools.product(*map(_phases, pinned(pixels), pinned(taps), size, *settings[:3])))


def _plan_unheard(plan: PlanBuilder, epilogue: Epilogue, y: View) -> None:
    """Give every result the value of one that no pixel reaches."""
    zero = epilogue.graph.inputs[0]
    graph = build_graph(
        [it.dtype for it in epilogue.extras],
        lambda builder, extras: replay(builder, epilogue.graph, [builder.constant(0, zero), *extras]),
    )
    plan_map(plan, graph, epilogue.extras, epilogue.outputs(y), epilogue.words)
