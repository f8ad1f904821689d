"""What blocked algorithms are written with: blocks of a batch of matrices, and their products.

A view here has the shape (batch, rows, columns), and sizes that are plain numbers.
"""

import math
from collections.abc import Callable, Hashable, Sequence

from rawkern._core.dtypes import INT64, DType, part_of
from rawkern._core.plan import Access, View
from rawkern._core.sizes import pinned
from rawkern._core.spec import Shape
from rawkern._plan.builder import PlanBuilder, cdiv, writes
from rawkern._plan.elementwise.maps import Positions, plan_converted, plan_copy, plan_map
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.matmul.operands import allocate_rows, fastest_last
from rawkern._plan.matmul.plan import launch_product
from rawkern._plan.matmul.product import Product, as_real_rows, runs_along_k, transposed
from rawkern._scalar.term import Term, scalar_graph

ALL = slice(None)


def number_constants(dtype: DType) -> dict[str, Hashable]:
    """The constants of the twins' `lib/number`."""
    return {"Real": part_of(dtype), "COMPLEX": dtype.kind == "c"}


def writes_parts(view: View) -> Access:
    return writes(view.as_reals())


def fixed(view: View) -> View:
    """The view with its sizes pinned. A blocked plan has too many launches to serve a class of shapes."""
    return view.restride(pinned(view.shape), pinned(view.strides))


def block(view: View, rows: slice = ALL, columns: slice = ALL) -> View:
    """`view[..., rows, columns]`."""
    ranges = [range(extent)[it] for extent, it in zip(view.shape[-2:], (rows, columns), strict=True)]
    pairs = list(zip(ranges, view.strides[-2:], strict=True))
    return view.restride(
        (*view.shape[:-2], *map(len, ranges)),
        (*view.strides[:-2], *(it.step * stride for it, stride in pairs)),
        skip=sum(it.start * stride for it, stride in pairs),
    )


def first_part(extent: int, leaf: int, largest: int) -> int:
    """Where a recursive algorithm splits: near the middle at a multiple of `leaf`, or else at `largest`."""
    return min(cdiv(extent, 2 * leaf) * leaf, largest)


def workspace(plan: PlanBuilder, shape: Shape, dtype: DType) -> View:
    """A temporary whose rows are aligned for the products. It shares memory with those that are idle.

    It cannot be a result: a fused function takes those to have no gaps between their rows.
    """
    plan.shares_scratch = True
    return allocate_rows(plan, shape, dtype)


def working_copy(plan: PlanBuilder, view: View) -> View:
    copy = workspace(plan, view.shape, view.dtype)
    plan_copy(plan, copy, view)
    return copy


def by_parts(view: View) -> View:
    """Real numbers, with one more axis for the parts of a complex number."""
    return view.as_reals() if view.dtype.kind == "c" else view.restride((*view.shape, 1), (*view.strides, 1))


def map_parts(
    plan: PlanBuilder, target: View, formula: Callable[..., Term], *inputs: View | Positions
) -> None:
    """Store `formula(*inputs)` in each part of each element. The inputs broadcast to `by_parts(target)`."""
    dtypes = [it.dtype if isinstance(it, View) else INT64 for it in inputs]
    graph = scalar_graph(lambda values: [formula(*values).to(part_of(target.dtype))], dtypes)
    plan_map(plan, graph, inputs, [by_parts(target)])


def part_numbers(view: View) -> Positions:
    """For `map_parts`: 0 at a real part, and 1 at an imaginary one."""
    return Positions(by_parts(view).shape[-1:], (1,))


def diagonal_numbers(view: View) -> Positions:
    """For `map_parts`: the column less the row."""
    return Positions((*view.shape[-2:], 1), (-1, 1, 0))


def set_identity(plan: PlanBuilder, target: View) -> None:
    places = diagonal_numbers(target), part_numbers(target)
    map_parts(plan, target, lambda diagonal, part: diagonal.equals(0) & part.equals(0), *places)


def copy_unless_failed(
    plan: PlanBuilder, target: View, source: View, info: View, lower: bool = False
) -> None:
    """Copy matrices, or their `lower` triangles with zeros above. One whose `info` is not 0 becomes NaN."""

    def kept(x: Term, failed: Term, diagonal: Term) -> Term:
        return failed.equals(0).select((diagonal > 0).select(x.like(0), x) if lower else x, x.like(math.nan))

    each = info.restride((*info.shape, 1, 1, 1), (*info.strides, 0, 0, 0))
    map_parts(plan, target, kept, by_parts(source), each, diagonal_numbers(target))


def conjugate(plan: PlanBuilder, view: View) -> View:
    """A real view itself, or a complex one's conjugate in the same order."""
    if view.dtype.kind != "c":
        return view
    source = fastest_last(view)
    copy = workspace(plan, source.shape, view.dtype)
    map_parts(plan, copy, lambda x, part: part.equals(0).select(x, -x), by_parts(source), part_numbers(view))
    return copy if runs_along_k(view) else transposed(copy)


def adjoint(plan: PlanBuilder, view: View) -> View:
    """The conjugate transpose."""
    return transposed(conjugate(plan, view))


def _multiply(
    plan: PlanBuilder, c: View, a: View, b: View, formula: Callable[..., Sequence[Term]], in_place: bool
) -> None:
    real, extras = part_of(c.dtype), (as_real_rows(c),) if in_place else ()
    epilogue = Epilogue(scalar_graph(formula, [real] * (1 + in_place)), real, extras, in_place=in_place)
    a, b = (it if it.spec.align >= it.dtype.itemsize else plan_converted(plan, it, it.dtype) for it in (a, b))
    plan.shares_scratch = True
    launch_product(plan, Product(a, transposed(b), c, c.dtype, real, epilogue), a == transposed(b))


def product(plan: PlanBuilder, a: View, b: View) -> View:
    """`a @ b` as a new dense array, in full precision whatever the options say. No extent is 0."""
    c = plan.allocate((*a.shape[:-1], b.shape[-1]), a.dtype)
    _multiply(plan, c, a, b, list, False)
    return c


def subtract_product(plan: PlanBuilder, c: View, a: View, b: View) -> None:
    """`c -= a @ b`, where the rows or the columns of `c` are dense, and it overlaps neither operand."""
    if 0 in (*c.shape, a.shape[-1]):
        return
    if c.strides[-1] != 1:
        c, a, b = map(transposed, (c, b, a))
    assert c.strides[-1] == 1
    _multiply(plan, c, a, b, lambda values: [values[1] - values[0]], True)
