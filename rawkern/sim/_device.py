"""The simulator as a Device."""

import contextlib
import copy
import ctypes
import functools
import math
import struct
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np

from rawkern._backends.binary import Binary
from rawkern._backends.compiler import compile_kernel
from rawkern._core.device import DeviceInfo, check_fits
from rawkern._core.kernel import TENSOR_MAP_BYTES, KernelSpec, TensorMapLayout
from rawkern._core.plan import Launch
from rawkern.sim import _machine, _streams
from rawkern.sim._assembler import Program
from rawkern.sim._errors import SimulationError, TooLargeError
from rawkern.sim._settings import settings

MEMORY_BYTES = 2 * 2**30


class _Allocation:
    """Simulated device memory. Like CuPy's pool, it is freed in the order of its own stream alone."""

    def __init__(self, device: "Simulator", nbytes: int) -> None:
        settings.check_device(device.index)
        device.check_current("an allocation")
        machine = _machine.machine()  # outside the lock, as the first call compiles
        with _streams.lock:
            if device.used_bytes + nbytes > MEMORY_BYTES:
                _streams.synchronize(device.index)
            fits = device.used_bytes + nbytes <= MEMORY_BYTES
            self.ptr = machine.allocate(nbytes, device.index) if fits else 0
            if not self.ptr:
                raise MemoryError(
                    f"out of memory allocating {nbytes:,} bytes: there is no GPU, and the simulator has "
                    f"{MEMORY_BYTES:,} in all"
                )
            device.used_bytes += nbytes
        release = functools.partial(device.release, self.ptr, nbytes)
        weakref.finalize(self, _streams.current_stream().queue.append, release).atexit = False


class _Pinned(bytearray):
    pass


class LoadedKernel:
    """PTX that is ready to launch, with the tables that it keeps in global memory."""

    def __init__(self, name: str, binary: Binary, device: int = 0) -> None:
        self.name, self.device = name, device

        def place(data: bytes) -> int:
            machine = _machine.machine()
            with _streams.lock:
                address = machine.allocate(len(data), device)
                ctypes.memmove(_host_pointer(address, len(data), device), data, len(data))
            release = functools.partial(machine.release, address)
            weakref.finalize(self, _streams.default_queue(device).append, release).atexit = False
            return address

        try:
            self.program = Program(binary.image.decode(), binary.entry, place)
        except SimulationError as error:
            raise SimulationError(f"{name}: {error}") from None

    def run(self, launch: _machine.Launch) -> None:
        if not _machine.machine().launch_kernel(self.program.kernel, launch, self.device):
            line = " ".join(self.program.lines[launch.failed_at].split())
            raise SimulationError(f"{self.name}, {launch.message.decode()}\n  at: {line[:200]}")


def _host_pointer(address: int, nbytes: int, device: int) -> int:
    pointer = _machine.machine().host_pointer(address, nbytes, device)
    if pointer is None:
        raise SimulationError(
            f"a copy of {nbytes} bytes at {address:#x} lies in no live allocation of device {device}"
        )
    return pointer


