"""Running sums and products along one axis: the choice of kernel, tiles, and how tiles pass on totals."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from rawkern._core.dtypes import BOOL, COMPLEX64, INT64, DType, compute_dtype, is_float, unsigned
from rawkern._core.plan import Argument, Scalar, View
from rawkern._core.spec import VECTOR_BYTES, dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, int32, next_power_of_two, reads, writes
from rawkern._plan.elementwise.maps import plan_fill
from rawkern._plan.layout import (
    Axis,
    axes_of,
    index_dtype,
    memory_order,
    merge,
    offset_calculator,
    vector_width,
)
from rawkern._plan.reduce.launch import plan_reduce
from rawkern._plan.reduce.plan import Reduction, recipe_for
from rawkern._plan.reduce.reducers import Fold, Reducer
from rawkern._plan.scan.packed import PackedFold
from rawkern._scalar.term import scalar_graph

THREADS, WARP_BITS = 256, 5
BLOCKS = 4  # on each SM, so that some load while others wait for their neighbours
STATE_BYTES = 128  # what a thread holds, or half of it without vectors
AHEAD = 1  # tiles for each SM, fetched early. More are evicted before their use, and other cards fetch none.
LINE_LANES = 8  # a group is no smaller where its row can use them, so that it reads whole lines
ACROSS = 16  # the vectors across a tile of long columns
FEW_BANDS = 8  # waiting for each in turn costs less than more launches


class Scan(NamedTuple):
    """The running form of the reduction `name`."""

    name: str
    axis: int
    dtype: DType | None = None
    stored: DType | None = None  # the dtype of `out`
    include_initial: bool = False


def plan_scan(plan: PlanBuilder, x: View, scan: Scan) -> View:
    """Plan a running sum or product, whose result keeps the memory order of `x`.

    Complex numbers keep their dtype, and those of complex128 can only be added.
    """
    axis, initial = scan.axis, int(scan.include_initial)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*before, x.shape[axis] + initial, *after)
    strides = dense_strides(shape, memory_order(x.shape, [x.strides]))
    reduction = Reduction(scan.name, (), False, scan.dtype, scan.stored)
    dtype = x.dtype if x.dtype.kind == "c" else recipe_for(x.spec, None, reduction).dtype
    result = plan.allocate(shape, dtype, strides)
    if initial:
        plan_fill(plan, result.restride((*before, 1, *after), strides), int(scan.name == "prod"))
    _scan_into(plan, x, result.restride(x.shape, strides, skip=initial * strides[axis]), scan)
    return result


def plan_scan_in_place(plan: PlanBuilder, x: View, scan: Scan) -> None:
    _scan_into(plan, x, x, scan)


def _scan_into(plan: PlanBuilder, source: View, target: View, scan: Scan) -> None:
    adds = scan.name == "sum"
    fold: Reducer
    if target.dtype == COMPLEX64:
        fold, source, target = PackedFold(adds), source.as_bits(), target.as_bits()
    else:
        assert adds or target.dtype.kind != "c"
        source, target = source.as_reals(), target.as_reals()
        fold = _fold(target.dtype, adds)
    if source.spec.size:
        _Scanner(plan, fold, source, target, scan.axis).launch()


def _fold(dtype: DType, adds: bool) -> Fold:
    ufuncs = ("maximum", "minimum") if dtype == BOOL else ("add", "multiply")
    state = compute_dtype(dtype) if is_float(dtype) else unsigned(max(dtype.itemsize, 4))
    identity = -0.0 if adds else 1  # adding 0.0 would turn -0.0 into 0.0
    fold = Fold(ufuncs[not adds], state, identity)
    fold.identity = (identity,)
    return fold


class _Scanner:
    def __init__(self, plan: PlanBuilder, fold: Reducer, source: View, target: View, axis: int) -> None:
        self.plan, self.fold, self.source, self.target = plan, fold, source, target
        self.state = fold.dtypes[0]
        strides = [source.strides, target.strides]
        (self.along,) = axes_of(source.shape, strides, [axis])
        fastest_first = memory_order(target.shape, [target.strides])[::-1]
        self.kept = merge(axes_of(source.shape, strides, (it for it in fastest_first if it != axis)), 2)
        self.count, self.others = self.along.extent, math.prod(it.extent for it in self.kept)
        self.index = index_dtype([source, target], source.spec.size)
        self.lift = scalar_graph(
            lambda x: [(x[0] if source.dtype == target.dtype else x[0].astype(target.dtype)).to(self.state)],
            [source.dtype],
        )

    def launch(self) -> None:
        along, across = (abs(it.strides[1]) for it in (self.along, self.kept[0]))
        if self.others == 1 or (self.count > 1 and along < across):
            self.launch_rows()
        else:
            self.launch_columns()

    def vectors(self, axis: Axis, most: int) -> tuple[int, int]:
        """The width of a thread's vectors along an axis, and their number."""
        views, others = (self.source, self.target), [it for it in (self.along, *self.kept) if it is not axis]
        width = min(VECTOR_BYTES // max(view.dtype.itemsize for view in views), most)
        aligned = (
            vector_width(view, [axis.extent, *(it.strides[k] for it in others if it.extent > 1)])
            for k, view in enumerate(views)
        )
        if axis.strides == (1, 1) and min(aligned) >= width:
            return width, STATE_BYTES // (width * self.state.itemsize)
        return 1, STATE_BYTES // (2 * self.state.itemsize)

    def status(self, count: int) -> dict[str, Argument]:
        """Allocate the zeroed ticket counter and `count` tile statuses. With none, any pointer stands in."""
        words = self.target.restride((), (), dtype=INT64)
        if not count:
            return {"counter": writes(words), "status": writes(words)}
        line = 16  # the counter has a cache line to itself
        words = self.plan.allocate((line + count * self.state.itemsize // 4,), INT64)
        plan_fill(self.plan, words, 0)
        return {"counter": writes(words), "status": writes(words.restride((), (), skip=line))}

    def launch_rows(self) -> None:
        width, steps = self.vectors(self.along, 8)
        vectors = next_power_of_two(self.count // width)
        lanes = min(max(vectors // steps, min(vectors, LINE_LANES)), THREADS)
        tiles = cdiv(self.count, lanes * steps * width)
        levels, device = cdiv((tiles - 1).bit_length(), WARP_BITS), self.plan.device
        ahead = AHEAD * device.sm_count if device.arch == 90 else tiles
        self.launch_kernel(
            "scan_rows",
            {"STEPS": steps, "WIDTH": width},
            self.status(self.others * levels * tiles),
            {"tiles": tiles, "levels": levels, "lane_bits": lanes.bit_length() - 1, "ahead": ahead},
            cdiv(self.others, THREADS // lanes) * tiles,
        )

    def launch_columns(self) -> None:
        width, steps = self.vectors(self.kept[0], 4)
        wanted = max(
            ACROSS if width > 1 else 2 * ACROSS, THREADS // next_power_of_two(cdiv(self.count, steps))
        )
        across = min(wanted, next_power_of_two(self.others // width))
        height, tiles = THREADS // across * steps, cdiv(self.others, across * width)
        bands = cdiv(self.count, height)
        # A chain runs at the speed of memory only if each band keeps much of the GPU busy.
        chained = bands <= FEW_BANDS or 2 * tiles >= self.plan.device.sm_count
        carries = self.source.restride((), (), dtype=self.state) if chained else self.carries(bands, height)
        self.launch_kernel(
            "scan_columns",
            {"STEPS": steps, "WIDTH": width, "CHAINED": chained},
            self.status(self.others if chained and bands > 1 else 0) | {"carries": reads(carries)},
            {"tiles": tiles, "bands": bands, "across_bits": across.bit_length() - 1},
            tiles * bands,
        )

    def carries(self, bands: int, height: int) -> View:
        """The running totals at the end of each band but the last, from one more read of the source."""
        step, kept = self.along.strides[0], self.kept[::-1]
        shape = (bands - 1, height, *(it.extent for it in kept))
        banded = self.source.restride(shape, (height * step, step, *(it.strides[0] for it in kept)))
        (totals,) = plan_reduce(self.plan, self.fold, self.lift, [banded], shape, (1,), [[self.state]])
        carries = self.plan.allocate(totals.shape, self.state)
        _Scanner(self.plan, self.fold, totals, carries, 0).launch()
        return carries

    def launch_kernel(
        self,
        name: str,
        tiling: dict[str, Hashable],
        scratch: dict[str, Argument],
        sizes: dict[str, int],
        grid: int,
    ) -> None:
        constants = {
            "lift": self.lift,
            "combine": scalar_graph(lambda pair: self.fold.combine(pair[:1], pair[1:]), [self.state] * 2),
            "Input": self.source.dtype,
            "State": self.state,
            "Output": self.target.dtype,
            "Index": self.index,
            "RANK": len(self.kept),
            "THREADS": THREADS,
            "BLOCKS": BLOCKS if self.index.itemsize == self.state.itemsize == 4 else BLOCKS - 1,
        }
        steps = self.along.strides if self.count > 1 else (0, 0)
        self.plan.launch(
            name,
            constants | tiling,
            {
                "source": reads(self.source),
                "target": writes(self.target),
                **scratch,
                "identity": Scalar(self.fold.identity[0], self.state),
                "kept": offset_calculator(self.kept, self.index),
                "source_step": Scalar(steps[0], self.index),
                "target_step": Scalar(steps[1], self.index),
                name.removeprefix("scan_"): Scalar(self.others, self.index),
                "count": Scalar(self.count, self.index),
                **{key: int32(size) for key, size in sizes.items()},
            },
            grid=grid,
            threads=THREADS,
            work=self.source.spec.size,
        )
