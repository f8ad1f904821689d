"""Windows that slide over (N, C, H, W) images: their geometry, and launching `window_fold`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape, array_spec, dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, reads, struct, writes
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.layout import Axis, index_dtype, offset_calculator
from rawkern._plan.matmul.product import row_width
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import trace_function

CHANNELS_LAST = (0, 2, 3, 1)  # the axes from slowest to fastest
MAX_REACH = 2**40  # of any setting of a window, so that every index fits 64 bits
THREADS, RUN = 128, 4
MAX_TAPS, MAX_STEP = 7, 3  # which bound the pixels that a thread holds
STENCIL_RUN, STENCIL_TAPS = 8, 16  # with one channel, a thread has room for more
GROUPED_WIDTH, GROUPED_TAPS = 4, 3  # in a group, it holds a square of weights for each tap


class Slide(NamedTuple):
    """How a window moves along one axis of an image."""

    extent: int  # of the image
    taps: int
    stride: int
    padding: int
    dilation: int
    extra: int = 0  # how much more padding comes after the image than before it

    @property
    def reach(self) -> int:
        """The distance in pixels from the first tap to the last."""
        return (self.taps - 1) * self.dilation

    @property
    def padded(self) -> int:
        return self.extent + 2 * self.padding + self.extra

    @property
    def results(self) -> int:
        return (self.padded - self.reach - 1) // self.stride + 1


Window = tuple[Slide, Slide]  # down, and across


def make_window(name: str, x: Shape, size: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Window:
    """Check a window's settings, and cut its stride and dilation to the most that make a difference."""
    if len(x) != 4:
        raise ValueError(f"{name} takes images of shape (N, C, H, W), not {x}")
    settings = {"window size": size, "stride": stride, "padding": padding, "dilation": dilation}
    for setting, pair in settings.items():
        least = 0 if setting == "padding" else 1
        if min(pair) < least or max(pair) > MAX_REACH:
            raise ValueError(f"{name}: the {setting} must be from {least} to 2**40, not {pair}")
    slides = list(map(Slide, x[2:], size, stride, padding, dilation))
    if any(slide.results < 1 for slide in slides):
        raise ValueError(
            f"{name}: a window of {size} with dilation {dilation} does not fit "
            f"images of {x[2:]} with padding {padding}"
        )
    down, across = (
        it._replace(stride=min(it.stride, it.padded - it.reach), dilation=it.dilation if it.taps > 1 else 1)
        for it in slides
    )
    return down, across


def permuted(view: View, order: Shape) -> View:
    return view.restride(tuple(view.shape[at] for at in order), tuple(view.strides[at] for at in order))


def is_channels_last(x: View) -> bool:
    """Whether the channels lie closer together than the pixels do."""
    _, channel, row, column = map(abs, x.strides)
    steps = [step for step, extent in zip((row, column), x.shape[2:], strict=True) if step and extent > 1]
    return 0 < channel <= min(steps, default=channel) and (x.shape[1] > 1 or channel < row)


def allocate_result(plan: PlanBuilder, x: View, channels: int, window: Window, dtype: DType) -> View:
    """Allocate the output images, with their channels last if those of `x` are."""
    shape = (x.shape[0], channels, window[0].results, window[1].results)
    return plan.allocate(shape, dtype, dense_strides(shape, CHANNELS_LAST if is_channels_last(x) else None))


def trace_scalars(function: Callable[..., Any], kinds: list[DType], output: DType) -> Graph:
    program = trace_function(function, [array_spec((), kind) for kind in kinds])
    return program.graph([0], [output])[0]


class WindowFold(NamedTuple):
    combine: Graph  # from a total, a value and a weight, all in `accumulator_dtype`, to the next total
    epilogue: Epilogue  # whose extras have their channels last
    accumulator_dtype: DType
    neutral: float = 0


