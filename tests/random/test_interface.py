"""How draws take their arguments, and how they behave in graphs, traces and on several GPUs."""

import pickle

import numpy as np
import pytest
from support import assert_close, on_the_simulator, refused

import rawkern as rk
from rawkern._api.numpy.random.legacy import Defaults

LOWEST = -(2**63)
# For each law, good parameters and then bad ones.
BAD = {
    "exponential": ([1], [-1]),
    "normal": ([0, 1], [0, -1]),
    "uniform": ([0, 1], [2, 1], [0, np.inf]),
    "gamma": ([1, 1], [-1, 1], [1, -1]),
    "beta": ([1, 1], [0, 1], [1, 0]),
    "triangular": ([0, 1, 2], [0, 3, 2], [1, 0, 2], [1, 1, 1]),
    "noncentral_chisquare": ([1, 1], [0, 1], [1, -1]),
    "poisson": ([1], [-1], [np.nan], [1e19], [np.inf]),
    "binomial": ([5, 0.5], [-1, 0.5], [5, 1.5], [5, np.nan]),
    "negative_binomial": ([5, 0.5], [0, 0.5], [5, 0], [1e18, 0.01], [np.nan, 0.5]),
    "hypergeometric": ([2, 3, 4], [2, 3, 6], [-1, -1, 0], [10**9, 3, 4]),
    "zipf": ([2], [1], [np.nan]),
    "integers": ([0, 5], [5, 5], [0, LOWEST]),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_parameter_raises_on_the_host_and_leaves_a_marker_on_the_device(name):
    draw, (good, *bad) = getattr(rk.random.default_rng(0), name), BAD[name]
    for parameters in bad:
        with pytest.raises((ValueError, OverflowError)):
            getattr(np.random.default_rng(0), name)(*parameters)
        for given in (parameters, [list(it) for it in zip(good, parameters, strict=True)]):
            with refused(ValueError, None):
                draw(*given)
    first, *rest = rk.asnumpy(draw(*(rk.asarray(it) for it in zip(good, *bad, strict=True))))
    if name in ("normal", "uniform"):  # a mirrored law is still a law, and these have always drawn from it
        assert abs(rest[0]) < 9 if name == "normal" else 1 <= rest[0] <= 2
        rest = rest[1:]
    assert abs(first) < 1e9 and all(it == LOWEST or not np.isfinite(it) for it in rest)


def test_nan_gives_nan_where_numpy_takes_it():
    generator = rk.random.default_rng(0)
    assert np.isnan([generator.gamma(np.nan).item(), *generator.beta(1, [np.nan]).tolist()]).all()


def test_bad_vectors_on_the_device_leave_markers():
    generator, p = rk.random.default_rng(0), rk.asarray([[0.5, 0.5, 0], [0.9, 0.9, 0], [-0.5, 1.5, 0]])
    assert generator.multinomial(0, p).tolist() == [[0] * 3, [LOWEST] * 3, [LOWEST] * 3]
    assert generator.multivariate_hypergeometric(rk.asarray([4, -1, 2]), 1).tolist() == [LOWEST] * 3
    assert rk.isnan(generator.dirichlet(p)).all(1).tolist() == [False, False, True]
    assert generator.choice(3, 2, p=p[1]).tolist() == [LOWEST] * 2
    assert generator.choice(3, 3, False, p[0]).tolist() == [LOWEST] * 3
    assert rk.isnan(generator.choice(p[0], 2, p=p[2])).all()
    with pytest.raises(ValueError, match="sum to 1"):  # no bool could stand for an error
        generator.choice([True, False, True], p=p[1])
    with pytest.raises(ValueError, match="do not fit uint8"):
        generator.integers(rk.asarray([5, 300]), dtype=rk.uint8)
    for cov in ([[1.0, 2], [2, 1]], [[1, 0.5], [0, 1]], [[-1e-3, 0], [0, 1]]):
        assert rk.isnan(generator.multivariate_normal([0, 0], rk.asarray(cov))).all()
        with pytest.warns(RuntimeWarning, match="semidefinite") as caught:
            generator.multivariate_normal([0, 0], cov)
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("g.gamma([1, -2])", ValueError, r"gamma needs shape >= 0, and has shape = -2"),
        ("g.gamma(x, size=2)", ValueError, "broadcast"),
        ("g.gamma(1, dtype=int)", TypeError, "floating-point"),
        ("g.gamma(1j)", TypeError, "real numbers"),
        ("g.gamma(np.ones(2))", TypeError, "rk.asarray"),
        ("g.binomial(2.5, 0.5)", TypeError, "whole number"),
        ("g.binomial(x, 0.5)", TypeError, "must hold integers"),
        ("g.binomial([2**63], 0.5)", OverflowError, "int64"),
        ("g.random(2, out=x)", ValueError, "shape of out"),
        ("g.random(dtype=rk.float32, out=x)", TypeError, "must be float32"),
        ("g.choice(0)", ValueError, "nothing to choose"),
        ("g.choice(3, 4, False)", ValueError, "4 of 3"),
        ("g.choice(2, p=x)", ValueError, r"shape \(2,\)"),
        ("g.choice(2, p=[0.5, 0.6])", ValueError, "sum to 1"),
        ("g.choice(2, 2, False, [1, 0])", ValueError, "at least 2"),
        ("g.shuffle(np.ones(2))", TypeError, "device array"),
        ("g.shuffle(rk.broadcast_to(x, (2, 3)))", ValueError, "read-only"),
        ("g.permutation(x, 1)", np.exceptions.AxisError, "axis 1"),
        ("g.multinomial(3, [0.7, 0.7, 0])", ValueError, "at most 1"),
        ("g.multivariate_hypergeometric([1, 2], 4)", ValueError, "nsample"),
        ("g.multivariate_normal([0], [[-1]], check_valid='raise')", ValueError, "semidefinite"),
        ("rk.random.set_state(np.random.get_state())", TypeError, "get_state"),
    ],
)
def test_bad_calls_are_refused(source, error, message):
    names = {"g": rk.random.default_rng(0), "x": rk.empty(3), "np": np, "rk": rk}
    with refused(error, message):
        eval(source, names)


