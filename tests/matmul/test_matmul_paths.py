"""matmul's precisions, its mma.sync and few-row kernels, split-K and the cost model."""

import numpy as np
import pytest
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
    posing_as,
    refused,
    sample,
)

import rawkern as rk
from rawkern._backends.compiler import compile_kernel
from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8
from rawkern._core.spec import array_spec
from rawkern._plan.matmul import mma as matmul_mma
from rawkern._plan.matmul import wgmma as matmul_wgmma
from rawkern._plan.matmul.plan import plan_matmul

CARDS = [(90, "gemm_wgmma"), (80, "gemm_mma")]


def error(found, a, b):
    expected = wide(a) @ wide(b)
    return np.linalg.norm(wide(found) - expected) / np.linalg.norm(expected)


def planned(m, n, k, dtype=BFLOAT16, device=H100, **options):
    with rk.options(**options):
        return make_plan(plan_matmul, [array_spec((m, k), dtype), array_spec((k, n), dtype)], device=device)


def names_in(plan):
    return [launch.kernel.name for launch in plan.launches]


# ---- Precisions ----


@pytest.mark.twins(arch=80, precision="tf32x3")
@pytest.mark.parametrize(("arch", "kernel"), CARDS)
@pytest.mark.parametrize(("precision", "least", "most"), [("tf32", 1e-4, 3.5e-4), ("tf32x3", 0, 4e-7)])
def test_error_of_each_precision(backend, arch, kernel, precision, least, most):
    """Inputs that were cut short rather than rounded would give tf32 twice this error."""
    a, b = operand((260, 100)), operand((100, 264), seed=1)
    with posing_as(arch), rk.options(precision=precision):
        found, names = kernels_run(rk.matmul, a, b)
    assert names[-1] == kernel and found.dtype == FLOAT32
    assert least <= error(found, a, b) <= most


@pytest.mark.parametrize("arch", [90, 80])
def test_tf32x3_minds_infinity_and_the_largest_values(backend, arch):
    a, b = sample((260, 100)), sample((100, 264), seed=1)
    b[:, 0], b[5], b[7, 3] = 1, np.clip(b[5], -0.9, 0.9), -np.inf  # the low part of 1 is zero
    a[0, 1], a[1, 2], a[2, 5], a[3, 7], a[4, 7] = np.inf, np.nan, np.finfo(FLOAT32).max, np.inf, 0
    with posing_as(arch), rk.options(precision="tf32x3"):
        found = rk.asarray(a) @ rk.asarray(b)
    with np.errstate(invalid="ignore"):
        assert_close(found, a.astype(float) @ b.astype(float), ulps=8, scale=30)


@pytest.mark.twins
def test_tf32x3_of_batches(backend):
    a, b = operand((2, 260, 36)), operand((2, 36, 264), seed=1)
    with posing_as(90), rk.options(precision="tf32x3"):
        for x, y in [(a, b), (a[0], b)]:
            assert error(x @ y, x, y) < 4e-7


@pytest.mark.parametrize("precision", ["tf32", "tf32x3"])
def test_precision_touches_only_float32_on_tensor_cores(precision):
    for dtype, device in [(BFLOAT16, H100), (FLOAT64, H100), (dtypes.INT32, H100), (FLOAT32, T4)]:
        with_it, without = (planned(512, 512, 512, dtype, device, precision=it) for it in (precision, "ieee"))
        assert with_it == without


def test_tf32_copies_only_what_repays_it():
    assert names_in(planned(4096, 4096, 4096, FLOAT32, precision="tf32")) == ["map_tiled", "gemm_wgmma"]
    assert names_in(planned(64, 16384, 4096, FLOAT32, precision="tf32")) == ["gemm_mma"]


def test_an_unknown_precision():
    with refused(ValueError, "precision.*'tf32x3'.*'fast'"), rk.options(precision="fast"):
        pass


# ---- mma.sync ----


