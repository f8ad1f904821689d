"""DLPack and the CUDA array interface, with rawkern at both ends, or NumPy at one."""

import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import busy, on_the_simulator, refused, run_python, sample

import rawkern as rk
from rawkern._api.interop import capsules, exchange
from rawkern._core import dtypes
from rawkern._runtime.devices import get_device

VIEWS = (lambda x: x, lambda x: x[::-1, 1::2], lambda x: x.T, lambda x: x[1, 2, ...], lambda x: x[:0])


@pytest.fixture
def exporting(monkeypatch):
    """Let the simulator hand out its addresses, which only rawkern can use."""
    monkeypatch.setattr(exchange, "require_gpu", lambda *_: None)


class Producer:
    """Another library's array that has DLPack alone, and always passes `keywords`."""

    def __init__(self, x, **keywords):
        self.x, self.keywords = x, keywords

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()

    def __dlpack__(self, **keywords):
        return self.x.__dlpack__(**keywords | self.keywords)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.x.__dlpack__(stream=stream)


def by_interface(x, **changes):
    return SimpleNamespace(x=x, __cuda_array_interface__=x.__cuda_array_interface__ | changes)


def header(capsule):
    """The flags and the strides, read at their offsets in dlpack.h."""
    start = capsules._pointer(capsule, b"dltensor_versioned")
    flags, ndim = ctypes.c_uint64.from_address(start + 24), ctypes.c_int32.from_address(start + 48)
    return flags.value, ctypes.POINTER(ctypes.c_int64).from_address(start + 64)[: ndim.value]


@pytest.mark.parametrize("dtype", [*dtypes.ALL, *dtypes.COMPLEX])
def test_numpy_gets_a_copy_on_the_host(dtype):
    host = sample((3, 4), dtype)
    for view in VIEWS:
        x = view(rk.asarray(host))
        if dtype == rk.bfloat16:  # which NumPy's DLPack lacks
            found = capsules.unpack(x.__dlpack__(dl_device=(1, 0)))[0]
            assert (found.dtype, found.shape, found.device) == (dtype, x.shape, (1, 0))
        else:
            np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), view(host), strict=True)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_numpys_capsules_are_read_and_released(version):
    host = np.arange(12, dtype=np.int16).reshape(3, 4)[::-1, ::2]
    capsule, alive = host.__dlpack__(max_version=version), weakref.ref(host)
    found, lease = capsules.unpack(capsule)
    assert found == (host.ctypes.data, (3, 2), (-8, 4), host.dtype, (1, 0), version and False, False)
    with pytest.raises(BufferError, match="not yet used"):
        capsules.unpack(capsule)
    del host, capsule
    assert alive() is not None
    del lease
    assert alive() is None


@pytest.mark.usefixtures("exporting")
@pytest.mark.parametrize("foreign", [Producer, by_interface])
def test_views_come_back_as_they_went(foreign):
    host = sample((3, 4))
    for view in VIEWS:
        x = view(rk.asarray(host))
        back = rk.asarray(foreign(x), copy=False)
        assert back.tolist() == view(host).tolist() and back._spec.writeable
        assert not x.size or (back._address, back.strides) == (x._address, x.strides)


@pytest.mark.usefixtures("exporting")
def test_a_capsule_has_negative_strides_and_flags():
    x = rk.ones(3)
    assert header(x[::-1].__dlpack__(max_version=(1, 0))) == (0, [-1])
    assert header(rk.broadcast_to(x, (2, 3)).__dlpack__(max_version=(1, 2))) == (1, [0, 1])
    assert header(x.__dlpack__(max_version=(1, 0), copy=True)) == (2, [1])
    assert header(x.__dlpack__(max_version=(1, 0), dl_device=(1, 0))) == (2, [1])


@pytest.mark.usefixtures("exporting")
def test_read_only_stays_so():
    x = rk.ones(3)
    like_jax = OldProducer(x)
    like_jax.__cuda_array_interface__ = {"data": (x._address, True)}
    fixed = rk.broadcast_to(x, (1, 3))
    for theirs in (Producer(fixed), by_interface(fixed), like_jax, OldProducer(x)):
        y = rk.asarray(theirs)
        assert y._address == x._address
        with refused(ValueError, "read-only"):
            y += y
        with refused(ValueError, "read-only"):
            rk.add(x, x, out=theirs)
    like_jax.__cuda_array_interface__ = {"data": (x._address, False)}
    rk.add(x, x, out=like_jax)
    assert x.tolist() == [2] * 3