@pytest.mark.parametrize(
    "source",
    [
        *("g.poisson()", "g.poisson([], (2, 0))", "g.binomial(1e3, [[0.5], [0.1]], (2, 3))"),
        *("g.standard_gamma(2, dtype=np.float32, out=xp.empty((2, 3), np.float32))", "g.dirichlet([], 2)"),
        *("g.choice(x, (5, 2), axis=1)", "g.choice(x)", "g.choice(0, 0)", "g.choice(range(5), (), False)"),
        *("g.permutation(0)", "g.permutation([[1, 2]])", "g.permuted(x[:0], axis=1)", "g.permuted(x)"),
        *("g.multinomial(3, [0.5, 0.5], (2, 0))", "g.multivariate_normal([0, 0], [[1, 0], [0, 1]], (3, 1))"),
        *("r.rand()", "r.randn(2, 3)", "r.randint(1e3, size=2)", "r.randint([1, 2], 9)", "r.sample((2,))"),
    ],
)
def test_shapes_and_dtypes_are_numpys(source):
    ours, theirs = (
        xp.asarray(
            eval(
                source,
                {"g": xp.random.default_rng(0), "r": xp.random, "x": xp.ones((2, 3)), "xp": xp, "np": np},
            )
        )
        for xp in (rk, np)
    )
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


def test_a_narrow_dtype_rounds_the_same_values():
    wide, narrow = (rk.random.default_rng(1).gamma(2, 1, 50, it) for it in (rk.float64, rk.bfloat16))
    assert_close(narrow, rk.asnumpy(wide), dtype=rk.bfloat16)


def test_shuffles_move_whole_slices_in_place():
    order, host = rk.random.default_rng(2).permutation(20).tolist(), np.arange(120).reshape(3, 40)
    assert order != sorted(order) == list(range(20))
    x, names = rk.asarray(host), list(range(20))
    rk.random.default_rng(2).shuffle(x[:, ::2], 1)
    rk.random.default_rng(2).shuffle(names)
    host[:, ::2] = host[:, ::2][:, order]
    assert (x.tolist(), names) == (host.tolist(), order)
    assert rk.random.default_rng(2).permuted(x, axis=1, out=x) is x
    assert x.tolist() != host.tolist() and rk.sort(x).tolist() == np.sort(host).tolist()


