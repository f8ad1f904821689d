"""The simulator catches what it says it catches. Most of these run on it even where there is a GPU."""

import ctypes
import re

import numpy as np
import planted_bugs
import pytest
from support import on_the_simulator, refused, run_python, sample

import rawkern as rk
from rawkern._backends import cuda_c, numba_jit
from rawkern._backends.binary import Binary
from rawkern._runtime.devices import get_device
from rawkern.sim import SimulationError, _device

SOURCE = np.arange(planted_bugs.COUNT, dtype=np.float32)


def run(binary):
    """Launch `planted(x, y)` on one block, and return y."""
    simulator, result = _device.simulator(0), np.empty_like(SOURCE)
    handle, _kept = simulator.register(_device.LoadedKernel("planted", binary))
    stream, arrays = simulator.current_stream(), [simulator.allocate(SOURCE.nbytes) for _ in range(2)]
    simulator.upload(arrays[0].ptr, SOURCE, stream)
    addresses = [ctypes.c_uint64(array.ptr) for array in arrays]
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, addresses))
    simulator.launch_kernel(
        handle, 1, 1, 1, len(SOURCE), 1, 1, 0, stream.ptr, ctypes.addressof(parameters), 0
    )
    stream.synchronize()
    simulator.download(result, arrays[1].ptr, stream)
    stream.synchronize()
    return result


def planted(name, backend, bug):
    if backend == "cuda":
        return cuda_c.compile_source(planted_bugs.in_c(name, bug), "planted", 90, "ptx")
    from numba.cuda import types

    signature = types.void(*[types.CPointer(types.float32)] * 2)
    return numba_jit.compile_jit(planted_bugs.in_numba(name, bug), signature, 90, "ptx")


@pytest.mark.twins
@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "off by one",
            r"planted, block \(0, 0, 0\), thread \(0, 0, 0\): out-of-bounds .* offset 256 .* has 256 bytes",
        ),
        ("misaligned", "misaligned access of 4 bytes"),
        ("shared overrun", "out-of-bounds .* of shared memory"),
        ("deadlock", "deadlock: .* 64 wait for an mbarrier"),
        ("endless spin", "deadlock: .* 64 spin"),
        ("unknown instruction", "lacks the instruction 'pmevent 1'"),
    ],
)
def test_a_planted_bug_is_an_error(backend, name, message):
    with rk.sim.configure(limit=1), pytest.raises(SimulationError, match=message):
        run(planted(name, backend, True))
    np.testing.assert_array_equal(run(planted(name, backend, False)), SOURCE[::-1])


@pytest.mark.twins
@pytest.mark.parametrize("name", ["missing barrier", "missing wait"])
def test_a_planted_race_reads_poison(backend, name):
    broken, mended = (planted(name, backend, bug) for bug in (True, False))
    for seed in range(5):
        with rk.sim.configure(seed=seed):
            assert np.isnan(run(broken)).any()
            np.testing.assert_array_equal(run(mended), SOURCE[::-1])


def test_the_seed_picks_the_interleaving():
    racy = planted("missing barrier", "cuda", True)

    def lost(seed):
        with rk.sim.configure(seed=seed):
            return np.isnan(run(racy)).tolist()

    assert lost(1) == lost(1) != lost(2)


@on_the_simulator
@pytest.mark.parametrize(
    ("wait", "replacement"),
    [
        (r"wgmma.wait_group.sync.aligned 0", "wgmma.fence.sync.aligned"),
        (r"wgmma.wait_group.sync.aligned 1", "wgmma.fence.sync.aligned"),
        (r"mbarrier.try_wait\S*\s+([%\w]+),[^;]*", r"mov.pred \1, 1"),
    ],
)
def test_a_wait_taken_out_of_the_real_matmul_shows(monkeypatch, wait, replacement):
    compile_kernel = _device.compile_kernel

    def without_the_wait(*arguments):
        binary, path = compile_kernel(*arguments)
        ptx, removed = re.subn(wait, replacement, binary.image.decode())
        assert removed
        return Binary(ptx.encode(), binary.entry), path

    monkeypatch.setattr(_device, "compile_kernel", without_the_wait)
    monkeypatch.setattr(get_device(), "_loaded", get_device()._load)
    rk._dispatch.clear()
    a, b = rk.asarray(sample((128, 1024), rk.bfloat16)), rk.asarray(sample((1024, 256), rk.bfloat16))
    try:
        assert np.isnan(rk.asnumpy(a @ b).astype(float)).any()
    except SimulationError as error:
        assert "gemm_wgmma" in str(error)
    finally:
        rk._dispatch.clear()


@on_the_simulator
def test_fresh_memory_is_poison():
    assert np.isnan(rk.asnumpy(rk.empty(9))).all()


@on_the_simulator
def test_a_large_launch_is_refused_at_once():
    with refused(rk.sim.TooLargeError, "no GPU.*RAWKERN_SIM_LIMIT=1073741824"):
        rk.broadcast_to(rk.empty(1), 2**30) + 1
    with rk.sim.configure(limit=10), refused(rk.sim.TooLargeError, "11 elements against a limit of 10"):
        rk.ones(11)
    assert rk.ones(11).size == 11


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="75, 80 or 90, not 86"), rk.sim.configure(arch=86):
        pass
    with pytest.raises(ValueError, match="sm_count"), rk.sim.configure(sm_count=0):
        pass


def test_a_missing_compiler_is_named():
    ran = run_python("rk.empty(1)", check=False, RAWKERN_DEVICE="sim", CXX="no-such-compiler")
    assert "no-such-compiler was not found" in ran.stderr
