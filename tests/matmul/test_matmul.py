"""matmul and linear: results on both back ends, plans, compiled code and bad input."""

import contextlib
import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from matrices import FLIPS, assert_product, check, forced, operand, tiling_id, wide
from support import (
    A100,
    BACKENDS,
    H100,
    T4,
    assert_close,
    eps,
    kernels_run,
    make_plan,
    poisoned,
    posing_as,
    refused,
    sample,
)

import rawkern as rk
from rawkern._backends.compiler import compile_kernel
from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from rawkern._core.plan import Access
from rawkern._core.spec import array_spec
from rawkern._plan.matmul import tiled as matmul_tiled
from rawkern._plan.matmul import wgmma as matmul_wgmma
from rawkern._plan.matmul.plan import plan_biased, plan_matmul
from rawkern._scalar.functions import gelu_tanh

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.fixture
def hopper(backend):
    """Few SMs, so that each persistent block takes several tiles."""
    with posing_as(90, sm_count=2):
        yield


@pytest.fixture
def force():
    with contextlib.ExitStack() as stack:
        yield lambda tiling: stack.enter_context(forced(tiling))


TILED = [(FLOAT32, it) for it in matmul_tiled.TILINGS[4]] + [(FLOAT64, it) for it in matmul_tiled.TILINGS[8]]

# ---- The tiled kernel ----


@pytest.mark.parametrize(("dtype", "tiling"), TILED, ids=tiling_id)
def test_tiled_either_side_of_a_tile_edge(backend, force, dtype, tiling):
    force(tiling)
    for step in (-4, 0, 4):
        m, n, k = tiling.tile_m + step, tiling.tile_n + step, 3 * tiling.tile_k + step
        with posing_as(75):
            check(operand((m, k), dtype), operand((k, n), dtype, 1), "gemm_tiled")


@pytest.mark.twins
def test_tiled_odd_sizes_and_transposes(backend, force):
    force(matmul_tiled.TILINGS[4][0])
    with posing_as(75):
        check(operand((131, 19), flipped=True), operand((19, 259), seed=1, flipped=True), "gemm_tiled")


def test_a_last_short_band_of_tiles(backend):
    check(operand((2048 + 37, 3)), operand((3, 35), seed=1))


@pytest.mark.twins(left=(2, 1, 5, 7))
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 5, 7), (7,)),
        ((2, 3, 5, 7), (7, 3)),
        ((5, 7), (3, 7, 5)),
        ((2, 1, 5, 7), (3, 7, 5)),
        ((5, 1), (1, 5)),
    ],
)
def test_vectors_and_batches(backend, left, right):
    assert len(check(operand(left), operand(right, seed=1))) == 1


def test_strided_views(backend):
    x, y = operand((20, 40)), operand((40, 24), seed=1)
    check(x[::-1, ::-2], y[::2, 1:], "gemm_tiled")
    check(x[1:, 1:], y[1:, ::-1][:, 1:], "gemm_tiled")
    check(rk.broadcast_to(x[0, 1:], (9, 39)), rk.broadcast_to(y[1:, :1], (39, 5)), "gemm_tiled")


@pytest.mark.parametrize(
    ("left", "right"), [((3, 0), (0, 3)), ((0, 3), (3, 3)), ((0, 3, 3), (3, 3)), ((0,), (0,))]
)
def test_empty(backend, left, right):
    found = rk.matmul(
        operand(left), operand(right), out=poisoned((np.ones(left) @ np.ones(right)).shape, FLOAT32)
    )
    assert_close(found, np.ones(left) @ np.ones(right))


@pytest.mark.twins
@pytest.mark.parametrize(("left", "right"), [("int8", "uint8"), ("uint64", "uint64")])
def test_integers_wrap_exactly(backend, left, right):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, (20, 20), kind, endpoint=True)
        for kind in (left, right)
    )
    check(rk.asarray(a), rk.asarray(b), "gemm_tiled")


