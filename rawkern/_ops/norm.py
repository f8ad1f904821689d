"""Softmax, the norms and cross-entropy."""

from rawkern._ops.op import Op
from rawkern._plan.norm.losses import plan_cross_entropy, plan_logsumexp
from rawkern._plan.norm.plan import plan_norm
from rawkern._plan.norm.softmax import plan_softmax

SOFTMAX = Op("softmax", plan_softmax)
NORM = Op("norm", plan_norm)
LOGSUMEXP = Op("logsumexp", plan_logsumexp)
CROSS_ENTROPY = Op("cross_entropy", plan_cross_entropy)
