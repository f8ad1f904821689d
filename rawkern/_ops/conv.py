"""Convolution and pooling."""

from rawkern._ops.op import Op
from rawkern._plan.conv.fir import plan_fir
from rawkern._plan.conv.plan import plan_conv, plan_unbiased_conv
from rawkern._plan.conv.pool import plan_avg_pool, plan_max_pool
from rawkern._plan.conv.pool_gradient import plan_pool_argmax, plan_pool_spread
from rawkern._plan.conv.transposed import plan_conv_transpose
from rawkern._plan.conv.weights import plan_weight_gradient

CONV = Op("conv", plan_unbiased_conv, takes_epilogue=True)
BIASED_CONV = Op("biased_conv", plan_conv, takes_epilogue=True)
CONV_TRANSPOSE = Op("conv_transpose", plan_conv_transpose, takes_epilogue=True)
WEIGHT_GRADIENT = Op("weight_gradient", plan_weight_gradient)
FIR = Op("fir", plan_fir)
MAX_POOL = Op("max_pool", plan_max_pool)
AVG_POOL = Op("avg_pool", plan_avg_pool)
POOL_ARGMAX = Op("max_pool", plan_pool_argmax)
POOL_SPREAD = Op("pool_spread", plan_pool_spread, takes_epilogue=True)
