"""`grad` and its kin: trees, stores and loops, nesting, and what has no gradient."""

import dataclasses
import pickle
import types
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from differences import assert_gradient
from support import H100, assert_close, kernels_run, sample

import rawkern as rk
from rawkern._compare.harness import dry_run

X, Y = sample(6, float), sample(6, float, 1)


def overlapping(x, y):
    x[1:] = x[:-1] * y[1:]
    before = x[::2]
    x *= y
    x[0] = 3
    return x, np.sin(before)


def into_empty(x, y):
    table = np.empty_like(x, shape=(3, 6))
    rows = table[1:]
    table[0] = x
    np.multiply(table[0], y, out=rows[0])
    table[2] = np.exp(rows[0])
    table[:, 1] **= 2
    return rows


def by_indices(x, y):
    kept = np.tanh(x)
    x[[1, 3, 4]] = y[:3] * x[0]
    np.add.at(x, rk.asarray([0, 0, 5]), y[3:] ** 2)
    x[y > 0] = x[y > 0] ** 2
    kept[y < 0], kept[[2]] = 0.5, 7
    return x * kept


def recurrence(x, y):
    for i in range(1, len(x)):
        x[i] += np.sin(x[i - 1]) * y[i]
    while (x * x).sum() > 1:
        x, y = x * 0.5, y[::-1]
    return x * y


def wave(x, y):
    before, now = np.zeros_like(x), x
    for _ in range(5):
        before[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.1 * y[1:-1] ** 2 * np.diff(now, 2)
        before, now = now, before
    return now


def with_draws(x, y):
    generator = rk.random.default_rng(0)
    return rk.checkpoint(lambda: np.sin(x * generator.random(6) + y))(), x * generator.random(6)


PROGRAMS = [overlapping, into_empty, by_indices, recurrence, wave]


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    "transform",
    [lambda it: it, rk.checkpoint, pytest.param(rk.fuse, marks=pytest.mark.sweep)],
    ids=["", "checkpoint", "fuse"],
)
@pytest.mark.parametrize("program", PROGRAMS)
def test_through_stores_and_loops(program, transform, order):
    assert_gradient(transform(program), X, Y, order=order)


def test_of_several_values_for_one_place_the_stored_one_has_the_gradient():
    def stored(values):
        x = rk.zeros(2)
        x[rk.ones(6, int)] = values
        return x.sum()

    value, found = rk.value_and_grad(stored)(rk.asarray(X))
    np.testing.assert_array_equal(rk.asnumpy(found), float(value) == X)


def test_a_store_by_indices_into_booleans_is_a_constant():
    def loss(x):
        flags = rk.zeros(2, bool)
        flags[[1]] = x[:1]
        return (flags * x).sum()

    assert rk.grad(loss)(rk.ones(2)).tolist() == [0, 1]


def test_a_checkpoint_draws_the_same_again():
    assert_gradient(with_draws, X, Y)


def test_a_long_loop_runs_in_pieces():
    @rk.fuse
    def decay(x, rate):
        for _ in range(300):
            x[1:] *= rate
        return x.sum()

    by_x, by_rate = rk.grad(decay, (0, 1))(rk.ones(3), 0.99)
    assert_close(by_x, [1, 0.99**300, 0.99**300], ulps=300)
    assert_close(by_rate, 600 * 0.99**299, ulps=300)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_checkpoint_trades_time_for_memory(in_place):
    def steps(x, w):
        for _ in range(8):
            if in_place:
                x[1:] = np.tanh(x[1:] @ w)
            else:
                x = np.tanh(x @ w)
        return x

    def peak(transform):
        def loss(x, w):
            for _ in range(8):
                x = transform(steps)(x, w)
            return x.sum()

        with dry_run.staged(H100) as stage:
            held, allocate = [], stage.allocate

            def watched(nbytes):
                held.append(nbytes + sum(size for it, size in stage.allocations if it()))
                return allocate(nbytes)

            stage.allocate = watched
            with rk.Stream():
                rk.grad(loss, 1)(rk.empty((2**14, 64)), rk.empty((64, 64)))
        return max(held) / 2**23

    assert peak(rk.checkpoint) < peak(lambda it: it) / 2


@dataclasses.dataclass
class Layer:
    w: rk.Array
    b: rk.Array | None