@pytest.mark.usefixtures("exporting")
def test_a_consumer_that_knows_no_flags_gets_a_copy_of_a_read_only_array():
    x = rk.broadcast_to(rk.ones(3), (1, 3))
    y = rk.asarray(OldProducer(x))
    assert y._address != x._address and y.tolist() == [[1] * 3]
    with refused(BufferError, "read-only"):
        x.__dlpack__(copy=False)


@pytest.mark.usefixtures("exporting")
def test_a_producers_copy_is_not_taken_for_its_memory():
    x = rk.ones(3)
    with pytest.raises(ValueError, match="gave a copy of itself"):
        rk.from_dlpack(Producer(x, copy=True), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        rk.add(x, x, out=Producer(x, copy=True))
    y = rk.from_dlpack(Producer(x, copy=True))
    y += y
    assert (x.tolist(), y.tolist()) == ([1] * 3, [2] * 3)


@pytest.mark.usefixtures("exporting")
def test_bad_requests_are_refused():
    x = rk.empty(3)
    with refused(BufferError, "without a copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    with refused(BufferError, r"not to \(2, 7\)"):
        x.__dlpack__(dl_device=(2, 7))
    with refused(ValueError, "not -2"):
        x.__dlpack__(stream=-2)
    with refused(RuntimeError, "inside rk.capture"):
        rk.capture(x.__dlpack__)
    with refused(TypeError, "lose its mask"):
        rk.asarray(by_interface(x, mask=x))
    with refused(ValueError, "byte order"):
        rk.asarray(by_interface(x, typestr=">f8"))
    with refused(ValueError, "none can use its address"):
        rk.asarray(by_interface(x, data=(np.empty(3).ctypes.data, False)))


@on_the_simulator
def test_the_simulator_gives_no_other_library_its_addresses():
    x = rk.empty(3)
    assert not hasattr(x, "__cuda_array_interface__")
    with refused(BufferError, "needs a GPU"):
        x.__dlpack__()


def read_on(stream, x):
    """As another library would, with no regard for rawkern's order."""
    host = rk.pinned_empty(x.shape)
    with get_device(x.device.index).activate():
        get_device().download(host, x._address, stream)
        stream.synchronize()
    return host.tolist()


@pytest.mark.usefixtures("exporting")
def test_the_consumers_stream_follows_pending_writes():
    consumer = rk.Stream()
    for _ in range(3):
        with rk.Stream():
            busy()
            x = rk.ones(3)
        x.__dlpack__(stream=consumer.ptr)
        assert read_on(consumer, x) == [1] * 3


@pytest.mark.usefixtures("exporting")
@pytest.mark.parametrize("make", [rk.Stream, lambda: get_device().stream_type(non_blocking=True)])
def test_the_exported_stream_lasts_as_long_as_the_array(make):
    x = rk.ones(3)
    with make():
        x += x
        handle = x.__cuda_array_interface__["stream"]
    x += x
    rk.synchronize()
    gc.collect()
    assert read_on(get_device().stream_at(handle), x) == [4] * 3


@pytest.mark.usefixtures("exporting")
@pytest.mark.parametrize("consumed", [False, True])
def test_a_capsule_keeps_the_memory_until_any_thread_drops_it(consumed):
    x = rk.ones(3)
    held, alive = [x.__dlpack__(max_version=(1, 0))], weakref.ref(x._buffer)
    if consumed:
        held = [capsules.unpack(held.pop())]
    del x
    assert alive() is not None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(held.clear).result(60)
    assert alive() is None


def test_capsules_may_die_during_an_exception_or_at_exit():
    code = """
import numpy as np
x = rk.asarray([1.0])
kept = [x.__dlpack__(dl_device=(1, 0)), np.from_dlpack(x, device="cpu")]
np.kept = kept.append(kept) or kept
try:
    [x.__dlpack__(dl_device=(1, 0)), 1 / 0]
except ZeroDivisionError:
    print("caught")
"""
    ran = run_python(code)
    assert ran.stdout == "caught\n" and "Exception ignored" not in ran.stderr


@on_the_simulator
@pytest.mark.usefixtures("exporting", "two_devices")
def test_an_array_on_the_other_device_is_shared_and_awaited():
    for foreign in (Producer, by_interface):
        x, ones = (rk.ones(3, device=rk.Device(1)) for _ in range(2))
        rk.add(ones, ones, out=foreign(x))
        assert rk.asarray(foreign(x)).device == x.device and x.tolist() == [2] * 3
    with rk.sim.use_device(1):
        consumer = rk.Stream()
    x += x
    x.__dlpack__(stream=consumer.ptr)
    assert read_on(consumer, x) == [4] * 3
    x += x
    assert x.__cuda_array_interface__["stream"] is None and read_on(consumer, x) == [8] * 3
