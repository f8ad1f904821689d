"""Pinned memory, copyto and map_chunks."""

import gc
import subprocess

import numpy as np
import pytest
from support import assert_close, busy, python_command, refused, sample

import rawkern as rk
from rawkern._runtime import staging
from rawkern._runtime.devices import get_device
from rawkern._runtime.shared import shared_by


def pinned(host):
    array = rk.pinned_empty(host.shape, host.dtype)
    array[...] = host
    return array


@pytest.mark.parametrize("place", [pinned, np.array])
def test_copyto_broadcasts_converts_and_takes_views(backend, place):
    host, x = sample((4, 6)), rk.zeros((6, 4))
    rk.copyto(x.T, place(host))
    rk.copyto(x[0], place(np.float32([9])))
    back, sparse = place(np.zeros((2, 4, 6), np.float32)), place(np.zeros((6, 8)))
    rk.copyto(back, x.T)
    rk.copyto(sparse[:, ::2], x)
    rk.synchronize()
    host[:, 0] = 9
    assert (back == host).all() and (sparse[:, ::2] == host.T).all() and not sparse[:, 1::2].any()


def test_pinned_memory_outlives_its_copy_and_orders_the_next():
    first, second, x, y = rk.Stream(), rk.Stream(), rk.empty(1000), rk.empty(1000)
    between = rk.pinned_empty(1000)
    with first:
        busy()
        rk.copyto(x, pinned(np.full(1000, 3.0)))
        gc.collect()
        rk.copyto(between, x)
    with second:
        rk.copyto(y[500:], between[500:])
        assert_close(y[500:], np.full(500, 3))


def stored(value, where=True):
    x = rk.zeros((1, 2, 2), int)
    if where is True:
        x[...] = value
    else:
        rk.copyto(x, value, where=where)
    return x


READERS = {
    "list": (int, lambda host: rk.asarray([host, host])),
    "nested": (int, lambda host: rk.array(([host[0], [1, 1]],))),
    "reordered": (int, lambda host: rk.asarray(host, order="F")),
    "asnumpy": (int, lambda host: rk.asnumpy([host])),
    "assignment": (int, lambda host: stored([host])),
    "indices": (int, lambda host: rk.arange(2)[[host]]),
    "take": (int, lambda host: rk.take(rk.arange(2), [host])),
    "one index": (int, lambda host: rk.take(rk.arange(2), host[0, 0, ...])),
    "mask": (bool, lambda host: rk.ones((2, 2))[host].sum() / 4),
    "where": (bool, lambda host: stored(1, [host])),
    "one where": (bool, lambda host: stored(1, host[0, 0, ...])),
}


@pytest.mark.parametrize("name", READERS)
def test_host_data_is_read_after_the_copy_into_it(name):
    dtype, read = READERS[name]
    host = pinned(np.zeros((2, 2), dtype))
    with rk.Stream():
        busy()
        rk.copyto(host, rk.ones((2, 2), dtype))
    assert (rk.asnumpy(read(host)) == 1).all()


def test_asarray_is_done_with_its_source():
    host = pinned(np.ones(1000))
    with rk.Stream():
        busy()
        x = rk.asarray(host)
        host[:] = 0
    assert float(x.sum()) == 1000


@pytest.mark.parametrize("place", [pinned, np.array, np.asfortranarray])
@pytest.mark.parametrize("rows", [None, 1, 7])
def test_map_chunks(backend, place, rows):
    host, weights = sample((23, 8)), rk.asarray(sample(8, seed=1))
    result = rk.map_chunks(lambda x: (x * weights)[:, :3], place(host), rows=rows)
    assert_close(result, (host * rk.asnumpy(weights))[:, :3], dtype=np.float32, ulps=0)


def test_map_chunks_between_memory_maps_in_bounded_memory(tmp_path, capsys):
    np.save(tmp_path / "in.npy", np.arange(64 * 512.0).reshape(64, 512).astype(">f8"))
    source = np.load(tmp_path / "in.npy", mmap_mode="r")
    target = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", float, source.shape)
    rk.synchronize()
    before, peaks = get_device().memory_in_use(), []

    def double(x):
        peaks.append(get_device().memory_in_use() - before)
        return x * 2

    assert rk.map_chunks(double, source, rows=2, out=target, progress=True) is target
    assert (target == 2 * source).all() and max(peaks) <= 6 * source[:2].nbytes
    assert "100%" in capsys.readouterr().out