def test_trees_aux_and_numbers():
    def loss(scale, params, *, shift):
        total = (params["layers"][0].w * scale + shift).sum()
        return total, {"twice": 2 * total, "name": "loss"}

    params = {"layers": [Layer(rk.ones(2, rk.float32), None)], "unused": rk.ones((1, 2))}
    (value, aux), (by_scale, found) = rk.value_and_grad(loss, (0, -1), has_aux=True)(3.0, params, shift=1)
    assert (float(value), float(aux["twice"]), aux["name"], float(by_scale)) == (8, 16, "loss", 2)
    assert (found["layers"][0].w.tolist(), found["layers"][0].b, found["unused"].tolist()) == (
        [3, 3],
        None,
        [[0, 0]],
    )
    assert found["layers"][0].w.dtype == rk.float32


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_gradient_has_its_arguments_memory_order(order):
    x, w = rk.asarray(sample((5, 3), float)), rk.asarray(sample((2, 3), float).copy(order))
    found, launched = kernels_run(rk.grad(lambda w: np.sin(x @ w.T).sum()), w)
    assert found.strides == w.strides and launched[-1].startswith("gemm")
    assert rk.grad(lambda w: (w.reshape(6) ** 2).sum())(w).strides == w.strides
    assert_close(found, np.cos(rk.asnumpy(x @ w.T)).T @ rk.asnumpy(x), ulps=8, scale=1)


def test_nested_gradients_keep_their_variables_apart():
    assert float(rk.grad(lambda x: x * rk.grad(lambda y: x + y)(1.0))(1.0)) == 1
    assert_close(rk.grad(rk.grad(rk.grad(rk.sin)))(0.5), -np.cos(0.5))
    assert float(rk.grad(rk.grad(lambda x: x * x * rk.stop_gradient(x)))(3.0)) == 6


def test_a_closed_gradient_is_one_program_and_follows_its_globals():
    weights = {"w": rk.asarray(Y)}
    gradient, x = rk.grad(lambda x, n: (np.tanh(x * weights["w"]) * n).sum()), rk.asarray(X)
    for n, w in ((1, Y), (2.5, 2 * Y)):
        weights["w"] = rk.asarray(w)
        found, launched = kernels_run(gradient, x, n)
        assert_close(found, n * w / np.cosh(X * w) ** 2, ulps=64)
        assert len(launched) == 1
    assert not rk.grad(rk.sum).explain(x).python_reason


def test_a_step_is_a_graph():
    w = rk.asarray(X)
    step = rk.fuse(lambda w: w.__isub__(0.25 * rk.grad(lambda it: (it * it).sum())(w)))
    graph = rk.capture(step, w)
    graph(), graph()
    assert_close(w, X / 4)


def test_vjp_pulls_back_again_and_again_whatever_has_changed():
    x, y = rk.asarray(X), rk.asarray(Y)
    value, pull_back, aux = rk.vjp(lambda x: ({"e": np.exp(x) * y, "n": x > 0}, 1), x, has_aux=True)
    x[:], y[:], value["e"][:] = 0, 0, 0
    for g in (X, Y):
        (found,) = pull_back({"e": rk.asarray(g), "n": None})
        assert_close(found, g * np.exp(X) * Y, ulps=4)
    with pytest.raises(ValueError, match="does not fit a result"):
        pull_back({"e": rk.ones(5), "n": None})
    assert aux == 1
    assert_gradient(lambda x, g: rk.vjp(np.sin, x)[1](g * x), X, Y)


def test_a_second_pull_back_finds_nothing_of_the_first():
    def filled(x):
        cells = rk.zeros(2)
        cells[0] = x
        early = cells.sum()
        cells[1] = x
        return early + cells[1]

    pull_back = rk.vjp(filled, 1.0)[1]
    assert [float(pull_back(1.0)[0]) for _ in range(2)] == [2, 2]


def test_a_pull_back_that_fails_leaves_nothing_for_the_next():
    def backward(_, g):
        if (g < 0).any():
            raise KeyError
        return (g,)

    picky = rk.custom_vjp(lambda x: x)
    picky.defvjp(lambda x: (x, None), backward)
    pull_back = rk.vjp(lambda x: picky(x) + x, 1.0)[1]
    with pytest.raises(KeyError):
        pull_back(-1.0)
    assert float(pull_back(1.0)[0]) == 2


def test_a_number_is_pulled_back_on_the_gpu_of_the_forward_pass(two_devices):
    with rk.sim.use_device(1):
        x = rk.ones(2)
    assert rk.vjp(rk.sum, x)[1](1.0)[0].device == x.device


def test_a_value_that_escapes_from_vjp_may_be_changed():
    escaped = []
    pull_back = rk.vjp(lambda x: escaped.append(2 * x) or escaped[0] * x, 1.0)[1]
    escaped[0][...] = 7
    assert float(pull_back(1.0)[0]) == 4


def test_an_in_place_operator_changes_a_0d_argument_and_rebinds_a_number():
    def loss(x):
        before = x
        x += 1
        return before * before

    assert [float(rk.grad(loss)(it)) for it in (rk.ones(()), 1.0)] == [4, 2]