@pytest.mark.parametrize(
    ("dtype", "tiling"),
    [
        (dtype, it)
        for dtype, method in ((BFLOAT16, "halves"), (FLOAT64, "float64"))
        for it in matmul_mma.TILINGS[method]
    ],
    ids=tiling_id,
)
def test_mma_either_side_of_a_tile_edge(backend, dtype, tiling):
    rows, columns, depth = max(tiling.tile_m, 64), max(tiling.tile_n, 64), 128 // dtype.itemsize
    a, b = operand((rows + 1, 9 * depth), dtype), operand((9 * depth, columns + 8), dtype, 1)
    with posing_as(80, sm_count=1), forced(tiling):
        for m, n, k in [
            (rows - 1, columns - 2, depth - 1),
            (rows, columns, depth),
            (rows + 1, columns + 2, 8 * depth + 1),
        ]:
            check(a[:m, :k], b[:k, :n], "gemm_mma")


@pytest.mark.twins(dtype=FLOAT16)
@pytest.mark.twins(dtype=FLOAT32)
@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_mma_reads_transposed_batches_and_nothing_beside_them(backend, dtype):
    a, b = sample((2, 48, 72), dtype), sample((2, 40, 48), dtype, 1)
    a[:, 45:] = a[:, :, 67:] = b[:, 37:] = b[:, :, 45:] = np.nan
    x, y = rk.asarray(a).mT[:, :67, :45], rk.asarray(b).mT[:, :45, :37]
    with posing_as(80), rk.options(precision="tf32"):
        found, names = kernels_run(rk.matmul, x, y)
    assert names == ["gemm_mma"]
    assert error(found, x, y) < (4 * eps(dtype) if dtype == FLOAT64 else 4e-4)


@pytest.mark.twins
def test_float64_runs_on_tensor_cores_with_an_epilogue(backend):
    x, w, bias = operand((70, 45), FLOAT64), operand((45, 40), FLOAT64, 1), operand((40,), FLOAT64, 2)
    with posing_as(90):
        found, names = kernels_run(rk.nn.linear, x, w, bias, activation="relu")
    assert names == ["gemm_mma"]
    assert_product(found, x, w, lambda product: np.maximum(product + wide(bias), 0))


@pytest.mark.twins(flips=(False, False))
@pytest.mark.parametrize("flips", FLIPS)
def test_float32_is_summed_in_float64_on_hopper(backend, flips):
    """So it is rounded once. The rows are odd and off a 16-byte boundary, with NaN on every side."""

    def framed(host, flipped):
        inner = rk.asarray(np.pad(host.T if flipped else host, 1, constant_values=np.nan))[1:-1, 1:-1]
        return inner.T if flipped else inner

    a, b = sample((35, 99)), sample((99, 37), seed=1)
    a[0], a[1, 2] = a[0] * 1e-40, np.inf
    with posing_as(90):
        found, names = kernels_run(rk.matmul, *map(framed, (a, b), flips))
    assert names == ["gemm_mma"]
    expected = np.einsum("ik,kj", a, b, dtype=float).astype(FLOAT32)
    np.testing.assert_array_equal(rk.asnumpy(found), expected)


@pytest.mark.parametrize(
    ("dtype", "depth", "kernel"),
    [(FLOAT32, 17, "gemm_mma"), (FLOAT32, 16, "gemm_tiled"), (FLOAT64, 9, "gemm_mma")],
)
def test_a_batch_of_small_matrices(dtype, depth, kernel):
    with posing_as(90):
        check(operand((9, 23, depth), dtype), operand((9, depth, 21), dtype, 1), kernel)


def test_mma_reads_reversed_and_repeated_rows_in_place():
    a, b = operand((35, 99)), operand((99, 37), seed=1)
    with posing_as(90):
        check(a[::-1], b[::-1], "gemm_mma")
        check(
            rk.lib.stride_tricks.sliding_window_view(a.ravel(), 99)[:35],
            rk.broadcast_to(b[0], b.shape),
            "gemm_mma",
        )


@pytest.mark.parametrize("name", ["NVIDIA H800", "NVIDIA H20"])
def test_float32_keeps_off_slow_float64_units(name):
    device = DeviceInfo(name, 90, 132, H100.shared_bytes)
    assert names_in(planned(4096, 4096, 4096, FLOAT32, device)) == ["gemm_tiled"]


