"""rk.optim, against float64 NumPy."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from support import assert_close, kernels_run, on_the_simulator, refused, sample

import rawkern as rk
from rawkern._compare.references import optim as reference
from rawkern._compare.workloads.optim import gpt2_shapes

AdamW, SGD = rk.optim.AdamW, rk.optim.SGD
REFERENCES = {AdamW: reference.adamw, SGD: reference.sgd}
SHAPES = [(3, 5), (), (0, 2), (4100,), (2, 3, 4), (1,), (17001,)]
ADAMW = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2, "clip_norm": 1.0}
METHODS = {
    "adamw": (AdamW, ADAMW),
    "adam": (AdamW, {}),
    "sgd": (SGD, {"lr": 0.1, "weight_decay": 0.2, "clip_norm": 1e4}),
    "momentum": (SGD, {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
    "nesterov": (SGD, {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.2, "clip_norm": 2.0}),
}


def drawn(shapes=SHAPES, dtypes=(rk.float32,), steps=3):
    """Parameters, and then the gradients of each step."""
    seeds = itertools.count()
    layouts = list(zip(shapes, itertools.cycle(dtypes)))
    return [[sample(*it, next(seeds)) for it in layouts] for _ in range(1 + steps)]


def uploaded(hosts):
    return [rk.asarray(it) for it in hosts]


def check(params, hosts, method=AdamW, settings=ADAMW, masters=()):
    start, *steps = ([it.astype(float) for it in each] for each in hosts)
    expected = REFERENCES[method](start, steps, **settings)
    for x, master, wanted in itertools.zip_longest(params, masters, expected):
        assert_close(x, wanted, ulps=1 if x.itemsize == 2 else 8, scale=1)
        if master is not None:
            assert_close(master, wanted, dtype=rk.float32, ulps=8, scale=1)


def compare(hosts, method=AdamW, settings=ADAMW, place=uploaded, place_grads=uploaded):
    params = place(hosts[0])
    optimizer = method(params, **settings)
    for grads in hosts[1:]:
        given = place_grads(grads)
        norm, kernels = kernels_run(optimizer.step, given)
    assert all(np.array_equal(rk.asnumpy(x), host) for x, host in zip(given, grads, strict=True))
    check(params, hosts, method, settings, optimizer.state["master"])
    if "clip_norm" in settings:
        assert_close(norm, np.sqrt(sum((it.astype(float) ** 2).sum() for it in grads)), ulps=8)
    else:
        assert norm is None
    return kernels


@pytest.mark.parametrize("name", METHODS)
def test_each_method(backend, name):
    compare(drawn(), *METHODS[name])


@pytest.mark.parametrize("dtypes", [(rk.bfloat16,), (rk.float64,), (rk.float16, rk.float32)], ids=str)
def test_dtypes(backend, dtypes):
    compare(drawn(dtypes=dtypes))


@pytest.mark.sweep
def test_float64_beside_halves_and_gradients_of_other_dtypes(backend):
    hosts = drawn(dtypes=(rk.bfloat16, rk.float64, rk.float32))
    compare([hosts[0], *drawn(dtypes=(rk.float32, rk.float16))[1:]])


def test_halves_take_float32_gradients_whole():
    compare([drawn(dtypes=(rk.bfloat16,))[0], *drawn()[1:]])


@pytest.mark.parametrize(("count", "tables"), [(148, 1), (165, 2)])
def test_there_are_few_launches_for_many_arrays(backend, count, tables):
    shapes = gpt2_shapes(3, 50, 8) + [(2,)] * (count - 148)
    kernels = compare(drawn(shapes, (rk.bfloat16,), 2))
    assert kernels.count("update_many") == kernels.count("squares_many") == tables
    assert len(kernels) <= 2 * tables + 2


def transposed(hosts):
    return [rk.asarray(it.T.copy()).T for it in hosts]


def unaligned(hosts):
    return [rk.asarray(np.append(np.float32(np.nan), it))[1:].reshape(it.shape) for it in hosts]


def backwards_with_gaps(hosts):
    return [rk.flip(rk.asarray(np.stack([np.flip(it)] * 2, -1))[..., 1]) for it in hosts]


@pytest.mark.parametrize(
    ("place", "place_grads", "copies"),
    [
        (transposed, transposed, 0),
        (unaligned, unaligned, 0),
        (transposed, uploaded, 1),
        (uploaded, backwards_with_gaps, 2),
        (backwards_with_gaps, uploaded, 4),
    ],
)
def test_layouts(place, place_grads, copies):
    kernels = compare(drawn([(3, 5), (9,)]), place=place, place_grads=place_grads)
    assert sum(name.startswith("map") for name in kernels) <= 1 + copies


def test_nothing_is_stored_beyond_a_parameter():
    whole = rk.zeros(16, rk.float32)
    SGD([whole[:5], whole[6:15]], lr=1.0).step([rk.broadcast_to(rk.ones((), rk.float32), n) for n in (5, 9)])
    assert whole.tolist() == [-1] * 5 + [0] + [-1] * 9 + [0]


def test_a_gradient_may_be_another_parameter():
    a, b = hosts = drawn([(9000,)] * 2)[0]
    params = uploaded(hosts)
    AdamW(params, **ADAMW).step(params[::-1])
    check(params, [hosts, [b, a]])


def test_trees_match_by_key_and_none_is_left_alone():
    params = {"a": rk.ones(2, rk.float32), "frozen": None, "b": (rk.ones(1, rk.float32),)}
    SGD(params, lr=0.5).step({"b": [rk.full(1, 4, rk.float32)], "frozen": [rk.ones(7)], "a": params["a"]})
    assert (params["a"].tolist(), params["b"][0].tolist()) == ([0.5, 0.5], [-1])


def test_empty_arrays_alone_have_a_norm_of_zero():
    empty = rk.empty((0, 3), rk.float32)
    assert float(AdamW(empty, clip_norm=1).step(empty)) == 0


@pytest.mark.parametrize("dtype", [rk.float32, rk.bfloat16])
@pytest.mark.parametrize("size", [2.0**100, 2.0**-100])
def test_a_norm_whose_square_is_past_float32(backend, dtype, size):
    x, grad = rk.zeros(2, rk.float32), np.array([3, -4]) * size
    norm = SGD(x, lr=1.0, clip_norm=1.0).step(rk.asarray(grad.astype(dtype)))
    assert (norm.dtype, float(norm)) == (rk.float32, 5 * size)
    np.testing.assert_allclose(rk.asnumpy(x), -grad / max(5 * size, 1), rtol=1e-6)


def test_infinite_weights_stay_and_a_nan_spreads_only_by_clipping():
    for clip_norm, expected in ((None, [-np.inf, np.nan, 0]), (1.0, [np.nan] * 3)):
        x = rk.asarray([-np.inf, 1, 1], rk.float32)
        SGD(x, lr=1.0, clip_norm=clip_norm).step(rk.asarray([0, np.nan, 1], rk.float32))
        assert_close(x, expected)


def test_masters_keep_small_steps_and_yield_to_a_store():
    x, grad = rk.ones(2, rk.bfloat16), rk.ones(2, rk.bfloat16)
    optimizer = SGD(x, lr=2**-11)
    for turn in range(16):
        if turn == 8:
            x[1] = 0.5
        optimizer.step(grad)
    assert x.tolist() == [1 - 2**-7, 0.5 - 2**-8]


def test_a_graph_counts_its_steps_and_sees_a_new_rate():
    hosts = drawn()
    params, grads = uploaded(hosts[0]), uploaded(hosts[1])
    optimizer = AdamW(params, **ADAMW | {"lr": 7.0})
    graph = rk.capture(optimizer.step, grads)
    optimizer.lr = ADAMW["lr"]
    for each in hosts[1:]:
        rk.tree.map(rk.copyto, grads, each)
        graph()
    check(params, hosts)
    assert int(optimizer.state["step"]) == 3 and optimizer.lr == ADAMW["lr"]


@pytest.mark.parametrize("first", [float, rk.asarray])
def test_a_graph_sees_each_rate_that_is_assigned(first):
    x = rk.zeros(1)
    optimizer = SGD(x, lr=first(1.0))
    graph = rk.capture(optimizer.step, rk.ones(1))
    graph()
    for rate in (10.0, rk.asarray(100.0), rk.asarray(1000.0)):
        optimizer.lr = rate
        graph()
    assert x.tolist() == [-1111]


def test_a_rate_on_the_device_is_read_at_each_step():
    x, rate = rk.zeros(1, rk.float32), rk.ones((), rk.float32)
    optimizer = SGD(x, lr=rate)
    for _ in range(2):
        optimizer.step(rk.ones(1, rk.float32))
        rate *= 0.5
    assert x.tolist() == [-1.5]


@pytest.mark.parametrize("way", ["calls", "loop", "graph"])
def test_inside_a_fused_function(way):
    x = rk.asarray([4.0, 8.0], rk.float32)
    optimizer = SGD(x, lr=0.25)

    @rk.fuse(strict=True)
    def descend(x, turns):
        before = x * 2
        for _ in range(turns):
            optimizer.step(x * 2)
        return before - x

    descend.explain(x, 1)
    assert x.tolist() == [4, 8] and int(optimizer.state["step"]) == 0
    run = {
        "calls": lambda: descend(x, 1),
        "loop": lambda: descend(x, 12),
        "graph": rk.capture(descend, x, 1),
    }[way]
    results = [run().tolist() for _ in range(1 if way == "loop" else 12)]
    assert x.tolist() == [2**-10, 2**-9] and int(optimizer.state["step"]) == 12
    assert results[0][0] == (8 - 2**-10 if way == "loop" else 6)


def test_a_step_cannot_be_differentiated():
    optimizer = SGD(rk.ones(2))
    with pytest.raises(rk.TraceError, match="has no gradient"):
        rk.grad(lambda x: optimizer.step(x) or x.sum())(rk.ones(2))


def test_each_step_may_have_its_own_stream():
    hosts, streams = drawn(), [rk.Stream() for _ in range(3)]
    params = uploaded(hosts[0])
    optimizer = AdamW(params, **ADAMW)
    for stream, grads in zip(streams, [uploaded(it) for it in hosts[1:]], strict=True):
        with stream:
            optimizer.step(grads)
    check(params, hosts)


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
def test_it_runs_on_the_gpu_of_the_parameters():
    compare(
        drawn(),
        place=(other := lambda hosts: [rk.asarray(it, device=rk.Device(1)) for it in hosts]),
        place_grads=other,
    )
    here, (there,) = rk.ones(2), other([np.ones(2)])
    optimizer = SGD(there)
    for wrong in (lambda: SGD([here, there]), lambda: optimizer.step(here), lambda: SGD(there, lr=here[0])):
        with refused(ValueError, "different GPUs"):
            wrong()


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_restored_state_goes_on_bit_for_bit(tmp_path, is_saved):
    start, *steps = ({"w": w.T, "rest": rest} for w, *rest in map(uploaded, drawn(dtypes=(rk.bfloat16,))))
    first = AdamW(start, **ADAMW)
    first.step(steps[0])
    again = rk.tree.map(rk.copy, start)
    second = AdamW(again, **ADAMW)
    rk.save_safetensors(tmp_path / "state", first.state)
    second.state = rk.load_safetensors(tmp_path / "state") if is_saved else first.state
    for optimizer, grads in itertools.product((first, second), steps[1:]):
        optimizer.step(grads)
    rk.tree.map(rk.testing.assert_array_equal, (start, first.state), (again, second.state))


def test_a_wrong_state_is_refused():
    optimizer = AdamW({"w": rk.ones(2)})
    for other, match in [
        (SGD({"w": rk.ones(2)}), "lacks 'exp_avg.w'"),
        (AdamW({"w": rk.ones(2), "b": rk.ones(2)}), "has 'exp_avg.b'"),
        (AdamW({"w": rk.ones(1)}), r"shape \(2,\)"),
        (AdamW({"w": rk.ones(2, rk.float32)}), "dtype float64"),
    ]:
        with refused(ValueError, match):
            optimizer.state = other.state


def test_bad_parameters_and_gradients_are_refused():
    x, whole = rk.ones((2, 4)), rk.ones(3, rk.int32)
    for params, error, match in [
        ({"a": None}, ValueError, "no parameters"),
        ({"a": [x, whole]}, TypeError, "'a.1' must hold real floats"),
        ([x.view(rk.complex128)], TypeError, "real floats"),
        ([1.0], TypeError, "not float"),
        (np.ones(2), TypeError, "on the device"),
        ({"a": x, "b": x.T}, ValueError, "'a' and parameter 'b' share memory"),
        ([x[:, :3], x[:, 2:]], ValueError, "share memory"),
        (rk.broadcast_to(x, (2, 2, 4)), ValueError, "read-only"),
    ]:
        with refused(error, match):
            AdamW(params)
    optimizer = AdamW({"left": x[:, :2], "right": x[:, 2:]})
    for grads, error, match in [
        ({}, ValueError, "keys"),
        ({"right": x}, ValueError, r"'right' has shape \(2, 2\)"),
        ({"right": None}, TypeError, "gradient of parameter 'right'"),
        ({"right": whole}, TypeError, "real floats"),
    ]:
        with refused(error, match):
            optimizer.step({"left": x[:, :2]} | grads)
    with pytest.raises(AttributeError):
        optimizer.weight_decay = 0.1


@pytest.mark.parametrize(
    ("method", "settings", "error"),
    [
        (AdamW, {"lr": -1}, ValueError),
        (AdamW, {"lr": "0.1"}, TypeError),
        (AdamW, {"betas": (0.9, 1)}, ValueError),
        (AdamW, {"betas": 0.9}, TypeError),
        (AdamW, {"eps": np.nan}, ValueError),
        (AdamW, {"weight_decay": np.inf}, ValueError),
        (AdamW, {"clip_norm": 0}, ValueError),
        (SGD, {"momentum": -0.5}, ValueError),
        (SGD, {"nesterov": True}, ValueError),
        (SGD, {"nesterov": True, "momentum": 0.9, "dampening": 0.1}, ValueError),
    ],
)
def test_bad_settings_are_refused(method, settings, error):
    x = rk.empty(2)
    with refused(error, next(iter(settings))):
        method(x, **settings)


@pytest.mark.parametrize("name", METHODS)
def test_the_reference_is_pytorchs(name):
    torch = pytest.importorskip("torch")
    (method, settings), (start, *steps) = METHODS[name], drawn(dtypes=(float,))
    params = [torch.tensor(it) for it in start]
    theirs = getattr(torch.optim, method.__name__)(
        params, **{"weight_decay": 0.0} | {key: it for key, it in settings.items() if key != "clip_norm"}
    )
    for grads in steps:
        for tensor, gradient in zip(params, grads, strict=True):
            tensor.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_(params, settings.get("clip_norm", np.inf))
        theirs.step()
    for tensor, expected in zip(params, REFERENCES[method](start, steps, **settings), strict=True):
        np.testing.assert_allclose(tensor.numpy(), expected, 1e-13, 1e-13)


@pytest.mark.parametrize("way", [pickle.dumps, copy.copy, copy.deepcopy])
def test_an_optimizer_says_how_to_save_it(way):
    with pytest.raises(TypeError, match="Save its `state`"):
        way(rk.optim.SGD([rk.ones(3)]))
