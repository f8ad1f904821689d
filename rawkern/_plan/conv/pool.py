"""Plans for `max_pool2d` and `avg_pool2d`."""

import math

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, UINT8
from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.conv.window import (
    Window,
    WindowFold,
    allocate_result,
    launch_fold,
    make_window,
    trace_scalars,
)
from rawkern._plan.epilogue import Epilogue
from rawkern._scalar.term import scalar_graph


def pool_window(name: str, x: View, size: Shape, stride: Shape, padding: Shape) -> Window:
    """Check a pooling window, every position of which must cover a pixel of the image."""
    window = make_window(name, x.shape, size, stride, padding, (1, 1))
    if any(2 * slide.padding > slide.taps for slide in window):
        raise ValueError(f"{name}: the padding {padding} is more than half of the window {size}")
    if 0 in x.shape[2:]:
        raise ValueError(f"{name}: images of {x.shape[2:]} have no pixels")
    return window


def _as_numbers(view: View) -> View:
    return view.restride(view.shape, view.strides, dtype=UINT8) if view.dtype == BOOL else view


def plan_max_pool(plan: PlanBuilder, x: View, size: Shape, stride: Shape, padding: Shape) -> View:
    window = pool_window("max_pool2d", x, size, stride, padding)
    result = allocate_result(plan, x, x.shape[1], window, x.dtype)
    if result.spec.size:
        x, y = _as_numbers(x), _as_numbers(result)
        held = dtypes.compute_dtype(x.dtype)
        combine = trace_scalars(np.maximum, [held, held], held)
        lowest = -math.inf if dtypes.is_float(held) else int(np.iinfo(held).min)
        unchanged = Epilogue(scalar_graph(list, [held]), y.dtype)
        launch_fold(plan, WindowFold(combine, unchanged, held, lowest), window, x, y)
    return result


def plan_avg_pool(plan: PlanBuilder, x: View, size: Shape, stride: Shape, padding: Shape) -> View:
    window = pool_window("avg_pool2d", x, size, stride, padding)
    result = allocate_result(plan, x, x.shape[1], window, x.dtype if dtypes.is_float(x.dtype) else FLOAT64)
    if result.spec.size:
        held = dtypes.compute_dtype(result.dtype)
        epilogue = Epilogue(trace_scalars(lambda total: total / math.prod(size), [held], held), result.dtype)
        fold = WindowFold(trace_scalars(np.add, [held, held], held), epilogue, held)
        launch_fold(plan, fold, window, _as_numbers(x), result)
    return result
