"""Capture and replay."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, busy, kernels_run, refused, sample

import rawkern as rk
from rawkern._runtime.devices import get_device


def test_capturing_runs_nothing_and_a_replay_everything(backend):
    x = rk.zeros(100)

    def step(x, by):
        x += by
        return x * 2, x.sum()

    graph = rk.capture(step, x, by=3.0)
    assert float(x[0]) == 0
    for replays in (1, 2):
        doubled, total = graph()
        assert (float(doubled[7]), float(total)) == (6 * replays, 300 * replays)
    assert graph()[0] is doubled


def test_a_graph_keeps_its_memory_and_tensor_maps(backend):
    a, b = sample((128, 64), rk.bfloat16), sample((64, 128), rk.bfloat16, seed=1)
    graph = rk.capture(lambda a, b: (a @ b).astype(rk.float32) + 1, rk.asarray(a), rk.asarray(b))
    rk._dispatch.clear()
    gc.collect()
    litter = [rk.full(shape, np.nan, rk.bfloat16) for shape in (a.shape, b.shape, (128, 128), (128, 256))]
    result = graph()
    del graph
    assert_close(result.astype(rk.bfloat16), a.astype(float) @ b.astype(float) + 1, scale=8)
    assert all(np.isnan(rk.asnumpy(it).astype(float)).all() for it in litter)


def test_temporaries_share_memory_and_it_comes_back():
    def chain(x):
        for _ in range(50):
            x = x + 1
        return x

    def in_use():
        gc.collect()
        rk.synchronize()
        rk.synchronize()
        return get_device().memory_in_use()

    x = rk.zeros(1024)
    x + 1
    before = in_use()
    graph = rk.capture(chain, x)
    assert float(graph()[0]) == 50
    assert in_use() - before == 2 * x.nbytes
    del graph
    assert in_use() == before


def test_replays_take_part_in_stream_ordering(backend):
    x, streams = rk.zeros(1000), [rk.Stream() for _ in range(3)]
    graph = rk.capture(lambda: x * 2)
    with streams[0]:
        busy()
        x += 1
    with streams[1]:
        result = graph()
    with streams[2]:
        busy()
        kept = result.copy()
    x += 1
    assert (float(graph()[0]), float(kept[0])) == (4, 2)


def test_draws_differ_between_replays(backend):
    generator, eager = rk.random.default_rng(5), rk.random.default_rng(5)
    graph = rk.capture(generator.random, 10, rk.float32)
    for _ in range(2):
        assert_close(graph(), rk.asnumpy(eager.random(10, rk.float32)), ulps=0)


def test_streams_and_pinned_copies_inside_a_capture():
    host, back, side = rk.pinned_empty(5), rk.pinned_empty(5), rk.Stream()

    def round_trip():
        x = rk.empty(5)
        rk.copyto(x, host)
        side.wait_stream(rk.current_stream())
        with side:
            rk.copyto(back, x + 1)

    graph = rk.capture(round_trip)
    for value in (1, 5):
        host[:] = value
        graph()
        rk.synchronize()
        assert (back == value + 1).all()


@pytest.mark.parametrize(
    "action",
    [
        float,
        repr,
        rk.asnumpy,
        lambda x: rk.asarray([1]),
        lambda x: rk.synchronize(),
        lambda x: rk.capture(abs, x),
    ],
)
def test_waiting_inside_a_capture_is_an_error_that_spoils_nothing(action):
    x = rk.ones(1)
    with rk.Stream():
        with refused(RuntimeError, "inside rk.capture"):
            rk.capture(action, x)
        assert float(rk.capture(lambda: x + 1)()) == 2


@pytest.mark.gpu
def test_cupys_own_work_is_captured_too():
    x = rk.ones(1000)
    graph = rk.capture(lambda: rk.add(rk.ascupy(x) * 2 + 1, 1))
    x += 1
    litter = [rk.zeros(1000) for _ in range(4)]
    assert float(graph()[0]) == 6 and not any(float(it.max()) for it in litter)


def test_an_array_with_no_values_yet_is_refused():
    x, kept = rk.ones(3), []

    def function():
        kept.append(x * 5)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: kept[0] + 1).result()

    for use in (lambda: rk.capture(function), lambda: rk.asnumpy(kept[0])):
        with pytest.raises(RuntimeError, match="made inside a capture"):
            use()


def test_an_array_made_inside_has_no_values_before_a_replay():
    x, kept = rk.ones(3), []
    graph = rk.capture(lambda: kept.append(x + 1))
    later = rk.capture(lambda: kept[0] + 1)
    for use in (lambda: rk.asnumpy(kept[0]), lambda: kept[0][1:] + 1, later):
        with refused(RuntimeError, "its graph has not been replayed"):
            use()
    graph()
    assert (kept[0].tolist(), later().tolist()) == ([2] * 3, [3] * 3)


def test_a_profile_records_each_replay():
    x = rk.ones(3)
    eager = kernels_run(lambda: (x + 1).sum())[1]
    graph = rk.capture(lambda: (x + 1).sum())
    with rk.profile() as profile:
        graph()
        graph()
    assert [it.name for it in profile.launches] == 2 * eager
    assert [len(it.launches) for it in profile.replays] == [2, 2] and "replay of 2" in str(profile)
    seconds = profile.replays[0].seconds
    assert seconds is None if get_device().simulated else seconds > 0
