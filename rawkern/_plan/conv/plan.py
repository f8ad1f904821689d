"""Plans for `conv2d`: its rules, and the choice of kernel."""

import math
from typing import NamedTuple

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT32, DType
from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.conv.grouped import launch_grouped, suits_grouped
from rawkern._plan.conv.mma import launch_mma
from rawkern._plan.conv.problem import Convolution
from rawkern._plan.conv.tiled import launch_tiled
from rawkern._plan.conv.wgmma import launch_wgmma, suits_wgmma
from rawkern._plan.conv.window import (
    CHANNELS_LAST,
    Window,
    WindowFold,
    allocate_result,
    launch_fold,
    make_window,
    permuted,
    trace_scalars,
)
from rawkern._plan.epilogue import Activation, Epilogue, broadcast, trace_epilogue
from rawkern._plan.matmul.plan import MIN_MULTIPLIES
from rawkern._plan.matmul.product import accumulator_dtype_for

MAX_STENCILS = 4  # the filters over a lone channel that `window_fold` takes
MAX_FOLDED = 8  # the channels, and the filters, that it takes in each of several groups


class Settings(NamedTuple):
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    activation: Activation | None


def plan_unbiased_conv(
    plan: PlanBuilder, x: View, w: View, settings: Settings, *, then: Epilogue | None = None
) -> View:
    return plan_conv(plan, x, w, None, settings, then=then)


def plan_conv(
    plan: PlanBuilder,
    x: View,
    w: View,
    bias: View | None,
    settings: Settings,
    *,
    then: Epilogue | None = None,
) -> View:
    stride, padding, dilation, groups, activation = settings
    if len(w.shape) != 4:
        raise ValueError(f"conv2d takes filters of shape (O, I, H, W), not {w.shape}")
    window = make_window("conv2d", x.shape, w.shape[2:], stride, padding, dilation)
    _check_channels(x.shape, w.shape, bias, groups)
    epilogue = epilogue_for(x, w.dtype, math.prod(w.shape[1:]), bias, activation, then)
    y = allocate_result(plan, x, w.shape[0], window, epilogue.dtype)
    epilogue.check(y)
    epilogue = epilogue.viewed(lambda view: permuted(broadcast(view, y.shape), CHANNELS_LAST))
    if y.spec.size:
        launch_conv(plan, x, w, y, window, groups, epilogue)
    return y


def epilogue_for(
    x: View, other: DType, depth: int, bias: View | None, activation: Activation | None, then: Epilogue | None
) -> Epilogue:
    """What follows sums of up to `depth` products of x and an `other` dtype. Each filter has a bias."""
    dtype = dtypes.result_type(x.dtype, other)
    bias = bias and bias.restride((*bias.shape, 1, 1), (*bias.strides, 0, 0))
    return trace_epilogue(accumulator_dtype_for(dtype, depth), dtype, bias, activation).followed_by(then)


def launch_conv(
    plan: PlanBuilder, x: View, w: View, y: View, window: Window, groups: int, epilogue: Epilogue
) -> None:
    """Choose among the kernels. y may be every so many rows and columns of a dense array."""
    dtype, accumulator_dtype = dtypes.result_type(x.dtype, w.dtype), epilogue.graph.inputs[0]
    channels, images = w.shape[1], permuted(x, CHANNELS_LAST)
    images = images.restride(
        (groups, *images.shape[:3], channels), (channels * x.strides[1], *images.strides)
    )
    conv = Convolution(images, permuted(w, CHANNELS_LAST), y, window, dtype, accumulator_dtype, epilogue)
    if suits_grouped(plan.device, conv):
        launch_grouped(plan, conv)
    elif _suits_fold(conv):
        combine = trace_scalars(
            lambda total, value, weight: total + value * weight, [accumulator_dtype] * 3, accumulator_dtype
        )
        launch_fold(plan, WindowFold(combine, epilogue, accumulator_dtype), window, x, y, w)
    else:
        _launch(plan, conv)


def _suits_fold(conv: Convolution) -> bool:
    """Whether a group has too few channels and filters to be worth a product's tile."""
    filters = conv.extents[1]
    if not dtypes.is_float(conv.dtype) or not conv.channels:
        return False
    if conv.groups == 1:
        return conv.channels == 1 and filters <= MAX_STENCILS
    return conv.channels == 1 or (conv.channels <= MAX_FOLDED and filters <= MAX_FOLDED)


def _launch(plan: PlanBuilder, conv: Convolution) -> None:
    precision = plan.options.precision if conv.dtype == FLOAT32 else None
    on_tensor_cores = dtypes.is_float(conv.dtype) and precision != "ieee" and plan.device.arch >= 80
    planes = 2 if precision == "tf32x3" else 1
    if not on_tensor_cores or not conv.x.spec.size or math.prod(conv.extents) < MIN_MULTIPLIES:
        launch_tiled(plan, conv)
    elif suits_wgmma(plan.device, conv):
        launch_wgmma(plan, conv, planes)
    else:
        launch_mma(plan, conv, planes)


def _check_channels(x: Shape, w: Shape, bias: View | None, groups: int) -> None:
    if groups < 1 or x[1] % groups or w[0] % groups:
        raise ValueError(
            f"conv2d: groups must be positive and divide the {x[1]} channels and {w[0]} filters, not {groups}"
        )
    if w[1] * groups != x[1]:
        raise ValueError(
            f"conv2d: filters of shape {w} with groups={groups} take {w[1] * groups} channels, "
            f"but images of shape {x} have {x[1]}"
        )
    if bias and bias.shape != w[:1]:
        raise ValueError(f"conv2d: filters of shape {w} take a bias of shape {w[:1]}, not {bias.shape}")
