"""Zero-copy exchange with CuPy, Numba, PyTorch and JAX, and each twin launched by its library's route."""

import gc
import os
import weakref

import numpy as np
import pytest
from support import assert_close, busy, refused, run_python, sample

import rawkern as rk
from rawkern._api.interop import capsules
from rawkern._backends import compiler, numba_jit
from rawkern._runtime.devices import get_device

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jnp():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return pytest.importorskip("jax.numpy")


@pytest.mark.parametrize("dtype", [rk.float32, rk.bfloat16, rk.bool])
def test_cupy_shares_memory_both_ways(cupy, dtype):
    host = sample((6, 8), dtype)
    x = rk.asarray(host)[::-1, 1::2]
    for theirs in (rk.ascupy(x), cupy.from_dlpack(x)):
        assert (theirs.data.ptr, theirs.strides, theirs.dtype) == (x._address, x.strides, x.dtype)
        for back in (rk.asarray(theirs), rk.from_dlpack(theirs)):
            assert back._address == x._address
            assert_close(back, host[::-1, 1::2], ulps=0)


def test_dlpack_copies_only_when_it_may(cupy):
    x = rk.arange(3.0)
    copied = cupy.from_dlpack(x, copy=True)
    x += 1
    assert (copied.tolist(), np.from_dlpack(x, device="cpu").tolist()) == ([0, 1, 2], [1, 2, 3])
    with pytest.raises(BufferError, match="without a copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)


def test_cupy_arrays_are_operands_and_outs(cupy, backend):
    a, out = cupy.arange(6.0).reshape(2, 3), cupy.zeros((2, 3))
    assert type(rk.ones(3) + a) is type(rk.add(a, 1)) is rk.Array
    rk.multiply(a, a, out=out)
    assert_close(out.get(), np.arange(6.0).reshape(2, 3) ** 2, ulps=0)
    assert float(rk.sum(a.T)) == 15


def test_exported_memory_outlives_the_array(cupy):
    theirs = rk.ascupy(rk.full(1000, 7))
    gc.collect()
    rk.zeros(1000, int)
    assert (theirs.get() == 7).all()


def test_numba_shares_memory_both_ways():
    numba_jit.build_kernel(_launch_of(lambda: rk.ones(3)).kernel)  # imports Numba as rawkern does
    from numba import cuda

    x = rk.arange(10.0)
    theirs = cuda.as_cuda_array(x)
    rk.asarray(theirs)[::2] = -1
    assert_close(theirs.copy_to_host(), np.where(np.arange(10) % 2, np.arange(10), -1), ulps=0)
    assert_close(x, theirs.copy_to_host(), ulps=0)


def test_pytorch_shares_memory_both_ways(torch):
    theirs = torch.arange(12, device="cuda", dtype=torch.bfloat16).reshape(3, 4).T
    x = rk.asarray(theirs)
    x += 1
    assert torch.from_dlpack(x).data_ptr() == theirs.data_ptr()
    assert float(theirs.sum()) == 78


def test_a_reversed_array_has_a_negative_stride_from_either_producer(cupy):
    x = rk.arange(4.0)[::-1]
    for producer in (x, rk.ascupy(x)):
        assert capsules.unpack(producer.__dlpack__(stream=-1))[0].strides == (-8,)
    assert cupy.from_dlpack(x).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 4)])
def test_pytorch_agrees_on_dtypes_and_shapes(torch, dtype, shape):
    x = rk.ones(shape, getattr(rk, dtype)).T
    theirs = torch.from_dlpack(x)
    assert theirs.dtype == getattr(torch, dtype) and theirs.shape == x.shape and bool((theirs == 1).all())
    back = rk.from_dlpack(theirs)
    assert (back.dtype, back.shape, back._spec.writeable) == (x.dtype, x.shape, True)
    assert not x.size or back._address == x._address


