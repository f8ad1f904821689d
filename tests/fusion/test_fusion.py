"""What rk.fuse makes of views, reductions and products: the values, and the launches."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, kernels_run, poisoned, posing_as, sample

import rawkern as rk
from rawkern._compare.references.conv import conv2d
from rawkern._compare.workloads import fused as programs
from rawkern._fusion.formulas import Formulas

F16, BF16, F32 = rk.float16, rk.bfloat16, rk.float32
sweep = pytest.mark.sweep


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check(function, *hosts, reference=None, ulps=8):
    """Against NumPy's dtypes and its values in float64. Returns the kernels that ran."""
    found, names = kernels_run(rk.fuse(function), *map(rk.asarray, hosts))
    reference = reference or function
    wide = reference(*(host.astype(float) if host.dtype.kind in "fV" else host for host in hosts))
    narrow = reference(*(host.astype(F16) if host.dtype == BF16 else host for host in hosts))
    for ours, expected, typed in zip(*map(as_tuple, (found, wide, narrow)), strict=True):
        dtype = BF16 if typed.dtype == F16 and hosts[0].dtype == BF16 else typed.dtype
        assert_close(ours, expected, dtype=dtype, ulps=ulps, scale=np.abs(expected).max(initial=0))
    return names


def samples(*shapes, dtype=F32):
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def logsumexp(x):
    top = x.max(-1)
    return top + np.log(np.exp(x - top[..., None]).sum(-1))


def with_moments(x, w):
    mean, deviation = x.mean(-1, keepdims=True), x.std(-1, ddof=1)
    return (x - mean) / deviation[:, None] * w, mean, deviation


def distances(x, c):
    return np.linalg.norm(x[:, None] - c, axis=-1)


def forces_apart(x, y):
    dx, dy = x - x[:, None], y - y[:, None]
    weight = (dx * dx + dy * dy + 0.1) ** -1.5
    return (dx * weight).sum(1), (dy * weight).sum(1)


def repeated(step, times):
    """Unrolled, as a loop over a tuple is."""

    def function(x):
        for _ in (None,) * times:
            x = step(x)
        return x

    return function


