"""Plans for stream compaction: packing and counting a mask, and then moving what it selects."""

import math
from collections.abc import Sequence

from rawkern._core.device import WARP
from rawkern._core.dtypes import BOOL, INT32
from rawkern._core.plan import Scalar, View, real_views
from rawkern._core.spec import ArraySpec, Shape, broadcast_strides
from rawkern._plan.builder import PlanBuilder, cdiv, reads, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_copy, plan_fill, plan_map
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator, vector_width
from rawkern._plan.scan.plan import Scan, plan_scan_in_place
from rawkern._scalar.term import Pair, Term, scalar_graph

TILE = 1024  # a warp's tile has a word for each lane
WARPS = 4  # in a block
UNROLL = 8  # the words whose elements a warp loads before it stores any


def plan_pack_mask(plan: PlanBuilder, mask: View, total: View) -> View:
    """Pack a mask that is not empty, in C order, and store its count in `total`.

    The result holds its words, and then the running sums of its tiles' counts.
    """
    (count, (step,)), *others = merge(axes_of(mask.shape, [mask.strides], reversed(range(mask.spec.ndim))), 1)
    if others or mask.dtype.kind == "c":
        return plan_pack_mask(plan, plan_converted(plan, mask, BOOL), total)
    blocks, index = cdiv(count, WARPS * TILE), index_dtype([], count, count * abs(step))
    bits = plan.allocate((blocks * WARPS * (WARP + 2),), INT32)  # a count takes up to two words
    words, ends = _unpack(bits, count)
    plan.launch(
        "pack_mask",
        {
            "test": scalar_graph(lambda values: [values[0].to(BOOL)], [mask.dtype]),
            "Element": mask.dtype,
            "Count": ends.dtype,
            "Index": index,
            "THREADS": WARPS * WARP,
            "WIDTH": vector_width(mask, ()) if step == 1 else 1,
        },
        {
            "mask": reads(mask),
            "words": writes(words),
            "counts": writes(ends),
            "count": Scalar(count, index),
            "step": Scalar(step, index),
        },
        grid=blocks,
        threads=WARPS * WARP,
        work=count,
    )
    plan_scan_in_place(plan, ends, Scan("sum", 0))
    plan_copy(plan, total, ends.restride((), (), skip=blocks * WARPS - 1))
    return bits


def _unpack(bits: View, count: int) -> tuple[View, View]:
    """The words and the running sums of a packed mask of `count` elements."""
    tiles = cdiv(count, WARPS * TILE) * WARPS
    return bits, bits.restride((tiles,), (1,), skip=tiles * WARP, dtype=index_dtype([], count))


def plan_pack_firsts(plan: PlanBuilder, x: View, total: View, equal_nan: bool) -> tuple[View, View]:
    """Make and pack the mask of a vector's elements that differ from the one before, and of its first."""
    mask, pairs = plan.allocate(x.shape, BOOL), (x.shape[0] - 1,)

    def differs(values: list[Term]) -> list[Term]:
        a, b = (Pair(*values[:2]), Pair(*values[2:])) if x.dtype.kind == "c" else values
        is_new = ~a.equals(b)  # type: ignore[arg-type]
        return [is_new & (a.equals(a) | b.equals(b)) if equal_nan else is_new]  # type: ignore[arg-type]

    inputs = real_views(*(x.restride(pairs, x.strides, skip=skip) for skip in (0, x.strides[0])))
    plan_fill(plan, mask.restride((), ()), 1)
    graph = scalar_graph(differs, [it.dtype for it in inputs])
    plan_map(plan, graph, inputs, [mask.restride(pairs, (1,), skip=1)])
    return mask, plan_pack_mask(plan, mask, total)


def plan_compress(plan: PlanBuilder, x: View, bits: View, like: ArraySpec) -> View:
    """x[mask], where `like` has the mask's count for its length."""
    plan_compress_into(plan, items := plan.allocate(like.shape, x.dtype), x, bits)
    return items


