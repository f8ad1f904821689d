"""Plans for elementwise functions and copies."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from rawkern._core.dtypes import FLOAT32, HALVES, INT64, DType, part_of
from rawkern._core.plan import Access, Scalar, View, Word, real_views
from rawkern._core.sizes import gcd
from rawkern._core.spec import (
    VECTOR_BYTES,
    Shape,
    array_spec,
    broadcast_strides,
    dense_strides,
)
from rawkern._plan.builder import (
    Parameter,
    PlanBuilder,
    cdiv,
    next_power_of_two,
    reads,
    writes,
)
from rawkern._plan.layout import Axis, axes_of, index_dtype, merge, offset_calculator, vector_width
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import trace_function
from rawkern._scalar.term import Pair, Term, build_graph, scalar_graph

THREADS = 256
BYTES_IN_FLIGHT = 32  # the loads that a thread starts before it waits
TILE_ELEMENTS, TILE_EDGE = 4096, 64
TILE_BYTES = 32 * 1024  # of all inputs together, before padding
MANY_REPEATS = 64
HEAVY_NODES = 48  # a longer function is not unrolled, as it hides its own loads


@dataclass(frozen=True)
class Positions:
    """An int64 input with no memory: each element's value is its offset under `strides`."""

    shape: Shape
    strides: Shape


def plan_copy(plan: PlanBuilder, target: View, source: View) -> None:
    """Copy with broadcasting and any conversion. The two must not overlap."""
    if "c" in (target.dtype.kind, source.dtype.kind):
        _plan_complex_copy(plan, target, source)
        return
    if target.dtype == source.dtype:  # move the bits, so that NaNs keep theirs and dtypes share kernels
        target, source = target.as_bits(), source.as_bits()
    program = trace_function(lambda x: x, [source.spec])
    plan_map(plan, program.graph([0], [target.dtype])[0], [source], [target])


def _plan_complex_copy(plan: PlanBuilder, target: View, source: View) -> None:
    if target.dtype.kind == source.dtype.kind:
        plan_copy(plan, target.as_reals(), source.as_reals())
        return
    sources, targets = real_views(source), real_views(target)

    def convert(values: list[Term]) -> Sequence[Term]:
        result = (Pair(*values) if len(values) > 1 else values[0]).astype(target.dtype)
        return result.parts if isinstance(result, Pair) else [result]

    plan_map(plan, scalar_graph(convert, [view.dtype for view in sources]), sources, targets)


def plan_fill(plan: PlanBuilder, target: View, value: float) -> None:
    """Set every element to a number that is part of the kernel."""
    if target.dtype.kind == "c":
        real = part_of(target.dtype)
        parts = build_graph([], lambda builder, _: [builder.constant(it, real) for it in (value, 0)])
        plan_map(plan, parts, [], target.parts())
        return
    plan_map(
        plan, trace_function(lambda: target.dtype.type(value), []).graph([0], [target.dtype])[0], [], [target]
    )


def plan_set_bits(plan: PlanBuilder, target: View) -> None:
    """Give every element, or both parts of a complex one, the bits of the call's word."""
    bits = target.as_reals().as_bits()
    graph, _, words = trace_function(lambda word: word, [bits.dtype]).graph([0], [bits.dtype])
    plan_map(plan, graph, [], [bits], words)


def plan_converted(plan: PlanBuilder, source: View, dtype: DType, order: Shape | None = None) -> View:
    """Make a dense copy in `dtype`. `order` lists its axes from slowest to fastest; the default is C's."""
    target = plan.allocate(source.shape, dtype, dense_strides(source.shape, order))
    plan_copy(plan, target, source)
    return target


def strides_over(operand: View | Positions, shape: Shape) -> Shape:
    spec = operand.spec if isinstance(operand, View) else array_spec(operand.shape, INT64, operand.strides)
    return broadcast_strides(spec, shape)


def pointers_to(inputs: Sequence[View | Positions], stand_in: View) -> list[Access]:
    """Pass each input as a pointer. Positions have no memory, so any pointer of their type stands in."""
    return [reads(it if isinstance(it, View) else stand_in.restride((), (), dtype=INT64)) for it in inputs]


