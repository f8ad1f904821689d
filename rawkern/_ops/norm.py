"""Softmax, the norms and cross-entropy."""

from rawkern._ops.op import Op
from rawkern._plan.norm.backward import plan_norm_backward
from rawkern._plan.norm.batch import plan_batch_moments, plan_batch_norm_backward
from rawkern._plan.norm.losses import plan_cross_entropy, plan_cross_entropy_gradient, plan_logsumexp
from rawkern._plan.norm.plan import plan_norm
from rawkern._plan.norm.softmax import plan_softmax

SOFTMAX = Op("softmax", plan_softmax)
NORM = Op("norm", plan_norm)
NORM_BACKWARD = Op("norm_backward", plan_norm_backward)
BATCH_MOMENTS = Op("batch_moments", plan_batch_moments)
BATCH_NORM_BACKWARD = Op("batch_norm_backward", plan_batch_norm_backward)
LOGSUMEXP = Op("logsumexp", plan_logsumexp)
CROSS_ENTROPY = Op("cross_entropy", plan_cross_entropy)
CROSS_ENTROPY_GRADIENT = Op("cross_entropy_gradient", plan_cross_entropy_gradient)
