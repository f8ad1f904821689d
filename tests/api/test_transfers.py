"""Pinned memory, copyto and map_chunks."""

import gc

import numpy as np
import pytest
from support import assert_close, busy, refused, sample

import rawkern as rk
from rawkern._runtime.devices import get_device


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
