"""Product: a batch of matrix products in the one form that every matrix kernel's planner takes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from rawkern._core.dtypes import DType
from rawkern._core.plan import Argument, Scalar, View
from rawkern._core.spec import VECTOR_BYTES, Shape
from rawkern._ir.graph import Graph
from rawkern._plan.builder import cdiv, int32, reads
from rawkern._plan.layout import axes_of, merge, vector_width, walk

BAND = 2048  # the rows of c that the blocks running together should cover


def runs_along_k(operand: View) -> bool:
    """Whether an operand's matrices run fastest along k."""
    (edge, depth), (edge_stride, k_stride) = operand.shape[-2:], operand.strides[-2:]
    if edge == 1 or depth == 1 or not edge_stride or not k_stride:
        return bool(k_stride) and depth > 1
    return abs(k_stride) <= abs(edge_stride)


def row_width(view: View) -> int:
    """The widest aligned vectors that tile the last axis."""
    others = (stride for extent, stride in zip(view.shape[:-1], view.strides, strict=False) if extent > 1)
    return vector_width(view, [view.shape[-1], *others]) if view.strides[-1] == 1 else 1


def transposed(view: View) -> View:
    shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (view.shape, view.strides))
    return view.restride(shape, strides)


@dataclass(frozen=True)
class Product:
    """`c[..., m, n] = epilogue(sum(a[..., m, :] * b[..., n, :]), bias[..., m, n])`.

    So b is held transposed, and the two operands are alike. All have the same batch axes, and c is dense.
    """

    a: View
    b: View
    c: View
    bias: View | None
    dtype: DType  # what the operands promote to
    sum_dtype: DType
    epilogue: Graph
    precision: str = "ieee"  # of float32
    chunk: int | None = None  # the values of k in one part, if the first batch axis counts parts of k

    @property
    def views(self) -> list[View]:
        return [view for view in (self.a, self.b, self.c, self.bias) if view]

    @property
    def planes(self) -> int:
        """The tf32 values that stand for one element."""
        return 2 if self.precision == "tf32x3" else 1

    @property
    def is_fused(self) -> bool:
        """Whether the epilogue does more than convert."""
        return self.bias is not None or any(it.op not in ("input", "convert") for it in self.epilogue.nodes)

    @property
    def nbytes(self) -> int:
        """What must move to or from memory."""
        return sum(
            math.prod(extent for extent, step in zip(view.shape, view.strides, strict=True) if step)
            * view.dtype.itemsize
            for view in self.views
        )

    def finish_cycles(self, tile_m: int, tile_n: int) -> float:
        """Roughly what an SM spends on a tile's epilogue and store."""
        return 500 + tile_m * tile_n * (2 * self.c.dtype.itemsize + len(self.epilogue.nodes)) / 128

    @property
    def batch(self) -> Shape:
        return self.c.shape[:-2]

    @property
    def extents(self) -> tuple[int, int, int]:
        """M, N and K."""
        return self.c.shape[-2], self.c.shape[-1], self.a.shape[-1]

    @property
    def multiplies(self) -> int:
        return self.c.spec.size * max(self.a.shape[-1], 1)

    def folded(self) -> "Product":
        """With more rows in place of the last batch axes, where they share b and follow on in memory."""
        if not self.batch or (self.batch[-1] > 1 and self.b.strides[-3]):
            return self
        tall = {name: view for name in ("a", "c", "bias") if (view := getattr(self, name))}
        rows, *rest = merge(axes_of(self.c.shape, [it.strides for it in tall.values()], (-2, -3)), len(tall))
        if rest:
            return self
        joined = {
            name: view.restride(
                (*view.shape[:-3], rows.extent, view.shape[-1]), (*view.strides[:-3], step, view.strides[-1])
            )
            for (name, view), step in zip(tall.items(), rows.strides, strict=True)
        }
        b = self.b.restride(*(axes[:-3] + axes[-2:] for axes in (self.b.shape, self.b.strides)))
        return replace(self, b=b, **joined).folded()

    def tile_count(self, tile_m: int, tile_n: int) -> int:
        rows, columns, _ = self.extents
        return math.prod(self.batch) * cdiv(rows, tile_m) * cdiv(columns, tile_n)

    def common_parameters(
        self, index: DType, run: int, tile_m: int, tile_n: int, batch_strides: Sequence[Shape] = ()
    ) -> tuple[dict[str, Hashable], dict[str, Argument | Sequence[Argument]]]:
        """The constants and arguments for the tile order and the epilogue, which the kernels share.

        A thread holds `run` neighbouring results. `batch_strides` step from matrix to matrix of a and b,
        if not their own. The walk gives the starts of a, b, the bias and k; `extents` ends in a part's depth.
        """
        rows, columns, depth = self.extents
        # With no bias, any pointer stands in.
        bias = self.bias or self.a.restride(self.c.shape, (0,) * len(self.c.shape))
        width = math.gcd(run, columns, VECTOR_BYTES // self.c.dtype.itemsize)
        one_row = (rows == 1 or not bias.strides[-2]) and bias.strides[-1] == 1 and row_width(bias) >= width
        first_k = (self.chunk or 0, *(0 for _ in self.batch))
        strides = [*(batch_strides or (self.a.strides, self.b.strides)), bias.strides, first_k]
        axes = merge(axes_of(self.batch, strides, reversed(range(len(self.batch)))), 4)
        constants: dict[str, Hashable] = {
            "epilogue": self.epilogue,
            **{"A": self.a.dtype, "B": self.b.dtype, "Bias": bias.dtype, "Output": self.c.dtype},
            **{"Index": index, "RANK": len(axes), "WIDTH_C": width},
            "BIAS": "-" if self.bias is None else "v" if one_row else "g",
            **{"A_ALONG_K": runs_along_k(self.a), "B_ALONG_K": runs_along_k(self.b)},
        }
        down = cdiv(rows, tile_m)
        return constants, {
            "bias": reads(bias),
            "walk": walk(axes, index),
            "tiling": [int32(down), int32(cdiv(columns, tile_n)), int32(min(down, cdiv(BAND, tile_m)))],
            "extents": [Scalar(extent, index) for extent in (*self.extents, self.chunk or depth)],
            "strides_bias": [Scalar(stride, index) for stride in bias.strides[-2:]],
        }
