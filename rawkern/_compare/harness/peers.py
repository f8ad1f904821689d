"""The other libraries that workloads are timed against, where they are installed."""

import functools
import gc
import importlib
import importlib.util
from typing import Any

import numpy as np

import rawkern as rk

_CUDA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType
_COMPUTE_TYPES = {"float32": 68, "float64": 70, "tf32": 77}  # cublasComputeType_t


class _Cublas:
    """cublasGemmEx with sums of at least float32, which CuPy's own matmul does not offer for every dtype."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self.from_dlpack = cupy, rk.ascupy
        self._api = importlib.import_module("cupy_backends.cuda.libs.cublas")
        self._scales = {size: np.array([1, 0], f"f{size}") for size in (4, 8)}

    def matmul(self, a: Any, b: Any, *, tf32: bool = False) -> Any:
        """Multiply dense matrices, or dense batches of them. A single `b` may be transposed."""
        (*batch, m, k), n, kind = a.shape, b.shape[-1], _CUDA_TYPES[a.dtype.name]
        c, size = self._cupy.empty((*batch, m, n), a.dtype), max(a.itemsize, 4)
        one, flipped = self._scales[size].ctypes.data, b.strides[-1] != b.itemsize
        compute = _COMPUTE_TYPES["tf32" if tf32 else f"float{8 * size}"]

        def matrix(x: Any, pitch: int, elements: int) -> tuple[int, ...]:
            return (x.data.ptr, kind, pitch, elements) if batch else (x.data.ptr, kind, pitch)

        # cuBLAS is column-major, so it computes the transpose.
        operands = (*matrix(b, k if flipped else n, k * n), *matrix(a, k, m * k))
        gemm = self._api.gemmStridedBatchedEx if batch else self._api.gemmEx
        handle, result = self._cupy.cuda.device.get_cublas_handle(), matrix(c, n, m * n)
        gemm(handle, int(flipped), 0, n, m, k, one, *operands, one + size, *result, *batch, compute, -1)
        return c


class _CublasLt:
    """cuBLASLt's fused epilogue, which PyTorch exposes and CuPy does not."""

    def __init__(self, torch: Any) -> None:
        self._fused, self.from_dlpack = torch._addmm_activation, torch.from_dlpack

    def gelu_linear(self, x: Any, w: Any, bias: Any) -> Any:
        return self._fused(bias, x, w, use_gelu=True)


class _Triton:
    """The examples of `rk.jit` as Triton kernels, which take PyTorch's tensors."""

    def __init__(self, torch: Any) -> None:
        self.examples = importlib.import_module("rawkern._compare.workloads.triton_examples")
        triton = importlib.import_module("triton")
        self.from_dlpack, self.too_large = torch.from_dlpack, triton.OutOfResources
        # Triton builds tensor descriptors on the device, in memory that it asks for on each launch.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


def _is_installed(library: str) -> bool:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib(library)
    except DynamicLibNotFoundError:
        return False
    return True


@functools.cache
def installed() -> dict[str, Any]:
    """The peer libraries that are here, by name. Each has `from_dlpack`."""
    peers: dict[str, Any] = {}
    if importlib.util.find_spec("torch"):  # first, so that it loads the CUDA libraries that it came with
        import torch

        if torch.cuda.is_available():
            peers["PyTorch"] = torch
            peers["cuBLASLt"] = _CublasLt(torch)
            if importlib.util.find_spec("triton"):
                peers["Triton"] = _Triton(torch)
    import cupy

    peers["CuPy"] = cupy
    if _is_installed("cublas"):
        peers["cuBLAS"] = _Cublas(cupy)
    gc.freeze()  # or each `release_memory` would visit all that these imports made
    return peers | {name: cupy for name in ("cuRAND", "cuFFT", "cuSOLVER") if _is_installed(name.lower())}


def release_memory(peers: dict[str, Any]) -> None:
    """CuPy and PyTorch each keep freed memory, and neither can ask the other for it."""
    gc.collect()
    rk.synchronize()
    if "CuPy" in peers:
        peers["CuPy"].get_default_memory_pool().free_all_blocks()
    if "PyTorch" in peers:
        peers["PyTorch"].cuda.empty_cache()