@pytest.mark.twins
def test_bool_is_any_of_and(backend):
    a, b = np.random.default_rng(0).random((2, 20, 256)) < 0.06
    a[0] = b[0] = True  # a count of 256 is still True
    check(rk.asarray(a), rk.asarray(b).T, "gemm_tiled")


@pytest.mark.twins
@pytest.mark.parametrize(
    ("left", "right", "result"), [(INT32, FLOAT32, FLOAT64), (FLOAT16, BFLOAT16, FLOAT32)]
)
def test_promotion_needs_no_copy(backend, left, right, result):
    a, b = operand((9, 12), left), operand((12, 8), right, 1)
    found, names = kernels_run(rk.matmul, a, b)
    assert (found.dtype, names) == (result, ["gemm_tiled"])
    assert_product(found, a, b)


def test_float32_is_not_tf32(backend):
    a = np.full((64, 64), 1 + 2**-12, np.float32)
    np.testing.assert_array_equal(rk.asnumpy(rk.asarray(a) @ rk.asarray(np.eye(64, dtype=np.float32))), a)


def test_half_sums_do_not_stall_on_turing(backend):
    with posing_as(75):
        a = rk.asarray(np.ones((12, 4096), np.float16))
        found, names = kernels_run(rk.matmul, a, a.T)
        assert names[0] == "gemm_tiled"
        assert_close(found, np.full((12, 12), 4096.0), dtype=FLOAT16, ulps=0)


@pytest.mark.twins
@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16])
def test_nan_and_infinity_stay_in_their_rows(backend, dtype):
    """Also those just outside a view, where a tile reaches past the edge."""
    a, b = sample((48, 48), dtype), sample((48, 48), dtype, 1)
    a[:, 40:] = a[40:] = b[40:] = b[:, 40:] = np.nan
    a[1, 2], a[3, 39] = np.nan, np.inf
    x, y = rk.asarray(a)[:40, :40], rk.asarray(b)[:40, :40]
    assert_close(x @ y, wide(x) @ wide(y), scale=100 * eps(FLOAT32) / eps(dtype))


def test_out_may_overlap_or_differ_in_layout(backend):
    a, b = sample((20, 20)), operand((20, 20), seed=1)
    x = rk.asarray(a)
    assert_product(rk.matmul(x, b, out=x), rk.asarray(a), b)
    assert_product(rk.matmul(b, b, out=poisoned((20, 20), FLOAT32).T), b, b)


# ---- Tensor cores ----


@pytest.mark.parametrize("tiling", matmul_wgmma.TILINGS[1], ids=tiling_id)
def test_wgmma_either_side_of_a_tile_edge(hopper, force, tiling):
    force(tiling)
    rows, columns = tiling.tile_m * tiling.cluster, tiling.tile_n
    for m, n, k in [(rows - 1, columns - 8, 56), (rows, columns, 64), (rows + 1, columns + 8, 200)]:
        check(operand((m, k), BFLOAT16), operand((k, n), BFLOAT16, 1), "gemm_wgmma")
    # More than two laps of the stages.
    k = 64 * (2 * tiling.stages + 1)
    check(operand((3, 24, k), BFLOAT16), operand((3, k, 24), BFLOAT16, 1), "gemm_wgmma")


@pytest.mark.parametrize(("flip_a", "flip_b"), FLIPS)
def test_wgmma_takes_either_operand_transposed(hopper, force, flip_a, flip_b):
    force(matmul_wgmma.TILINGS[1][0])
    a, b = operand((136, 72), FLOAT16, flipped=flip_a), operand((72, 200), FLOAT16, 1, flipped=flip_b)
    check(a, b, "gemm_wgmma")


@pytest.mark.twins
def test_wgmma_batches_in_place(hopper):
    a, b = operand((2, 3, 40, 48), BFLOAT16), operand((4, 3, 48, 56), BFLOAT16, 1)
    check(a, b[::2], "gemm_wgmma")
    check(a[:, :1], b[0], "gemm_wgmma")
    check(a, b[0, 0], "gemm_wgmma")
    heads = rk.swapaxes(operand((2, 48, 3, 56), BFLOAT16, 2), 1, 2)
    check(a, heads, "gemm_wgmma")


