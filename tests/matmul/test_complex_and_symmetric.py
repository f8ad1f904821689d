"""Complex products, and a matrix times its transpose."""

import numpy as np
import pytest
from matrices import FLIPS, assert_product, forced, operand, wide
from support import H100, eps, kernels_run, make_plan, posing_as, refused, sample

import rawkern as rk
from rawkern._core.dtypes import COMPLEX64, COMPLEX128, FLOAT64
from rawkern._core.spec import array_spec
from rawkern._plan.matmul import mma, tiled
from rawkern._plan.matmul.plan import plan_gram

SQUARE = next(it for it in mma.TILINGS["float64"] if it[:2] == (64, 64))


def numbers(shape, dtype, seed=0, flipped=False):
    if flipped:
        return numbers((*shape[:-2], shape[-1], shape[-2]), dtype, seed).mT
    return rk.asarray(sample((*shape, 2), FLOAT64, seed).view(COMPLEX128)[..., 0].astype(dtype))


def check(a, b, function=rk.matmul, ulps=4):
    """Returns the kernels that ran."""
    found, names = kernels_run(function, a, b)
    x, y = (rk.asnumpy(it).astype(COMPLEX128) for it in (a, b))
    assert found.dtype == rk.result_type(a, b) and found.shape == (x @ y).shape
    allowed = ulps * eps(found.real.dtype) * np.max(abs(x) @ abs(y), initial=0)
    np.testing.assert_allclose(rk.asnumpy(found), x @ y, 0, allowed)
    return names


@pytest.mark.twins(flips=(False, False))
@pytest.mark.parametrize("flips", FLIPS)
@pytest.mark.parametrize(
    ("dtype", "arch", "kernel"),
    [(COMPLEX64, 80, "gemm_tiled"), (COMPLEX64, 90, "gemm_mma"), (COMPLEX128, 90, "gemm_mma")],
    ids=str,
)
def test_every_layout_is_one_launch(backend, dtype, arch, kernel, flips):
    a, b = numbers((2, 67, 37), dtype, 0, flips[0]), numbers((2, 37, 34), dtype, 1, flips[1])
    with posing_as(arch):
        assert check(a, b) == [kernel]


