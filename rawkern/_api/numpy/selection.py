"""Finding the elements of some ranks in a long vector without sorting it all, after Floyd and Rivest.

A sorted sample gives two values between which those ranks almost surely lie. Only the elements between them
are sorted. This waits for their count, and if the ranks turn out to lie elsewhere, everything is sorted.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rawkern._api.numpy import masks
from rawkern._api.numpy.sorting import sort
from rawkern._api.transforms.operation import scalar_function
from rawkern._array import Array
from rawkern._graph.trace import tracing
from rawkern._runtime.ordering import is_capturing

SAMPLE = 2**16
MIN_COUNT = 2**22  # elements for each span of ranks. A sort of fewer costs about as much as the waits.
DEVIATIONS = 4.5  # of a rank in the sample: one call in 100,000 misses, for elements in random order
MAX_SPANS = 4

_sides = scalar_function(lambda x, low, high: (x < low, (x >= low) & (x <= high)))


class Middle(NamedTuple):
    """The elements from some rank on, sorted, and masks of them and of those that go before them."""

    values: Array
    before: masks.Packed  # whose total is the first rank
    is_inside: Array
    is_before: Array


def can_select(x: Array, spans: int = 1) -> bool:
    """Whether `x` is one line, which is long enough, and the host may wait."""
    is_long = x.size == x.shape[-1] >= MIN_COUNT * spans and spans <= MAX_SPANS
    return is_long and x.dtype.kind != "c" and not tracing() and not is_capturing()


def middle(x: Array, start: int, stop: int) -> Middle | None:
    """Some elements of a vector, among which are those of the ranks from `start` up to `stop`."""
    sample = sort(x[:: x.size // SAMPLE | 1])  # an odd step is less likely to follow a pattern in the data
    scale, margin = sample.size / x.size, DEVIATIONS * math.sqrt(sample.size) / 2
    low, high = math.floor(start * scale - margin), math.ceil(stop * scale + margin)
    bounds = sample[low] if low >= 0 else x.min(), sample[high] if high < sample.size else x.max()
    is_before, is_inside = _sides(x, *bounds)
    before, inside = masks.pack(is_before), x[is_inside]
    holds_ranks = before.total <= start and stop <= before.total + inside.size
    return Middle(sort(inside), before, is_inside, is_before) if holds_ranks else None


def ranked(rows: Array, spans: Sequence[tuple[int, int]]) -> list[Array]:
    """For each span of ranks, that part of the sorted rows. Then the last rank, which is NaN if any is."""
    if can_select(rows, len(spans)):
        x, shape = rows.reshape(-1), (*rows.shape[:-1], -1)
        found = [it for span in spans if (it := middle(x, *span))]
        if len(found) == len(spans):
            parts = (
                it.values[a - it.before.total : b - it.before.total]
                for it, (a, b) in zip(found, spans, strict=True)
            )
            return [it.reshape(shape) for it in (*parts, x.max())]
    ordered = sort(rows)
    return [*(ordered[..., start:stop] for start, stop in spans), ordered[..., -1:]]
