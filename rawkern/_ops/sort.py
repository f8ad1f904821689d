"""Sorting and top-k."""

from rawkern._ops.op import Op
from rawkern._plan.sort.plan import plan_argsort, plan_sort, plan_topk

SORT = Op("sort", plan_sort)
ARGSORT = Op("argsort", plan_argsort)
TOPK = Op("topk", plan_topk, jumps_with=(0,))
