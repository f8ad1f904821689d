"""The card and the versions that a run's figures belong to."""

import importlib.metadata
import itertools
import platform

import rawkern as rk
from rawkern._backends.compiler import backend_module
from rawkern._runtime.devices import get_device

# The peers, and the names of their packages.
_PEERS = {
    "PyTorch": ["torch"],
    "Triton": ["triton"],
    "cuBLAS": ["nvidia-cublas", "nvidia-cublas-cu12"],
    "cuFFT": ["nvidia-cufft", "nvidia-cufft-cu12"],
    "cuSOLVER": ["nvidia-cusolver", "nvidia-cusolver-cu12"],
    "cuDNN": ["nvidia-cudnn-cu13", "nvidia-cudnn-cu12"],
}


def describe() -> dict[str, str]:
    device = get_device()
    import cupy

    card = device.info
    return {
        "device": f"{card.name}, {card.sm_count} SMs" + ("" if device.simulated else f", sm_{card.arch}"),
        "rawkern": rk.__version__,
        "Python": platform.python_version(),
        "NumPy": importlib.metadata.version("numpy"),
        "CuPy": cupy.__version__,
        "driver": "none" if device.simulated else cuda_release(cupy.cuda.runtime.driverGetVersion()),
        "CUDA C": backend_module("cuda").version(),
        "Numba": backend_module("numba").version(),
        **({} if device.simulated else peer_versions()),
    }


def cuda_release(number: int) -> str:
    """CUDA numbers a release as 1000 × major + 10 × minor."""
    return f"CUDA {number // 1000}.{number % 1000 // 10}"


def peer_versions() -> dict[str, str]:
    packages = (
        (peer, importlib.metadata.distributions(name=name))
        for peer, names in _PEERS.items()
        for name in names
    )
    return {peer: package.version for peer, found in packages for package in itertools.islice(found, 1)}


def l2_bytes() -> int | None:
    device = get_device()
    import cupy

    return (
        None if device.simulated else cupy.cuda.runtime.getDeviceProperties(device.info.index)["l2CacheSize"]
    )