@pytest.mark.parametrize(
    ("dtype", "tiling"),
    [
        *((COMPLEX64, it) for it in tiled.TILINGS[4]),
        *((COMPLEX128, it) for it in (*tiled.TILINGS[8], *mma.TILINGS["float64"])),
    ],
)
def test_every_tiling(dtype, tiling):
    a, b = numbers((tiling.tile_m // 2 + 17, 35), dtype), numbers((35, tiling.tile_n // 2 + 2), dtype, 1)
    with posing_as(80 if isinstance(tiling, mma.Tiling) else 75), forced(tiling):
        check(a, b)


@pytest.mark.twins(dtype=COMPLEX128, flipped=False)
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("dtype", [COMPLEX64, COMPLEX128], ids=str)
def test_a_few_rows_or_columns(backend, dtype, flipped):
    a, b = numbers((2, 45, 45), dtype, 0, flipped), numbers((2, 45, 3), dtype, 1)
    assert check(a, b[0, :, 0]) == check(b.mT, a) == ["gemm_thin"]


@pytest.mark.parametrize(("rows", "kernel"), [(1, "gemm_thin"), (13, "gemm_mma")])
def test_split_k(rows, kernel):
    a = numbers((3001, rows), COMPLEX128)
    with posing_as(90, sm_count=40):
        assert check(a.T, a) == [kernel, "gemm_combine"]


@pytest.mark.parametrize("dtype", [COMPLEX64, COMPLEX128], ids=str)
def test_views_other_dtypes_and_odd_shapes(dtype):
    a, b, small = numbers((40, 80), dtype), numbers((40, 40), dtype, 1), numbers((300, 2, 3), dtype)
    for x, y in [
        (a[::-1, ::2], b[:, ::-1]),
        (a[::-1, :40], rk.broadcast_to(b[0], (40, 40))),
        (a[:, 1:41], b.real),
        (b.astype(COMPLEX64), a),
        (a[0, :7], b[0, :7]),
        (a[:, :1], b[:1]),
        (a[:, :0], b[:0]),
        (a[:0, :40], b),
        (small, small.mT),
        (small, b[:3]),
    ]:
        check(x, y)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.conj().T @ x,
        lambda x, y: (x @ y @ x, x @ y),
        lambda x, y: ((z := x @ y), z, z.T.copy(), z.conj(), z[::-1] + 0),
        lambda x, y: ((z := x * y) @ z[:, 0], z, z.sum(1)),
        lambda x, y: ((x[:1, :1] + 1) @ y[:1], (x @ y).real * 2),
    ],
)
def test_a_fused_function_takes_no_more_launches(function):
    a, b = numbers((6, 6), COMPLEX64), numbers((6, 6), COMPLEX64, 1)
    (found, fused), (expected, plain) = (kernels_run(it, a, b) for it in (rk.fuse(function), function))
    assert len(fused) <= len(plain)
    for ours, theirs in zip(rk.tree.leaves(found), rk.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(rk.asnumpy(ours), rk.asnumpy(theirs), 1e-5, 1e-5)


def test_fused_and_into_an_operand():
    a, b = numbers((20, 20), COMPLEX64), numbers((20, 20), COMPLEX64, 1)
    assert check(a, b.T, rk.fuse(rk.matmul)) == ["gemm_tiled"]
    assert check(a, b, rk.fuse(lambda x, y: (-x.T).T @ -y.T.T))[-1] == "gemm_tiled"
    check(a, b.real, rk.fuse(lambda x, y: ((2 * x) @ y) / 2))
    check(a, b, rk.fuse(lambda x, y: (x.conj().conj() @ y.T.T[:, ::-1])[:, ::-1]))
    check(a, b, lambda x, y: rk.fuse(lambda p, q: p @ q)(z := x.copy(), y, out=z))
    check(a, b, lambda x, y: rk.fuse(lambda p, q: p @ q)(x, y, out=rk.empty_like(x)))
    check(a, b, lambda x, y: rk.fuse(lambda p, q: p @ q)(x, y, out=rk.empty_like(x).T))
    check(a, b, lambda x, y: x.copy().__imatmul__(y))
    with rk.options(precision="tf32"):
        check(a, b, ulps=2**12)
    out = rk.empty((20, 20))
    with refused(TypeError, "complex64"):
        rk.matmul(a, b, out=out)
    with refused(TypeError, "real numbers"):
        rk.nn.linear(a, b)


# ---- A matrix times its transpose ----


def blocks(function, *operands):
    with rk.profile() as profile:
        found = function(*operands)
    return found, profile.launches[-1].grid[0]


@pytest.mark.twins(edge=4)
@pytest.mark.parametrize("edge", [1, 2, 3, 4, 5])
def test_one_triangle_of_tiles(backend, edge):
    a = operand((2, 18, 64 * edge - 6), FLOAT64)
    with posing_as(90), forced(SQUARE):
        found, count = blocks(rk.matmul, a.mT, a)
    assert count == edge * (edge + 1)
    assert_product(found, a.mT, a)


def test_what_only_looks_symmetric():
    a, b = operand((100, 100), FLOAT64), operand((100, 100), FLOAT64, 1)
    same = rk.broadcast_to(a, (2, 100, 100))
    for x, y in [(a, b.T), (a, a), (a[:-1], a[1:].T), (a, a[:70].T), (same, same.mT)]:
        assert_product(x @ y, x, y)
    assert_product(rk.fuse(lambda x, y: x @ y.T)(a, b), a, b.T)
    fused = rk.fuse(rk.matmul)
    for y in (a.T, b.T):
        assert_product(fused(a, y), a, y)


def test_a_triangle_with_an_epilogue_or_split():
    a, bias, long = operand((130, 17), FLOAT64), operand((130,), FLOAT64, 1), operand((1500, 70), FLOAT64)
    with posing_as(90, sm_count=12), forced(SQUARE):
        found, count = blocks(rk.fuse(lambda x, y: x @ x.T + y), a, bias)
        split, names = kernels_run(rk.matmul, long.T, long)
    assert count == 6 and names == ["gemm_mma", "gemm_combine"]
    assert_product(found, a, a.T, lambda product: product + wide(bias))
    assert_product(split, long.T, long)


def test_a_large_triangle_is_half_the_work():
    (launch,) = make_plan(plan_gram, [array_spec((8192, 8192), FLOAT64)], device=H100).launches
    assert launch.grid[0] == 64 * 65 // 2
