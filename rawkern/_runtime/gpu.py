"""A real GPU, through CuPy's streams and memory pool."""

import copy
import ctypes
import functools
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any, NoReturn

import cupy
import numpy as np
from cupy.cuda import get_current_stream, runtime
from cupy_backends.cuda.api import driver

from rawkern._backends.binary import Binary
from rawkern._backends.compiler import compile_kernel
from rawkern._core.device import DeviceInfo, check_fits
from rawkern._core.kernel import TENSOR_MAP_BYTES, TensorMapLayout
from rawkern._core.memo import Memo
from rawkern._core.plan import Launch
from rawkern._runtime.pdl import launch_with_pdl

OLDEST_ARCH = 75
_opened: list["Gpu"] = []
_current_index: Callable[[], int] = runtime.getDevice


def current_index() -> int:
    return _current_index()


def _refuse_after_fork() -> NoReturn:
    raise RuntimeError(
        "CUDA cannot be used in a process that was forked after its parent had used it: "
        'start processes by multiprocessing\'s "spawn" or "forkserver" method'
    )


def _after_fork() -> None:
    """Every way to the GPU asks which one is current before it takes a lock, so that is where to raise."""
    global _current_index
    _current_index = _refuse_after_fork
    for gpu in _opened:  # this thread may have no part in the old one yet, and making that would raise here
        gpu._thread = SimpleNamespace(current_index=_refuse_after_fork)


os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def count() -> int:
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status in (35, 100):  # no driver or too old a one, and no device
            return 0
        raise


def _load(binary: Binary) -> Any:
    """CuPy wants a file. Not the cache's: another process may replace that, and Numba's symbols vary."""
    with tempfile.NamedTemporaryFile(
        suffix=".cubin" if binary.image.startswith(b"\x7fELF") else ".ptx"
    ) as file:
        file.write(binary.image)
        file.flush()
        return cupy.RawModule(path=file.name).get_function(binary.entry)


class _Thread(threading.local):
    def __init__(self) -> None:
        runtime.setDevice(current_index())  # a new thread has no context, and a driver launch needs one
        self.current_index = _current_index


