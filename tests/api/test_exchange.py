"""Zero-copy exchange with CuPy, Numba and DLPack, and launching each twin by its own library's route."""

import gc

import numpy as np
import pytest
from support import assert_close, sample

import rawkern as rk
from rawkern._backends import compiler, numba_jit
from rawkern._runtime.devices import get_device

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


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


def test_pytorch_shares_memory_both_ways():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(12, device="cuda", dtype=torch.bfloat16).reshape(3, 4).T
    x = rk.asarray(theirs)
    x += 1
    assert torch.from_dlpack(x).data_ptr() == theirs.data_ptr()
    assert float(theirs.sum()) == 78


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
