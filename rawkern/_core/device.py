"""What planners know of a device, and the interface that the GPU and the simulator share."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rawkern._core.kernel import TensorMapLayout
from rawkern._core.plan import Launch

WARP, WARPGROUP = 32, 128  # threads
SM_REGISTERS = 65536  # on every supported card


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    arch: int  # compute capability: 90 for 9.0
    sm_count: int
    shared_bytes: int  # the most that one block may use
    index: int = 0

    @property
    def has_clusters(self) -> bool:
        return self.arch >= 90

    @property
    def has_wgmma(self) -> bool:
        return self.arch == 90

    @property
    def has_fast_float64(self) -> bool:
        """Whether float64 on the tensor cores is as fast as float32 off them. Two Hoppers cut it down."""
        return self.arch == 90 and not re.search(r"H800|H20\b", self.name)


def check_fits(launch: Launch, max_threads: int, free_shared_bytes: int) -> None:
    """Refuse a user's launch that asks for more than its compiled kernel can have."""
    name = launch.kernel.name
    if launch.threads > max_threads:
        raise ValueError(
            f"the registers or launch bounds of {name} allow {max_threads} threads in a block, "
            f"not {launch.threads}"
        )
    if launch.shared_bytes > free_shared_bytes:
        raise ValueError(
            f"{name} can have {free_shared_bytes} bytes of dynamic shared memory on this card, "
            f"not {launch.shared_bytes}"
        )


class Device(Protocol):
    """Streams, events and graphs have the methods of CuPy's, and an allocation has its `ptr`."""

    simulated: bool
    stream_type: type
    event_type: type
    allocate: Callable[[int], Any]
    launch_kernel: Callable[..., None]  # takes the arguments of cuLaunchKernel
    launch_with_pdl: Callable[..., None]  # the same, for a launch that has `pdl`
    launch_cooperative: Callable[..., None]

    @property
    def info(self) -> DeviceInfo: ...

    def current_stream(self) -> Any:
        """The calling thread's stream, or None while another GPU is the current one."""

    def stream_at(self, handle: int) -> Any:
        """Another library's stream, for use at once. 0 and 1 name the null stream."""

    def share_stream(self, stream: Any) -> Any:
        """Another object for the same stream, which lasts until both are gone."""

    def holder_of(self, address: int) -> int | None:
        """The index of the GPU that has this address, or None if no GPU can use it."""

    def activate(self) -> AbstractContextManager[Any]:
        """Make this the current GPU for a while."""

    def allocator(self) -> Callable[[int], Any]:
        """What `allocate` calls at present."""

    def allocating_from(self, allocate: Callable[[int], Any]) -> AbstractContextManager[Any]:
        """Have this thread, other libraries included, take its memory from `allocate` for a while."""

    def memory_in_use(self) -> int: ...

    def synchronize(self) -> None: ...

    def seconds_between(self, earlier: Any, later: Any) -> float: ...

    def allocate_pinned(self, nbytes: int) -> np.ndarray:
        """Bytes on the host that copies can use without waiting."""

    def allocate_mapped(self, nbytes: int) -> tuple[np.ndarray, int]:
        """Bytes on the host that kernels can write, and the address by which they do."""

    def is_pinned(self, host: np.ndarray) -> bool: ...

    def upload(self, address: int, source: np.ndarray, stream: Any) -> None:
        """Queue a copy of a contiguous host array. One that is not pinned is read before this returns."""

    def store_now(self, address: int, source: np.ndarray) -> None:
        """Copy a few bytes to the device, without waiting for the kernels that are running."""

    def download(self, target: np.ndarray, address: int, stream: Any) -> None:
        """Queue a copy into a contiguous host array."""

    def load(self, launch: Launch, backend: str) -> tuple[int, Any]:
        """Compile and load a launch's kernel. Returns its handle, and the object that keeps it valid."""

    def encode_tensor_map(self, layout: TensorMapLayout, address: int) -> bytes: ...
