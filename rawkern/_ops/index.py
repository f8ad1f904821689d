"""Gathers, scatters, masks, histograms, searches, joins and borders."""

from rawkern._ops.op import Op
from rawkern._plan.index.borders import plan_shift, plan_triangle
from rawkern._plan.index.embedding import plan_sum_rows
from rawkern._plan.index.histogram import plan_equal_bins, plan_highest, plan_histogram
from rawkern._plan.index.interpolation import plan_interpolate
from rawkern._plan.index.join import plan_concatenate, plan_join_words, plan_stack
from rawkern._plan.index.masks import (
    plan_argwhere,
    plan_compress,
    plan_compress_into,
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

GATHER = Op("gather", plan_gather, takes_complex=True)
CHECKED_GATHER = Op("checked_gather", plan_checked_gather, writes=(-1,), takes_complex=True)
CHECK_INDICES = Op("check_indices", plan_check, writes=(-1,), takes_complex=True)
SCATTER = Op("scatter", plan_scatter, writes=(0,), takes_complex=True)
SCATTER_ADD = Op("scatter_add", plan_scatter_add, writes=(0,), takes_complex=True)
SCATTER_WORD = Op("scatter_word", plan_scatter_word, writes=(0,))
SCATTER_ADD_WORD = Op("scatter_add_word", plan_scatter_add_word, writes=(0,))
SUM_ROWS = Op("sum_rows", plan_sum_rows)
EQUAL_BINS = Op("equal_bins", plan_equal_bins)
INTERPOLATE = Op("interpolate", plan_interpolate)
HISTOGRAM = Op("histogram", plan_histogram, writes=(0,))
HIGHEST = Op("highest", plan_highest, writes=(1,))
PACK_MASK = Op("pack_mask", plan_pack_mask, writes=(1,), takes_complex=True)
PACK_FIRSTS = Op("pack_firsts", plan_pack_firsts, writes=(1,), takes_complex=True)
FILL_WHERE = Op("fill_where", plan_fill_where, writes=(0,))
COMPRESS = Op("compress", plan_compress, takes_complex=True)
COMPRESS_INTO = Op("compress_into", plan_compress_into, writes=(0,), takes_complex=True)
EXPAND = Op("expand", plan_expand, writes=(0,), takes_complex=True)
NONZERO = Op("nonzero", plan_nonzero, takes_complex=True)
ARGWHERE = Op("argwhere", plan_argwhere, takes_complex=True)
SEARCH = Op("search", plan_search)
CONCATENATE = Op("concatenate", plan_concatenate, takes_complex=True)
STACK = Op("stack", plan_stack, takes_complex=True)
SHIFT = Op("shift", plan_shift, takes_complex=True)
TRIANGLE = Op("triangle", plan_triangle, takes_complex=True)
JOIN_WORDS = Op("join_words", plan_join_words, writes=(0,))
