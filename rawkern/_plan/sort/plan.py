"""Sorting and top-k along one axis: short rows in one block each, and long ones by their keys' digits."""

import math
from collections.abc import Hashable

from rawkern._core.dtypes import INT32, INT64, DType, unsigned
from rawkern._core.plan import Argument, Scalar, View
from rawkern._core.spec import dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, int32, int64, next_power_of_two, reads, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_copy, plan_fill
from rawkern._plan.layout import axes_of, merge
from rawkern._plan.sort.keys import Direction, encoder, key_dtype, order

THREADS = RADIX = 256
ITEMS = 16  # in a thread of sort_rows or radix_count
SHORT_ROW = THREADS * ITEMS
# The most in a thread of radix_scatter. 32 items are 6% faster on Hopper, but spill.
SCATTER_ITEMS, INDEXED_ITEMS, SCATTER_BYTES = 24, 16, 144
SELECT_BYTES = 128  # of keys, in a thread of radix_select
COUNT_BLOCKS_PER_SM = 8
NARROW_COUNT = 2**29 - 2**14  # a 32-bit tile status holds this, a tile's padding and a tag


def plan_sort(plan: PlanBuilder, x: View, axis: int, direction: Direction) -> View:
    return _Sorter(plan, x, axis, direction).first(x.shape[axis], values=True, indices=False)[0]


def plan_argsort(plan: PlanBuilder, x: View, axis: int, direction: Direction) -> View:
    return _Sorter(plan, x, axis, direction).first(x.shape[axis], values=False, indices=True)[0]


def plan_topk(plan: PlanBuilder, x: View, axis: int, k: int) -> tuple[View, ...]:
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k must be from 0 to {x.shape[axis]} for axis {axis} of shape {x.shape}, not {k}")
    return _Sorter(plan, x, axis, "largest").first(k, values=True, indices=True)


