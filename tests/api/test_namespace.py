"""NumPy source on rawkern arrays: the functions that are composed of others, dispatch, and pickles."""

import copy
import inspect
import operator
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, kernels_run, refused, sample

import rawkern as rk
from rawkern._core import dtypes

F32 = rk.float32
X, Y = np.round(sample((4, 6)) * 2), sample((4, 6), seed=1)
N = np.where(X > 1, np.nan, X).astype(F32)
N[1] = np.nan

# Each runs as it is on NumPy's arrays and on ours. The first few are not left to the sweep.
QUICK = [
    "np.concatenate([x, y[::-1], x[:0]])",
    "np.stack([x, y], -1)",
    "np.repeat(x, [1, 0, 3, 2], 0)",
    "np.pad(x, ((1, 9), (7, 0)), 'reflect')",
    "np.triu(x, 1)",
    "np.unique(n, True, True, True)",
    "np.nanmean(n, 1)",
    "np.nanmax(n, 1)",
    "np.median(n, 1)",
    "np.isclose(n, x, equal_nan=True)",
    "np.linalg.norm(x, 1)",
    "np.einsum('ij,kj,kl->li', x, y, x)",
    "np.sum(x, axis=0)",
]
SWEPT = [
    *(
        "np.where(x > 0)",
        "x.diagonal(1)",
        "np.diagonal(x[None], -2, 2, 1)",
        "x.trace(-9)",
        "np.trace(y)",
        "(x > 0).conj()",
    ),
    *("x.flatten('F')", "np.ravel(x.T, 'F')", "x.reshape(3, -1, order='F')", "np.diff(x[0], prepend=[0, 1])"),
    *(
        "np.einsum('i,->i', x[0], 2.0)",
        "np.hstack([x[0], 1.0])",
        "np.angle(x > 0)",
        "np.unique(x, axis=None)",
    ),
    *(
        "np.concatenate([x, y > 0], None)",
        "np.hstack([x, y])",
        "np.vstack([x[0], y])",
        "np.split(x, [1, 4], 1)",
    ),
    *(
        "np.split(x, 2)",
        "np.unstack(x, axis=1)",
        "np.broadcast_arrays(x[:, :1], y[0])",
        "np.tile(x, (2, 1, 3))",
    ),
    *(
        "np.meshgrid(x[0], y[:, 0], x[0, :2])",
        "np.tile(x[0, 0], 3)",
        "x.repeat(2)",
        "np.repeat(x, 0, 1)",
        "np.roll(x, 7)",
    ),
    *(
        "np.roll(x, (1, -8), (0, 1))",
        "np.roll(x[:0], 1, 0)",
        "np.diff(x, 2, 0)",
        "np.diff(x > 0)",
        "np.tril(x[0], -1)",
    ),
    *(
        "np.diff(x, prepend=y[:, :2], append=y[0, 0])",
        "np.pad(x, 1, constant_values=((1, 2), (3, 4)))",
        "np.pad(x, 0)",
    ),
    *(f"np.pad(x[:1], (5, 14), {mode!r})" for mode in ("edge", "wrap", "symmetric", "reflect")),
    *(
        "np.unique(x > 0)",
        "np.unique(x[:0], return_counts=True)",
        "np.unique_counts(x)",
        "np.unique_inverse(x).values[np.unique_inverse(x).inverse_indices]",
    ),
    *(
        "np.count_nonzero(x, 0)",
        "np.flatnonzero(x)",
        "np.nonzero(x[:0])",
        "np.searchsorted(x[0], y, sorter=x[0].argsort())",
    ),
    *(
        "np.nansum(n, 0, keepdims=True)",
        "np.nanmin(n, 0)",
        "np.nanmin(x.astype('i1'))",
        "np.nansum(x > 0)",
        "np.median(x)",
    ),
    *(
        "np.median(x.astype(int)[:3], 0, keepdims=True)",
        "np.median(x[:0], 0)",
        "np.isclose(x.astype('u1'), 2, atol=1)",
    ),
    *(f"np.linalg.norm(x, {order}, 1)" for order in ("None", 0, 1, 3, -1.5, "np.inf", "-np.inf")),
    *(f"np.linalg.norm(x, {order}, (1, 0), True)" for order in ("'fro'", 1, -1, "np.inf", "-np.inf")),
    *(
        "np.linalg.norm(x[None].astype(int))",
        "np.einsum('ii', x[:, :4])",
        "np.einsum('ii->i', x[:, :4])",
        "np.einsum('ba', x)",
    ),
    *(
        "np.einsum('ij,ij->i', x, y)",
        "np.einsum('i,j', x[0], y[0])",
        "np.einsum('...j,...j->...', x[:, None], y)",
    ),
    *(
        "np.einsum('bij,bkj->bik', x.reshape(2, 2, 6), y.reshape(2, 2, 6))",
        "np.einsum('ij,ij->', x[:1], y)",
        "np.einsum(',ij->j', x[0, 0], y)",
    ),
    *(
        "np.add.reduce(x)",
        "np.multiply.accumulate(y)",
        "x.cumsum(1)",
        "x.real",
        "np.imag(x)",
        "x.conj()",
        "np.where(x > 0, x, y)",
    ),
    *("np.zeros_like(x)", "np.transpose(x)", "np.clip(x, 0, 1)", "x.take([1, 9])", "np.sort(y, 0)"),
]