@pytest.mark.parametrize("language", BACKENDS)
@pytest.mark.parametrize(("arch", "dtype"), [(100, FLOAT64), (120, BFLOAT16)])
def test_mma_compiles_for_later_cards(language, arch, dtype):
    (launch,) = planned(4096, 4096, 4096, dtype, DeviceInfo("later", arch, 170, 99 * 1024)).launches
    binary = compile_kernel(launch.kernel, language, arch, "cubin")[0]
    assert launch.kernel.name == "gemm_mma" and binary.registers


# ---- 8-bit integers ----


def any_bytes(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).view(dtype)


@pytest.mark.twins(dtype=INT8)
@pytest.mark.parametrize(("arch", "kernel"), CARDS)
@pytest.mark.parametrize("dtype", [INT8, dtypes.UINT8], ids=str)
def test_bytes_are_summed_exactly_on_tensor_cores(backend, arch, kernel, dtype):
    a, b = any_bytes((2, 70, 304), dtype), any_bytes((72, 304), dtype, 1).T
    x, y, expected = rk.asarray(a), rk.asarray(b), a.astype(int) @ b.astype(int)
    with posing_as(arch):
        found, names = kernels_run(rk.matmul, x, y, dtype=rk.int32)
        assert names == [kernel]
        assert_close(found, expected, dtype=rk.int32)
        found, names = kernels_run(rk.matmul, x[0, :, 3:], rk.ascontiguousarray(y[3:, :37]), dtype=rk.int32)
        assert names == ["pad_rows", "map_tiled", kernel]
        assert_close(found, a[0, :, 3:].astype(int) @ b[3:, :37].astype(int), dtype=rk.int32)


@pytest.mark.parametrize("arch", [90, 80, 75])
def test_bytes_with_other_results(arch):
    a, b, scales = any_bytes((40, 64), INT8), any_bytes((64, 48), INT8, 1), sample(48)
    x, y, exact = rk.asarray(a), rk.asarray(b), a.astype(int) @ b.astype(int)
    scaled = rk.fuse(lambda x, y, by: rk.matmul(x, y, dtype=rk.int32).astype(FLOAT32) * by)
    with posing_as(arch):
        assert_close(x @ y, a @ b, dtype=INT8)
        for dtype in (rk.int16, rk.int64):
            assert_close(rk.matmul(x, y, dtype=dtype), exact.astype(dtype), dtype=dtype)
        found, names = kernels_run(scaled, x, y, rk.asarray(scales))
    assert names[-1].startswith("gemm")
    assert_close(found, exact * scales.astype(float))
    with refused(TypeError, "int8.*uint32"):
        rk.matmul(x, y, dtype=rk.uint32)


@pytest.mark.parametrize(("arch", "kernel"), CARDS)
def test_a_split_sum_of_bytes_is_whole_stages(arch, kernel):
    a, b = any_bytes((16, 16000), INT8), any_bytes((24, 16000), INT8, 1).T
    with posing_as(arch, sm_count=23):
        found, names = kernels_run(rk.matmul, rk.asarray(a), rk.asarray(b), dtype=rk.int32)
    assert names == [kernel, "gemm_combine"]
    assert_close(found, a.astype(int) @ b.astype(int))


@pytest.mark.twins(dtype=BFLOAT16, weights=INT8)
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("weights", [INT8, dtypes.UINT8], ids=str)
@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT16], ids=str)
def test_byte_weights_are_widened_in_registers(backend, dtype, weights, flipped):
    host, bias = any_bytes((208, 208), weights), operand((150,), dtype, 1)
    x, w = operand((11, 208), dtype)[:, :203], rk.asarray(host)
    w = (w.T if flipped else w)[:203, :150]
    with posing_as(90):
        found, names = kernels_run(rk.nn.linear, x, w, bias)
    assert names == ["gemm_mma"]
    assert_product(found, x, w, lambda product: product + wide(bias))


@pytest.mark.parametrize("tiling", matmul_mma.TILINGS["widened bytes"], ids=tiling_id)
def test_byte_weights_in_every_tiling_and_unaligned(tiling):
    x, w = operand((tiling.tile_m + 3, 700), BFLOAT16, flipped=True), rk.asarray(any_bytes((700, 135), INT8))
    with posing_as(80), forced(tiling):
        assert check(x, w)[:3] == ["map_tiled", "pad_rows", "gemm_mma"]


