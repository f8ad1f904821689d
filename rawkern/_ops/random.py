"""Random draws."""

from rawkern._ops.op import Op
from rawkern._plan.random.plan import plan_random, plan_sample

# Both advance the generator's counter.
DRAW = Op("draw", plan_random, writes=(0,))
SAMPLE = Op("sample", plan_sample, writes=(0,))