def without_wide_parameters(views: dict[int, View], outer: Sequence[Axis]) -> dict[int, View]:
    """Leave out float32 parameters, as of each channel, among halves. They come from the cache.

    So they should not halve the vectors of what comes from memory. They repeat along an `outer` axis.
    """
    halves = {k: it for k, it in views.items() if it.dtype in HALVES}
    if not halves:
        return views
    others = {k: it for k, it in views.items() if k not in halves}
    are_cached = all(
        it.dtype == FLOAT32 and any(not axis.strides[k] and axis.extent >= MANY_REPEATS for axis in outer)
        for k, it in others.items()
    )
    return halves if are_cached else views


def plan_map(
    plan: PlanBuilder,
    graph: Graph,
    inputs: Sequence[View | Positions],
    outputs: Sequence[View],
    words: Sequence[int] = (),
) -> None:
    """Plan one launch that applies `graph` to the inputs, and stores into outputs of one shape."""
    shape = outputs[0].shape
    strides = [strides_over(operand, shape) for operand in (*inputs, *outputs)]
    if 0 in shape:
        return
    order = sorted(range(len(shape)), key=lambda axis: abs(outputs[0].strides[axis]))
    job = _Map(plan, graph, inputs, outputs, words, merge(axes_of(shape, strides, order), len(strides)))
    y_axis, staged = job.staging()
    if staged:
        job.launch_tiled(y_axis, staged)
    else:
        job.launch_strided()