class Simulator:
    simulated = True
    stream_type: type = _streams.Stream
    event_type: type = _streams.Event

    def __init__(self, index: int) -> None:
        self.index, self.used_bytes = index, 0
        self.allocate: Callable[[int], Any] = functools.partial(_Allocation, self)
        self.launch_kernel: Callable[..., None] = self._launch
        self.launch_with_pdl = self.launch_cooperative = self.launch_kernel
        self._handles: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._loaded = functools.lru_cache(maxsize=1024)(self._load)

    @property
    def info(self) -> DeviceInfo:
        return settings.info(self.index)

    def check_current(self, what: str) -> None:
        if _streams.current.index != self.index:
            raise SimulationError(
                f"{what} for device {self.index} was made while device {_streams.current.index} was current"
            )

    def release(self, address: int, nbytes: int) -> None:
        _machine.machine().release(address)
        self.used_bytes -= nbytes

    def current_stream(self) -> Any:
        return _streams.current_stream() if _streams.current.index == self.index else None

    def stream_at(self, handle: int) -> Any:
        return _streams.streams[handle if handle > 2 else 0]

    def share_stream(self, stream: Any) -> Any:
        _streams.streams[stream.ptr] = owner = copy.copy(stream)
        return owner

    def holder_of(self, address: int) -> int | None:
        find = _machine.machine().host_pointer
        with _streams.lock:
            return next((index for index in range(settings.count()) if find(address, 1, index)), None)

    def activate(self) -> AbstractContextManager[Any]:
        return _streams.activate(self.index)

    def allocator(self) -> Callable[[int], Any]:
        return self.allocate

    def allocating_from(self, allocate: Callable[[int], Any]) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()  # no other library allocates here

    def memory_in_use(self) -> int:
        return self.used_bytes

    def synchronize(self) -> None:
        _streams.refuse_during_capture(self.index)
        _streams.synchronize(self.index)

    def seconds_between(self, earlier: Any, later: Any) -> NoReturn:
        raise RuntimeError("there is no GPU, and the simulator keeps no time")

    def allocate_pinned(self, nbytes: int) -> np.ndarray:
        return np.ndarray(nbytes, np.uint8, _Pinned(nbytes))

    def allocate_mapped(self, nbytes: int) -> tuple[np.ndarray, int]:
        """Simulated memory lies on the host anyway. These bytes are never freed."""
        machine = _machine.machine()
        with _streams.lock:
            address = machine.allocate(nbytes, self.index)
            seen = (ctypes.c_uint8 * nbytes).from_address(_host_pointer(address, nbytes, self.index))
        return np.ctypeslib.as_array(seen), address

    def is_pinned(self, host: np.ndarray) -> bool:
        owner: Any = host
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, _Pinned)

    def upload(self, address: int, source: np.ndarray, stream: Any) -> None:
        held = source if self.is_pinned(source) else source.copy(order="K")
        place = functools.partial(_host_pointer, address, held.nbytes, self.index)
        stream.queue.submit(lambda: ctypes.memmove(place(), held.ctypes.data, held.nbytes), self.index)

    def store_now(self, address: int, source: np.ndarray) -> None:
        ctypes.memmove(_host_pointer(address, source.nbytes, self.index), source.ctypes.data, source.nbytes)

    def download(self, target: np.ndarray, address: int, stream: Any) -> None:
        place = functools.partial(_host_pointer, address, target.nbytes, self.index)
        stream.queue.submit(lambda: ctypes.memmove(target.ctypes.data, place(), target.nbytes), self.index)

    def _load(self, spec: KernelSpec, backend: str, arch: int) -> LoadedKernel:
        binary = compile_kernel(spec, backend, arch, "ptx")[0]
        return LoadedKernel(f"{spec.name} ({backend})", binary, self.index)

    def load(self, launch: Launch, backend: str) -> tuple[int, Any]:
        limit = settings.get()["limit"]
        if launch.work > limit:
            raise TooLargeError(
                f"there is no GPU, and this launch of {launch.kernel.name} is too large for the simulator: "
                f"{launch.work:,} elements against a limit of {limit:,}. To run it anyway, slowly, set "
                f"RAWKERN_SIM_LIMIT={launch.work} or use rk.sim.configure(limit=...)"
            )
        kernel = self._loaded(launch.kernel, backend, self.info.arch)
        if launch.kernel.source:
            program = kernel.program
            check_fits(launch, program.max_threads, self.info.shared_bytes - program.static_shared_bytes)
        return self.register(kernel)

    def register(self, kernel: LoadedKernel) -> tuple[int, Any]:
        self._handles[id(kernel)] = kernel
        return id(kernel), kernel

    def _launch(self, handle: int, *arguments: int) -> None:
        kernel, info = self._handles[handle], self.info
        grid, block, (dynamic_bytes, stream, parameters, _) = arguments[:3], arguments[3:6], arguments[6:]
        self.check_current(f"a launch of {kernel.name}")
        program = kernel.program
        shared_bytes = program.static_shared_bytes + dynamic_bytes
        if (
            shared_bytes > info.shared_bytes
            or math.prod(block) > program.max_threads
            or grid[0] % program.kernel.cluster_size
        ):
            raise SimulationError(
                f"{kernel.name} cannot launch on the {info.name} with grid {grid}, block {block} "
                f"and {shared_bytes} bytes of shared memory"
            )
        packed = bytearray(program.parameter_bytes)
        pointers = (ctypes.c_void_p * len(program.parameters)).from_address(parameters)
        for (offset, nbytes), pointer in zip(program.parameters, pointers, strict=True):
            packed[offset : offset + nbytes] = ctypes.string_at(pointer, nbytes)
        # A launch that runs this many instructions without storing anything counts as deadlocked.
        patience = 2**24 + 32 * settings.get()["limit"]
        resident = info.sm_count * (2 if 2 * shared_bytes <= info.shared_bytes else 1)
        launch = _machine.Launch(
            bytes(packed), len(packed), settings.random.getrandbits(64), patience, grid, block
        )
        launch.shared_bytes, launch.dynamic_shared_bytes = shared_bytes, dynamic_bytes
        launch.resident_blocks = resident
        _streams.streams[stream].queue.submit(functools.partial(kernel.run, launch), self.index)

    def encode_tensor_map(self, layout: TensorMapLayout, address: int) -> bytes:
        """Encode a tensor map as the TensorMap of copies.h, and refuse what the driver refuses."""
        rank, row_bytes = len(layout.shape), layout.box[0] * layout.itemsize
        pixels = layout.im2col
        rules = {
            "a rank of 1 to 5": 1 <= rank <= 5 and len(layout.strides) + 1 == rank,
            "a box of that rank, or of 2 for im2col's 4": (len(layout.box), rank)
            == ((2, 4) if pixels else (rank, rank)),
            "4-byte elements for tf32": layout.itemsize == 4 or not layout.tf32,
            "an address and strides that are multiples of 16": not any(
                it % 16 for it in (address, *layout.strides)
            ),
            "strides from 0 to 2**40": all(0 <= stride < 2**40 for stride in layout.strides),
            "extents from 1 to 2**32": all(0 < extent < 2**32 for extent in layout.shape),
            "box extents from 1 to 256": all(0 < extent <= 256 for extent in layout.box),
            "box rows of whole 16-byte pieces, as long as any swizzle": row_bytes % 16 == 0
            and layout.swizzle in (0, row_bytes),
        }
        traversal = (*pixels.lower, *pixels.upper, *pixels.steps) if pixels else (0,) * 6
        if pixels:
            spans = zip(layout.shape[1:], pixels.lower, pixels.upper, strict=False)
            rules |= {
                "corners from -128 to 127": all(-128 <= corner < 128 for corner in traversal[:4]),
                "pixels between its corners": all(lower < extent + upper for extent, lower, upper in spans),
                "steps from 1 to 8": all(1 <= step <= 8 for step in pixels.steps),
            }
        for rule, holds in rules.items():
            if not holds:
                raise SimulationError(f"a tensor map needs {rule}: {layout}")
        lists = ((layout.itemsize, *layout.strides), layout.shape, layout.box)
        padded = [value for values in lists for value in (*values, *[0] * (5 - len(values)))]
        packed = struct.pack("<6Q13I6h", address, *padded, rank, layout.swizzle, layout.tf32, *traversal)
        return packed.ljust(TENSOR_MAP_BYTES, b"\0")


simulator = functools.cache(Simulator)