def flat(results):
    return list(results) if isinstance(results, tuple | list) else [results]


@pytest.mark.parametrize("source", [*QUICK, *(pytest.param(it, marks=pytest.mark.sweep) for it in SWEPT)])
def test_numpy_source_stays_on_the_device(source):
    def run(convert):
        with warnings.catch_warnings(action="ignore"):
            return flat(eval(source, {"np": np, "x": convert(X), "y": convert(Y), "n": convert(N)}))

    for ours, typed, wide in zip(run(rk.asarray), run(np.asarray), run(np.float64), strict=True):
        assert isinstance(ours, rk.Array)
        assert_close(ours, wide, dtype=typed.dtype, ulps=4, scale=1)


def test_comparisons_of_whole_arrays_are_bools():
    x, n = rk.asarray(X), rk.asarray(N)
    found = np.allclose(x, x + 1e-9), np.allclose(n, n), np.array_equal(n, n, True), np.array_equal(x, x[:1])
    assert found == (True, False, True, False) and {type(it) for it in found} == {bool}


def test_a_list_of_arrays_is_stacked():
    x = rk.asarray(X)
    assert_close(rk.asarray([[x[0, 0], 2], [x[1, 1], 3]]), [[X[0, 0], 2], [X[1, 1], 3]], dtype=float, ulps=0)


@pytest.mark.parametrize("rows", [np.s_[:2], [0, 1]])
def test_a_list_of_arrays_is_assigned(rows):
    x = rk.asarray(X)
    x[rows] = [x[1], x[0]]
    assert_close(x, X[[1, 0, 2, 3]], ulps=0)


@pytest.mark.parametrize("order", [1, np.inf])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_an_empty_matrix_has_norm_zero(shape, order):
    assert float(np.linalg.norm(rk.zeros(shape), order)) == 0


def test_the_size_along_some_axes():
    assert [np.size(rk.empty((2, 3, 4)), it) for it in (None, -1, (0, 2), ())] == [24, 4, 8, 1]


def test_einsum_works_in_the_dtype_of_out():
    x = rk.asarray([200, 100, 3], rk.uint8)
    assert int(np.einsum("i,i", x, x, out=rk.empty((), int))) == 50009


def test_each_nan_is_distinct_for_the_standard():
    assert rk.unique_values(rk.asarray(N)).size == np.isnan(N).sum() + len(np.unique(N)) - 1