class _Map:
    def __init__(
        self,
        plan: PlanBuilder,
        graph: Graph,
        inputs: Sequence[View | Positions],
        outputs: Sequence[View],
        words: Sequence[int],
        axes: list[Axis],
    ) -> None:
        self.plan, self.axes, self.input_count = plan, axes, len(inputs)
        self.operands = [*inputs, *outputs]
        self.count = math.prod(axis.extent for axis in axes)
        self.heavy = len(graph.nodes) > HEAVY_NODES
        self.views = {k: view for k, view in enumerate(self.operands) if isinstance(view, View)}
        self.index = index_dtype(self.views.values(), self.count)
        sources = pointers_to(inputs, outputs[0])
        self.constants: dict[str, Hashable] = {
            "function": graph,
            "Inputs": tuple(source.view.dtype for source in sources),
            "Outputs": tuple(view.dtype for view in outputs),
            "Index": self.index,
            "THREADS": THREADS,
        }
        self.arguments: dict[str, Parameter] = {
            "inputs": sources,
            "outputs": [writes(view) for view in outputs],
            "scalars": [Word(word) for word in words],
        }

    def own_width(self, k: int, axis: int) -> int:
        """The widest vector that operand `k` allows along an axis."""
        if self.axes[axis].strides[k] != 1:
            return 1
        others = (other.strides[k] for at, other in enumerate(self.axes) if at != axis)
        return vector_width(self.views[k], others)

    def width(self, axis: int, deciding: Sequence[int], moving: Sequence[int]) -> int:
        """The vector width along an axis: what the `deciding` operands allow, in at most 16 bytes of any."""
        width = VECTOR_BYTES // max(self.views[k].dtype.itemsize for k in moving)
        if len(self.axes) > 1:
            width = gcd(width, self.axes[axis].extent)
        return min(width, *(self.own_width(k, axis) for k in deciding))

    def access(self, k: int, axis: int, width: int) -> str:
        if k not in self.views:
            return "i"
        if width == 1 or self.own_width(k, axis) >= min(width, VECTOR_BYTES // self.views[k].dtype.itemsize):
            return "v"
        return "b" if self.axes[axis].strides[k] == 0 else "g"

    def launch_strided(self) -> None:
        inputs, outputs = range(self.input_count), range(self.input_count, len(self.operands))
        views = without_wide_parameters(self.views, self.axes[1:])
        width = self.width(0, outputs, list(views))
        # Views of one array, as in a stencil, mostly bring in the same bytes.
        moving = {it.slot: it for k, it in views.items() if k in inputs and self.axes[0].strides[k]}
        streamed = sum(view.dtype.itemsize for view in moving.values())
        unroll = min(next_power_of_two(cdiv(BYTES_IN_FLIGHT, max(streamed * width, VECTOR_BYTES // 2))), 4)
        # A small array is spread over more blocks.
        if self.heavy or self.count < 4 * self.plan.device.sm_count * THREADS * width * unroll:
            unroll = 1
        loads, stores = ("".join(self.access(k, 0, width) for k in group) for group in (inputs, outputs))
        self.plan.launch(
            "map_strided",
            self.constants
            | {"RANK": len(self.axes), "UNROLL": unroll, "WIDTH": width, "LOADS": loads, "STORES": stores},
            self.arguments
            | {
                "offset_calc": offset_calculator(self.axes, self.index),
                "count": Scalar(self.count, self.index),
            },
            grid=cdiv(self.count, THREADS * unroll * width),
            threads=THREADS,
            work=self.count,
        )

    def staging(self) -> tuple[int, list[int]]:
        """Find the inputs to transpose through shared memory, and the axis that they run fastest along."""
        by_axis: dict[int, list[int]] = {}
        for k in range(self.input_count):
            steps = [(abs(axis.strides[k]), at) for at, axis in enumerate(self.axes) if axis.strides[k]]
            if k in self.views and self.axes[0].strides[k] and min(steps)[1] != 0:
                by_axis.setdefault(min(steps)[1], []).append(k)
        y_axis, staged = max(by_axis.items(), key=lambda item: len(item[1]), default=(0, []))
        if not staged or self.heavy or self.axes[0].extent * self.axes[y_axis].extent < THREADS:
            return 0, []  # a warp's reads of so small a plane share their cache lines anyway
        return y_axis, staged[:4]

    def launch_tiled(self, y_axis: int, staged: list[int]) -> None:
        inputs, outputs = range(self.input_count), range(self.input_count, len(self.operands))
        x, y = self.axes[0], self.axes[y_axis]
        sizes = [self.views[k].dtype.itemsize for k in staged]
        width_x, width_y = self.width(0, outputs, list(self.views)), self.width(y_axis, staged, staged)

        # Square tiles, stretched where one extent is short, and shrunk for a small plane or many inputs.
        elements = min(TILE_ELEMENTS, next_power_of_two(x.extent) * next_power_of_two(y.extent))
        held = sum(view.dtype.itemsize for k, view in self.views.items() if k in inputs)
        while elements > THREADS and elements * held > TILE_BYTES:
            elements //= 2
        tile_x = min(next_power_of_two(x.extent), max(TILE_EDGE, elements // next_power_of_two(y.extent)))
        tile_y = elements // tile_x
        width_x, width_y = (
            min(width, edge, elements // THREADS) for width, edge in ((width_x, tile_x), (width_y, tile_y))
        )
        # An odd number of words in each row spreads a column over all the banks.
        pitch = tile_y + min(max(4 // min(sizes), 1), max(tile_y // 2, 1))
        while tile_x * pitch % 8:
            pitch += 1

        arrays = len(self.operands)
        tiles = [
            Axis(cdiv(x.extent, tile_x), (*(stride * tile_x for stride in x.strides), tile_x, 0)),
            Axis(cdiv(y.extent, tile_y), (*(stride * tile_y for stride in y.strides), 0, tile_y)),
            *(
                Axis(axis.extent, (*axis.strides, 0, 0))
                for axis in self.axes[1:y_axis] + self.axes[y_axis + 1 :]
            ),
        ]
        tiles = [axis if axis.extent > 1 else Axis(1, (0,) * (arrays + 2)) for axis in tiles]
        constants = {
            "RANK": len(tiles),
            "TILE_X": tile_x,
            "TILE_Y": tile_y,
            "PITCH": pitch,
            "WIDTH_X": width_x,
            "WIDTH_Y": width_y,
            "STAGED": "".join("v" if k in staged else "-" for k in inputs),
            "SPILLS": "".join("g" if k in staged else "-" for k in inputs),
            "LOADS": "".join("g" if k in staged else self.access(k, 0, width_x) for k in inputs),
            "STORES": "v" * len(outputs),
        }
        arguments: dict[str, Parameter] = {
            "offset_calc": offset_calculator(tiles, self.index),
            "strides_x": [Scalar(stride, self.index) for stride in x.strides],
            "strides_y": [Scalar(stride, self.index) for stride in y.strides],
            "extent_x": Scalar(x.extent, self.index),
            "extent_y": Scalar(y.extent, self.index),
        }
        self.plan.launch(
            "map_tiled",
            self.constants | constants,
            self.arguments | arguments,
            grid=math.prod(axis.extent for axis in tiles),
            threads=THREADS,
            shared_bytes=tile_x * pitch * sum(sizes),
            work=self.count,
        )