class _Sorter:
    """Plans a sort. It sees the array as a matrix of bits, with a dense row for each line along the axis."""

    def __init__(self, plan: PlanBuilder, x: View, axis: int, direction: Direction) -> None:
        self.plan, self.x, self.axis = plan, x, axis
        self.others = tuple(other for other in range(len(x.shape)) if other != axis)
        self.rows = math.prod(x.shape[other] for other in self.others)
        self.element, self.key = unsigned(x.dtype.itemsize), key_dtype(x.dtype)
        self.constants: dict[str, Hashable] = {"encode": encoder(x.dtype), "Element": self.element}
        self.order = order(x.dtype, direction)

    def matrix(self, count: int, dtype: DType) -> View:
        return self.plan.allocate((self.rows, count), dtype)

    def as_rows(self, x: View) -> View:
        count, kept = x.shape[self.axis], merge(axes_of(x.shape, [x.strides], self.others[::-1]), 1)
        if len(kept) > 1 or (count > 1 and x.strides[self.axis] != 1):
            return self.as_rows(plan_converted(self.plan, x, x.dtype, (*self.others, self.axis)))
        return x.restride((self.rows, count), (kept[0].strides[0], 1), dtype=self.element)

    def first(self, kept: int, *, values: bool, indices: bool) -> tuple[View, ...]:
        """Sort, and return the values, the indices or both of the first `kept`, with the axis fastest."""
        shape = (*self.x.shape[: self.axis], kept, *self.x.shape[self.axis + 1 :])
        results = self.matrix(kept * values, self.element), self.matrix(kept * indices, INT64)
        if self.rows and kept:
            source, origins = self.as_rows(self.x), None
            while source.shape[1] > SHORT_ROW and 4 * kept <= THREADS * SELECT_BYTES // self.key.itemsize:
                source, origins = self.select(source, origins, kept)
            if source.shape[1] <= SHORT_ROW:
                self.sort_rows(source, origins, *results)
            elif kept == source.shape[1]:
                self.sort_by_digits(source, *results)
            else:
                whole = [self.matrix(source.shape[1], result.dtype) for result in results]
                self.sort_by_digits(source, *whole)
                for result, full in zip(results, whole, strict=True):
                    plan_copy(self.plan, result, full.restride(result.shape, full.strides))
        strides = dense_strides(shape, (*self.others, self.axis))
        kinds = zip(results, (self.x.dtype, INT64), (values, indices), strict=True)
        return tuple(
            result.restride(shape, strides, dtype=dtype) for result, dtype, wanted in kinds if wanted
        )

    def launch(
        self,
        name: str,
        constants: dict[str, Hashable],
        pointers: dict[str, Argument],
        sizes: dict[str, Scalar],
        source: View,
        blocks: int,
    ) -> None:
        arguments = {"source": reads(source), **pointers, "order": self.order, **sizes}
        self.plan.launch(
            name, self.constants | constants, arguments, grid=blocks, threads=THREADS, work=source.spec.size
        )

    def sort_rows(self, source: View, origins: View | None, values: View, indices: View) -> None:
        """Launch `sort_rows`. An empty `values` or `indices` is one that the caller does not want."""
        count, lanes = source.shape[1], next_power_of_two(cdiv(source.shape[1], ITEMS))
        wanted = bool(values.spec.size) + 2 * bool(indices.spec.size) + 4 * bool(origins)
        self.launch(
            "sort_rows",
            {"Key": self.key, "ITEMS": ITEMS},
            {"origins": reads(origins or indices), "values": writes(values), "indices": writes(indices)},
            {
                "rows": int64(self.rows),
                "pitch": int64(source.strides[0]),
                "count": int32(count),
                "kept": int32(max(values.shape[1], indices.shape[1])),
                "lane_bits": int32(lanes.bit_length() - 1),
                "wanted": int32(wanted),
            },
            source,
            cdiv(self.rows, THREADS // lanes),
        )

    def select(self, source: View, origins: View | None, kept: int) -> tuple[View, View]:
        """Shorten the rows by radix select, keeping their first `kept`, and return values and origins."""
        count, items = source.shape[1], SELECT_BYTES // self.key.itemsize
        (full, rest), tiles = divmod(count, THREADS * items), cdiv(count, THREADS * items)
        found = full * kept + min(rest, kept)
        values, indices = self.matrix(found, self.element), self.matrix(found, INT64)
        self.launch(
            "radix_select",
            {"Key": self.key, "ITEMS": items},
            {"origins": reads(origins or indices), "values": writes(values), "indices": writes(indices)},
            {
                "pitch": int64(source.strides[0]),
                "count": int64(count),
                "found": int64(found),
                "tiles": int32(tiles),
                "kept": int32(kept),
                "mapped": int32(bool(origins)),
            },
            source,
            self.rows * tiles,
        )
        return values, indices

    def sort_by_digits(self, source: View, values: View, indices: View) -> None:
        """Run Onesweep: count all digits, and then move the rows between two buffers once for each."""
        count, passes, indexed = source.shape[1], self.element.itemsize, bool(indices.spec.size)
        index = INT32 if self.rows * count <= NARROW_COUNT else INT64
        most = INDEXED_ITEMS if indexed or passes == 8 else SCATTER_ITEMS
        items = min(most, SCATTER_BYTES // (passes + indexed * index.itemsize))
        tiles = cdiv(count, THREADS * items)

        # The ticket counters, the histograms and the tiles' status.
        words = self.plan.allocate(((1 + self.rows * (passes + tiles)) * RADIX,), index)
        plan_fill(self.plan, words.restride((words.spec.high // 8,), (1,), dtype=INT64), 0)
        histograms, status = (words.restride((), (), skip=at * RADIX) for at in (1, 1 + self.rows * passes))

        shares = min(cdiv(self.plan.device.sm_count * COUNT_BLOCKS_PER_SM, self.rows), cdiv(count, SHORT_ROW))
        self.launch(
            "radix_count",
            {"Index": index, "ITEMS": ITEMS},
            {"histograms": writes(histograms)},
            {"pitch": int64(source.strides[0]), "count": Scalar(count, index), "shares": int32(shares)},
            source,
            self.rows * shares,
        )

        # The last pass writes the first of each pair. Until then `indices` has room for places.
        last = values if values.spec.size else self.matrix(count, self.element)
        targets = last, self.matrix(count * (passes > 1), self.element)
        places = indices.restride((), (), dtype=index), self.matrix(count * (indexed and passes > 1), index)
        for sweep in range(passes):
            turn = (passes - 1 - sweep) % 2
            self.launch(
                "radix_scatter",
                {"Index": index, "ITEMS": items, "BLOCKS": 3, "INDEXED": indexed},
                {
                    "origins": reads(places[1 - turn]),
                    "target": writes(targets[turn]),
                    "places": writes(places[turn]),
                    "indices": writes(indices),
                    "histograms": reads(histograms),
                    "counter": writes(words.restride((), (), skip=sweep)),
                    "status": writes(status),
                },
                {
                    "pitch": int64(source.strides[0]),
                    "count": Scalar(count, index),
                    "tiles": int32(tiles),
                    "sweep": int32(sweep),
                },
                source,
                self.rows * tiles,
            )
            source = targets[turn]