def test_the_module_and_random_state_have_the_stream_of_a_generator():
    generator, state = rk.random.default_rng(3), rk.random.RandomState(3)
    expected = [
        generator.random((2, 3)),
        generator.normal(size=2),
        generator.integers(1, 7, 9),
        generator.zipf(2),
    ]
    rk.random.seed(3)
    for it in (rk.random, state):
        found = [it.rand(2, 3), it.randn(2), it.random_integers(6, size=9), it.zipf(2)]
        assert [x.tolist() for x in found] == [x.tolist() for x in expected]
        saved, first = it.get_state(), it.bytes(11)
        it.set_state(saved)
        assert len(first) == 11 and it.bytes(11) == first != it.bytes(11)
    assert pickle.loads(pickle.dumps(rk.random.rand)) == rk.random.rand
    assert pickle.loads(pickle.dumps(state)).rand().item() == state.rand().item()
    assert len({it.random().item() for it in (*generator.spawn(2), *generator.spawn(1), generator)}) == 4


def test_the_module_has_the_functions_that_numpy_and_cupy_share():
    shared = set(np.random.__all__) & set(dir(pytest.importorskip("cupy").random))
    assert shared - set(rk.random.__all__) == {"BitGenerator"}


def test_a_graph_makes_the_draws_of_plain_calls():
    def step(g, x):
        g.shuffle(x)
        return [
            *(x.copy(), g.poisson([2, 40]), g.negative_binomial(3, 0.1, 4), g.integers([5, 900])),
            *(g.choice([4, 5, 6], 9, p=[0.2, 0.3, 0.5]), g.choice(10**9, 3, False), g.dirichlet([1, 2])),
            *(g.multinomial(99, [0.5, 0.5]), g.multivariate_normal([0, 0], [[1, 0], [0, 1]])),
        ]

    plain = rk.random.default_rng(4), rk.arange(9)
    graph = rk.capture(step, rk.random.default_rng(4), rk.arange(9))
    for _ in range(2):
        assert [it.tolist() for it in graph()] == [it.tolist() for it in step(*plain)]


def test_a_default_generator_that_starts_inside_a_capture_does_not_restart_with_the_graph():
    defaults = Defaults()
    graph = rk.capture(defaults.rand)
    assert len({defaults.rand().item(), graph().item(), graph().item()}) == 3
    defaults.seed(5)
    assert graph().item() == rk.random.default_rng(5).random().item()
    with pytest.raises(RuntimeError, match="call it outside"):
        rk.capture(defaults.seed, 5)


def test_no_traced_function_keeps_a_draw():
    x, rand, fresh = rk.empty(3), rk.random.rand, Defaults()
    for function in (
        lambda x: x + rk.random.randn(3),
        lambda x: x + float(rand()),
        lambda x: x + rk.random.bytes(1)[0],
        lambda x: rk.random.seed(0) or x,
        lambda x: x + fresh.choice(3),
    ):
        with refused(rk.TraceError, "random draw"):
            rk.vectorize(function)(x)
    assert 0 <= fresh.rand().item() < 1
    fused, x = rk.fuse(lambda x: x + rk.random.randn(3)), rk.zeros(3)
    assert fused(x).tolist() != fused(x).tolist()


@on_the_simulator
def test_each_gpu_has_a_default_generator():
    with rk.sim.configure(devices=2):
        defaults, other, runs = Defaults(), rk.Device(1), []
        for _ in range(2):
            defaults.seed(6)
            here, there = (defaults.permutation(rk.arange(30, device=it)) for it in (rk.Device(0), other))
            runs.append((here.tolist(), there.tolist()))
        assert runs[0] == runs[1] and runs[0][0] != runs[0][1] and there.device == other
        with rk.sim.use_device(1):
            defaults.seed(6)
            generator = rk.random.default_rng(0)
        defaults.seed(7)
        assert defaults.permutation(rk.arange(30, device=other)).tolist() == here.tolist()
        drawn = generator.poisson([1, 2]), generator.choice([1, 2]), generator.multinomial(2, [0.5, 0.5])
        assert {it.device for it in (*drawn, generator.normal([0, 1]), generator.spawn(1)[0].random())} == {
            other
        }
        with refused(ValueError, "different GPUs"):
            generator.shuffle(here)
