"""What planners know of a device, and the interface that the GPU and the simulator share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rawkern._core.kernel import TensorMapLayout
from rawkern._core.plan import Launch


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


class Device(Protocol):
    """Streams and events have the methods of CuPy's, and an allocation has its `ptr`."""

    info: DeviceInfo
    simulated: bool
    allocate: Callable[[int], Any]
    # Takes the arguments of cuLaunchKernel.
    launch_kernel: Callable[..., None]

    def current_stream(self) -> Any:
        """The calling thread's stream, or None while another GPU is the current one."""

    def activate(self) -> AbstractContextManager[Any]:
        """Make this the current GPU for a while."""

    def new_event(self, timing: bool = False) -> Any: ...

    def synchronize(self) -> None: ...

    def upload(self, address: int, source: np.ndarray, stream: Any) -> None:
        """Queue a copy of a contiguous host array."""

    def download(self, target: np.ndarray, address: int, stream: Any) -> None:
        """Queue a copy into a contiguous host array."""

    def load(self, launch: Launch, backend: str) -> tuple[int, Any]:
        """Compile and load a launch's kernel. Returns its handle, and the object that keeps it valid."""

    def encode_tensor_map(self, layout: TensorMapLayout, address: int) -> bytes: ...
