"""The modes of `pad` that compute their values, and so take a few launches for each end of each axis."""

from collections.abc import Sequence
from typing import Any

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy import reductions
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import linspace
from rawkern._api.numpy.elementwise import c_or_f
from rawkern._api.numpy.statistics import median
from rawkern._api.numpy.views import broadcast_to, moveaxis
from rawkern._array import Array

STATISTICS: dict[str, Any] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}


def _before(rows: Array, width: int, mode: str, setting: Any) -> Array:
    """The `width` rows that go before `rows`. `setting` is a statistic's length, or a ramp's end value."""
    if mode == "linear_ramp":
        return linspace(setting, rows[0], width, endpoint=False, dtype=rows.dtype)
    if mode in STATISTICS:
        found = STATISTICS[mode](rows[:setting], 0)
        return broadcast_to(found.round() if rows.dtype.kind in "iu" else found, (width, *rows.shape[1:]))
    # An odd reflection, a period at a time.
    skip, padded = int(mode == "reflect" and len(rows) > 1), rows
    while len(padded) < len(rows) + width:
        padded = concatenate([2 * padded[:1] - padded[skip : len(rows)][::-1], padded])
    return padded[: len(padded) - len(rows)][len(padded) - len(rows) - width :]


@on_operands_gpu
def pad_by_computing(x: Array, widths: Sequence[Sequence[int]], mode: str, settings: Sequence[Any]) -> Array:
    padded = x
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, settings, strict=True)):
        if before or after:
            rows = moveaxis(padded, axis, 0)
            ends = _before(rows, before, mode, first), _before(rows[::-1], after, mode, last)[::-1]
            parts = [it.astype(x.dtype, copy=False) for it in (ends[0], rows, ends[1])]
            padded = moveaxis(concatenate(parts), 0, axis)
    return padded.astype(x.dtype, c_or_f(x), copy=padded is x)