class Gpu:
    simulated = False
    stream_type, event_type = cupy.cuda.Stream, cupy.cuda.Event

    def __init__(self, index: int) -> None:
        if index not in range(count()):
            raise ValueError(f"there is no GPU {index!r}: this process sees {count()}")
        found = runtime.getDeviceProperties(index)
        name, arch = found["name"].decode(), 10 * found["major"] + found["minor"]
        if arch < OLDEST_ARCH:
            raise RuntimeError(f"{name} is sm_{arch}, and rawkern needs sm_{OLDEST_ARCH} or later")
        self.info = DeviceInfo(
            name, arch, found["multiProcessorCount"], found["sharedMemPerBlockOptin"], index
        )
        self.allocate, self.launch_kernel = cupy.cuda.alloc, driver.launchKernel
        self.launch_with_pdl: Callable[..., None] = launch_with_pdl
        self.launch_cooperative = lambda *arguments: driver.launchCooperativeKernel(*arguments[:-1])
        self._thread: Any = _Thread()
        self._index, self._arch, self._kernels = index, arch, Memo(4096)
        _opened.append(self)

    def current_stream(self) -> Any:
        index = self._index
        return get_current_stream(index) if self._thread.current_index() == index else None

    def stream_at(self, handle: int) -> Any:
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))

    def share_stream(self, stream: Any) -> Any:
        if type(stream) is not cupy.cuda.Stream or vars(stream).get("_foreign_stream_ref", 0) is not None:
            return stream  # it has some other way to end
        owner = copy.copy(stream)
        stream._foreign_stream_ref = owner  # as in `Stream.from_external`, so only the owner destroys it
        return owner

    def holder_of(self, address: int) -> int | None:
        found = runtime.pointerGetAttributes(address)
        return None if found.type == runtime.memoryTypeUnregistered else found.device

    def activate(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self._index)

    def allocator(self) -> Callable[[int], Any]:
        return cupy.cuda.get_allocator()

    def allocating_from(self, allocate: Callable[[int], Any]) -> AbstractContextManager[Any]:
        def for_cupy(nbytes: int) -> Any:
            memory = allocate(nbytes)
            return cupy.cuda.MemoryPointer(
                cupy.cuda.UnownedMemory(memory.ptr, nbytes, memory, self._index), 0
            )

        return cupy.cuda.using_allocator(for_cupy)

    def memory_in_use(self) -> int:
        with self.activate():
            return cupy.get_default_memory_pool().used_bytes()

    def synchronize(self) -> None:
        cupy.cuda.Device(self._index).synchronize()

    def seconds_between(self, earlier: Any, later: Any) -> float:
        return cupy.cuda.get_elapsed_time(earlier, later) / 1000

    def allocate_pinned(self, nbytes: int) -> np.ndarray:
        # CuPy's pinned pool rounds up to a power of two, and never gives the pages back.
        memory = cupy.cuda.PinnedMemoryPointer(
            cupy.cuda.PinnedMemory(max(nbytes, 1), runtime.hostAllocPortable), 0
        )
        return np.frombuffer(memory, np.uint8, nbytes)

    def allocate_mapped(self, nbytes: int) -> tuple[np.ndarray, int]:
        host = self.allocate_pinned(nbytes)
        return host, host.ctypes.data  # with unified addressing, pinned memory is mapped where it lies

    def is_pinned(self, host: np.ndarray) -> bool:
        return host.size > 0 and runtime.pointerGetAttributes(host.ctypes.data).type == runtime.memoryTypeHost

    def upload(self, address: int, source: np.ndarray, stream: Any) -> None:
        runtime.memcpyAsync(
            address, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice, stream.ptr
        )

    def store_now(self, address: int, source: np.ndarray) -> None:
        self.upload(address, source, stream := cupy.cuda.Stream(non_blocking=True))
        stream.synchronize()

    def download(self, target: np.ndarray, address: int, stream: Any) -> None:
        runtime.memcpyAsync(
            target.ctypes.data, address, target.nbytes, runtime.memcpyDeviceToHost, stream.ptr
        )

    def load(self, launch: Launch, backend: str) -> tuple[int, Any]:
        """Either twin's cubin becomes a `cupy.RawKernel`."""
        kernel = self._kernels.get((launch.kernel, backend))
        with self.activate():
            if kernel is None:
                kernel = _load(compile_kernel(launch.kernel, backend, self._arch, "cubin")[0])
                self._kernels.keep((launch.kernel, backend), kernel)
            if launch.kernel.source:
                check_fits(
                    launch, kernel.max_threads_per_block, self.info.shared_bytes - kernel.shared_size_bytes
                )
            if launch.shared_bytes and launch.shared_bytes > kernel.max_dynamic_shared_size_bytes:
                kernel.max_dynamic_shared_size_bytes = launch.shared_bytes
            return kernel.kernel.ptr, kernel

    def encode_tensor_map(self, layout: TensorMapLayout, address: int) -> bytes:
        from cuda.bindings import driver as cu

        element = "TFLOAT32" if layout.tf32 else f"UINT{8 * layout.itemsize}"
        swizzle = f"{layout.swizzle}B" if layout.swizzle else "NONE"
        box: list[Any]
        if pixels := layout.im2col:
            encode, steps = cu.cuTensorMapEncodeIm2col, [1, *pixels.steps, 1]
            box = [list(pixels.lower), list(pixels.upper), *layout.box]
        else:
            encode, steps = cu.cuTensorMapEncodeTiled, [1] * len(layout.shape)
            box = [[cu.cuuint32_t(extent) for extent in layout.box]]
        status, encoded = encode(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(layout.shape),
            address,
            [cu.cuuint64_t(extent) for extent in layout.shape],
            [cu.cuuint64_t(stride) for stride in layout.strides],
            *box,
            [cu.cuuint32_t(step) for step in steps],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            getattr(cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{layout.promotion}B"),
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        if status:
            raise RuntimeError(f"the driver refused {layout}: {status.name}")
        return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)
