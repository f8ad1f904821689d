"""Reducing an elementwise function of several inputs: the choice of kernel, threads per row, and splits."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rawkern._core.device import WARP, DeviceInfo
from rawkern._core.dtypes import COMPLEX128, DType
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.sizes import least, most
from rawkern._core.spec import VECTOR_BYTES, Shape, dense_strides, reduced_shape
from rawkern._plan.builder import MAX_GRID, PlanBuilder, cdiv, int32, int64, next_power_of_two, writes
from rawkern._plan.elementwise.maps import Positions, pointers_to, strides_over, without_wide_parameters
from rawkern._plan.layout import (
    Axis,
    axes_of,
    index_dtype,
    memory_order,
    merge,
    offset_calculator,
    vector_width,
)
from rawkern._plan.reduce.reducers import Reducer, State
from rawkern._scalar.graph import Graph
from rawkern._scalar.term import Builder, Term, scalar_graph

THREADS = 256
VECTOR_LOADS, NARROW_LOADS = 4, 8  # what a thread has in flight, of whole vectors and of anything less
POSITIONS = 32  # the most of them on one iteration, as each takes a register
STATE_BYTES = 64  # the most running state in a thread
GROUPS_ACROSS = 32  # the neighbouring groups that read one stretch of memory, in a column reduction
LINE_BYTES = 64  # a shorter run is not worth a group's lanes
FEW_ITERATIONS = 8  # so many repay combining the lanes
UNSPLIT_ITERATIONS = 16  # so many take about as long as a second launch
CLUSTER = 8  # the blocks that share a middling row, and so save that launch
MAX_ITERATIONS = 64  # bounds a chain of roundings
BLOCKS_PER_SM = 8  # what splitting aims for
SCRATCH_BYTES = 8 * 2**20


def _followed_by(graph: Graph, function: Callable[[list[Term]], Sequence[Term]]) -> Graph:
    builder = Builder()
    builder.nodes.update((node, index) for index, node in enumerate(graph.nodes))
    results = function([Term(builder, output, graph.nodes[output].dtype) for output in graph.outputs])
    return Graph(graph.inputs, tuple(builder.nodes), tuple(term.index for term in results))


def plan_reduce(
    plan: PlanBuilder,
    reducer: Reducer,
    producer: Graph,
    inputs: Sequence[View | Positions],
    shape: Shape,
    axes: Shape,
    dtypes: Sequence[Sequence[DType]],
) -> list[View]:
    """Reduce the results of `producer` over `axes`, with the inputs broadcast to `shape`.

    The first input is an array. `dtypes` has, for each of the reducer's results, the dtypes that it is
    converted to in turn. The results keep the inputs' memory order, and `axes` with an extent of 1.
    """
    order = memory_order(shape, [strides_over(it, shape) for it in inputs if isinstance(it, View)])
    result_shape = reduced_shape(shape, axes)
    outputs = [plan.allocate(result_shape, each[-1], dense_strides(result_shape, order)) for each in dtypes]
    if 0 in result_shape:
        return outputs

    def finish(state: list[Term]) -> list[Term]:
        setting = state[0].builder.add("scalar", reducer.dtypes[0])
        results = list(reducer.finish(state, setting))
        for k, conversions in enumerate(dtypes):
            for dtype in conversions:
                results[k] = results[k].astype(dtype)
        return results

    job = _pass(_followed_by(producer, reducer.lift), inputs, shape, axes, outputs[0])
    _launch(plan, reducer, job, scalar_graph(finish, reducer.dtypes), outputs, [int64(reducer.setting)])
    return outputs


def without_axes(result: View, axes: Shape, keepdims: bool) -> View:
    """Give a result of `plan_reduce` the shape that NumPy gives it."""
    kept = [axis for axis in range(len(result.shape)) if keepdims or axis not in axes]
    return result.restride(*(tuple(each[axis] for axis in kept) for each in (result.shape, result.strides)))


def launch_reduce(
    plan: PlanBuilder,
    reducer: Reducer,
    lift: Graph,
    finish: Graph,
    inputs: Sequence[View | Positions],
    shape: Shape,
    axes: Shape,
    outputs: Sequence[View],
    words: Sequence[int],
) -> None:
    """Reduce into the given outputs, with `lift` and `finish` in place of the reducer's own.

    The outputs are dense, aligned and laid out alike.
    """
    _launch(plan, reducer, _pass(lift, inputs, shape, axes, outputs[0]), finish, outputs, [*map(Word, words)])


def kept_axes(output: View, axes: Shape) -> list[int]:
    """The axes that are not reduced, fastest first in `output`."""
    return sorted(
        (axis for axis in range(len(output.shape)) if axis not in axes), key=output.strides.__getitem__
    )


def _pass(
    lift: Graph, inputs: Sequence[View | Positions], shape: Shape, axes: Shape, output: View
) -> "_Pass":
    strides = [strides_over(it, shape) for it in inputs]
    order = memory_order(
        shape, [own for own, it in zip(strides, inputs, strict=True) if isinstance(it, View)]
    )
    reduced = [axis for axis in reversed(order) if axis in axes and shape[axis] > 1]
    return _Pass(
        inputs=inputs,
        lift=lift,
        kept=merge(axes_of(shape, strides, kept_axes(output, axes)), len(inputs)),
        reduced=merge(axes_of(shape, strides, reduced), len(inputs)),
        count=math.prod(shape[axis] for axis in axes),
        in_order=reduced == sorted(reduced, reverse=True),
    )


class _Tiling(NamedTuple):
    kernel: str
    constants: dict[str, Hashable]
    lanes: int
    results: int  # that one block computes
    iteration: int  # the elements of one result that a group takes on each iteration


@dataclass(frozen=True)
class _Pass:
    """What one launch reduces. Axes run fastest first."""

    inputs: Sequence[View | Positions]
    lift: Graph
    kept: list[Axis]
    reduced: list[Axis]
    count: int
    in_order: bool  # whether the reduced axes are visited in C order

    @property
    def results(self) -> int:
        return math.prod(axis.extent for axis in self.kept)

    @property
    def views(self) -> dict[int, View]:
        return {k: view for k, view in enumerate(self.inputs) if isinstance(view, View)}

    @property
    def has_positions(self) -> bool:
        return len(self.views) < len(self.inputs)

    @property
    def leader(self) -> int:
        """The input with the most memory to read."""
        return max(self.views, key=lambda k: self.views[k].spec.high - self.views[k].spec.low)

    def runs_along_rows(self) -> bool:
        if self.results == 1:
            return True
        along, across = (abs(it[0].strides[self.leader]) or math.inf for it in (self.reduced, self.kept))
        run = self.reduced[0].extent * self.views[self.leader].dtype.itemsize
        return along < across and (len(self.reduced) == 1 or run >= LINE_BYTES or across > LINE_BYTES)

    def widest(self, axis: Axis) -> int:
        """The widest vector along an axis, if alignment allows."""
        if axis.strides[self.leader] != 1:
            return 1
        views = without_wide_parameters(self.views, self.reduced) if axis is self.kept[0] else self.views
        width = VECTOR_BYTES // max(view.dtype.itemsize for view in views.values())
        return min(width, POSITIONS // VECTOR_LOADS) if self.has_positions else width

    def aligned_width(self, k: int, axis: Axis) -> int:
        others = (other.strides[k] for other in (*self.kept, *self.reduced) if other is not axis)
        return vector_width(self.views[k], [axis.extent, *others]) if axis.strides[k] == 1 else 1

    def access(self, k: int, axis: Axis, width: int) -> str:
        if k not in self.views:
            return "i"
        if width == 1 or self.aligned_width(k, axis) >= least(
            width, VECTOR_BYTES // self.views[k].dtype.itemsize
        ):
            return "v"
        return "g" if axis.strides[k] else "b"

    def loads(self, width: int) -> int:
        whole = width * sum(view.dtype.itemsize for view in self.views.values()) >= VECTOR_BYTES
        return (
            VECTOR_LOADS
            if whole or (self.has_positions and width * NARROW_LOADS > POSITIONS)
            else NARROW_LOADS
        )

    def lanes(self, steps: int, iteration: int, threads: int, low: int, high: int) -> int:
        """Choose the threads per result: each takes a few iterations, or fewer if the GPU would idle."""
        one_iteration = most(next_power_of_two(steps) // iteration, 1)
        filling = next_power_of_two(cdiv(threads, self.results))
        return least(most(one_iteration // FEW_ITERATIONS, least(one_iteration, most(filling, low))), high)

    def tile_rows(self, threads: int, state_bytes: int) -> _Tiling:
        axis = self.reduced[0]
        widest = self.widest(axis)
        width = min(widest, self.aligned_width(self.leader, axis))
        ragged = (
            width < widest and len(self.reduced) == 1 and self.leader == 0 and self.count >= WARP * widest
        )
        if ragged:
            width = widest
            letters = [
                "v",
                *(self.access(k, axis, width).replace("v", "g") for k in range(1, len(self.inputs))),
            ]
        else:
            letters = [self.access(k, axis, width) for k in range(len(self.inputs))]
        vectors, steps = cdiv(self.count, width), self.loads(width)
        lanes = most(
            self.lanes(vectors, steps, threads, WARP, THREADS), least(vectors, 2) if width > 1 else 1
        )

        # A thread with too little of a row takes several.
        rows = 1
        if not ragged and self.results * lanes >= threads * steps:
            rows = least(
                most(steps // next_power_of_two(cdiv(vectors, lanes)), 1), STATE_BYTES // state_bytes
            )
        steps //= rows
        constants = {
            "STEPS": steps,
            "WIDTH": width,
            "LOADS": "".join(letters),
            "ROWS": rows,
            "RAGGED": ragged,
            "CLUSTER": 1,
        }
        return _Tiling("reduce_rows", constants, lanes, THREADS // lanes * rows, lanes * steps * width)

    def tile_columns(self, threads: int, state_bytes: int) -> _Tiling:
        axis = self.kept[0]
        width = min(self.widest(axis), self.aligned_width(self.leader, axis), STATE_BYTES // state_bytes)
        steps = self.loads(width)
        high = THREADS // least(next_power_of_two(axis.extent // width), GROUPS_ACROSS)
        lanes = self.lanes(self.count, steps, threads * width, high * GROUPS_ACROSS // THREADS, high)
        letters = "".join(self.access(k, axis, width) for k in range(len(self.inputs)))
        constants = {"STEPS": steps, "WIDTH": width, "LOADS": letters}
        return _Tiling("reduce_columns", constants, lanes, THREADS // lanes * width, lanes * steps)


def _suits_cluster(job: _Pass, tiling: _Tiling, device: DeviceInfo) -> bool:
    """Whether the rows are too few to fill the GPU, too long for a block, and short enough for a cluster."""
    if not device.has_clusters or tiling.constants.get("ROWS") != 1 or tiling.lanes != THREADS:
        return False
    is_middling = FEW_ITERATIONS < cdiv(job.count, tiling.iteration) <= CLUSTER * UNSPLIT_ITERATIONS
    return is_middling and job.results <= 2 * device.sm_count


def _share(job: _Pass, tiling: _Tiling, sm_count: int, state_bytes: int) -> int:
    """How many elements of a result one block takes."""
    iterations = cdiv(job.count, tiling.iteration)
    if iterations <= UNSPLIT_ITERATIONS:
        return most(job.count, 1)
    busy = least(
        sm_count * BLOCKS_PER_SM // cdiv(job.results, tiling.results), cdiv(iterations, FEW_ITERATIONS // 2)
    )
    room = least(most(SCRATCH_BYTES // (job.results * state_bytes), 1), MAX_GRID[1])
    splits = least(most(busy, cdiv(iterations, MAX_ITERATIONS)), room)
    return least(cdiv(iterations, splits) * tiling.iteration, job.count)


def _launch(
    plan: PlanBuilder,
    reducer: Reducer,
    job: _Pass,
    finish: Graph,
    outputs: Sequence[View],
    scalars: Sequence[Word | Scalar],
) -> None:
    """Launch a reduction. If it is split, each share leaves a state, and more launches combine those."""
    fields, results, sm_count = reducer.dtypes, job.results, plan.device.sm_count
    state_bytes = next_power_of_two(sum(dtype.itemsize for dtype in fields))
    tile = job.tile_rows if job.runs_along_rows() else job.tile_columns
    tiling = tile(sm_count * THREADS * 4, state_bytes)
    if _suits_cluster(job, tiling, plan.device):
        cluster, splits = CLUSTER, 1
        share = cdiv(job.count, cluster * tiling.iteration) * tiling.iteration
        tiling.constants["CLUSTER"] = cluster
    else:
        cluster, share = 1, _share(job, tiling, sm_count, state_bytes)
        splits = most(cdiv(job.count, share), 1)
    targets = outputs if splits == 1 else allocate_shares(plan, splits, results, fields)
    sources = pointers_to(job.inputs, outputs[0])
    index = index_dtype(job.views.values(), job.count, results * splits)
    constants = {
        "lift": job.lift,
        **state_graphs(reducer, job.in_order),
        "finish": finish if splits == 1 else scalar_graph(list, fields),
        "Inputs": tuple(source.view.dtype for source in sources),
        "Outputs": tuple(view.dtype for view in targets),
        "Index": index,
        "KEPT_RANK": len(job.kept),
        "REDUCED_RANK": len(job.reduced),
        "THREADS": THREADS,
    }
    plan.launch(
        tiling.kernel,
        constants | tiling.constants,
        {
            "inputs": sources,
            "outputs": [writes(view) for view in targets],
            "scalars": scalars,
            "kept": offset_calculator(job.kept, index),
            "reduced": offset_calculator(job.reduced, index),
            "results": Scalar(results, index),
            "count": Scalar(job.count, index),
            "share": Scalar(share, index),
            "lane_bits": int32(tiling.lanes.bit_length() - 1),
        },
        grid=(cdiv(results, tiling.results) * cluster, splits),
        threads=THREADS,
        work=results * most(job.count, 1),
    )
    if splits > 1:
        combine_shares(plan, reducer, targets, finish, outputs, scalars)


def allocate_shares(plan: PlanBuilder, splits: int, results: int, fields: Sequence[DType]) -> list[View]:
    """An array for each field of the partial states. They share an allocation, which saves host time."""
    lengths = [cdiv(splits * results * dtype.itemsize, VECTOR_BYTES) for dtype in fields]
    memory = plan.allocate((sum(lengths),), COMPLEX128)  # whose elements are as long as a vector
    starts = itertools.accumulate(lengths, initial=0)
    return [
        memory.restride((splits, results), (results, 1), skip=start, dtype=dtype)
        for dtype, start in zip(fields, starts, strict=False)
    ]


def combine_shares(
    plan: PlanBuilder,
    reducer: Reducer,
    shares: Sequence[View],
    finish: Graph,
    outputs: Sequence[View],
    scalars: Sequence[Word | Scalar],
) -> None:
    """Combine the partial states of a split reduction.

    `shares` has an array for each field of the state, with a row of results for each share.
    """
    (splits, results), fields = shares[0].shape, reducer.dtypes
    kept, reduced = ([Axis(n, (step,) * len(fields))] for n, step in ((results, 1), (splits, results)))
    job = _Pass(shares, scalar_graph(list, fields), merge(kept, len(fields)), reduced, splits, in_order=False)
    _launch(plan, reducer, job, finish, outputs, scalars)


def state_graphs(reducer: Reducer, in_order: bool) -> dict[str, Hashable]:
    """Trace a reducer into the constants that `reduce/fold` describes, but for `lift` and `finish`."""
    fields, builder = reducer.dtypes, Builder()

    def on_pairs(function: Callable[[State, State], State]) -> Graph:
        return scalar_graph(lambda both: function(both[: len(fields)], both[len(fields) :]), fields * 2)

    identity = tuple(builder.constant(*field).index for field in zip(reducer.identity, fields, strict=True))
    return {
        "identity": Graph((), tuple(builder.nodes), identity),
        "append": on_pairs(reducer.append if in_order else reducer.combine),
        "combine": on_pairs(reducer.combine),
        "States": fields,
    }
