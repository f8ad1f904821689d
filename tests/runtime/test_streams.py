"""Ordering across streams and threads. The simulator defers work at random; a GPU is kept busy instead."""

import pytest
from support import assert_close, busy, on_the_simulator, refused

import rawkern as rk
from rawkern._compare.workloads import stream_programs
from rawkern._runtime import buffers, ordering
from rawkern._runtime.devices import get_device

SLOW = 256 if get_device().simulated else 2**22


def test_a_read_follows_a_write_on_another_stream(backend):
    first, second = rk.Stream(), rk.Stream()
    with first:
        busy()
        x = rk.full(1000, 3)
    with second:
        assert int(x.sum()) == 3000


def test_a_write_follows_reads_and_writes_on_other_streams(backend):
    x, streams, sums = rk.full(1000, 3), [rk.Stream() for _ in range(3)], []
    for stream in streams[:2]:
        with stream:
            busy()
            sums.append(x.sum())
    with streams[2]:
        x[::2] = 0
    assert [int(total) for total in (*sums, x.sum())] == [3000, 3000, 1500]


def test_freeing_waits_for_other_streams(backend):
    first, second = rk.Stream(), rk.Stream()
    with first:
        x = rk.full(1000, 3)
    with second:
        busy()
        total = x.sum()
    del x
    with first:
        rk.full(1000, 5)
    first.synchronize()
    assert int(total) == 3000


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_match_sequential_numpy(backend, seed):
    with rk.sim.configure(seed=seed):
        assert stream_programs.run_many(range(10 * seed, 10 * seed + 10), 4 if seed else 1, SLOW) == (0, 0)


@on_the_simulator
@pytest.mark.parametrize("part", ["order", "frees"])
def test_random_programs_fail_without_tracking(monkeypatch, part):
    if part == "order":
        monkeypatch.setattr(ordering.StreamState, "_follow", lambda *_: None)
    else:
        monkeypatch.setattr(buffers, "_retire", lambda *_: None)
    failures = 0
    try:
        failures += stream_programs.run_many(range(20), 1, SLOW).wrong
    except rk.sim.SimulationError:
        failures += 1
    for _ in range(10_000):  # the broken programs' work must not reach the next test
        try:
            rk.synchronize()
            break
        except rk.sim.SimulationError:
            continue
    assert failures


@pytest.fixture
def waits(monkeypatch):
    """The handles of the streams that were made to wait, in order."""
    native, waited = get_device().stream_type, []
    original = native.wait_event
    monkeypatch.setattr(
        native, "wait_event", lambda stream, event: waited.append(stream.ptr) or original(stream, event)
    )
    return waited


def test_only_a_hazard_waits_and_only_once(waits):
    first, second = rk.Stream(), rk.Stream()
    shared = rk.ones(8)
    rk.synchronize()
    with first:
        a, b = shared + 1, shared + 2
    with second:
        shared + 3
        assert not waits
        (a + b) + a
    assert waits == [second.ptr]


def test_ordering_never_blocks_the_host(monkeypatch):
    first, second = rk.Stream(), rk.Stream()
    x = rk.ones(8)
    with monkeypatch.context() as patch:
        patch.setattr(ordering, "wait_for", None)
        for stream in (first, second, first):
            with stream:
                x = x + 1
    assert_close(x, [4] * 8)


def test_views_that_came_in_apart_share_one_history():
    regions = buffers.Regions()
    left, right, far = (regions.claim(low, low + 10, None)[0] for low in (0, 10, 100))
    assert len({left, right, far}) == 3
    assert regions.claim(2, 4, None) == (left, [])
    assert regions.claim(5, 15, None) == (left, [right])
    assert right.latest() is regions.claim(19, 20, None)[0] is left


def test_an_allocation_exported_in_pieces_is_found_by_each():
    regions, own = buffers.Regions(), buffers.History()
    for low in (100, 0):
        regions.claim(low, low + 10, own)
    assert [regions.claim(low, low + 1, None)[0] is own for low in (105, 5, 50)] == [True, True, False]


def test_events_and_explicit_waits():
    first, second, out = rk.Stream(), rk.Stream(), rk.pinned_empty(4)
    assert isinstance(first, rk.Stream) and isinstance(first, get_device().stream_type)
    with first:
        assert rk.current_stream() is first
        busy()
        rk.copyto(out, rk.full(4, 2.0))
    second.wait_stream(first)
    event = second.record()
    event.synchronize()
    assert event.done and (out == 2).all()
    with refused(ValueError, "timing=True"):
        event.elapsed(event)
    with refused(TypeError, "not int"):
        first.wait_stream(3)


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
def test_random_programs_on_two_devices(monkeypatch):
    assert stream_programs.run_many(range(8), 4, SLOW, devices=2) == (0, 0)
    monkeypatch.setattr(ordering.StreamState, "follow_other_devices", lambda *_, **__: None)
    assert stream_programs.run_many(range(8), 1, SLOW, devices=2).wrong


@pytest.mark.gpu
def test_elapsed_is_the_time_between_two_events():
    start, end = rk.Event(timing=True), rk.Event(timing=True)
    start.record()
    busy()
    end.record()
    assert start.elapsed(end) * 1000 == pytest.approx(
        pytest.importorskip("cupy").cuda.get_elapsed_time(start, end)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("export", ["ascupy", "dlpack", "interface"])
def test_a_consumer_follows_pending_writes(export):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = rk.zeros(1000)
        busy()
        x += 3
    with cupy.cuda.Stream(non_blocking=True):
        assert (
            {"ascupy": rk.ascupy, "dlpack": cupy.from_dlpack, "interface": cupy.asarray}[export](x).get() == 3
        ).all()


@pytest.mark.gpu
def test_a_cupy_array_has_one_history_however_it_is_wrapped():
    cupy = pytest.importorskip("cupy")
    theirs = cupy.zeros(1000)
    rk.synchronize()
    with cupy.cuda.Stream.ptds:
        busy()
        rk.add(theirs, 3, out=theirs)
    with rk.Stream():
        assert float(rk.sum(theirs[500:])) == 1500


@pytest.mark.gpu
def test_record_stream_covers_another_librarys_use():
    x, other = rk.full(1000, 3), rk.Stream()
    theirs = rk.ascupy(x)
    x.record_stream(other)
    with other:
        busy()
        kept = theirs.copy()
    x[:] = 0
    other.synchronize()
    assert (kept.get() == 3).all()