ROW, PAIRS, MAP, GEMM = "row_program", "reduce_pairs", "map_strided", "gemm_tiled"
# The function, its inputs' shapes, and its launches.
CASES = {
    "stencil": (programs.jacobi, [(9, 11)], [MAP]),
    "views of work": (
        lambda x, y: (x * y).T[::-1, 2, None] + (x + 1).reshape(2, 2, 6)[1, 0],
        [(4, 6), (6,)],
        [MAP],
    ),
    "a reshape that copies": (lambda x: (x.T * 2).reshape(3, 8) + 1, [(4, 6)], [MAP, MAP]),
    "norms of columns": (lambda x, y: np.sqrt(((x - y) ** 2).sum(0)), [(30, 8), (8,)], ["reduce_columns"]),
    "several reductions": (lambda x: (x.min(), (x * x).mean() - x.mean() ** 2), [(5, 7)], ["reduce_rows"]),
    "masked": (lambda x: x.sum((0, 2), where=x > 0, initial=3) * 2, [(3, 4, 5)], ["reduce_columns"]),
    "both axes": (lambda x: (x.sum(0), (x > 0).sum(1)), [(6, 6)], ["reduce_columns", "reduce_rows"]),
    "softmax": (programs.softmax, [(5, 3, 100)], [ROW]),
    "softmax of columns": (
        lambda x: programs.softmax(x, 0),
        [(20, 8)],
        ["reduce_columns", "reduce_columns", MAP],
    ),
    "softmax of a transpose": (lambda x: programs.softmax(x.T, 0), [(9, 21)], [ROW]),
    "logsumexp": (logsumexp, [(7, 33)], [ROW]),
    "moments too": (with_moments, [(3, 260), (260,)], [ROW]),
    "two axes in a row": (lambda x: x / abs(x).max((1, 2), keepdims=True), [(3, 4, 6)], [ROW]),
    "ranks": (lambda x, y: (x - x.mean(1, keepdims=True)).argmax(1) + (y > 0), [(9, 40), (9,)], [ROW]),
    "not its own row": (lambda x: x - x.max(1), [(8, 8)], ["reduce_rows", MAP]),
    "residual and norm": (programs.residual_norm, [(6, 96), (6, 96), (96,)], [ROW]),
    "nearest centroid": (programs.nearest_centroid, [(70, 12), (9, 12)], [PAIRS]),
    "nearest and how far": (
        lambda x, c: (distances(x, c).argmin(1), distances(x, c).min(1)),
        [(9, 5), (4, 5)],
        None,
    ),
    "forces": (programs.forces, [(20, 3), (20,)], [PAIRS]),
    "forces apart": (forces_apart, [(21,), (21,)], [PAIRS]),
    "energy": (lambda x: (1 / (distances(x, x) + 1)).sum(), [(23, 2)], [PAIRS, "reduce_rows"]),
    "all distances": (distances, [(9, 5), (4, 5)], ["reduce_rows"]),
    "epilogue": (
        lambda a, b, c, d: np.maximum(a @ b + c, 0) + d,
        [(2, 20, 9), (9, 12), (12,), (2, 20, 12)],
        [GEMM],
    ),
    "strided extras": (
        lambda a, b, c, d: a @ b * c[:, None] - d.T[::-1],
        [(20, 9), (9, 12), (20,), (12, 20)],
        [GEMM],
    ),
    "a vector's epilogue": (lambda a, b, c: np.tanh(a @ b) * c, [(9, 12), (12,), (9,)], [GEMM]),
    "two layers": (lambda x, w: np.tanh(np.tanh(x @ w) @ w + x), [(12, 12), (12, 12)], [GEMM, GEMM]),
    "a product in two uses": (lambda a: programs.softmax(a @ a.T), [(12, 12)], [GEMM, ROW]),
    "a product's transpose": (lambda a, b: (a @ b).T, [(12, 9), (9, 10)], [GEMM]),
    "costly and broadcast": (lambda x, y: abs(x) ** x * y, [(6,), (9, 6)], [MAP, MAP]),
    "empty": (lambda x: (programs.softmax(x), x.sum(0) + 1), [(0, 4)], None),
    "many arrays": (lambda x: sum(x[k : k + 4] for k in range(40)), [(50,)], [MAP, MAP]),
    "a long chain": (repeated(lambda x: np.tanh(x - x.mean()), 10), [(40,)], None),
}
ON_BOTH = ("moments too", "forces apart", "strided extras")


@pytest.mark.parametrize(
    ("name", "language"),
    [
        *((name, "cuda") for name in CASES),
        *(pytest.param(name, "numba", marks=() if name in ON_BOTH else sweep) for name in CASES),
    ],
)
def test_values_and_launches(name, language):
    function, shapes, launches = CASES[name]
    with rk.options(backend=language), posing_as(90):
        names = check(function, *samples(*shapes), ulps=16)
    assert launches is None or names == launches


@pytest.mark.parametrize(
    ("dtype", "length"),
    [
        (BF16, 20_000),
        *(
            pytest.param(it, n, marks=sweep)
            for it in (F16, BF16, F32, float)
            for n in (2, 1001, 4096, 131_072)
        ),
    ],
)
@pytest.mark.twins(length=20_000)
def test_row_programs_of_any_length(backend, dtype, length):
    hosts = samples((3, length), (length,), (length,), dtype=dtype)
    assert check(programs.layer_norm, *(it.astype(dtype) for it in hosts), ulps=16)[0] in (ROW, "reduce_rows")


def test_a_row_that_does_not_fit_takes_several_launches():
    fused, x = rk.fuse(programs.softmax), rk.empty((2, 200_000), F32)
    assert "a row of 200000 elements does not fit" in str(fused.explain(x))
    with posing_as(75):
        assert ROW not in check(programs.softmax, sample((1, 20_000)))


def test_an_extreme_is_the_same_number_in_every_launch(backend):
    """A product that fused with the subtraction would miss it by its own rounding."""
    host = sample((16, 16))
    host[:, 0] = -1e30
    found, names = kernels_run(rk.fuse(lambda x: x * 0.3 - (x * 0.3).max(0)), rk.asarray(host))
    assert len(names) == 2
    assert_close(found, host * F32(0.3) - (host * F32(0.3)).max(0), ulps=0)