def test_an_outer_product_with_byte_weights():
    check(operand((200, 1), BFLOAT16), rk.asarray(any_bytes((1, 208), INT8)))


# ---- A few rows or columns ----


@pytest.mark.parametrize(
    ("dtype", "rows", "flipped"), [(BFLOAT16, 1, False), (BFLOAT16, 3, True), (FLOAT32, 7, False)]
)
def test_a_few_rows(backend, dtype, rows, flipped):
    with posing_as(90, sm_count=1):
        for n, k in [(72, 248), (136, 264)]:
            check(operand((rows, k), dtype), operand((k, n), dtype, 1, flipped=flipped), "gemm_thin")


@pytest.mark.twins
def test_a_few_columns_with_odd_strides_and_a_bias(backend):
    x, w, bias = operand((2, 75, 67))[:, ::-1], operand((2, 67, 3), seed=1), operand((75, 3), seed=2)
    found, names = kernels_run(rk.nn.linear, x, w, bias)
    assert names == ["gemm_thin"]
    assert_product(found, x, w, lambda product: product + wide(bias))


@pytest.mark.twins
def test_a_few_rows_of_integers_with_a_short_inner_axis(backend):
    check(operand((2, 5), dtypes.INT64), operand((5, 1003), INT8, 1), "gemm_thin")


# ---- Split-K ----


@pytest.mark.twins(kernel="gemm_mma")
@pytest.mark.parametrize(
    ("arch", "dtype", "m", "kernel"),
    [
        (90, BFLOAT16, 40, "gemm_wgmma"),
        (80, BFLOAT16, 40, "gemm_mma"),
        (80, FLOAT32, 12, "gemm_tiled"),
        (90, dtypes.BOOL, 12, "gemm_tiled"),
    ],
)
def test_split_k_is_right_and_repeats(backend, arch, dtype, m, kernel):
    """The last part is short. The simulator runs the blocks in another order each time."""
    a, b = operand((m, 9000), dtype), operand((9000, 24), dtype, 1)
    results = []
    for seed in range(2):
        with rk.sim.configure(seed=seed), posing_as(arch, sm_count=20):
            assert check(a, b) == [kernel, "gemm_combine"]
            results.append(rk.asnumpy(a @ b).tobytes())
    assert results[0] == results[1]


@pytest.mark.twins
def test_a_long_product_of_two_rows_is_split(backend):
    x = rk.asarray(np.ones((2, 60_000), np.float16))
    with posing_as(90, sm_count=4):
        found, names = kernels_run(rk.dot, x, x[0])
    assert names == ["gemm_thin", "gemm_combine"]
    assert_close(found, np.full(2, 60_000.0), dtype=FLOAT16, ulps=0)


@pytest.mark.twins
def test_a_split_batch_gets_its_epilogue_once(backend):
    x, w, bias = operand((2, 12, 6000)), operand((2, 6000, 24), seed=1), operand((2, 1, 24), seed=2)
    with posing_as(80, sm_count=8):
        found, names = kernels_run(rk.nn.linear, x, w, 100 * bias, activation="relu")
    assert names == ["gemm_tiled", "gemm_combine"]
    assert_product(found, x, w, lambda product: np.maximum(product + wide(100 * bias), 0))


def test_reduced_precision_reduction_rounds_the_parts(backend):
    a, b = operand((40, 9000), BFLOAT16), operand((9000, 24), BFLOAT16, 1)
    with posing_as(90, sm_count=20):
        exact = error(a @ b, a, b)
        with rk.options(reduced_precision_reduction=True):
            assert exact < error(a @ b, a, b) < 2 * exact


def test_reduced_precision_reduction_touches_only_split_halves():
    def scratch(dtype, m, reduced):
        return [
            it.dtype for it in planned(m, 128, 2**16, dtype, reduced_precision_reduction=reduced).arrays[3:]
        ]

    assert (scratch(FLOAT16, 128, False), scratch(FLOAT16, 128, True)) == ([FLOAT32], [FLOAT16])
    assert (scratch(FLOAT32, 128, True), scratch(FLOAT16, 2**15, True)) == ([FLOAT32], [])