def test_wgmma_copies_what_tma_cannot_read(hopper):
    a, b = operand((2, 67, 45), BFLOAT16), operand((2, 45, 51), BFLOAT16, 1)
    for x, y in [(a, b), (a[::-1, 1:], b[0]), (a[..., ::-1], b)]:
        names = check(x, y)
        assert (len(names), names[-1]) == (3, "gemm_wgmma")


@pytest.mark.twins
def test_teams_take_an_odd_number_of_tiles_in_turn(hopper, force):
    """Each takes more stages than the ring has, and stores rows that TMA cannot."""
    force(next(it for it in matmul_wgmma.TILINGS[1] if it.ping_pong and it.tile_n == 128))
    x, w, bias = operand((40, 520), BFLOAT16), operand((520, 608), BFLOAT16, 1), operand((601,), BFLOAT16, 2)
    found, names = kernels_run(rk.nn.linear, x, w[:, :601], bias)
    assert names == ["gemm_wgmma"]
    assert_product(found, x, w[:, :601], lambda product: product + wide(bias))


def test_a_product_repeats_bit_for_bit(hopper):
    a, b = operand((100, 200), BFLOAT16), operand((200, 56), BFLOAT16, 1)
    assert rk.asnumpy(a @ b).tobytes() == rk.asnumpy(a @ b).tobytes()


# ---- linear ----


@pytest.mark.twins(name="silu")
@pytest.mark.parametrize(
    ("dtype", "name"), [(FLOAT32, "gelu"), (FLOAT32, "silu"), (BFLOAT16, "relu"), (FLOAT16, "gelu_tanh")]
)
def test_linear_is_one_launch(backend, dtype, name):
    x, w, bias = operand((2, 21, 40), dtype), operand((40, 56), dtype, 1), operand((56,), dtype, 2)
    found, names = kernels_run(rk.nn.linear, x, w, bias, activation=name)
    assert (found.dtype, len(names)) == (dtype, 1)
    assert_product(found, x, w, lambda product: ACTIVATIONS[name](product + wide(bias)), ulps=2)


@pytest.mark.twins
@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16])
def test_any_bias_that_broadcasts(backend, dtype):
    """A float32 bias also promotes the result."""
    x, w = operand((2, 35, 40), dtype), operand((2, 40, 56), dtype, 1)
    for bias in [
        operand((35, 1)),
        operand((2, 35, 56)),
        operand((57,))[1:],
        operand((56,))[::-1],
        operand(()),
    ]:
        found = rk.nn.linear(x, w, bias)
        assert found.dtype == FLOAT32
        assert_product(found, x, w, lambda product, bias=bias: product + wide(bias))


def test_linear_with_a_vector_or_no_depth(backend):
    x, w, bias = operand((5, 7)), operand((7,), seed=1), operand((5,), seed=2)
    assert_product(rk.nn.linear(x, w, bias), x, w, lambda product: product + wide(bias))
    assert_close(rk.nn.linear(x[:, :0], w[:0], bias), wide(bias))


def test_an_activation_may_be_any_elementwise_function(backend):
    x, w = operand((9, 12), INT32), operand((12, 8), INT32, 1)
    found = rk.nn.linear(x, w, activation=lambda y: np.where(y > 0, y / 4, -1))
    product = wide(x) @ wide(w)
    assert_close(found, np.where(product > 0, product / 4, -1), dtype=FLOAT64, ulps=0)


