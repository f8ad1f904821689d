"""Plans for padding, rolling and triangles, in which an element's position decides what it gets."""

from collections.abc import Callable
from typing import Any

from rawkern._core.dtypes import BOOL, INT64, DType
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape, broadcast_strides, dense_strides, same_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions, plan_converted, plan_map
from rawkern._plan.index.plan import GATHER, Placed, Selection, as_moved, launch_indexed
from rawkern._plan.layout import memory_order
from rawkern._scalar.term import Term, scalar_graph
from rawkern._scalar.ufuncs import UFUNCS

CACHED_BYTES = 2**21  # an array this small can be read in any order

# For an axis of n elements: the position that p < 0 stands for, the one for p >= n, and the pattern's period.
BORDERS: dict[str, Callable[[Term, Term], tuple[Term, Term, Term]]] = {
    "edge": lambda p, n: (p.like(0), n - 1, p.like(0)),
    "wrap": lambda p, n: (p + n, p - n, n),
    "reflect": lambda p, n: (-p, n * 2 - 2 - p, (n > 1).select(n * 2 - 2, 1)),
    "symmetric": lambda p, n: (-p - 1, n * 2 - 1 - p, n * 2),
}


def plan_shift(plan: PlanBuilder, x: View, like: ArraySpec, axes: Shape, mode: str) -> View:
    """Place `x` in a new array of the shape of `like`, and fill the rest as `pad` does in this mode.

    The call's words are how far it moves along each of `axes`, which for a roll is less than the extent. For
    "constant", the bits to put before and after it follow for each axis, and a later axis gets the corners.
    """
    shape, order = like.shape, tuple(range(like.ndim))
    if not x.spec.contiguous and same_strides(x.shape, x.strides, dense_strides(x.shape, order[::-1])):
        order = order[::-1]  # Fortran order is kept, as in NumPy
    elif memory_order(x.shape, [x.strides])[-1] != order[-1] and x.spec.high - x.spec.low > CACHED_BYTES:
        x = plan_converted(plan, x, x.dtype)
    result = plan.allocate(shape, x.dtype, dense_strides(shape, order))
    bits = as_moved(x, GATHER).dtype
    # Only a border as wide as the array itself can take more than one turn, and so needs a division.
    is_wide = [mode not in ("constant", "edge") and shape[it] >= 2 * x.shape[it] for it in axes]

    def place(places: list[Term], extents: list[Term], words: Callable[..., Term], index: DType) -> Placed:
        positions, is_outside, number = [], places[0].builder.constant(False, BOOL), None
        for k, (p, n) in enumerate(zip(places, extents, strict=True)):
            kind = INT64 if is_wide[k] else index
            p, n = p.to(kind) - words(k, kind), n.to(kind)
            if mode == "constant":
                own = (p < 0).select(*(words(len(axes) + 2 * k + side, bits) for side in range(2)))
                is_border = (p < 0) | (p >= n)
                is_outside, number = is_outside | is_border, is_border.select(own, number) if k else own
            else:
                if is_wide[k]:
                    p = UFUNCS["remainder"](p, BORDERS[mode](p, n)[2])  # type: ignore[assignment]
                before, after, _ = BORDERS[mode](p, n)
                p = (p < 0).select(before, (p < n).select(p, after))
            positions.append(p)
        return Placed(positions, stands_in=is_outside, number=number)

    items = result.restride(*(tuple(each[it] for it in order) for each in (shape, result.strides)))
    selection = Selection(tuple(None if it in axes else it for it in order), axes, mode)
    along = [Positions(items.shape, tuple(int(it == axis) for it in order)) for axis in axes]
    words = len(axes) * (3 if mode == "constant" else 1)
    launch_indexed(plan, GATHER, x, items, items.shape, along, selection, place, words=words)
    return result


def plan_triangle(plan: PlanBuilder, x: View, keeps: Callable[[Any, Any], Any]) -> View:
    """Keep each element for which `keeps(column - row, the call's word)`. A vector stands for each row."""
    shape = x.shape if x.spec.ndim > 1 else x.shape * 2
    source = x.restride(shape, broadcast_strides(x.spec, shape))
    mask = (0,) * (len(shape) - 2) + dense_strides(shape[-2:])  # NumPy's takes part in choosing the order
    result = plan.allocate(shape, x.dtype, dense_strides(shape, memory_order(shape, [mask, source.strides])))
    source, target = as_moved(source, GATHER), as_moved(result, GATHER)
    parts = target.shape[len(shape) :]
    diagonals = Positions(shape[-2:] + parts, (-1, 1) + (0,) * len(parts))

    def keep(values: list[Term]) -> list[Term]:
        element, diagonal = values
        limit = diagonal.builder.add("scalar", INT64)
        return [keeps(diagonal, limit).select(element, 0)]

    plan_map(plan, scalar_graph(keep, [source.dtype, INT64]), [source, diagonals], [target], [0])
    return result
