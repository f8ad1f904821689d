"""Attention and its gradients."""

from rawkern._ops.op import Op
from rawkern._plan.attention.plan import plan_attention, plan_attention_backward, plan_backward_laid_out

ATTENTION = Op("attention", plan_attention)
ATTENTION_BACKWARD = Op("attention_backward", plan_attention_backward)
ATTENTION_BACKWARD_LAID_OUT = Op("attention_backward", plan_backward_laid_out)