def test_these_functions_fuse():
    fused = rk.fuse(lambda x, rows: np.stack([np.nansum(x, 1), np.take(x[:, 0], rows, mode="wrap") * 2], 1))
    found, names = kernels_run(fused, rk.asarray(X), rk.arange(2, 6))
    assert_close(found, np.stack([X.sum(1), np.roll(X[:, 0], 2) * 2], 1), ulps=0)
    assert names.count("indexed_copy") == 1
    with refused(rk.TraceError, 'mode="clip"'):
        rk.fuse(lambda x, rows: x[rows], strict=True)(found, rk.empty(2, int))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (np.linalg.eig, TypeError, "numpy.linalg.eig is not in rawkern.*rk.ascupy"),
        (np.spacing, TypeError, "the ufunc spacing is not in rawkern"),
        (lambda x: rk.concat([x, x.T]), ValueError, r"\(3, 4\) \(4, 3\) must match but for axis 0"),
        (lambda x: rk.concat([x, x[0]], axis=1), ValueError, "must match"),
        (lambda x: x.astype(int, casting="safe"), TypeError, "float32 to int64"),
        (lambda x: setattr(x, "imag", 0), TypeError, "no imaginary part"),
        (rk.fuse(np.unique, strict=True), rk.TraceError, "depends on data"),
        (lambda x: rk.concat([]), ValueError, "at least one"),
        (lambda x: rk.stack([x, x[1:]]), ValueError, "same shape"),
        (lambda x: rk.split(x, 2), ValueError, "2 equal parts"),
        (lambda x: rk.pad(x, 1, "mode"), ValueError, "not 'mode'"),
        (lambda x: rk.pad(x, ((1, 1), (1, -1))), ValueError, "negative"),
        (lambda x: rk.linalg.norm(x, 3), ValueError, "no norm of order 3"),
        (lambda x: rk.einsum("ij,jk", x, x), ValueError, "do not fit"),
        (lambda x: rk.einsum("ij->k", x), ValueError, "must name axes"),
        (lambda x: rk.einsum("i", x), ValueError, r"shape \(3, 4\)"),
        (lambda x: rk.einsum("i;j", x), ValueError, "letters"),
        (lambda x: rk.zeros(3, device="cpu"), ValueError, "not 'cpu'"),
        (lambda x: x.__array_namespace__(api_version="1999.12"), ValueError, "1999.12"),
    ],
)
def test_bad_calls_are_refused(action, error, message):
    with refused(error, message):
        action(rk.empty((3, 4), F32))


def test_inspection():
    x, info = rk.empty(3, rk.bfloat16), rk.__array_namespace_info__()
    assert x.__array_namespace__() is rk and x.device == info.default_device() and x.device in info.devices()
    assert rk.empty(2, device=x.device).device == x.device and x.to_device(x.device) is x
    assert "device" in inspect.signature(rk.linspace).parameters
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert rk.isdtype(x.dtype, "real floating") and not rk.isdtype(x.dtype, ("integral", rk.float16))
    assert [rk.can_cast(x, it) for it in (F32, rk.float16, rk.bfloat16, rk.int64)] == [
        True,
        False,
        True,
        False,
    ]
    assert rk.finfo(x).bits == 16


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_arrays_pickle_and_copy(dtype):
    host = sample((3, 4), dtype)
    for view in (lambda x: x.T[::-1], lambda x: x[:0], lambda x: x[1, 1, ...]):
        assert_close(pickle.loads(pickle.dumps(view(rk.asarray(host)))), view(host), dtype=dtype, ulps=0)


def test_every_public_function_pickles_by_name():
    for module in (rk, rk.nn, rk.linalg):
        for name, function in vars(module).items():
            if callable(function) and not name.startswith("_"):
                assert pickle.loads(pickle.dumps(function)) is function


@rk.fuse
def halved(x):
    return x / 2


def test_a_fused_function_pickles_after_a_call():
    made = rk.fuse(operator.neg)
    for function, expected in ((halved, X / 2), (made, -X)):
        function(rk.asarray(X))
        assert_close(pickle.loads(pickle.dumps(function))(rk.asarray(X)), expected, ulps=0)
    assert pickle.loads(pickle.dumps(halved)) is halved


@pytest.mark.parametrize("order", "CF")
def test_flat_indices(order):
    flat, shape = np.array([[0, 23], [7, 13]], np.uint8), (2, 3, 4)
    found, expected = (np.unravel_index(it, shape, order) for it in (rk.asarray(flat), flat))
    assert_close(rk.stack(found), expected, dtype=rk.int64)
    assert_close(np.ravel_multi_index(found, shape, order=order), flat, dtype=rk.int64)
    wild, modes = np.array([[-1, 5], [3, -4], [9, 2]]), ("clip", "wrap", "clip")
    found, expected = (
        np.ravel_multi_index(tuple(it), shape, modes, order) for it in (rk.asarray(wild), wild)
    )
    assert_close(found, expected)
    with pytest.raises(ValueError, match="index 23 is out of bounds for size 6"):
        np.unravel_index(rk.asarray(flat), (2, 3))
    with pytest.raises(ValueError, match="index -1 is out of bounds for size 2"):
        np.ravel_multi_index(tuple(rk.asarray(wild)), shape)


