"""Random draws."""

from rawkern._ops.op import Op
from rawkern._plan.random.plan import plan_random

DRAW = Op("draw", plan_random, writes=(0,))  # it advances the generator's counter