def test_halves_compare_equal_to_their_own_maximum():
    for axis in (0, 1):
        fused = rk.fuse(lambda x, axis=axis: (x * 1.1 == (x * 1.1).max(axis, keepdims=True)).any(axis))
        assert rk.asnumpy(fused(rk.asarray(sample((16, 16), F16)))).all()


def test_halves_divided_by_a_reduction_are_exact_at_every_edge():
    edges = np.array([0.0, -0.0, 1e-40, -1e-35, 3, -7, 0.1, 1e35, -3e38, np.inf, -np.inf, np.nan], BF16)
    fused = rk.fuse(lambda x, y: (x / y.max(1, keepdims=True)).astype(F32))
    x, y = np.tile(edges, (len(edges), 1)), np.tile(edges[:, None], len(edges))
    found = rk.asnumpy(fused(rk.asarray(x), rk.asarray(y)))
    with np.errstate(all="ignore"):
        expected = (x.astype(float) / y.astype(float)).astype(F32)
    assert_close(rk.asarray(found), expected, ulps=1)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
    assert (found.diagonal()[2:9] == 1).all()


def layer(x, w, bias, residual, scale):
    return np.maximum(x @ w + bias, 0) * scale + residual


@pytest.mark.parametrize(
    ("arch", "m", "n", "k", "kernels"),
    [
        (90, 130, 72, 64, ["gemm_wgmma"]),
        pytest.param(90, 130, 70, 64, ["pad_rows", "gemm_wgmma"], marks=sweep),
        pytest.param(80, 130, 72, 64, ["gemm_mma"], marks=sweep),
        pytest.param(90, 2, 72, 64, ["gemm_thin"], marks=sweep),
        pytest.param(90, 72, 3, 64, ["gemm_thin"], marks=sweep),
        pytest.param(90, 32, 32, 2**16, ["gemm_wgmma", "gemm_combine"], marks=sweep),
    ],
)
def test_every_product_takes_an_epilogue(backend, arch, m, n, k, kernels):
    hosts = samples((m, k), (k, n), (n,), (m, n), dtype=BF16)
    with posing_as(arch, 2 if k == 64 else 16):
        assert check(lambda *arrays: layer(*arrays, 0.5), *hosts, ulps=1) == kernels


