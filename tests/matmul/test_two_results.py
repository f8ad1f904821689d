"""An epilogue with two results, such as u and gelu(u), on every kernel that has an epilogue."""

import numpy as np
import pytest
from matrices import forced, operand, tiling_id, wide
from support import BACKENDS, assert_close, eps, kernels_run, make_plan, poisoned, posing_as

import rawkern as rk
from rawkern._backends.compiler import compile_kernel
from rawkern._compare.references.conv import conv2d
from rawkern._core.dtypes import BFLOAT16 as BF16
from rawkern._core.dtypes import BOOL, INT8, compute_dtype, is_float
from rawkern._core.dtypes import FLOAT16 as F16
from rawkern._core.dtypes import FLOAT32 as F32
from rawkern._core.dtypes import FLOAT64 as F64
from rawkern._core.spec import array_spec
from rawkern._dispatch import bind, start_plan
from rawkern._plan.conv.plan import Settings, plan_conv, plan_unbiased_conv
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.matmul import wgmma
from rawkern._plan.matmul.plan import plan_biased, plan_matmul
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import trace_function
from rawkern._scalar.term import scalar_graph

FUSED_TILINGS = [it for it in wgmma.TILINGS[1] if it.accumulators() <= wgmma.MAX_ACCUMULATORS]


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def epilogue_for(product_dtype, dtype, residual, second):
    """Stores `u = product + residual`, and then `|u| + 1` or, as a bool, `u > 0`."""

    def both(values):
        u = values[0] + values[1].to(values[0].dtype)
        other = u > 0 if second.dtype == BOOL else (abs(u) + 1).to(compute_dtype(second.dtype))
        return u.to(compute_dtype(dtype)), other

    return Epilogue(scalar_graph(both, [product_dtype, residual.dtype]), dtype, (residual,), second=second)


def check(planner, operands, settings, expected, dtypes, order=None):
    """Hold both results to float64, and return the kernels that ran. `order` lays out the result's axes."""
    order = order or range(expected.ndim)
    second = poisoned([expected.shape[axis] for axis in order], dtypes[1]).transpose(*np.argsort(order))
    residual = operand(expected.shape, F32, seed=5)
    arrays = [*operands, residual, second]
    builder = start_plan([array._spec for array in arrays])
    then = epilogue_for(operands[0].dtype, dtypes[0], *builder.operands[-2:])
    result = planner(builder, *builder.operands[:-2], *settings, then=then)
    first, names = kernels_run(bind(get_device(), builder.finish([result]), False), *arrays)

    u = expected + wide(residual)
    error = 16 * eps(compute_dtype(operands[0].dtype)) + eps(operands[0].dtype)
    error *= np.abs(expected).max(initial=0)
    assert first.dtype == dtypes[0]
    assert_close(first, u, scale=error / eps(first.dtype))
    if second.dtype == BOOL:
        assert np.all((rk.asnumpy(second) == (u > 0)) | (np.abs(u) < error))
    elif is_float(second.dtype):
        assert_close(second, np.abs(u) + 1, scale=error / eps(second.dtype))
    else:
        assert np.all(np.abs(wide(second) - (np.abs(u) + 0.5)) <= 0.5 + error)
    return names


def check_product(left, right, dtype, dtypes):
    a, b = operand(left, dtype), operand(right, dtype, seed=1)
    return check(plan_matmul, [a, b], [], wide(a) @ wide(b), dtypes)


@pytest.mark.parametrize(
    ("kernels", "arch", "left", "right", "dtype", "dtypes"),
    [
        (["gemm_wgmma"], 90, (2, 70, 72), (2, 72, 136), BF16, (BF16, BF16)),
        (["gemm_wgmma"], 90, (70, 72), (72, 104), BF16, (BF16, F32)),
        sweep(["gemm_wgmma"], 90, (70, 72), (72, 104), F16, (F32, F16)),
        sweep(["gemm_wgmma"], 90, (3, 40, 72), (72, 104), BF16, (F32, F32)),
        sweep(["gemm_wgmma"], 90, (70, 72), (72, 104), BF16, (BF16, BOOL)),
        sweep(["gemm_wgmma"], 90, (70, 72), (72, 104), BF16, (F64, INT8)),
        sweep(["pad_rows", "gemm_wgmma"], 90, (2, 70, 72), (2, 72, 75), F16, (F16, BF16)),
        sweep(["pad_rows", "gemm_wgmma"], 90, (70, 72), (72, 76), F16, (F32, F16)),
        sweep(["gemm_mma"], 80, (2, 70, 72), (2, 72, 72), F16, (F16, F32)),
        sweep(["gemm_mma"], 90, (70, 34), (34, 38), F64, (F64, BF16)),
        (["gemm_tiled"], 90, (2, 19, 12), (2, 12, 20), F32, (F32, F64)),
        sweep(["gemm_tiled"], 90, (3, 19, 11), (11, 21), F32, (F16, BOOL)),
        sweep(["gemm_tiled"], 90, (12,), (12,), F32, (F32, F32)),
        sweep(["gemm_tiled"], 90, (5, 0), (0, 7), F32, (F32, F32)),
        (["gemm_thin"], 90, (2, 70, 128), (128,), F32, (F32, BF16)),
        sweep(["gemm_thin"], 90, (128,), (2, 128, 70), F32, (F32, BF16)),
        sweep(["gemm_thin", "gemm_combine"], 90, (4, 2**15), (2**15, 4), F32, (F32, F64)),
        ([], 90, (0, 8), (8, 8), F32, (F32, BF16)),
    ],
    ids=str,
)
@pytest.mark.twins
def test_a_product_stores_both(backend, kernels, arch, left, right, dtype, dtypes):
    with posing_as(arch, sm_count=16 if "gemm_combine" in kernels else 2):
        assert check_product(left, right, dtype, dtypes) == kernels


