"""One declaration of named fields gives both twins the same kernel parameter."""

import pytest
from support import make_plan

from rawkern._backends import cuda_c, numba_jit
from rawkern._core.dtypes import FLOAT32
from rawkern._core.spec import array_spec
from rawkern._plan.builder import int32, int64
from rawkern._plan.matmul.plan import plan_matmul


def test_a_struct_has_the_same_fields_and_order_in_both_languages():
    (launch,) = make_plan(
        plan_matmul, [array_spec((19, 12), FLOAT32), array_spec((12, 20), FLOAT32)]
    ).launches
    at = [param.name for param in launch.kernel.params].index("extents")
    assert [argument.value for argument in launch.arguments[at]] == [19, 20, 12, 12]
    declared = "struct Extents { int32 rows; int32 columns; int32 depth; int32 part_depth; };"
    assert declared in cuda_c.prelude(launch.kernel).splitlines()
    assert numba_jit.build_kernel(launch.kernel)[1].args[at].fields == (
        "rows",
        "columns",
        "depth",
        "part_depth",
    )


def test_a_struct_that_c_would_pad_is_refused():
    def planner(plan):
        plan.launch(
            "pad_rows", {}, {"sizes": {"rows": int32(1), "bytes": int64(1)}}, grid=1, threads=1, work=1
        )

    with pytest.raises(TypeError, match="sizes must all be of one size"):
        make_plan(planner, [])
