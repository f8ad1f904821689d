"""Histograms. NumPy works out the edges on the host, and the device finds and counts each element's bin."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rawkern._api.interop.files import on_host
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.transfer import asnumpy, new_spec
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.creation import as_arrays, asarray
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.masks import waits_for_shape
from rawkern._api.numpy.quantiles import percentile
from rawkern._api.numpy.searching import bincount, searchsorted
from rawkern._api.numpy.views import at_least, reshape
from rawkern._api.operands import as_operand, shape_of
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT32, FLOAT64, UINT8, DType
from rawkern._dispatch import call
from rawkern._ops.index import EQUAL_BINS
from rawkern._scalar.graph import to_word
from rawkern.typing import ArrayLike, Operand

Range: TypeAlias = Sequence[Operand] | None
_MAX_EQUAL_EDGES = 4097  # so that the totals fit in the shared memory of every card
_RULES = ("auto", "fd", "doane", "scott", "rice", "sturges", "sqrt")


def _bin_width(rule: str, x: Array) -> float:
    """By one of NumPy's rules, or 0 where that has no answer."""
    n, spread = x.size, float(x.max()) - float(x.min())
    counts = {"sqrt": math.sqrt(n), "sturges": math.log2(n) + 1, "rice": 2 * n ** (1 / 3)}
    if rule in counts:
        return spread / counts[rule]
    if rule == "scott":
        return (24 * math.sqrt(math.pi) / n) ** (1 / 3) * float(x.std())
    if rule == "doane":
        if n <= 2 or not (deviation := float(x.std())):
            return 0
        skew = float((((x - x.mean()) / deviation) ** 3).mean())
        return spread / (
            counts["sturges"] + math.log2(1 + abs(skew) * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2))))
        )
    upper, lower = percentile(x, [75, 25]).tolist()
    width = 2 * (upper - lower) * n ** (-1 / 3)  # Freedman and Diaconis's
    return width if rule == "fd" else min(max(width, spread / counts["sqrt"] / 2), spread / counts["sturges"])


def _empty_of(dtype: DType) -> np.ndarray:
    """What stands for the elements when NumPy works out the edges."""
    return np.empty(0, UINT8 if dtype == BOOL else np.float32 if dtype == dtypes.BFLOAT16 else dtype)


def _edges(x: Array, bins: Any, limits: Any, is_weighted: bool = False) -> np.ndarray:
    dtypes.refuse_complex("a histogram", [x.dtype])
    like = _empty_of(x.dtype)
    if not isinstance(bins, str) and shape_of(bins):
        return np.histogram_bin_edges(like, on_host(bins))
    if limits is not None:
        limits = [asnumpy(it)[()] if isinstance(it, Array) else it for it in limits]
    elif x.size:
        limits = [like.dtype.type(it.item()) for it in (x.min(), x.max())]
    if not isinstance(bins, str):
        return np.histogram_bin_edges(like, bins if isinstance(bins, float) else operator.index(bins), limits)
    if bins not in _RULES:
        raise ValueError(f"the rule for bins must be one of {', '.join(_RULES)}, not {bins!r}")
    if is_weighted:
        raise TypeError("a rule cannot choose the bins of weighted data")
    low, high = map(float, np.histogram_bin_edges(like, 1, limits))
    inside = x[(x >= low) & (x <= high)]
    width = _bin_width(bins, inside) if inside.size else 0
    width = max(width, 1) if width and like.dtype.kind in "iu" else width
    return np.histogram_bin_edges(like, math.ceil((high - low) / width) if width else 1, limits)


@scalar_function
def _next_axis(so_far: Any, places: Any, x: Any, last_edge: Any, count: Any) -> Any:
    """The flat bin, with one more at each end for outliers. The last edge belongs to the bin below it."""
    searched = result_type(x, last_edge)  # in which 64-bit integers of both signs are rounded
    return so_far * (count + 1) + pick(x.astype(searched) == last_edge.astype(searched), count - 1, places)


def _count(columns: Sequence[Array], edges: Sequence[Array], weights: Array | None) -> Array:
    bins: Any = 0
    for x, own in zip(columns, edges, strict=True):
        bins = _next_axis(bins, searchsorted(own, x, "right"), x, own[-1], own.size)
    shape = [it.size + 1 for it in edges]
    if weights is None or weights.dtype.kind != "c":
        totals = bincount(bins, weights, math.prod(shape))
    else:
        totals = joined(*(bincount(bins, it, math.prod(shape)) for it in (weights.real, weights.imag)))
    return reshape(totals, shape)[(slice(1, -1),) * len(shape)]


class _EqualBins(NamedTuple):
    """What `plan_equal_bins` takes."""

    edges: int
    dtype: DType
    working: DType
    words: list[int]


def _as_formula(edges: np.ndarray, ends: Any, dtype: Any) -> list[Any] | None:
    """The numbers for `plan_equal_bins`, if in `dtype` they give these very edges and guess bins closely."""
    places, (first, last) = np.arange(len(edges), dtype=dtype), map(dtype.type, ends)
    with np.errstate(all="ignore"):
        step = (last - first) / places[-1]
        guesses = np.floor((edges.astype(dtype) - first) * (1 / step))
        is_exact = ((places * step + first).astype(edges.dtype)[:-1] == edges[:-1]).all()
    is_close = ((guesses == places) | (guesses == places - 1)).all()
    return [first, edges[-1], step, 1 / step, places[-2]] if is_exact and is_close else None


