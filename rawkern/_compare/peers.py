"""The other libraries that workloads are timed against, where they are installed."""

import importlib
import importlib.util
from typing import Any

import numpy as np

import rawkern as rk

_CUDA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType


class _Cublas:
    """cublasGemmEx with float32 sums, which CuPy's own matmul does not offer for every dtype."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self.from_dlpack = cupy, rk.ascupy
        self._api = importlib.import_module("cupy_backends.cuda.libs.cublas")
        self._scales = np.array([1, 0], np.float32)

    def matmul(self, a: Any, b: Any) -> Any:
        (m, k), n, kind = a.shape, b.shape[1], _CUDA_TYPES[a.dtype.name]
        c, one = self._cupy.empty((m, n), a.dtype), self._scales.ctypes.data
        # cuBLAS is column-major, so it computes the transpose.
        operands = (b.data.ptr, kind, n, a.data.ptr, kind, k, one + 4, c.data.ptr, kind, n)
        handle = self._cupy.cuda.device.get_cublas_handle()
        self._api.gemmEx(handle, 0, 0, n, m, k, one, *operands, self._api.CUBLAS_COMPUTE_32F, -1)
        return c


def _is_installed(library: str) -> bool:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib(library)
    except DynamicLibNotFoundError:
        return False
    return True


def installed() -> dict[str, Any]:
    """Each has `from_dlpack`."""
    peers: dict[str, Any] = {}
    if importlib.util.find_spec("torch"):  # first, so that it loads the CUDA libraries that it came with
        import torch

        if torch.cuda.is_available():
            peers["PyTorch"] = torch
    import cupy

    peers["CuPy"] = cupy
    if _is_installed("cublas"):
        peers["cuBLAS"] = _Cublas(cupy)
    if _is_installed("curand"):
        peers["cuRAND"] = cupy
    return peers
