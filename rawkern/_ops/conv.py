"""Convolution and pooling."""

from rawkern._ops.op import Op
from rawkern._plan.conv.fir import plan_fir
from rawkern._plan.conv.plan import plan_conv, plan_unbiased_conv
from rawkern._plan.conv.pool import plan_avg_pool, plan_max_pool

CONV = Op("conv", plan_unbiased_conv, takes_epilogue=True)
BIASED_CONV = Op("biased_conv", plan_conv, takes_epilogue=True)
FIR = Op("fir", plan_fir)
MAX_POOL = Op("max_pool", plan_max_pool)
AVG_POOL = Op("avg_pool", plan_avg_pool)
