"""Transfers, streams, events and graphs for arrays on the simulated GPU that is not current."""

import pickle

import numpy as np
import pytest
from support import on_the_simulator, refused

import rawkern as rk

pytestmark = [on_the_simulator, pytest.mark.usefixtures("two_devices")]
OTHER = rk.Device(1)


def pending():
    """Twos on the other device, which are probably not yet computed."""
    x = rk.ones(3, device=OTHER)
    return x + x


def stream_there():
    with rk.sim.use_device(1):
        return rk.Stream()


def copied_out(x):
    host = np.empty(3)
    rk.copyto(host, x)
    return host


@pytest.mark.parametrize(
    "read",
    [
        lambda x: [float(x[0])] * 3,
        rk.asnumpy,
        copied_out,
        lambda x: np.from_dlpack(x, device="cpu"),
        lambda x: x.to_device(rk.Device(0)),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: rk.map_chunks(lambda chunk: x, np.empty(3)),
    ],
)
def test_a_read_waits_for_the_arrays_own_device(read):
    for _ in range(3):
        assert list(map(float, read(pending()))) == [2] * 3
        with rk.sim.use_device(1), rk.Stream():
            x = pending()
        assert list(map(float, read(x))) == [2] * 3


def test_pinned_memory_orders_copies_of_two_devices():
    host, x = rk.pinned_empty(3), rk.empty(3)
    upload = rk.capture(rk.copyto, x, host)
    for use in [upload, lambda: rk.copyto(x, host)] * 3:
        rk.copyto(host, pending())
        use()
        rk.copyto(host, rk.ones(3, device=OTHER))
        assert (x.tolist(), rk.asarray(host).tolist()) == ([2] * 3, [1] * 3)


def test_streams_and_events_reach_across():
    here, there, host = rk.Stream(), stream_there(), rk.pinned_empty(3)
    for wait in (lambda: here.wait_stream(there), lambda: here.wait_event(there.record())):
        host[:] = 0
        with rk.sim.use_device(1), there:
            rk.copyto(host, pending())
        wait()
        here.synchronize()
        assert (host == 2).all()


def test_an_event_marks_its_own_devices_current_stream():
    host = rk.pinned_empty(3)
    with rk.sim.use_device(1):
        event = rk.Event()
    rk.copyto(host, pending())
    event.record()
    event.synchronize()
    assert (host == 2).all()


def test_another_devices_stream_is_refused():
    x = rk.empty(3)
    for use in (rk.Event().record, x.record_stream):
        with refused(ValueError, "a stream of GPU 0, not one of GPU 1"):
            use(stream_there())


def test_a_graph_belongs_to_its_arguments_device():
    x = pending()
    graph = rk.capture(lambda tree: tree["x"] + rk.ones(3), {"x": x})
    x += x
    assert (graph().device, graph().tolist()) == (OTHER, [5] * 3)
    with refused(RuntimeError, "GPU 1 is not possible inside rk.capture on GPU 0"):
        rk.capture(lambda: x + x)


@pytest.mark.parametrize("make", [rk.asarray, rk.array, rk.from_dlpack])
def test_a_move_is_a_copy(make):
    x = pending()
    with refused(ValueError, "copy is False"):
        make(x, device=rk.Device(0), copy=False)
    assert make(x, device=OTHER, copy=False) is x
    moved = make(x, device=rk.Device(0))
    assert (moved.device, moved.tolist()) == (rk.Device(0), [2] * 3)


def test_copyto_stages_on_the_arrays_device():
    x = pending()
    rk.copyto(x, np.arange(3.0), where=np.array([True, True, False]))
    assert x.tolist() == [0, 1, 2]