def test_map_chunks_in_place_and_on_nothing():
    host = pinned(np.arange(20.0))
    rk.map_chunks(lambda x: x + 1, host, rows=3, out=host)
    assert (host == np.arange(1, 21)).all()
    assert rk.map_chunks(lambda x: x > 0, np.empty((0, 4))).shape == (0, 4)


def test_bad_transfers_are_refused():
    host, x = np.ones((6, 2)), rk.empty((6, 2))
    with refused(ValueError, r"\(6, 2\) to shape \(3,\)"):
        rk.copyto(rk.empty(3), host)
    with refused(TypeError, "float64 to out's int64"):
        rk.copyto(np.ones((6, 2), int), x)
    with refused(ValueError, "read-only"):
        rk.copyto(np.broadcast_to(1.0, (6, 2)), x)
    with refused(ValueError, "at least 1"):
        rk.map_chunks(abs, host, rows=0)
    with refused(TypeError, "NumPy array"):
        rk.map_chunks(abs, x)
    with refused(ValueError, "overlaps"):
        rk.map_chunks(abs, host[1:], out=host[:-1])
    with refused(ValueError, r"a row for each row of its chunk \(4, 2\), not shape \(2,\)"):
        rk.map_chunks(lambda x: x[0], host, rows=4)


@pytest.mark.parametrize(
    "read",
    [
        lambda p: rk.map_chunks(lambda chunk: chunk, p[:, :2]),
        lambda p: rk.asnumpy(rk.asarray(p[:, :2])),
        lambda p: rk.asnumpy(rk.asarray(p, float)),
        lambda p: rk.asnumpy(rk.asarray(p)),
    ],
)
def test_rawkern_reads_pinned_memory_after_a_queued_copy(read):
    pinned = rk.pinned_empty((4, 4), rk.float32)
    pinned[:] = 0
    with rk.Stream():
        busy()
        rk.copyto(pinned, rk.ones((4, 4), rk.float32))
    with rk.Stream():
        assert (read(pinned) == 1).all()


def test_rawkern_writes_pinned_memory_after_a_queued_copy():
    pinned, x, zeros = (
        rk.pinned_empty((4, 4), rk.float32),
        rk.empty((4, 4), rk.float32),
        rk.zeros((4, 2), rk.float32),
    )
    pinned[:] = 1
    with rk.Stream():
        busy()
        rk.copyto(x, pinned)
    with rk.Stream():
        rk.copyto(pinned[:, :2], zeros)
    assert (rk.asnumpy(x) == 1).all()


@pytest.mark.parametrize("shape", [(3, 4), pytest.param((700, 500), marks=pytest.mark.gpu)])
def test_asnumpy_gives_the_order_that_is_asked_for(shape):
    host = sample(shape)
    x = rk.asarray(host)
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-1, ::2].T):
        found = {order: rk.asnumpy(view(x), order) for order in "CFK"}
        assert all(np.array_equal(it, view(host)) and it.flags.writeable for it in found.values())
        assert found["C"].flags.c_contiguous and found["F"].flags.f_contiguous
        assert rk.asnumpy(view(x)).flags.c_contiguous and rk.asnumpy(view(host)).flags.c_contiguous
    assert rk.asnumpy(x.T, order="K").flags.f_contiguous and rk.asnumpy(x[0, 0]).shape == ()
    with refused(ValueError, "'C', 'F' or 'K', not 'X'"):
        rk.asnumpy(x, "X")


@pytest.mark.parametrize("target", [rk.asarray, np.array, pinned])
@pytest.mark.parametrize("mask", [rk.asarray, np.array, list])
def test_copyto_keeps_the_elements_outside_where(target, mask):
    dst, source = target(np.zeros((2, 3))), np.arange(3.0)
    rk.copyto(dst, rk.asarray(source), where=mask([True, False, True]))
    rk.copyto(dst, rk.asarray(source), where=False)
    assert rk.asnumpy(dst).tolist() == [[0, 0, 2]] * 2


