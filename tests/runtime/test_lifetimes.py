"""What is dropped is freed: streams, graphs, and the memory behind them."""

import gc
import weakref

import pytest
from support import busy

import rawkern as rk
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.shared import BUSY_SPARES, shared_by

LENGTH = 4 if get_device().simulated else 2**20
STEPS = [300, pytest.param(10_000, marks=pytest.mark.sweep)]


@pytest.fixture
def no_collector():
    rk.synchronize()
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def in_use():
    rk.synchronize()
    rk.synchronize()
    return get_device().memory_in_use()


def pool_bytes():
    return (
        0 if get_device().simulated else pytest.importorskip("cupy").get_default_memory_pool().total_bytes()
    )


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.usefixtures("no_collector")
def test_a_new_stream_for_each_step_leaves_nothing(steps):
    weights, handles = rk.ones(LENGTH), set()
    before, pool = in_use(), pool_bytes()
    spare = len(shared_by(get_device()).spare_streams)
    for _ in range(steps):
        with rk.Stream() as stream:
            result = weights + weights
        handles.add(stream.ptr)
    assert float(result[0]) == 2
    del result
    most = max(spare, BUSY_SPARES) + 2
    assert len(handles) <= most and len(weights._buffer.history().users) <= most + 1
    assert in_use() == before and pool_bytes() - pool <= 2 * most * weights.nbytes


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.usefixtures("no_collector")
def test_an_array_does_not_keep_the_native_streams_that_have_read_it(steps):
    weights, alive = rk.ones(4), []
    for _ in range(steps):
        with get_device().stream_type(non_blocking=True) as stream:
            assert float((weights + weights)[0]) == 2
            stream.synchronize()
        alive.append(weakref.ref(ordering.state_of(get_device(), stream).stream))
    assert sum(it() is not None for it in alive) <= 9


def test_a_native_stream_lasts_while_an_array_needs_it():
    with get_device().stream_type(non_blocking=True):
        busy()
        x = rk.ones(LENGTH)
    gc.collect()
    assert float((x + x)[0]) == 2


def test_a_write_still_follows_each_of_many_readers():
    x, streams, doubles = rk.ones(LENGTH), [rk.Stream() for _ in range(20)], []
    for stream in streams:
        with stream:
            if stream is streams[0]:
                busy()
            doubles.append(x + x)
    x[...] = 0
    assert [float(it[0]) for it in doubles] == [2] * 20


def test_live_streams_are_distinct():
    streams = [rk.Stream() for _ in range(3 * BUSY_SPARES)]
    del streams[::2]
    streams += [rk.Stream() for _ in range(3 * BUSY_SPARES)]
    assert len({it.ptr for it in streams}) == len(streams)


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.usefixtures("no_collector")
def test_dropped_graphs_are_freed_by_later_captures(replayed):
    x, natives = rk.ones(LENGTH), []
    before = in_use()
    for _ in range(20):
        graph = rk.capture(rk.add, x, x)
        natives.append(weakref.ref(graph._replay))
        if replayed:
            graph()
            get_device().synchronize()  # which itself frees nothing
    assert sum(it() is not None for it in natives) <= 3
    del graph
    assert in_use() == before


@pytest.mark.usefixtures("no_collector")
def test_a_dropped_graph_frees_its_inputs():
    before = in_use()
    rk.capture(rk.add, rk.ones(LENGTH), rk.ones(LENGTH))()
    assert in_use() == before