def test_pytorch_is_ordered_across_side_streams(torch):
    x = rk.zeros(1000)
    float(torch.from_dlpack(x + x).add_(1).sum())  # loading a kernel waits for the device
    with rk.Stream():
        busy()
        x += 3
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.from_dlpack(x)
            assert float(theirs.sum()) == 3000
    with torch.cuda.stream(torch.cuda.Stream()), rk.Stream():
        torch.cuda._sleep(10**8)
        theirs.add_(1)
        assert rk.from_dlpack(theirs).tolist() == [4] * 1000


def test_a_tensor_is_freed_with_its_wrapper(torch):
    before = torch.cuda.memory_allocated()
    x = rk.from_dlpack(torch.ones(2**20, device="cuda"))
    assert float(x[-1]) == 1 and torch.cuda.memory_allocated() > before
    del x
    rk.synchronize()
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_is_read_only(jnp, dtype):
    theirs = jnp.arange(4, dtype=dtype)
    for y in (rk.asarray(theirs), rk.from_dlpack(theirs)):
        assert y._address == theirs.unsafe_buffer_pointer() and y.tolist() == [0, 1, 2, 3]
        with refused(ValueError, "read-only"):
            y += 1
    with refused(ValueError, "read-only"):
        rk.add(y, 1, out=theirs)
    own = rk.from_dlpack(theirs, copy=True)
    own += 1
    assert (own.tolist(), theirs.tolist()) == ([1, 2, 3, 4], [0, 1, 2, 3])
    assert jnp.from_dlpack(y).tolist() == [0, 1, 2, 3]


def test_jax_follows_pending_writes(jnp):
    with rk.Stream():
        x = rk.zeros(1000, rk.float32)
        busy()
        x += 3
        assert float(jnp.from_dlpack(x).sum()) == 3000


@pytest.mark.parametrize("make", [rk.Stream, lambda: get_device().stream_type(non_blocking=True)])
def test_cupy_can_use_an_exported_stream_after_it_is_dropped(cupy, make):
    x = rk.zeros(1000)
    with make() as stream:
        busy()
        x += 3
        holder = type("Holder", (), {"__cuda_array_interface__": x.__cuda_array_interface__})()
    dropped = weakref.ref(stream)
    del stream
    x[:1] = 3
    gc.collect()
    assert dropped() is None and (cupy.asarray(holder).get() == 3).all()


@pytest.mark.parametrize("consumer", ["cupy", "torch", "jax.numpy"])
def test_an_exit_with_live_consumers_is_quiet(consumer):
    code = f"import {consumer} as xp\nkept = xp.from_dlpack(rk.ones(4, 'f')); back = rk.from_dlpack(kept)"
    pytest.importorskip(consumer.partition(".")[0])
    assert "Exception ignored" not in run_python(code, XLA_PYTHON_CLIENT_PREALLOCATE="false").stderr


def test_memory_that_is_not_aligned_to_its_elements_is_refused(cupy):
    memory = cupy.zeros(64, np.uint8)
    with pytest.raises(ValueError, match="not aligned"):
        rk.asarray(cupy.ndarray(4, np.float32, memory.data + 1))


def _launch_of(call):
    with rk.profile() as profile:
        call()
    return profile.launches[-1]._launch


def test_each_twin_launches_by_its_native_route(cupy, backend):
    host = sample(5000)
    x, out = rk.asarray(host), rk.zeros(5000, rk.float32)
    launch = _launch_of(lambda: rk.square(x))
    walk, count = (tuple(argument.value for argument in group) for group in launch.arguments[3:])
    if backend == "cuda":
        kernel = get_device().load(launch, backend)[1]
        assert isinstance(kernel, cupy.RawKernel)
        numbers = np.array([(walk,)], [("items", np.int32, len(walk))])
        kernel(
            launch.grid,
            (launch.threads,),
            (rk.ascupy(x), rk.ascupy(out), np.uint8(0), numbers, np.int32(count[0])),
        )
    else:
        kernel, signature = compiler.backend_module(backend).build_kernel(launch.kernel)
        from numba import cuda

        kernel = cuda.jit(signature)(kernel.py_func)  # with a signature, a launch takes addresses as pointers
        kernel[launch.grid, launch.threads]((x._address,), (out._address,), (), walk, count[0])
    assert_close(out, host.astype(float) ** 2, ulps=0.5)