def test_a_gradient_inside_a_fused_function_may_be_stored_in():
    assert rk.fuse(lambda x: rk.grad(rk.sum)(x).__imul__(2))(rk.ones(2)).tolist() == [2, 2]


def test_a_checkpoint_replays_a_store_in_the_last_view_of_an_array():
    def loss(x):
        y = (x * 2).reshape(2, 3)[::-1]
        y[...] = x.reshape(2, 3)
        return (y.reshape(-1) ** 2).sum()

    assert_close(rk.grad(rk.checkpoint(loss))(rk.asarray(X)), 2 * X)


def test_an_array_from_outside_may_be_changed_or_stored_in():
    state, scratch = rk.asarray(Y), rk.zeros(6)

    def loss(x):
        product = x * state
        state[:] = 0
        scratch[1:] = product[1:]
        return (scratch**2).sum()

    assert_close(rk.grad(loss)(rk.asarray(X)), 2 * X * Y**2 * (np.arange(6) > 0), ulps=4)
    assert_close(scratch[1:], (X * Y)[1:])
    with pytest.raises(rk.TraceError, match="shows the same memory"):
        rk.grad(lambda x, a, b: (a.__setitem__(..., x), b.sum())[1])(rk.ones(6), scratch, scratch[:3])


def test_a_constant_may_be_changed_through_a_view_as_integers():
    def loss(x, scale, bits):
        product = x * scale
        bits[:] = 0
        return product.sum()

    scale = rk.asarray(Y)
    assert_close(rk.grad(loss)(rk.asarray(X), scale, scale.view(rk.int64)), Y)


SOURCE = 'extern "C" __global__ void cube(const double* x, double* y) { y[0] = x[0] * x[0] * x[0]; }'


def cube(x):
    y = rk.empty_like(x)
    rk.kernel(SOURCE, "cube")[1, 1](x, y)
    return y


def test_a_kernel_needs_a_custom_vjp():
    with pytest.raises(rk.TraceError, match=r"test_transforms.py:\d+: a kernel of your own has no gradient"):
        rk.grad(cube)(2.0)
    own = rk.custom_vjp(lambda scale, x, unused: scale * cube(x), nondiff_argnums=(0,))
    with pytest.raises(TypeError, match="defvjp"):
        rk.grad(own, 1)(2, 2.0, 1.0)
    own.defvjp(
        lambda scale, x, _: (own(scale, x, _), {"x": x}),
        lambda scale, kept, g: (3 * scale * kept["x"] ** 2 * g, None),
    )
    for function in (own, rk.checkpoint(own)):
        assert float(rk.grad(lambda x, f=function: f(2, x + 0, unused=x) * x)(2.0)) == 64
    assert float(rk.grad(rk.grad(lambda x: own(2, x, 0.0)))(2.0)) == 24


def test_the_arrays_of_a_custom_backward_pass_are_its_own():
    scratch, weights = rk.empty(2), rk.ones(2)

    def backward(kept, g):
        assert g.flags.c_contiguous  # as a kernel may need
        g *= kept
        kept[:], scratch[:] = 0, g
        return (scratch,)

    scaled = rk.custom_vjp(lambda x: x * weights)
    scaled.defvjp(lambda x: (x * weights, weights), backward)
    found = rk.grad(lambda x: (x * weights + scaled(2 * x) + 3 * scaled(x)).sum())(rk.ones(2))
    assert found.tolist() == [6, 6]


@pytest.mark.parametrize(
    ("boxed", "opened"),
    [
        (lambda x: types.SimpleNamespace(x=[x]), lambda box: box.x[0]),
        (lambda x: defaultdict(list, x=x), lambda box: box["x"]),
    ],
)
def test_an_array_in_a_container_that_is_no_tree_is_not_passed_over(boxed, opened):
    boxing, opening = rk.custom_vjp(boxed), rk.custom_vjp(opened)
    boxing.defvjp(lambda x: (boxed(x), None), lambda _, g: (opened(g),))
    opening.defvjp(lambda box: (opened(box), None), lambda _, g: (boxed(-g),))
    for call, match in (
        (lambda x: rk.vjp(lambda x: boxed(2 * x), x), "result holds an array inside"),
        (rk.grad(lambda x: opened(rk.stop_gradient(boxed(x))) * x), "stop_gradient holds an array inside"),
        (rk.grad(lambda x: opened(boxing(x))), "custom_vjp holds an array inside"),
        (rk.grad(lambda x: opening(boxed(x))), "none of its arguments"),
    ):
        with pytest.raises(TypeError, match=match):
            call(3.0)
    constant = boxed(rk.asarray(2.0))
    assert float(rk.grad(lambda x: opening(rk.stop_gradient(constant)) * x)(3.0)) == 2


