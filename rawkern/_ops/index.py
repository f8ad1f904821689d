"""Gathers, scatters, masks, histograms, searches and joins."""

import itertools
from typing import Any

from rawkern._core.plan import View
from rawkern._ops.op import Op
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._plan.index.histogram import plan_histogram
from rawkern._plan.index.masks import (
    plan_compress,
    plan_expand,
    plan_fill_where,
    plan_nonzero,
    plan_pack_firsts,
    plan_pack_mask,
)
from rawkern._plan.index.plan import (
    plan_check,
    plan_checked_gather,
    plan_gather,
    plan_scatter,
    plan_scatter_add,
    plan_scatter_add_word,
    plan_scatter_word,
    plan_search,
)


def _plan_concatenate(plan: PlanBuilder, *rest: Any) -> View:
    """Copy each part into a new array. `rest` is the parts, the axis and the dtype."""
    *parts, axis, dtype = rest
    shapes = [(*part.shape[:axis], None, *part.shape[axis + 1 :]) for part in parts]
    if len({*shapes}) > 1 or len({len(part.shape) for part in parts}) > 1:
        raise ValueError(f"shapes {' '.join(str(it.shape) for it in parts)} must match but for axis {axis}")
    *starts, extent = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    whole = plan.allocate(tuple(extent if it is None else it for it in shapes[0]), dtype)
    for part, start in zip(parts, starts, strict=True):
        plan_copy(plan, whole.restride(part.shape, whole.strides, skip=start * whole.strides[axis]), part)
    return whole


GATHER = Op("gather", plan_gather, takes_complex=True)
CHECKED_GATHER = Op("checked_gather", plan_checked_gather, writes=(-1,), takes_complex=True)
CHECK_INDICES = Op("check_indices", plan_check, writes=(-1,), takes_complex=True)
SCATTER = Op("scatter", plan_scatter, writes=(0,), takes_complex=True)
SCATTER_ADD = Op("scatter_add", plan_scatter_add, writes=(0,), takes_complex=True)
SCATTER_WORD = Op("scatter_word", plan_scatter_word, writes=(0,))
SCATTER_ADD_WORD = Op("scatter_add_word", plan_scatter_add_word, writes=(0,))
HISTOGRAM = Op("histogram", plan_histogram, writes=(0,))
PACK_MASK = Op("pack_mask", plan_pack_mask, writes=(1,), takes_complex=True)
PACK_FIRSTS = Op("pack_firsts", plan_pack_firsts, writes=(1,), takes_complex=True)
FILL_WHERE = Op("fill_where", plan_fill_where, writes=(0,))
COMPRESS = Op("compress", plan_compress, takes_complex=True)
EXPAND = Op("expand", plan_expand, writes=(0,), takes_complex=True)
NONZERO = Op("nonzero", plan_nonzero, takes_complex=True)
SEARCH = Op("search", plan_search)
CONCATENATE = Op("concatenate", _plan_concatenate)
