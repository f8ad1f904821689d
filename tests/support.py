"""What the tests share."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import rawkern as rk
from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.options import current_options
from rawkern._plan.builder import PlanBuilder
from rawkern._runtime.devices import get_device

BACKENDS = ("cuda", "numba")
H100 = DeviceInfo("H100", 90, 132, 227 * 1024)
A100 = DeviceInfo("A100", 80, 108, 163 * 1024)
T4 = DeviceInfo("T4", 75, 40, 64 * 1024)
# NCCL's settings for ranks that share one machine and one GPU.
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1"}
LOOPBACK |= {"NCCL_NET_PLUGIN": "none", "NCCL_RAS_ENABLE": "0"}

on_the_simulator = pytest.mark.skipif("not config.simulated", reason="needs the simulator as the device")


def sample(shape, dtype=np.float32, seed=0):
    """Random host data: standard normal floats, small integers or fair booleans."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -9, 10, shape), dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def poisoned(shape, dtype):
    """An `out` in which an element that was never written shows."""
    dtype = np.dtype(dtype)
    return rk.asarray(np.full(shape, np.nan if dtypes.is_float(dtype) else 111, dtype))


def eps(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def assert_close(found, reference, *, dtype=None, ulps=1.0, scale=0.0):
    """`found` is within `ulps` epsilons of a float64 reference, relative to each element plus `scale`.

    Integers and booleans must be equal, and so must NaNs and infinities.
    """
    found, reference = rk.asnumpy(found), np.asarray(reference)
    assert found.shape == reference.shape
    assert dtype is None or found.dtype == dtype
    if not dtypes.is_float(found.dtype):
        np.testing.assert_array_equal(found, reference)
        return
    tolerance, tiny = ulps * eps(found.dtype), float(ml_dtypes.finfo(found.dtype).smallest_subnormal)
    with np.errstate(over="ignore"):
        rounded = reference.astype(found.dtype).astype(np.float64)
    reference = np.where(np.isinf(rounded), rounded, reference.astype(np.float64))
    np.testing.assert_allclose(
        found.astype(np.float64), reference, tolerance, tolerance * scale + ulps * tiny
    )


def kernels_run(function, *args, **keywords):
    """The result of a call, and the names of the kernels that it launched."""
    with rk.profile() as profile:
        result = function(*args, **keywords)
    return result, [launch.name for launch in profile.launches]


def in_few_kernels(ufuncs, *operands, at_once=12):
    """Each ufunc's result. A kernel for each would compile slowly, and so would one for them all."""

    def fused(some):
        return rk.fuse(lambda *given: [ufunc(*given[: ufunc.nin]) for ufunc in some])(*operands)

    return [it for start in range(0, len(ufuncs), at_once) for it in fused(ufuncs[start : start + at_once])]


@contextlib.contextmanager
def refused(error, match):
    """The block raises `error` before any launch."""
    with rk.profile() as profile, pytest.raises(error, match=match):
        yield
    assert not profile.launches


def make_plan(planner, specs, *settings, device=H100):
    """What `planner` would do on a card that need not be here."""
    builder = PlanBuilder(device, current_options(), specs)
    planned = planner(builder, *builder.operands, *settings)
    return builder.finish(() if planned is None else planned if isinstance(planned, tuple) else (planned,))


@contextlib.contextmanager
def posing_as(arch, sm_count=2):
    """Plan for an older or smaller card. The simulator then is that card; a GPU runs what was planned."""
    device = get_device()
    if device.simulated:
        with rk.sim.configure(arch=arch, sm_count=sm_count):
            yield
        return
    if arch > device.info.arch or (arch == 90 != device.info.arch):
        pytest.skip(f"this GPU cannot run what is planned for sm_{arch}")
    real, shared = device.info, {75: T4, 80: A100, 90: H100}[arch].shared_bytes
    device.info = DeviceInfo(real.name, arch, sm_count, min(shared, real.shared_bytes), real.index)
    rk._dispatch.clear()
    try:
        yield
    finally:
        device.info = real
        rk._dispatch.clear()


def python_command(code, **variables):
    """Arguments for `subprocess` that run `code` in a new process, after importing rawkern as rk."""
    root = Path(__file__).parents[1]
    folders = filter(None, (str(root), str(root / "tests"), os.environ.get("PYTHONPATH")))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)} | variables
    command = [sys.executable, "-c", f"import rawkern as rk\n{code}"]
    return {
        "args": command,
        "env": environment,
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    }


def run_python(code, check=True, **variables):
    ran = subprocess.run(**python_command(code, **variables), timeout=600)
    assert not check or ran.returncode == 0, ran.stderr
    return ran


def busy():
    """Keep the current stream of a GPU busy for some milliseconds. The simulator is late by itself."""
    if not get_device().simulated:
        x = rk.ones(2**24)
        for _ in range(100):
            rk.sin(x, out=x)
