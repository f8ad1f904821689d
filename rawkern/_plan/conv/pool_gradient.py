"""Plans for the gradients of pools. A max pool notes which tap wins, and each pixel gathers its share."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from rawkern._core.dtypes import INT32, INT64, UINT8, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape, dense_strides
from rawkern._plan.builder import Parameter, PlanBuilder, cdiv, reads, struct, writes
from rawkern._plan.conv.pool import pool_window
from rawkern._plan.conv.window import (
    CHANNELS_LAST,
    Window,
    allocate_result,
    is_channels_last,
    permuted,
    trace_scalars,
)
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.layout import Axis, index_dtype, offset_calculator
from rawkern._plan.matmul.product import row_width

THREADS, MAX_TAPS = 256, 4


def _walk(
    window: Window, own: View, other: View, rest: Sequence[View], fields: int
) -> tuple[dict[str, Any], dict[str, Parameter], int]:
    """The constants, arguments and grid that give a thread some channels of a pixel of the dense array `own`.

    Its place has the first `fields` of: its offset there, its image's in `other`, its row, column, channel
    and pixel. The `rest` of the arrays bound the vectors and the indices.
    """
    images, channels, rows, columns = own.shape
    widest = max(it.dtype.itemsize for it in (own, other, *rest))
    width = gcd(VECTOR_BYTES // widest, *(row_width(permuted(it, CHANNELS_LAST)) for it in (own, other)))
    steps = [
        (images, own.strides[0], other.strides[0], 0, 0, 0, rows * columns),
        (channels // width, width * own.strides[1], width * other.strides[1], 0, 0, width, 0),
        (rows, own.strides[2], 0, 1, 0, 0, columns),
        (columns, own.strides[3], 0, 0, 1, 0, 1),
    ]
    order = CHANNELS_LAST if is_channels_last(own) else range(4)
    axes = [Axis(steps[at][0], steps[at][1 : 1 + fields]) for at in reversed(order)]
    reaches = (*(2 * it.padded for it in window), window[0].taps * window[1].taps)
    index = index_dtype([own, other, *rest], *reaches, *map(abs, other.strides))
    count = own.spec.size // width
    down, across = (
        struct(
            index,
            extent=it.extent,
            results=it.results,
            taps=it.taps,
            stride=it.stride,
            padding=it.padding,
            step=step,
        )
        for it, step in zip(window, other.strides[2:], strict=True)
    )
    constants: dict[str, Hashable] = {
        "Element": other.dtype,
        "Index": index,
        "THREADS": THREADS,
        "WIDTH": width,
    }
    arguments: dict[str, Parameter] = {"offset_calc": offset_calculator(axes, index), "down": down}
    return constants, arguments | {"across": across, "count": Scalar(count, index)}, cdiv(count, THREADS)


def plan_pool_argmax(
    plan: PlanBuilder, x: View, size: Shape, stride: Shape, padding: Shape
) -> tuple[View, View]:
    """A max pool of floats, and each window's winning tap."""
    window, taps = pool_window("max_pool2d", x, size, stride, padding), math.prod(size)
    kind = UINT8 if taps <= 256 else INT32 if taps < 2**31 else INT64
    y, winners = (allocate_result(plan, x, x.shape[1], window, it) for it in (x.dtype, kind))
    if y.spec.size:
        constants, arguments, grid = _walk(window, y, x, [winners], 4)
        at_once = max(count for count in range(1, MAX_TAPS + 1) if size[1] % count == 0)
        plan.launch(
            "pool_argmax",
            constants | {"Winner": kind, "TAPS": at_once},
            {"x": reads(x), "y": writes(y), "winners": writes(winners), **arguments},
            grid=grid,
            threads=THREADS,
            work=cdiv(y.spec.size * taps, 4),
        )
    return y, winners


def plan_pool_spread(plan: PlanBuilder, g: View, *rest: Any, then: Epilogue | None = None) -> View:
    """`rest` is the winners, or nothing for an average; the images' spec; the size, stride and padding."""
    *given, images, size, stride, padding = rest
    x, real = View(0, images), compute_dtype(g.dtype)
    window = pool_window("a pool", x, size, stride, padding)
    order = CHANNELS_LAST if is_channels_last(x) else None
    shared = trace_scalars(lambda total: total if given else total / math.prod(size), [real], real)
    epilogue = Epilogue(shared, g.dtype).followed_by(then)
    dx = plan.allocate(x.shape, epilogue.dtype, dense_strides(x.shape, order))
    epilogue.check(dx)
    if not dx.spec.size:
        return dx

    def dense(view: View) -> View:
        is_dense = view.spec.align == VECTOR_BYTES and permuted(view, order or (0, 1, 2, 3)).spec.contiguous
        return view if is_dense else plan_converted(plan, view, view.dtype, order)

    g, epilogue = dense(g), epilogue.viewed(lambda view: permuted(view, CHANNELS_LAST))
    winners, outputs = dense(given[0]) if given else g, epilogue.outputs(dx)  # any pointer stands in
    constants, arguments, grid = _walk(window, dx, g, [winners, *outputs, *epilogue.extras], 6)
    finishing, extras = epilogue.parameters(dx, constants["Index"], constants["WIDTH"])
    plan.launch(
        "pool_spread",
        constants | finishing | {"Winner": winners.dtype, "CHOSEN": bool(given)},
        {"g": reads(g), "winners": reads(winners), **extras, "dx": [*map(writes, outputs)], **arguments},
        grid=grid,
        threads=THREADS,
        work=dx.spec.size,
    )
    return dx