def launch_fold(
    plan: PlanBuilder,
    fold: WindowFold,
    window: Window,
    x: View,
    y: View,
    w: View | None = None,
) -> None:
    """Launch `window_fold`, for pooling or, with `w`, a convolution with few channels in a group.

    Each group of channels of `x` gives as many neighbouring channels of `y`, each with its own filter.
    """
    (down, across), images, channels = window, x.shape[0], w.shape[1] if w else 1
    groups = x.shape[1] // channels
    multiplier, grouped = y.shape[1] // groups, channels > 1
    outputs = fold.epilogue.outputs(y)
    widest = max(view.dtype.itemsize for view in (x, w, *outputs) if view)
    allowed = (row_width(permuted(view, CHANNELS_LAST)) for view in (x, y))
    if grouped:
        width = gcd(VECTOR_BYTES // widest, *allowed, GROUPED_WIDTH, channels, multiplier)
    else:
        width = gcd(VECTOR_BYTES // widest, *allowed) if multiplier == 1 else 1
    if w and row_width(permuted(w, (1, 2, 3, 0))) < width:
        w = plan_converted(plan, w, w.dtype, (1, 2, 3, 0))
    weights = w or x.restride((1,) * 4, (0,) * 4)  # any pointer stands in

    run, most_taps = RUN, GROUPED_TAPS if grouped and width > 1 else MAX_TAPS
    if w and x.shape[1] == 1:
        run, most_taps = STENCIL_RUN, STENCIL_TAPS
    taps = max(count for count in range(1, most_taps + 1) if down.taps % count == 0)
    step, between = divmod(down.stride, down.dilation)
    run, step = (run, step) if step <= min(taps, MAX_STEP) and not between and down.results > 1 else (1, 1)
    filters = (weights.strides[0], y.strides[1], 1, 0, 0, 0, 0)
    # A thread's vector of results lies within a group or, if groups have one channel, across them.
    within, among = (width, 1) if grouped else (1, width)
    group = (channels * x.strides[1], *(multiplier * stride for stride in filters))
    channel_axes = [Axis(groups // among, tuple(among * stride for stride in group))]
    if multiplier > within:
        channel_axes.insert(0, Axis(multiplier // within, (0, *(within * stride for stride in filters))))
    pixel_axes = [
        Axis(across.results, (0, 0, y.strides[3], 0, 0, across.stride, 0, 1)),
        Axis(
            cdiv(down.results, run),
            (0, 0, run * y.strides[2], 0, run * down.stride, 0, run, run * across.results),
        ),
    ]
    axes = channel_axes + pixel_axes if is_channels_last(y) else pixel_axes + channel_axes
    axes.append(Axis(images, (x.strides[0], 0, y.strides[0], 0, 0, 0, 0, down.results * across.results)))

    count = math.prod(axis.extent for axis in axes)
    reaches = (slide.padded + run * slide.stride for slide in window)
    strides = (abs(it) for axis in axes for it in (*axis.strides, *x.strides, *weights.strides))
    index = index_dtype((x, weights, *outputs, *fold.epilogue.extras), *reaches, *strides)
    along = [
        struct(
            index,
            extent=it.extent,
            taps=it.taps,
            padding=it.padding,
            dilation=it.dilation,
            x_stride=in_x,
            w_stride=in_w,
        )
        for it, in_x, in_w in zip(window, x.strides[2:], weights.strides[2:], strict=True)
    ]
    constants, extras = fold.epilogue.parameters(y, index, width)
    plan.launch(
        "window_fold",
        {
            **constants,
            "combine": fold.combine,
            "Input": x.dtype,
            "Weight": weights.dtype,
            "Accumulator": fold.accumulator_dtype,
            "Index": index,
            "RANK": len(axes),
            "WEIGHTED": w is not None,
            "THREADS": THREADS,
            "WIDTH": width,
            "RUN": run,
            "STEP": step,
            "TAPS": taps,
            "GROUPED": grouped,
        },
        {
            "x": reads(x),
            "w": reads(weights),
            **extras,
            "y": [*map(writes, outputs)],
            "offset_calc": offset_calculator(axes, index),
            "down": along[0],
            "across": along[1],
            "neutral": Scalar(fold.neutral, dtypes.compute_dtype(x.dtype)),
            "results": struct(index, rows=down.results, columns=across.results, pitch=y.strides[2]),
            "count": Scalar(count, index),
            "group": struct(index, channels=channels, x_stride=x.strides[1], w_stride=weights.strides[1]),
        },
        grid=cdiv(count, THREADS),
        threads=THREADS,
        work=cdiv(y.spec.size * down.taps * across.taps * channels, 4),
    )