# ---- The cost model ----


@pytest.mark.parametrize("device", [H100, A100, T4], ids=lambda device: device.name)
@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(
    "extents", [(128, 128, 2**18), (1, 1, 2**24), (1, 14336, 4096), (16, 4096, 14336), (1024,) * 3]
)
def test_most_of_the_card_gets_work(device, dtype, extents):
    assert np.prod(planned(*extents, dtype, device).launches[0].grid) > device.sm_count / 2


def test_a_large_product_takes_the_fastest_tiling_and_no_scratch():
    plan = planned(8192, 8192, 8192)
    constants = dict(plan.launches[0].kernel.constants)
    best = max(matmul_wgmma.TILINGS[1], key=lambda tiling: tiling.speed)
    assert (constants["TILE_M"], constants["TILE_N"], len(plan.arrays)) == (best.tile_m, best.tile_n, 3)


# ---- Early launches ----


@pytest.mark.parametrize("language", BACKENDS)
def test_an_early_kernel_awaits_those_ahead_of_it(language):
    launches = planned(40, 24, 9001).launches
    assert [it.kernel.name for it in launches if it.pdl] == ["pad_rows", "gemm_wgmma", "gemm_combine"]
    for launch in launches:
        assert b"griddepcontrol.wait" in compile_kernel(launch.kernel, language, 90, "ptx")[0].image
    assert not any(it.pdl for it in planned(40, 24, 9001, device=A100).launches)


# ---- On a GPU ----


@pytest.mark.gpu
def test_a_chain_of_early_launches_keeps_its_order(backend):
    """Each product rolls the columns by one, and reuses the memory that the one before it read."""
    host = sample((1024, 1024), BFLOAT16)
    x, roll = rk.asarray(host), rk.asarray(np.roll(np.eye(1024), 1, 1).astype(BFLOAT16))

    def chain(y):
        for _ in range(100):
            y = y @ roll
        return y

    for found in (chain(x), rk.capture(chain, x)()):
        np.testing.assert_array_equal(wide(found), np.roll(host, 100, 1).astype(float))


@pytest.mark.gpu
@pytest.mark.parametrize("arch", [90, 80])
def test_tf32x3_has_at_most_twice_the_error_of_float32_over_a_long_sum(backend, arch):
    """Positive terms show sums that are cut short."""
    a, b = abs(operand((512, 8192))), abs(operand((8192, 512), seed=1))
    with posing_as(80):  # where float32 is summed in float32
        ieee = error(a @ b, a, b)
    with posing_as(arch), rk.options(precision="tf32x3"):
        assert error(a @ b, a, b) < 2 * ieee


@pytest.mark.gpu
def test_a_dot_product_of_more_than_2_to_the_31_elements(backend):
    x = rk.zeros(2**31 + 256, dtypes.UINT8)
    x[:: 2**31 + 255] = 3
    assert int(rk.dot(x, x)) == 18


@pytest.mark.sweep
@pytest.mark.parametrize(("flip_a", "flip_b"), FLIPS)
@pytest.mark.parametrize(("arch", "kernel"), CARDS)
@pytest.mark.parametrize(("precision", "most"), [("tf32", 3.5e-4), ("tf32x3", 1e-6)])
def test_every_layout_in_each_precision(backend, flip_a, flip_b, arch, kernel, precision, most):
    a, b = operand((1031, 333), flipped=flip_a), operand((333, 777), seed=1, flipped=flip_b)
    with posing_as(arch), rk.options(precision=precision):
        found, names = kernels_run(rk.matmul, a, b)
    assert names[-1] == kernel and error(found, a, b) < most


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [dtypes.BOOL, INT8, dtypes.UINT64, FLOAT16, FLOAT64], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(4, 1000, 4096), (1000, 2, 4099), (33, 40, 50_001)])
def test_thin_and_long_products_of_each_kind_of_dtype(backend, dtype, m, n, k):
    check(operand((m, k), dtype), operand((k, n), dtype, 1))
