"""Convolution: a `conv2d` in the one form that every convolution kernel's planner takes."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import INT32, DType
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd
from rawkern._core.spec import Shape
from rawkern._plan.builder import Parameter, PlanBuilder, cdiv, struct
from rawkern._plan.conv.window import Window
from rawkern._plan.elementwise.maps import plan_copy, plan_fill
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.layout import Axis, index_dtype, offset_calculator


@dataclass(frozen=True)
class Convolution:
    """For each group, a product of y's pixels by filters, over the window's taps and the group's channels.

    x has the axes (group, image, row, column, channel), and w (filter, row, column, channel). y has the
    user's (image, filter, row, column), and is dense in one layout or the other, or is one phase of such
    an array. The epilogue's extras have their channels last.
    """

    x: View
    w: View
    y: View
    window: Window
    dtype: DType  # what x and w promote to
    accumulator_dtype: DType
    epilogue: Epilogue

    @property
    def outputs(self) -> list[View]:
        """y, and the epilogue's second result if it has one."""
        return self.epilogue.outputs(self.y)

    @property
    def groups(self) -> int:
        return self.x.shape[0]

    @property
    def channels(self) -> int:
        """The input channels of one group."""
        return self.x.shape[-1]

    @property
    def extents(self) -> tuple[int, int, int]:
        """One group's M, N and K."""
        filters = self.y.shape[1]
        return self.y.spec.size // filters, filters // self.groups, math.prod(self.w.shape[1:])

    @property
    def multiplies(self) -> int:
        return self.y.spec.size * max(self.extents[2], 1)

    def tile_count(self, tile_m: int, tile_n: int) -> int:
        pixels, filters, _ = self.extents
        return self.groups * cdiv(pixels, tile_m) * cdiv(filters, tile_n)

    def estimate(self, device: DeviceInfo, tile_m: int, tile_n: int) -> int:
        """Estimate a tiling's cost as the results that the busiest SM makes, those past the edge included."""
        return cdiv(self.tile_count(tile_m, tile_n), device.sm_count) * tile_m * tile_n

    def index(self, *views: View) -> DType:
        """The type that holds any offset in y and in `views`, even one that lands on the padding."""
        reaches = [
            it.padded * max(abs(step), 1) for it, step in zip(self.window, self.x.strides[2:4], strict=True)
        ]
        strides = (abs(stride) for view in views for stride in view.strides)
        return index_dtype(
            (*self.outputs, *self.epilogue.extras, *views), 2 * sum(reaches), *self.extents, *strides
        )

    def taps(self, index: DType) -> list[Scalar]:
        """The offset calculator over k: a group's channels, and the window's columns and rows."""
        (down, across), x, w = self.window, self.x.strides, self.w.strides
        axes = [
            Axis(max(self.channels, 1), (x[4], 0, 0, w[3])),
            Axis(across.taps, (across.dilation * x[3], 0, across.dilation, w[2])),
            Axis(down.taps, (down.dilation * x[2], down.dilation, 0, w[1])),
        ]
        return offset_calculator(axes, index)

    def common_parameters(
        self, index: DType, run: int, tile_m: int, tile_n: int, x_strides: Shape
    ) -> tuple[dict[str, Hashable], dict[str, Parameter]]:
        """The constants and arguments that the kernels share.

        A thread holds `run` neighbouring results. The offset calculator for pixels steps through x by
        `x_strides`.
        """
        (down, across), (pixels, filters, depth), y = self.window, self.extents, self.y
        width = gcd(run, filters, self.epilogue.widest(y)) if y.strides[1] == 1 else 1
        axes = [
            Axis(across.results, (across.stride * x_strides[3], 0, across.stride, y.strides[3])),
            Axis(down.results, (down.stride * x_strides[2], down.stride, 0, y.strides[2])),
            Axis(y.shape[0], (x_strides[1], 0, 0, y.strides[0])),
        ]
        constants, arguments = self.epilogue.parameters(y, index, width)
        constants |= {"Input": self.x.dtype, "Index": index, "WIDTH_C": width}
        return constants, arguments | {
            "pixels": offset_calculator(axes, index),
            # Bands of one row: the filters stay in L2 anyway, so blocks that run together share pixels.
            "tiling": struct(INT32, rows=cdiv(pixels, tile_m), columns=cdiv(filters, tile_n), band=1),
            "extents": struct(index, pixels=pixels, filters=filters, depth=depth),
            "image": struct(
                index,
                height=down.extent,
                width=across.extent,
                top_padding=down.padding,
                left_padding=across.padding,
            ),
            "steps": struct(index, w_filter=self.w.strides[0], y_filter=y.strides[1], x_group=x_strides[0]),
        }

    def from_padding(self) -> View:
        """View x from the corner of its padding on: a pointer that only the kernel's checks make safe."""
        (down, across), x = self.window, self.x
        return x.restride(
            x.shape, x.strides, skip=-down.padding * x.strides[2] - across.padding * x.strides[3]
        )


def embedded(plan: PlanBuilder, source: View, shape: Shape, dtype: DType, skip: int = 0) -> View:
    """A dense array of `shape` that holds `source`, from `skip` elements on, and zeros around it."""
    target = plan.allocate(shape, dtype)
    if shape != source.shape:
        plan_fill(plan, target, 0)
    plan_copy(plan, target.restride(source.shape, target.strides, skip=skip), source)
    return target