def test_a_custom_vjp_that_would_lose_a_gradient_is_refused():
    def with_passes(forward, backward=lambda _, g: (g,)):
        function = rk.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (forward(x), None), backward)
        return function

    for loss, error, match in (
        (lambda x: with_passes(lambda it: it * x)(x), rk.TraceError, "none of its arguments"),
        (lambda x: with_passes(lambda it: it.__setitem__(..., 1) or it)(x), rk.TraceError, "cannot store"),
        (with_passes(abs, lambda _, g: (g[None],)), ValueError, r"shape \(1,\)"),
        (with_passes(abs, lambda _, g: g), ValueError, "what bwd returns"),
    ):
        with pytest.raises(error, match=match):
            rk.grad(loss)(2.0)


@pytest.mark.parametrize(
    ("loss", "error", "match"),
    [
        (lambda x: x, TypeError, r"one real floating-point number, not float64 of shape \(6,\)"),
        (lambda x: x.argmax(), TypeError, "not int64"),
        (lambda x: (x[0], x[1]), TypeError, "not tuple"),
        (lambda x: x[0] * 1j, TypeError, "not complex128"),
        (
            lambda x: x[0] * float(x[1]),
            rk.TraceError,
            r"test_transforms.py:\d+: a value that is read on the host",
        ),
        (lambda x: rk.asarray(x.tolist()).sum(), rk.TraceError, "read on the host"),
        (lambda x: x.view(rk.int64).view(float).sum(), rk.TraceError, "a view of float64 as int64"),
        (lambda x: np.sin(x, out=rk.zeros(6, int).view(float)).sum(), rk.TraceError, "a view of int64 as"),
        (lambda x: rk.optim.SGD(rk.zeros(6), lr=1).step(x), rk.TraceError, "an optimizer's step"),
        (lambda x: rk.lib.stride_tricks.as_strided(x).sum(), rk.TraceError, "as_strided"),
        (lambda x: np.from_dlpack(x, device="cpu").sum(), rk.TraceError, "gradient"),
        (lambda x: setattr(x, "shape", (2, 3)) or x.sum(), rk.TraceError, "shape was set"),
        (lambda x: rk.special.gammainc(x, 1).sum(), rk.TraceError, "argument 1 of gammainc"),
        (lambda x: rk.random.default_rng(0).gamma(abs(x)).sum(), rk.TraceError, "has no gradient"),
        (lambda x: rk.linalg.svd(x.reshape(2, 3)).S.sum(), rk.TraceError, "full_matrices=False"),
    ],
)
def test_what_has_no_gradient_raises(loss, error, match):
    with pytest.raises(error, match=match):
        rk.grad(loss)(rk.asarray(X))


def test_arguments_that_have_no_gradient_raise():
    with pytest.raises(TypeError, match="one is of int64"):
        rk.grad(lambda x: x * 1.0)(3)
    with pytest.raises(TypeError, match="has 1 positional"):
        rk.grad(abs, 1)(3.0)
    with pytest.raises(TypeError, match="must return a pair"):
        rk.grad(abs, has_aux=True)(3.0)


def test_printing_and_a_stopped_value_may_be_read(capsys):
    assert float(rk.grad(lambda x: print(x) or x * float(rk.stop_gradient(x)))(3.0)) == 3
    assert "3." in capsys.readouterr().out


def test_a_gradient_pickles_by_public_names():
    pickled = pickle.dumps(rk.value_and_grad(rk.checkpoint(np.multiply), 1))
    assert b"rawkern._" not in pickled
    assert [float(it) for it in pickle.loads(pickled)(3.0, 2.0)] == [6, 3]


@pytest.mark.parametrize("work", [lambda y: y * 2, lambda y: y[1:].sum(), rk.asnumpy, lambda y: y.fill(0)])
@pytest.mark.parametrize("is_outside", [False, True])
def test_another_thread_cannot_use_a_differentiated_value_that_has_memory(work, is_outside):
    outside, escaped = rk.zeros(3), []

    def loss(x, handed=lambda y: y):
        y = x * 3
        if is_outside:
            outside[...], y = y, outside
        escaped.append(given := handed(y))
        assert bool(y[0] > 0)  # the host waits, and every value gets its memory
        with ThreadPoolExecutor() as pool:
            pool.submit(work, given).result()
        return y.sum()

    with pytest.raises(rk.TraceError, match="on another thread"):
        rk.grad(loss)(rk.ones(3))
    assert rk.grad(loss)(rk.ones(3), rk.stop_gradient).tolist() == [3, 3, 3]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(escaped[0].tolist).result() == [3, 3, 3]


def test_a_view_that_another_thread_took_is_no_constant():
    def loss(x):
        assert bool(x[0] > 0)
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: x[1:]).result().sum()

    with pytest.raises(rk.TraceError, match="on another thread"):
        rk.grad(loss)(rk.ones(3))