# ---- Bad input ----


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ((2, 3), (4, 5), r"\(2, 3\) and \(4, 5\).*3 is not 4"),
        ((3,), (4,), r"\(3,\) and \(4,\)"),
        ((), (3, 3), r"at least one dimension.*\(\) and \(3, 3\)"),
        ((2, 3, 3), (4, 3, 3), r"batch axes.*\(2, 3, 3\) and \(4, 3, 3\)"),
    ],
)
def test_shapes_that_do_not_fit(left, right, message):
    a, b = operand(left), operand(right)
    with refused(ValueError, message):
        rk.matmul(a, b)


def test_bad_operands_and_outs():
    a, wrong, whole = operand((3, 3)), operand((3, 4)), operand((3, 3), INT32)
    with refused(TypeError, "rk.asarray"):
        rk.matmul(a, np.ones((3, 3)))
    with refused(ValueError, r"\(3, 4\)"):
        rk.matmul(a, a, out=wrong)
    with refused(TypeError, "float32.*int32"):
        rk.matmul(a, a, out=whole)
    with refused(ValueError, "read-only"):
        rk.matmul(a, a, out=rk.broadcast_to(a[0], (3, 3)))


def test_bad_bias_and_activation():
    a, wrong = operand((3, 3)), operand((4,))
    with refused(ValueError, r"bias of shape \(4,\).*\(3, 3\)"):
        rk.nn.linear(a, a, wrong)
    with refused(ValueError, "'tanh'.*relu"):
        rk.nn.linear(a, a, activation="tanh")
    with refused(TypeError, "activation.*3"):
        rk.nn.linear(a, a, activation=3)
    with refused(rk.TraceError, "one array"):
        rk.nn.linear(a, a, activation=lambda y: (y, y))
    with refused(rk.TraceError, "only elementwise work"):
        rk.nn.linear(a, a, activation=lambda y: y.sum())


# ---- Plans and compiled code ----


@st.composite
def laid_out(draw, shape, usual):
    """A spec of any dtype, with its axes in any order, padded, reversed or broadcast."""
    dtype = draw(st.sampled_from([usual, usual, usual, FLOAT32, dtypes.INT8]))
    strides, step = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape)))):
        strides[axis] = step * draw(st.sampled_from([1, 1, 1, 1, -1, 0]))
        step *= max(shape[axis], 1) + draw(st.sampled_from([0, 0, 1, 8]))
    return array_spec(shape, dtype, tuple(strides), address=draw(st.sampled_from([0, 0, dtype.itemsize])))


@given(
    st.data(),
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3),
    st.tuples(*[st.sampled_from([0, 1, 7, 40, 64, 1000, 9000])] * 3),
    st.sampled_from([H100, H100, A100, T4, DeviceInfo("RTX 5090", 120, 170, 99 * 1024)]),
    st.sampled_from([BFLOAT16, FLOAT32, FLOAT64]),
    st.sampled_from(["ieee", "tf32", "tf32x3"]),
)
def test_plans_fit_the_device_and_the_arrays(data, batches, extents, device, dtype, precision):
    m, n, k = extents
    a = data.draw(laid_out((*batches.input_shapes[0], m, k), dtype))
    b = data.draw(laid_out((*batches.input_shapes[1], k, n), dtype))
    with rk.options(precision=precision):
        plan = make_plan(plan_matmul, [a, b], device=device)
    result = plan.arrays[plan.results[0]]
    assert result.shape == (*batches.result_shape, m, n)
    assert result.dtype == dtypes.result_type(a.dtype, b.dtype) and result.contiguous
    assert bool(plan.launches) == bool(result.size)
    for launch in plan.launches:
        assert launch.shared_bytes <= device.shared_bytes
        assert launch.kernel.name != "gemm_wgmma" or device is H100
        for access in itertools.chain(*launch.arguments):
            if isinstance(access, Access) and (layout := access.layout):
                assert access.view.spec.align == 16
                assert all(stride > 0 and stride % 16 == 0 for stride in layout.strides)
                steps = zip(layout.shape, (layout.itemsize, *layout.strides), strict=True)
                last = sum((extent - 1) * stride for extent, stride in steps)
                assert access.view.offset + last < plan.arrays[access.view.slot].high