@pytest.mark.sweep
@pytest.mark.parametrize("dtypes", [(BF16, BF16), (F32, BF16)], ids=str)
@pytest.mark.parametrize("tiling", FUSED_TILINGS, ids=tiling_id)
def test_every_hopper_tiling_stores_both_over_many_tiles(backend, tiling, dtypes):
    with posing_as(90), forced(tiling):
        assert check_product((520, 72), (72, 392), BF16, dtypes) == ["gemm_wgmma"]


@pytest.mark.sweep
def test_both_follow_the_bias_and_the_activation(backend):
    a, b, bias = operand((19, 12)), operand((12, 20), seed=1), operand((20,), seed=2)
    expected = np.abs(wide(a) @ wide(b) + wide(bias))
    assert check(plan_biased, [a, b, bias], [np.abs], expected, (F32, F32)) == ["gemm_tiled"]


@pytest.mark.parametrize(
    ("kernel", "arch", "dtype", "dtypes", "groups", "channels_last"),
    [
        sweep("conv_wgmma", 90, BF16, (BF16, BF16), 1, True),
        sweep("conv_wgmma", 90, BF16, (BF16, F32), 2, True),
        sweep("conv_wgmma", 90, BF16, (BF16, BOOL), 1, True),
        sweep("conv_wgmma", 90, F16, (F16, F32), 1, False),
        sweep("conv_mma", 80, F16, (F16, F32), 2, True),
        sweep("conv_grouped", 90, BF16, (BF16, F32), 4, True),
        sweep("conv_tiled", 90, F32, (F32, F64), 2, True),
        sweep("conv_tiled", 90, F32, (F32, BF16), 1, False),
        ("window_fold", 90, BF16, (BF16, F32), 32, True),
        sweep("window_fold", 90, F32, (F32, BOOL), 32, False),
    ],
    ids=str,
)
@pytest.mark.twins
def test_a_convolution_stores_both(backend, kernel, arch, dtype, dtypes, groups, channels_last):
    x = operand((2, 9, 7, 32), dtype).transpose(0, 3, 1, 2)
    x = x if channels_last else rk.ascontiguousarray(x)
    filters = 48 if groups == 2 else 32  # as many as channels would suit conv_grouped
    w = operand((filters, 3, 3, 32 // groups), dtype, seed=1).transpose(0, 3, 1, 2)
    settings = Settings((1, 1), (1, 1), (1, 1), groups, None)
    expected = conv2d(wide(x), wide(w), padding=1, groups=groups)
    with posing_as(arch):
        order = (0, 2, 3, 1) if channels_last else None
        names = check(plan_unbiased_conv, [x, w], [settings], expected, dtypes, order)
        assert names == kernels_run(rk.nn.conv2d, x, w, padding=1, groups=groups)[1]
    assert names[-1] == kernel


def test_a_convolution_of_no_images_launches_nothing():
    operands = [operand((0, 4, 5, 5)), operand((6, 4, 1, 1)), operand((6,))]
    settings = Settings((1, 1), (0, 0), (1, 1), 1, None)
    assert check(plan_conv, operands, [settings], np.zeros((0, 6, 5, 5)), (F32, BF16)) == []


@pytest.mark.parametrize(
    "second",
    [array_spec((8, 9), F32), array_spec((8, 8), F32, (1, 8)), array_spec((8, 8), F32, address=4)],
    ids=["shape", "strides", "alignment"],
)
def test_a_second_result_of_another_layout_is_refused(second):
    def planner(plan, a, second):
        return plan_matmul(plan, a, a, then=epilogue_for(F32, F32, a, second))

    with pytest.raises(ValueError, match="second result must be laid out as"):
        make_plan(planner, [array_spec((8, 8), F32), second])


@pytest.mark.sweep
@pytest.mark.parametrize("tiling", FUSED_TILINGS, ids=tiling_id)
def test_u_and_gelu_of_u_leave_by_tma_without_spills(tiling):
    def planner(plan, x, w, bias, second):
        program = trace_function(lambda u: (u, rk.nn.gelu(u)), [array_spec((), BF16)])
        then = Epilogue(program.graph([0, 1], [BF16, BF16])[0], BF16, second=second)
        return plan_biased(plan, x, w, bias, None, then=then)

    shapes = [(8192, 768), (768, 3072), (3072,), (8192, 3072)]
    with forced(tiling):
        (launch,) = make_plan(planner, [array_spec(shape, BF16) for shape in shapes]).launches
    assert [bool(it.layout) for it in launch.accesses() if it.writes] == [True, True]
    for backend in BACKENDS:
        binary = compile_kernel(launch.kernel, backend, 90, "cubin")[0]
        assert not binary.local_bytes and "serializ" not in binary.log, backend


@pytest.mark.parametrize("columns", [64, 192])
def test_one_result_of_bytes_fills_a_tile_of_any_width(columns):
    a, b = operand((128, 64), BF16), operand((64, columns), BF16, seed=1)
    (tiling,) = (it for it in FUSED_TILINGS if it.tile_n == columns)
    with posing_as(90), forced(tiling):
        found, names = kernels_run(
            rk.fuse(lambda a, b: a @ b > 0), a, b, out=poisoned((128, columns), INT8).view(BOOL)
        )
    product = wide(a) @ wide(b)
    assert names == ["gemm_wgmma"]
    assert np.all((rk.asnumpy(found) == (product > 0)) | (np.abs(product) < 1e-4))
