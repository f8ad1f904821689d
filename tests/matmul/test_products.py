"""dot, outer, vecdot, tensordot and einsum, against NumPy."""

import functools

import numpy as np
import pytest
from matrices import check, operand, wide
from support import assert_close, kernels_run, poisoned, posing_as, refused, sample

import rawkern as rk
from rawkern._core.dtypes import BOOL, FLOAT16, FLOAT32, INT8


def agrees(name, left, right, *args, **keywords):
    a, b = operand(left), operand(right, seed=1)
    expected = getattr(np, name)(wide(a), wide(b), *args, **keywords)
    assert_close(getattr(rk, name)(a, b, *args, **keywords), expected, dtype=FLOAT32, ulps=4, scale=10)
    return a, b, expected


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), (3, 5)),
        ((7,), (7,)),
        ((5, 7), (7, 3)),
        ((3, 5, 7), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 5, 7), (3, 7, 5)),
        ((3, 0), (2, 0, 3)),
    ],
)
def test_dot(backend, left, right):
    a, b, expected = agrees("dot", left, right)
    out = poisoned(expected.shape, FLOAT32)
    assert a.dot(b, out=out) is out
    assert_close(out, expected, ulps=4, scale=10)


def test_dot_with_a_python_number(backend):
    x = operand((3, 5))
    assert_close(rk.dot(2, x), 2 * wide(x), dtype=np.dot(2, rk.asnumpy(x)).dtype, ulps=0)
    assert_close(rk.dot(x, np.True_), wide(x), dtype=FLOAT32, ulps=0)


@pytest.mark.parametrize(("left", "right"), [((5,), (7,)), ((3, 3), ()), ((0,), (3,))])
def test_outer(backend, left, right):
    agrees("outer", left, right)


def test_outer_flattens_in_c_order(backend):
    x, y = operand((3, 5)).T, operand((7,), seed=1)
    assert_close(rk.outer(x, y, out=poisoned((15, 7), FLOAT32)), np.outer(wide(x), wide(y)))


@pytest.mark.parametrize(
    ("left", "right", "axes"),
    [
        ((3, 5, 7), (5, 7, 3), 2),
        ((3, 7), (7, 5), 1),
        ((3,), (5,), 0),
        ((3, 5, 7), (5, 3, 3), ([1, 0], [0, -1])),
        ((3, 7), (5, 7), (-1, 1)),
        ((3, 5), (3, 5), 2),
    ],
)
def test_tensordot(backend, left, right, axes):
    agrees("tensordot", left, right, axes)


def test_tensordot_copies_nothing_whose_axes_merge(backend):
    assert kernels_run(rk.tensordot, operand((3, 5, 7)), operand((5, 7, 3)))[1] == ["gemm_tiled"]


@pytest.mark.twins
@pytest.mark.parametrize(
    ("left", "right", "axis"),
    [((7,), (7,), -1), ((3, 1, 7), (5, 7), -1), ((7, 5), (7,), 0), ((3, 0), (0,), -1)],
)
def test_vecdot(backend, left, right, axis):
    agrees("vecdot", left, right, axis=axis)


@pytest.mark.parametrize("dtype", [BOOL, INT8], ids=str)
def test_vecdot_keeps_an_exact_dtype(backend, dtype):
    a, b = sample((9, 40), dtype), sample((9, 40), dtype, 1)
    a[0] = 0
    assert_close(np.vecdot(rk.asarray(a), rk.asarray(b)), np.vecdot(a, b), dtype=dtype)


def test_vecdot_multiplies_and_sums_halves_in_float32(backend):
    a = np.ones(4096, FLOAT16)
    b = a.copy()
    a[:2], b[:2] = 512, (512, -512)
    assert_close(rk.vecdot(rk.asarray(a), rk.asarray(b)), np.float64(4094), dtype=FLOAT16, ulps=0)


@pytest.mark.parametrize(
    ("function", "left", "right", "keywords", "error", "message"),
    [
        (rk.dot, (2, 3), (4, 5), {}, ValueError, r"\(2, 3\) and \(4, 5\)"),
        (rk.dot, (2, 3), (2, 4, 5), {}, ValueError, r"\(2, 3\).*\(2, 4, 5\)"),
        (rk.vecdot, (2, 3), (2, 1), {}, ValueError, "3 is not 1"),
        (rk.vecdot, (2, 3), (4, 3), {}, ValueError, r"\(2, 3\) and \(4, 3\) do not broadcast"),
        (rk.vecdot, (), (3,), {}, ValueError, "at least one dimension"),
        (rk.vecdot, (2, 3), (3,), {"axis": 1}, np.exceptions.AxisError, "axis 1"),
        (rk.tensordot, (2, 3), (2, 4), {}, ValueError, r"\(2, 3\).*\(2, 4\)"),
        (rk.tensordot, (2, 3), (2, 3), {"axes": 3}, ValueError, "3 axes"),
        (rk.tensordot, (3, 3), (3, 3), {"axes": ([0, 0], [0, 1])}, ValueError, "repeated axis"),
        (rk.tensordot, (3, 3), (3, 3), {"axes": ([0], [0, 1])}, ValueError, "not aligned"),
        (rk.tensordot, (3, 3), (3, 3), {"axes": 1.5}, TypeError, "1.5"),
    ],
)
def test_what_does_not_fit(function, left, right, keywords, error, message):
    a, b = operand(left), operand(right)
    with refused(error, message):
        function(a, b, **keywords)


@pytest.mark.parametrize("function", [rk.dot, rk.outer, rk.vecdot, rk.tensordot])
def test_host_arrays_are_refused(function):
    a = operand((3, 3))
    with refused(TypeError, "rk.asarray"):
        function(a, np.ones((3, 3)))