@pytest.mark.parametrize(
    ("arch", "dtype", "groups", "last", "kernel"),
    [
        (90, F32, 1, False, "conv_tiled"),
        (90, F32, 2, False, "window_fold"),
        (90, F16, 4, True, "conv_grouped"),
        (90, F16, 16, True, "window_fold"),
        pytest.param(90, F32, 16, False, "window_fold", marks=sweep),
        pytest.param(90, F16, 1, True, "conv_wgmma", marks=sweep),
        pytest.param(90, F16, 1, False, "conv_wgmma", marks=sweep),
        pytest.param(80, F16, 1, True, "conv_mma", marks=sweep),
    ],
)
def test_every_convolution_takes_an_epilogue(backend, arch, dtype, groups, last, kernel):
    x, w, bias = samples((2, 7, 9, 16), (16, 16 // groups, 3, 3), (16,), dtype=dtype)
    x = x.transpose(0, 3, 1, 2) if last else x.transpose(0, 3, 1, 2).copy()

    @rk.fuse
    def block(x, w, bias, scale):
        return rk.nn.relu(rk.nn.conv2d(x, w, bias, padding=1, groups=groups) * scale + x)

    images = rk.asarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2) if last else rk.asarray(x)
    with posing_as(arch):
        found, names = kernels_run(block, images, rk.asarray(w), rk.asarray(bias), 0.25)
    wide = conv2d(x.astype(float), w.astype(float), padding=1, groups=groups) + bias[:, None, None]
    assert_close(found, np.maximum(wide * 0.25 + x, 0), dtype=dtype, ulps=2, scale=32 if dtype == F32 else 8)
    assert names[-1] == kernel


def test_other_kernels_keep_their_scalars_and_options():
    x = rk.asarray(sample((64, 64)))

    def function(x, scale, seed):
        with rk.options(precision="tf32"):
            y = rk.nn.dropout(x * scale, 0.25, seed=3) @ x
        return rk.nn.layer_norm(rk.nn.dropout(y, 0.5, seed=seed), eps=scale)

    assert_close(rk.fuse(function)(x, 0.5, 7), rk.asnumpy(function(x, 0.5, 7)), ulps=0)


@pytest.mark.parametrize(
    "name", ["softmax", "norms of columns", "epilogue", "forces", "a product's transpose"]
)
@pytest.mark.parametrize("layout", ["dense", "offset", "wider"])
def test_any_out(name, layout):
    function, shapes, launches = CASES[name]
    hosts = samples(*shapes)
    expected = function(*(host.astype(float) for host in hosts))
    out = poisoned(expected.size + 1, float if layout == "wider" else F32)
    out = (out[1:] if layout == "offset" else out[:-1]).reshape(expected.shape)
    with posing_as(90):
        found, names = kernels_run(rk.fuse(function), *map(rk.asarray, hosts), out=out)
    assert found is out
    assert_close(out.astype(F32), expected, ulps=16, scale=abs(expected).max())
    assert names == launches or layout != "dense" or "transpose" in name


@pytest.mark.parametrize(
    ("function", "launches"),
    [
        (programs.softmax, 1),
        (lambda x: x + x.T, 2),
        (lambda x: x - x[0], 2),
        (lambda x: x @ x + x, 2),
        (lambda x: x - x.sum(0), 2),
    ],
)
def test_out_may_be_the_input(function, launches):
    host = sample((12, 12))
    x = rk.asarray(host)
    _, names = kernels_run(rk.fuse(function), x, out=x)
    assert_close(x, function(host.astype(float)), ulps=8, scale=8)
    assert len(names) == launches


def test_a_stencil_may_store_into_its_input():
    host = sample((40, 40))
    u = rk.asarray(host)
    rk.fuse(programs.jacobi)(u, out=u[1:-1, 1:-1])
    assert_close(u[1:-1, 1:-1], programs.jacobi(host.astype(float)), ulps=2, scale=1)


def test_results_are_arrays_of_their_own():
    x = rk.ones((12, 12), F32)
    results = rk.fuse(lambda x: (x, (y := x @ x), y, y.T, y[0]))(x)
    for number, result in enumerate(results):
        result.fill(number + 2)
    assert [float(it.ravel()[0]) for it in (x, *results)] == [1, 2, 3, 4, 5, 6]


def test_explain_lists_launches_and_runs_nothing():
    a = rk.empty((16, 16), F32)
    with rk.profile() as profile:
        plan = rk.fuse(lambda a: programs.softmax(a @ a)).explain(a)
    assert (profile.launches, plan.scratch_bytes) == ([], a.nbytes)
    assert [(it.name, it.nbytes // a.nbytes) for it in plan.launches] == [(GEMM, 2), (ROW, 2)]
    assert "test_fusion.py" in plan.launches[0].reason and "use the product" in str(plan)


def test_pairs_allocate_nothing_of_their_size():
    points, centroids = rk.empty((2**16, 64), F32), rk.empty((1000, 64), F32)
    assert rk.fuse(programs.nearest_centroid).explain(points, centroids).scratch_bytes <= 2**23
    assert rk.fuse(programs.forces).explain(points[:, :3], points[:, 3]).scratch_bytes <= 2**23
    masked = rk.fuse(lambda x: np.where(rk.eye(len(x), dtype=bool), 0, 1 / distances(x, x)).sum(1))
    assert masked.explain(points[:, :3]).scratch_bytes <= 2**23 + 2**20


@pytest.mark.parametrize(
    "step",
    [lambda x: x - (x * x).mean(), lambda x: x + x.T, lambda x: np.sin(x)[1:], lambda x: x + x @ x[:8]],
)
def test_tracing_grows_linearly(step, monkeypatch):
    visited, reach = [], Formulas._reach
    monkeypatch.setattr(
        Formulas, "_reach", lambda *given: visited.append(len(reach(*given))) or reach(*given)
    )
    x, counts = rk.empty((8, 8) if step(np.eye(8)).shape == (8, 8) else (999, 8), F32), []
    for times in (140, 420):
        visited.clear()
        rk.fuse(repeated(step, times)).explain(x)
        counts.append(sum(visited))
    assert counts[1] < 4 * counts[0]


# ---- Random programs ----

UNARY = {
    **{"tanh": np.tanh, "abs": abs, "halve": lambda x: x * 0.5, "square": lambda x: x**2, "T": lambda x: x.T},
    **{"flip": np.flip, "widen": lambda x: x[..., None], "flat": lambda x: x.reshape(-1)},
    **{
        "rest": lambda x: x[1:],
        "most": lambda x: x[..., :-1],
        "ones": np.ones_like,
        "wide": lambda x: x.astype(float),
    },
}
BINARY = {
    **{"add": np.add, "subtract": lambda x, y: x - y, "multiply": np.multiply, "maximum": np.maximum},
    **{"matmul": np.matmul, "pairs": lambda x, y: x[:, None] - y},
}
REDUCTIONS = ("sum", "mean", "max", "var")
INPUTS = st.tuples(
    st.sampled_from([(6, 6), (6, 6), (6,), (6, 1), (2, 6, 6), ()]),
    st.sampled_from([F32, F32, np.float64, np.int8]),
)
BACK = st.sampled_from([1, 1, 1, 2, 2, 3, 4, 5])
STEPS = st.one_of(
    st.tuples(st.sampled_from(list(UNARY)), BACK),
    st.tuples(st.sampled_from(list(BINARY)), BACK, BACK),
    st.tuples(st.sampled_from(list(BINARY)[:4]), BACK, BACK),
    st.tuples(
        st.sampled_from(REDUCTIONS), BACK, st.sampled_from([-1, -1, 0, 1, None, (0, -1)]), st.booleans()
    ),
)


def take(step, values):
    name, back, *rest = step
    x = values[-back % len(values)]
    if name in REDUCTIONS:
        return getattr(np, name)(x, rest[0], keepdims=rest[1])
    return UNARY[name](x) if name in UNARY else BINARY[name](x, values[-rest[0] % len(values)])


def build_program(inputs, steps):
    """The inputs, NumPy's values for the steps that it can take, and a function that takes those."""
    hosts = [sample(shape, dtype, seed) for seed, (shape, dtype) in enumerate(inputs)]
    values, kept = list(hosts), []
    for step in steps:
        try:
            with np.errstate(all="raise"), warnings.catch_warnings(action="ignore"):
                value = take(step, values)
        except (ValueError, IndexError, FloatingPointError):
            continue
        if 0 < value.size < 2000 and value.dtype != F16 and abs(value.astype(float)).max() < 100:
            values.append(value)
            kept.append(step)

    def run(*arrays):
        found = list(arrays)
        for step in kept:
            found.append(take(step, found))
        return found

    return hosts, values, run


def check_random_program(inputs, steps, results):
    hosts, values, run = build_program(inputs, steps)
    wide = run(*(host.astype(float) if host.dtype == F32 else host for host in hosts))
    scale = max(abs(np.float64(value)).max() for value in wide)
    found = rk.fuse(lambda *arrays: run(*arrays)[-results:])(*map(rk.asarray, hosts))
    for ours, typed, expected in zip(found, values[-results:], wide[-results:], strict=True):
        assert (ours.dtype, ours.shape) == (typed.dtype, typed.shape)
        np.testing.assert_allclose(rk.asnumpy(ours), expected, rtol=0, atol=1e-6 * len(values) * scale)


PROGRAMS = (
    st.lists(INPUTS, min_size=1, max_size=3),
    st.lists(STEPS, min_size=5, max_size=14),
    st.integers(1, 3),
)


@settings(max_examples=20)
@given(*PROGRAMS)
def test_random_programs(inputs, steps, results):
    check_random_program(inputs, steps, results)


@sweep
@settings(max_examples=15)
@given(*PROGRAMS)
def test_random_programs_in_numba(inputs, steps, results):
    with rk.options(backend="numba"):
        check_random_program(inputs, steps, results)
