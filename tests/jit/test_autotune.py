"""rk.autotune."""

import pickle

import cloudpickle
import numpy as np
import pytest
from support import refused

import rawkern as rk
import rawkern.language as rl
from rawkern._api.transforms import autotune

CONFIGS = [
    rk.Config({"BLOCK": 32}),
    rk.Config({"BLOCK": 2**16}, num_warps=1),
    rk.Config({"BLOCK": 64}, 2, 3),
    rk.Config({"BLOCK": 1}),
]


def increment(x, calls, n, stride, BLOCK: rl.constexpr):
    rl.static_assert(BLOCK > 1)
    at = rl.program_id(0) * BLOCK + rl.arange(0, BLOCK)
    rl.store(x + at * stride, rl.load(x + at * stride, mask=at < n) + 1, mask=at < n)
    rl.atomic_add(calls, 1)


@pytest.fixture
def trials(monkeypatch):
    """Runs the trials, and has the last config win. Gives their counts."""
    counts, time = [], autotune._time

    def timed(runs, written):
        counts.append(len(time(runs, written)))
        return [-float(at) for at in range(len(runs))]

    monkeypatch.setattr(autotune, "_time", timed)
    return counts


def launch(kernel, x, n):
    calls = rk.zeros(1, rk.int32)
    kernel[lambda given: rk.cdiv(n, given["BLOCK"])](x, calls, n, x.strides[0] // x.itemsize)
    return int(calls[0])


def test_trials_leave_the_arrays_alone_and_the_choice_is_stored(trials, monkeypatch, tmp_path):
    path_of = autotune.cache.path_of
    monkeypatch.setattr(
        autotune.cache,
        "path_of",
        lambda name, key: tmp_path / path_of(name, key).name if name == "autotune" else path_of(name, key),
    )
    kernel, x = rk.autotune(CONFIGS, ["n"])(rk.jit(increment)), rk.arange(200.0)
    assert launch(kernel, x[::-2], 100) == 2 and kernel.best_config is CONFIGS[2]
    assert x.tolist() == (np.arange(200) + np.arange(200) % 2).tolist() and trials == [2]
    launch(rk.autotune(CONFIGS, ["n"])(rk.jit(increment)), x[::-2], 100)  # as in another process
    assert trials == [2]
    launch(kernel, x[::-2], 99), launch(kernel, x.astype("f4")[::-2], 100)
    assert trials == [2, 2, 2] and len(list(tmp_path.iterdir())) == 3


TUNED = rk.autotune(CONFIGS[::2], ["n"])(rk.jit(increment))


def test_it_pickles_and_runs_in_fused_functions_and_graphs():
    sent, x = cloudpickle.dumps(TUNED), rk.zeros(50)
    kernel, calls = pickle.loads(sent), rk.zeros(1, rk.int32)
    assert b"rawkern._" not in sent and repr(kernel.configs) == repr(TUNED.configs)

    def step(x):
        x *= 2
        kernel[2](x, calls, 50, 1)

    rk.fuse(step)(x)
    graph, before = rk.capture(lambda: step(x)), rk.asnumpy(x)
    graph()
    assert before[0] % 2 == 1 and x.tolist() == (2 * before + 1).tolist()


def test_bad_configs_and_calls():
    x, kernel = rk.zeros(8), rk.jit(increment)
    for error, match, call in [
        (TypeError, "one or more rk.Config", lambda: rk.autotune([], ["n"])),
        (TypeError, "list of parameters", lambda: rk.autotune(CONFIGS, "n")),
        (TypeError, "above @rk.jit", lambda: rk.autotune(CONFIGS, ["n"])(increment)),
        (ValueError, "no parameter 'm'", lambda: rk.autotune(CONFIGS, ["m"])(kernel)),
        (ValueError, "num_stages", lambda: rk.Config({}, num_stages=-1)),
        (TypeError, "dict", lambda: rk.Config(32)),
        (TypeError, "chooses BLOCK", lambda: TUNED[1](x, x, 8, 1, BLOCK=8)),
        (ValueError, "num_warps of 8", lambda: rk.autotune(CONFIGS[1:2], [])(kernel)[1](x, x, 8, 1)),
    ]:
        with refused(error, match):
            call()