def test_an_out_of_the_wrong_shape():
    a, out = operand((3, 3, 3)), operand((3, 3))
    for function in (rk.dot, rk.outer):
        with refused(ValueError, r"\(3, 3\)"):
            function(a, a, out=out)


def test_products_take_dtype_and_keepdims():
    x = rk.full((2, 3), 300, FLOAT16)
    assert_close(np.matmul(x, x.T, dtype=FLOAT32), np.full((2, 2), 270_000), dtype=FLOAT32, ulps=0)
    assert_close(
        np.vecdot(x, x, dtype=FLOAT32, keepdims=True), np.full((2, 1), 270_000), dtype=FLOAT32, ulps=0
    )
    with refused(TypeError, "float16.*int32"):
        rk.matmul(x, x.T, dtype=rk.int32)


def test_an_activation_sees_a_rebound_variable():
    x, traces = rk.ones((4, 4), FLOAT32), []
    for slope in (1.0, 2.0, 2.0):
        found = rk.nn.linear(x, x, activation=lambda y: traces.append(1) or y * slope)  # noqa: B023
        assert_close(found, np.full((4, 4), 4 * slope), ulps=0)
    assert len(traces) == 3  # it has an effect, so its Python runs on each call


@pytest.mark.parametrize("how", ["out", "dtype", "fused"])
def test_half_operands_keep_their_float32_sums(backend, how):
    a, b = sample((130, 64), rk.bfloat16), sample((64, 72), rk.bfloat16, seed=1)
    keywords = {"out": rk.empty((130, 72), rk.float32)} if how == "out" else {"dtype": rk.float32}
    product = functools.partial(rk.matmul, **keywords)
    with posing_as(90):
        found, names = kernels_run(
            rk.fuse(product) if how == "fused" else product, rk.asarray(a), rk.asarray(b)
        )
    assert names == ["gemm_wgmma"]
    assert_close(found, a.astype(float) @ b.astype(float), dtype=rk.float32, ulps=8, scale=16)


# ---- Products that are one reduction ----


@pytest.mark.twins(dtype=FLOAT32, left=(300, 3, 2))
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, INT8, BOOL], ids=str)
@pytest.mark.parametrize(
    ("left", "right"),
    [((700,), (700,)), ((90, 3), (3,)), ((300, 3, 2), (300, 2, 5)), ((256, 1, 40), (256, 40, 3))],
)
def test_what_would_not_fill_a_tile(backend, dtype, left, right):
    (name,) = check(operand(left, dtype), operand(right, dtype, 1))
    assert name.startswith("reduce")


def test_a_misaligned_dot_with_an_epilogue():
    x = operand((1003,))
    found, names = kernels_run(rk.fuse(lambda a, b, scale: abs(a @ b) * scale), x[1:-1], x[2:], 3.0)
    assert names == ["reduce_rows"]
    assert_close(found, 3 * abs(wide(x)[1:-1] @ wide(x)[2:]), ulps=4, scale=100)


EXTENTS = {"b": 2, "i": 3, "j": 5, "k": 4, "l": 2, "o": 1, "z": 0}


def einsum_operands(subscripts, dtype=FLOAT32):
    shapes = [[EXTENTS[it] for it in term] for term in subscripts.partition("->")[0].split(",")]
    if np.dtype(dtype).kind != "c":
        return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    return [sample((*shape, 2), seed=seed).view(dtype)[..., 0] for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("subscripts", "launches"),
    [
        *((it, 1) for it in ("ij,ij->i", "ij,j,ij->i", "i,ij,j", "bi,bij,bj->b", "ij,ji", "bij,bjk->bik")),
        *((it, 1) for it in ("ij,j", "bij,bj->bi", "iij,ij,->j", "iz,iz->i", "io,io->i")),
        *(
            ("ij,jk,kl->li", 3),
            ("ij,i,j->ij", 2),
            ("j,bjk->bk", 2),
            ("i,j->ji", 2),
            ("ijk,ij->", 2),
            ("i,i,i,i,i", 2),
            ("zi,i,zi->z", 0),
        ),
    ],
)
def test_einsum(subscripts, launches):
    hosts = einsum_operands(subscripts)
    expected = np.einsum(subscripts, *(it.astype(float) for it in hosts))
    found, names = kernels_run(rk.einsum, subscripts, *map(rk.asarray, hosts))
    assert_close(found, expected, dtype=FLOAT32, ulps=4, scale=10)
    assert len(names) <= launches


@pytest.mark.twins(dtype=np.complex64)
@pytest.mark.parametrize("dtype", [BOOL, INT8, FLOAT16, np.complex64], ids=str)
def test_einsum_of_three_in_any_dtype_and_fused(backend, dtype):
    hosts = einsum_operands("ij,i,ij", dtype)
    expected = np.einsum("ij,i,ij->j", *(it.astype(FLOAT32) if dtype == FLOAT16 else it for it in hosts))
    for function in (rk.einsum, rk.fuse(rk.einsum)):
        found = rk.asnumpy(function("ij,i,ij->j", *map(rk.asarray, hosts)))
        assert found.dtype == dtype
        np.testing.assert_allclose(found.astype(complex), expected.astype(complex), 1e-3)


def test_einsum_remembers_no_operand_and_minds_each_layout():
    x, y = operand((4, 4)), operand((4, 4), seed=1)
    for a, b in ((x, y), (y, x), (x.T, y), (x[:1], y), (x, y.astype(float))):
        assert_close(rk.einsum("ij,ij->i", a, b), (wide(a) * wide(b)).sum(1), ulps=4, scale=10)
    assert rk.einsum("ij", x) is not x