def _equal_bins(dtype: DType, edges: np.ndarray, limits: Any) -> _EqualBins | None:
    """The formula of these edges, for elements of `dtype`, if they are equally spaced and not too many."""
    if not 1 < len(edges) <= _MAX_EQUAL_EDGES or edges.dtype.kind != "f":
        return None
    ends = edges[[0, -1]] if limits is None else list(map(float, limits))
    for working in (FLOAT32, FLOAT64):
        is_wide = np.can_cast(dtypes.compute_dtype(result_type(dtype, edges)), working)
        if is_wide and (numbers := _as_formula(edges, ends, working)):
            return _EqualBins(len(edges), edges.dtype, working, [to_word(it, working) for it in numbers])
    return None


@functools.lru_cache(maxsize=64, typed=True)
def _equal_bins_between(dtype: DType, bins: int, low: float, high: float) -> _EqualBins | None:
    """The usual call. NumPy takes longer over its edges than the device does over millions of elements."""
    return _equal_bins(dtype, np.histogram_bin_edges(_empty_of(dtype), bins, (low, high)), (low, high))


def _totals_and_edges(x: Array, bins: Any, limits: Any, weights: Array | None) -> tuple[Array, Array]:
    """Equal bins need no search, and take one pass."""
    may_be_equal = x.size and x.dtype.kind != "c" and (weights is None or weights.dtype.kind != "c")
    equal = None
    if may_be_equal and type(bins) is int and type(limits) in (tuple, list):
        is_usual = len(limits) == 2 and {int, float}.issuperset(map(type, limits))
        equal = _equal_bins_between(x.dtype, bins, *limits) if is_usual else None
    if equal is None:
        planned = _edges(x, bins, limits, weights is not None)
        equal = _equal_bins(x.dtype, planned, limits) if may_be_equal else None
        if equal is None:
            edges = asarray(planned)
            return _count([x], [edges], weights), edges
    like = new_spec((equal.edges,), equal.dtype)
    return call(EQUAL_BINS, (x,) if weights is None else (x, weights), like, equal.working, words=equal.words)


def _weights_for(weights: Any, shape: tuple[int, ...]) -> Array | None:
    if weights is not None and shape_of(weights) != shape:
        raise ValueError(f"weights must have shape {shape}, not {shape_of(weights)}")
    return None if weights is None else reshape(as_operand(weights), -1)


def _density(counts: Array, edges: Sequence[Array]) -> Array:
    found = counts / counts.sum()
    for axis, own in enumerate(edges):
        found = found / at_least((own[1:] - own[:-1]).astype(FLOAT64), len(edges), len(edges) - 1 - axis)
    return found


@on_operands_gpu
def histogram_bin_edges(
    a: Operand, bins: ArrayLike | str = 10, range: Range = None, weights: Operand | None = None
) -> Array:
    """Work out the edges that a histogram would have. See `rk.histogram` for the arguments."""
    return asarray(_edges(reshape(as_operand(a), -1), bins, range, weights is not None))


@waits_for_shape
@on_operands_gpu
def histogram(
    a: Operand,
    bins: ArrayLike | str = 10,
    range: Range = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, Array]:
    """Count the elements in each bin, and give the edges too. This waits for the device.

    Args:
        a: the array, which is flattened.
        bins: a number of equal bins, their rising edges, or the name of any of NumPy's rules but "stone".
        range: the outer edges of equal bins, by default the smallest and the largest element.
        density: scale the counts so that their integral is 1.
        weights: what each element counts for, in the shape of `a`. They are summed in float64.

    Example:
        >>> counts, edges = rk.histogram(rk.asarray([0.0, 1.0, 1.5, 4.0]), 2)
        >>> counts.tolist(), edges.tolist()
        ([3, 1], [0.0, 2.0, 4.0])
    """
    x = as_operand(a)
    given, flat = _weights_for(weights, x.shape), reshape(x, -1)
    totals, edges = _totals_and_edges(flat, bins, range, given)
    if density:
        return _density(totals, [edges]), edges
    return totals if given is None else totals.astype(given.dtype, copy=False), edges


@on_operands_gpu
def histogramdd(
    sample: Operand,
    bins: ArrayLike = 10,
    range: Sequence[Range] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, list[Array]]:
    """Count points in the bins of a grid. See `rk.histogram`, whose `bins` and `range` come for each axis.

    `sample` has a row for each point, or is a list with a vector for each axis.
    """
    points = as_operand(sample)
    if points.ndim not in (1, 2):
        raise ValueError(f"a sample is a vector or a matrix, not of shape {points.shape}")
    columns = [points] if points.ndim == 1 else list(points if isinstance(sample, list | tuple) else points.T)
    counts: Any = list(bins) if isinstance(bins, Sequence) or shape_of(bins) else [bins] * len(columns)  # type: ignore[arg-type]
    limits = [None] * len(columns) if range is None else range
    if not len(counts) == len(limits) == len(columns):
        raise ValueError(f"a sample of {len(columns)} dimensions needs bins and any range for each")
    wide = [it if dtypes.is_float(it.dtype) else it.astype(FLOAT64) for it in columns]
    edges = [asarray(_edges(*it)) for it in zip(wide, counts, limits, strict=True)]
    found = _count(columns, edges, _weights_for(weights, columns[0].shape))
    return _density(found, edges) if density else found.astype(result_type(found, FLOAT64)), edges


@on_operands_gpu
def histogram2d(
    x: Operand,
    y: Operand,
    bins: ArrayLike = 10,
    range: Sequence[Range] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, Array, Array]:
    """Count the points (`x`, `y`) in a grid, and give both its edges too. See `rk.histogramdd`."""
    count = len(bins) if isinstance(bins, Sequence) or shape_of(bins) else 2  # type: ignore[arg-type]
    counts, edges = histogramdd(
        as_arrays([x, y]), bins if count == 2 else [bins, bins], range, density, weights
    )
    return counts, edges[0], edges[1]