@pytest.mark.parametrize(("flat", "shape"), [(0, ()), (3, 5), (7, (2, 1, 5)), (np.zeros(0, int), (0, 3))])
def test_flat_indices_of_odd_shapes(flat, shape):
    found, expected = (np.unravel_index(it, shape, "F") for it in (rk.asarray(flat), flat))
    assert [it.tolist() for it in found] == [it.tolist() for it in expected]


def test_numpy_makes_arrays_like_ours():
    x = rk.asarray(X).T
    for make in (
        lambda it: np.array([1, 2], ndmin=2, like=it),
        lambda it: np.asarray([1, 2], F32, like=it),
        lambda it: np.arange(3, like=it),
        lambda it: np.full((2, 3), 4.0, like=it),
        *(lambda it, order=order: np.ones_like(it, order=order) for order in "CFK"),
    ):
        found, expected = make(x), make(X.T)
        assert isinstance(found, rk.Array) and found.strides[-1] == expected.strides[-1]
        assert_close(found, expected, dtype=expected.dtype, ulps=0)


def test_a_deep_copy_is_apart():
    x = rk.asarray(X)
    copy.deepcopy({"x": x})["x"].fill(0)
    assert_close(x, X, ulps=0)


def test_a_pickle_of_format_1_opens():
    stored = b"\x80\x03crawkern._stored\nload_array\n"
    stored += b"(K\x01X\x08\x00\x00\x00bfloat16K\x01K\x02\x86C\x04\xc0?\x00\xc0tR."
    assert_close(pickle.loads(stored), [[1.5, -2]], dtype=rk.bfloat16, ulps=0)
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(stored.replace(b"(K\x01", b"(K\x02"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[("arange", (1, 7, 2)), ("eye", (2, 3)), ("full", (3, 2.5)), ("ones", (3,)), ("zeros", ((2, 2),))],
        *[("array", ([1, 2],)), ("asarray", ([1, 2],)), ("ascontiguousarray", ([1, 2],)), ("empty", (0,))],
    ],
)
def test_numpy_creates_on_the_device_with_like(name, arguments):
    create = getattr(np, name)
    made, expected = (
        create(*arguments, dtype=np.float32, like=rk.zeros(1)),
        create(*arguments, dtype=np.float32),
    )
    assert isinstance(made, rk.Array)
    np.testing.assert_array_equal(rk.asnumpy(made), expected, strict=True)


def test_like_is_traced():
    ramp = rk.fuse(lambda x: x + np.arange(len(x), like=x))
    assert ramp(rk.ones(3, rk.int64)).tolist() == [1, 2, 3]


def test_the_standards_later_version_gives_tuples_where_ours_stay_lists():
    x = rk.empty(2)
    for version, kind in (("2024.12", list), ("2025.12", tuple)):
        xp = x.__array_namespace__(api_version=version)
        found = xp.broadcast_arrays(x, x), xp.meshgrid(x, x), xp.__array_namespace_info__().devices()
        assert (xp.__array_api_version__, xp.isin, {*map(type, found)}) == (version, rk.isin, {kind})


LACKED = {
    "broadcast": "a class that iterates element by element: `broadcast_shapes` and `broadcast_arrays` serve",
    "flatiter": "the class of `.flat`, which no program needs to name",
    "ufunc": "the class of ufuncs, from which a program cannot make one",
    "show_config": "it describes how NumPy was built",
    "poly1d": "a class that NumPy keeps for old programs: the `poly` functions take vectors",
    "polynomial": "a package of classes for the host",
    "roots": "needs the eigenvalues of an unsymmetric matrix",
}


def test_the_names_that_numpy_and_cupy_share_are_ours_or_have_a_reason():
    cupy = pytest.importorskip("cupy")
    shared = {name for name in dir(np) if name[0] != "_" and name in dir(cupy)}
    assert shared - set(dir(rk)) - {"in1d", "trapz"} == LACKED.keys()  # later NumPy has dropped those two


def test_the_reference_has_every_public_name():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    modules = (rk.fft, rk.nn, rk.linalg, rk.optim, rk.random, rk.distributed, rk.sim)
    names = [name for name in dir(rk) if name[0] != "_"] + [name for it in modules for name in it.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b|\b{name}\.", page)] == []