def test_copyto_takes_numbers_host_arrays_and_itself_under_a_mask():
    x, mask = rk.zeros(3), rk.asarray([True, False, True])
    np.copyto(x, 4, where=mask)
    assert x.tolist() == [4, 0, 4]
    rk.copyto(x, np.arange(3.0)[None], where=np.array([False, True, True]))
    assert x.tolist() == [4, 1, 2]
    rk.copyto(x, x[::-1], where=mask)
    assert x.tolist() == [2, 1, 4]
    with refused(TypeError, "booleans, not float64"):
        rk.copyto(x, 1, where=x)
    with refused(ValueError, r"\(2, 3\) to shape \(3,\)"):
        rk.copyto(x, 1, where=np.ones((2, 3), bool))


@pytest.mark.parametrize("casting", ["no", "safe", "same_kind", "unsafe"])
@pytest.mark.parametrize("source", [np.float64([2.5]), np.int64([2]), np.int32([2]), 2, 2.5])
def test_copyto_casts_by_numpys_rules(source, casting):
    x, expected = rk.asarray(np.int32([0])), np.int32([0])
    try:
        np.copyto(expected, source, casting)
    except TypeError:
        with refused(TypeError, f"casting rule '{casting}'"):
            rk.copyto(x, source, casting)
    else:
        rk.copyto(x, source, casting)
    assert x.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "way_in",
    [
        lambda x, masked: rk.copyto(x, masked),
        lambda x, masked: rk.copyto(x, np.ma.array(pinned(masked.data), mask=masked.mask)),
        lambda x, masked: rk.copyto(x, np.ma.masked),
        lambda x, masked: rk.copyto(x, 1, where=masked > 0),
        lambda x, masked: rk.copyto(masked, x),
        lambda x, masked: rk.asarray(masked),
        lambda x, masked: rk.array([[masked], [masked]]),
        lambda x, masked: rk.asarray([1.0, np.ma.masked]),
        lambda x, masked: rk.from_dlpack(masked),
        lambda x, masked: rk.asnumpy(masked),
        lambda x, masked: rk.full(3, list(masked), float),
        lambda x, masked: x[None].fill([masked]),
        lambda x, masked: x[None].__setitem__(..., [masked]),
        lambda x, masked: x[masked.astype(int)],
        lambda x, masked: x[masked > 0],
        lambda x, masked: rk.take(x, masked.astype(int)),
        lambda x, masked: rk.repeat(x, masked.astype(int)),
        lambda x, masked: rk.map_chunks(abs, masked),
        lambda x, masked: rk.map_chunks(abs, masked.data.copy(), out=masked),
    ],
)
def test_a_mask_is_never_dropped(way_in):
    with refused(TypeError, "lose its mask"):
        way_in(rk.empty(3), np.ma.array([0.0, 1.0, 2.0], mask=[False, True, False]))


@pytest.fixture
def small_chunks(monkeypatch):
    """Has copies of a few kilobytes go the way of large ones."""
    monkeypatch.setattr(staging, "MIN_BYTES", 2000)
    monkeypatch.setattr(staging, "CHUNK_BYTES", 256)
    shared = shared_by(get_device())
    monkeypatch.setattr(shared, "staging", [])
    return shared


@pytest.mark.parametrize("dtype", [np.int8, rk.bfloat16, np.complex128])
def test_a_large_copy_goes_in_chunks_and_in_order(small_chunks, dtype):
    host = sample((37, 101), dtype)
    with rk.Stream():
        busy()
        x = rk.asarray(host.T)
        x[5] = 7
    host[:, 5] = 7
    np.testing.assert_array_equal(rk.asnumpy(x), host.T)
    np.testing.assert_array_equal(rk.asnumpy(x[::-1, 1:]), host.T[::-1, 1:])
    assert sum(buffer.nbytes for buffer in small_chunks.staging) == staging.THREADS * 256


def test_a_large_copy_does_not_wait_for_another(small_chunks):
    host = sample(5000)
    with small_chunks.staging_lock:
        np.testing.assert_array_equal(rk.asnumpy(rk.asarray(host)), host)


def test_a_large_copy_works_while_python_shuts_down():
    code = "import atexit, numpy; atexit.register(lambda: print(rk.asarray(numpy.ones(5_000_000))[-1]))"
    ran = subprocess.run(**python_command(code))
    assert ran.stdout == "1.0\n", ran.stderr


@pytest.mark.gpu
def test_a_large_copy_on_each_kind_of_stream():
    import cupy

    host = np.arange(9_000_001)
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, rk.Stream()):
        with stream:
            busy()
            np.testing.assert_array_equal(rk.asnumpy(rk.asarray(host) + 1), host + 1)
