"""Matrix products."""

from rawkern._ops.op import Op
from rawkern._plan.matmul.plan import (
    plan_biased,
    plan_complex_matmul,
    plan_gram,
    plan_matmul,
    plan_matmul_as,
)

MATMUL = Op("matmul", plan_matmul, takes_epilogue=True)
BIASED_MATMUL = Op("biased_matmul", plan_biased, takes_epilogue=True)
MATMUL_AS = Op("matmul", plan_matmul_as, takes_epilogue=True)
GRAM = Op("matmul", plan_gram, takes_epilogue=True)
COMPLEX_MATMUL = Op("matmul", plan_complex_matmul, takes_complex=True)