def plan_compress_into(plan: PlanBuilder, items: View, x: View, bits: View) -> None:
    """The same into a dense vector."""
    parts = _as_bits(x)
    _launch(plan, _as_bits(items), parts, bits, x.shape, [it.strides for it in parts], len(parts))


def plan_expand(plan: PlanBuilder, x: View, items: View, bits: View) -> None:
    """x[mask] = items, which are one or as many as the mask selects, and overlap nothing."""
    items = items if items.dtype == x.dtype else plan_converted(plan, items, x.dtype)
    parts, sources = _as_bits(x), _as_bits(items)
    (step,) = broadcast_strides(sources[0].spec, (items.spec.size,))
    _launch(plan, parts, sources, bits, x.shape, [it.strides for it in parts], step, expands=True)


def plan_fill_where(plan: PlanBuilder, x: View, mask: View) -> None:
    """x[mask] = the element whose bits are the call's word. The mask is over the leading axes of `x`."""
    bits, added = x.as_bits(), x.spec.ndim - mask.spec.ndim
    spread = mask.restride(x.shape, mask.strides + (0,) * added)

    def fill(values: list[Term]) -> list[Term]:
        return [values[0].select(values[0].builder.add("scalar", bits.dtype), values[1])]

    plan_map(plan, scalar_graph(fill, [BOOL, bits.dtype]), [spread, bits], [bits], [0])


def plan_nonzero(plan: PlanBuilder, mask: View, bits: View, like: ArraySpec, arrays: int) -> tuple[View, ...]:
    """The selected elements' indices: an array for each axis, or one for the flattened mask."""
    indices = tuple(plan.allocate(like.shape, like.dtype) for _ in range(arrays))
    _launch(plan, indices, (), bits, mask.shape if arrays > 1 else (mask.spec.size,), _units(arrays))
    return indices


def plan_argwhere(plan: PlanBuilder, mask: View, bits: View, like: ArraySpec) -> View:
    """The same, as a row of indices for each selected element."""
    rows, ndim = plan.allocate(like.shape, like.dtype), len(mask.shape)
    columns = [rows.restride(like.shape[:1], (ndim,), skip=axis) for axis in range(ndim)]
    _launch(plan, columns, (), bits, mask.shape, _units(ndim), ndim)
    return rows


def _units(ndim: int) -> list[Shape]:
    """For each axis, the strides under which an element's offset is its index along that axis."""
    return [tuple(int(axis == own) for axis in range(ndim)) for own in range(ndim)]


def _as_bits(view: View) -> list[View]:
    return [it.as_bits() for it in real_views(view)]


def _launch(
    plan: PlanBuilder,
    targets: Sequence[View],
    sources: Sequence[View],
    bits: View,
    shape: Shape,
    strides: Sequence[Shape],
    step: int = 1,
    expands: bool = False,
) -> None:
    """`strides` are those of the arrays with the mask's shape. With no sources, their offsets are stored."""
    axes = merge(axes_of(shape, strides, reversed(range(len(shape)))), len(strides))
    count = math.prod(shape)
    words, ends = _unpack(bits, count)
    index = index_dtype([*targets, *sources], count)
    plan.launch(
        "masked_copy",
        {
            "Elements": tuple(view.dtype for view in targets),
            "Count": ends.dtype,
            "Index": index,
            "RANK": len(axes),
            "THREADS": WARPS * WARP,
            "UNROLL": UNROLL if sources else 2,
            "LOADS": ("v" if sources else "i") * len(targets),
            "STORES": "v" * len(targets),
            "EXPANDS": expands,
        },
        {
            "sources": [reads(view) for view in sources or targets],
            "targets": [writes(view) for view in targets],
            "words": reads(words),
            "ends": reads(ends),
            "offset_calc": offset_calculator(axes, index),
            "step": Scalar(step, index),
        },
        grid=ends.shape[0] // WARPS,
        threads=WARPS * WARP,
        work=count,
    )