def test_batches_that_share_b_become_rows():
    def launch(*shape):
        return make_plan(
            plan_matmul, [array_spec(shape, BFLOAT16), array_spec((512, 512), BFLOAT16)]
        ).launches[0]

    batched, flat = launch(64, 32, 1, 512), launch(2048, 512)
    assert (batched.kernel, batched.grid) == (flat.kernel, flat.grid)


def test_index_width_follows_the_span_in_bytes():
    def index(a):
        (launch,) = make_plan(plan_matmul, [a, array_spec((4, 4), FLOAT32)]).launches
        return dict(launch.kernel.constants)["Index"]

    assert index(array_spec((4, 4), FLOAT32)) == INT32
    assert index(array_spec((4, 4), FLOAT32, (2**28, 1))) == INT64


def compiled(backend, specs, *settings, device=H100):
    kernel = (
        make_plan(plan_biased if settings else plan_matmul, specs, *settings, device=device)
        .launches[-1]
        .kernel
    )
    cubin, ptx = (compile_kernel(kernel, backend, device.arch, output)[0] for output in ("cubin", "ptx"))
    assert cubin.registers and cubin.local_bytes == 0
    assert not re.search("serialized|setmaxnreg", cubin.log), cubin.log
    assert b".f64" not in ptx.image
    return ptx.image.decode()


@pytest.mark.parametrize("language", BACKENDS)
@pytest.mark.parametrize(("columns", "biased"), [(4096, False), (4096, True), (4097, False)])
def test_wgmma_compiles_clean(language, columns, biased):
    specs = [array_spec((4096, 4096), BFLOAT16), array_spec((4096, columns), BFLOAT16)]
    ptx = (
        compiled(language, [*specs, array_spec((columns,), BFLOAT16)], gelu_tanh)
        if biased
        else compiled(language, specs)
    )
    assert re.search(r"wgmma\.mma_async\.sync\.aligned\.m64n\d+k16\.f32\.bf16\.bf16", ptx)
    assert "cp.async.bulk.tensor" in ptx and "setmaxnreg" in ptx
    assert "stmatrix" in ptx and ("tensor.3d.global" in ptx) == (columns % 8 == 0)


@pytest.mark.parametrize("language", BACKENDS)
def test_float32_multiply_adds_compile_clean(language):
    ptx = compiled(language, [array_spec((8192, 8192), FLOAT32)] * 2, device=A100)
    assert re.search(r"ld\.global[.\w]*\.v4", ptx) and re.search(r"ld\.shared\.v4", ptx)
    assert "mma" not in ptx.replace("gemm", "")


# ---- On a GPU ----


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [dtypes.INT8, FLOAT16])
def test_more_than_2_to_the_31_elements(backend, dtype):
    rows = 2**25 + 3
    a, b = rk.zeros((rows, 64), dtype), operand((64, 64), dtype)
    ends = operand((2, 64), dtype, 1)
    a[:: rows - 1] = ends
    found = a @ b
    np.testing.assert_array_equal(wide(found[rows - 1000 : rows - 1]), 0)
    if dtypes.is_float(dtype):
        assert_product(found[:: rows - 1], ends, b)
    else:
        assert_close(found[:: rows - 1], rk.asnumpy(ends) @ rk.asnumpy(b))


@pytest.mark.gpu
def test_more_matrices_than_a_grid_has_rows(backend):
    check(operand((70000, 9, 9)), operand((70000, 9, 9), seed=1), "gemm_tiled")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32])
def test_many_waves_of_tiles(backend, dtype):
    check(operand((4000, 520), dtype), operand((520, 3000), dtype, 1))


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize(("m", "n", "k", "flipped"), [(33, 17, 65, False), (1544, 1288, 72, True)])
def test_every_dtype(backend, dtype, m, n, k, flipped):
    check(operand((m, k), dtype, flipped=flipped), operand((k, n), dtype, 1, flipped=flipped))
