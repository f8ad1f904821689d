"""Product: a batch of matrix products in the one form that every matrix kernel's planner takes."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from rawkern._core.dtypes import BOOL, INT32, UINT32, UINT64, DType, compute_dtype, is_float, part_of
from rawkern._core.plan import Access, View
from rawkern._core.sizes import gcd, least
from rawkern._core.spec import Shape
from rawkern._plan.builder import Parameter, cdiv, reads, struct
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.layout import axes_of, merge, offset_calculator, vector_width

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


def as_real_rows(matrices: View) -> View:
    """Complex matrices with dense rows as real ones, with twice as many numbers to a row."""
    if matrices.dtype.kind != "c":
        return matrices
    real = matrices.parts()[0]
    return real.restride((*real.shape[:-1], 2 * real.shape[-1]), (*real.strides[:-1], 1))


def reads_parts(operand: View) -> Access:
    """Pass an operand, and a complex one as real numbers."""
    return reads(operand.as_reals())


def accumulator_dtype_for(dtype: DType, depth: int) -> DType:
    """Choose the dtype in which to add up `depth` terms.

    Integers wrap around in an unsigned type. For bool it is a count, which must not wrap.
    """
    if dtype.kind == "c" or is_float(dtype):
        return compute_dtype(part_of(dtype))
    return UINT64 if dtype.itemsize == 8 or (dtype == BOOL and depth >= 2**32) else UINT32


def with_axis(view: View, after: int) -> View:
    """`view` with a new axis of one element, which has `after` axes after it."""
    at = len(view.shape) - after
    return view.restride((*view.shape[:at], 1, *view.shape[at:]), (*view.strides[:at], 0, *view.strides[at:]))


@dataclass(frozen=True)
class Product:
    """`c[..., m, n] = epilogue(sum(a[..., m, :] * b[..., n, :]), extras[..., m, n])`.

    So b is held transposed, and the two operands are alike. c has the same batch axes, and is dense
    unless the epilogue works in place.

    To the kernels, a complex product is a real one with a row for each part of a's rows, and a column for
    each part of b's columns. They join each four sums as they store them. `in_parts` gives that form.
    """

    a: View
    b: View
    c: View
    dtype: DType  # what the operands promote to
    accumulator_dtype: DType
    epilogue: Epilogue
    precision: str = "ieee"  # of float32
    chunk: int | None = None  # the values of k in one part, if the first batch axis counts parts of k
    symmetric: bool = False  # b is a, and only one triangle of tiles is computed

    @property
    def outputs(self) -> list[View]:
        """c, and the epilogue's second result if it has one."""
        return self.epilogue.outputs(self.c)

    @property
    def views(self) -> list[View]:
        return [self.a, self.b, *self.outputs, *self.epilogue.extras]

    @property
    def planes(self) -> int:
        """The tf32 values that stand for one element."""
        return 2 if self.precision == "tf32x3" else 1

    @property
    def parts(self) -> int:
        """The rows that a kernel sees for each of c's."""
        return 2 if self.dtype.kind == "c" != self.c.dtype.kind else 1

    def in_parts(self) -> "Product":
        """With a complex c as real numbers, twice as many to a row."""
        if self.dtype.kind != "c":
            return self
        return replace(self, c=as_real_rows(self.c))

    def steps(self, operand: View, index: DType) -> Parameter:
        """An operand's strides in real numbers: to the next row that a kernel sees, and along k."""
        return struct(index, edge=operand.strides[-2], k=self.parts * operand.strides[-1])

    @property
    def nbytes(self) -> int:
        """The bytes that must move to or from memory."""
        return sum(
            math.prod(extent for extent, step in zip(view.shape, view.strides, strict=True) if step)
            * view.dtype.itemsize
            for view in self.views
        )

    def finish_cycles(self, tile_m: int, tile_n: int) -> float:
        """Roughly what an SM spends on a tile's epilogue and store."""
        stored = sum(view.dtype.itemsize for view in self.outputs)
        return 500 + tile_m * tile_n * (2 * stored + len(self.epilogue.graph.nodes)) / 128

    @property
    def batch(self) -> Shape:
        return self.c.shape[:-2]

    @property
    def extents(self) -> tuple[int, int, int]:
        """M, N and K."""
        return self.parts * self.c.shape[-2], self.c.shape[-1], self.a.shape[-1]

    @property
    def multiplies(self) -> int:
        return self.parts * self.c.spec.size * max(self.a.shape[-1], 1)

    def folded(self) -> "Product":
        """Fold the last batch axes into the rows, where they share b and follow on in memory."""
        if not self.batch or (self.batch[-1] > 1 and self.b.strides[-3]):
            return self
        rows, *rest = merge(axes_of(self.c.shape, [self.a.strides, self.c.strides], (-2, -3)), 2)
        if rest:
            return self
        a, c = (
            view.restride(
                (*view.shape[:-3], rows.extent, view.shape[-1]), (*view.strides[:-3], step, view.strides[-1])
            )
            for view, step in zip((self.a, self.c), rows.strides, strict=True)
        )
        b = self.b.restride(*(axes[:-3] + axes[-2:] for axes in (self.b.shape, self.b.strides)))
        return replace(self, a=a, b=b, c=c).folded()

    def tiles(self, tile_m: int, tile_n: int) -> tuple[int, int]:
        """The rows and columns of one matrix's tiles. A triangle of them is folded into a rectangle."""
        rows, columns, _ = self.extents
        down, across = cdiv(rows, tile_m), cdiv(columns, tile_n)
        return (down // 2 * 2 + 1, cdiv(down, 2)) if self.symmetric else (down, across)

    def tile_count(self, tile_m: int, tile_n: int) -> int:
        return math.prod((*self.batch, *self.tiles(tile_m, tile_n)))

    def common_parameters(
        self, index: DType, run: int, tile_m: int, tile_n: int, batch_strides: Sequence[Shape] = ()
    ) -> tuple[dict[str, Hashable], dict[str, Parameter]]:
        """The constants and arguments for the tile order and the epilogue, which the kernels share.

        A thread holds `run` neighbouring results. `batch_strides` step from matrix to matrix of a and b, if
        not their own. The offset calculator gives each product's `BatchStart`.
        """
        rows, columns, depth = self.extents
        width = gcd(run, columns, self.epilogue.widest(self.c))
        first_k = (self.chunk or 0, *(0 for _ in self.batch))
        given = batch_strides or (self.a.strides, self.b.strides)
        strides = [*(tuple(self.parts * it for it in each) for each in given), first_k]
        axes = merge(axes_of(self.batch, strides, reversed(range(len(self.batch)))), 3)
        constants, arguments = self.epilogue.parameters(self.c, index, width)
        constants |= {
            "A": part_of(self.a.dtype),
            "B": part_of(self.b.dtype),
            "Index": index,
            "RANK": len(axes),
            "WIDTH_C": width,
            "A_ALONG_K": runs_along_k(self.a),
            "B_ALONG_K": runs_along_k(self.b),
        }
        down, across = self.tiles(tile_m, tile_n)
        return constants, arguments | {
            "offset_calc": offset_calculator(axes, index),
            "tiling": struct(INT32, rows=down, columns=across, band=least(down, cdiv(BAND, tile_m))),
            "extents": struct(index, rows=rows, columns=columns, depth=depth, part_depth=self.chunk or depth),
        }
