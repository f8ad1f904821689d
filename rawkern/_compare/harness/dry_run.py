"""What a workload would launch and allocate at its full size, found on a device that does neither."""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np

import rawkern as rk
from rawkern._backends import parallel
from rawkern._compare.harness.workload import Workload
from rawkern._core import memo
from rawkern._core.device import DeviceInfo
from rawkern._core.plan import Launch
from rawkern._runtime import devices
from rawkern.sim import _streams
from rawkern.sim._device import Simulator
from rawkern.sim._settings import settings

H100 = DeviceInfo("H100", 90, 132, 227 * 1024)
_SPACING = 2**40  # between addresses


@dataclass(frozen=True)
class DryRun:
    launches: list[Launch]
    result_bytes: int
    scratch_bytes: int  # what the call allocates besides its results


class _Memory:
    def __init__(self, ptr: int) -> None:
        self.ptr = ptr


class _DryDevice(Simulator):
    """The simulator's streams and events, with no memory and no kernels behind them."""

    def __init__(self, card: DeviceInfo) -> None:
        super().__init__(card.index)
        settings.get()  # which seeds the order of the streams
        self._card, self._null_stream = card, _streams.Stream()
        self.allocations: list[tuple[weakref.ref[_Memory], int]] = []
        self.allocate = self._allocate

    @property
    def info(self) -> DeviceInfo:
        return self._card

    def current_stream(self) -> Any:
        """The simulator's own null stream has a state that allocates real memory."""
        stream = super().current_stream()
        return self._null_stream if stream is _streams.null_stream else stream

    def _allocate(self, nbytes: int) -> _Memory:
        memory = _Memory((len(self.allocations) + 1) * _SPACING)
        self.allocations.append((weakref.ref(memory), nbytes))
        return memory

    def allocate_pinned(self, nbytes: int) -> np.ndarray:
        return np.zeros(nbytes, np.uint8)

    def allocate_mapped(self, nbytes: int) -> tuple[np.ndarray, int]:
        return self.allocate_pinned(nbytes), 0

    def is_pinned(self, host: np.ndarray) -> bool:
        return True

    def upload(self, address: int, source: np.ndarray, stream: Any) -> None:
        """Do nothing, as there is no memory to fill."""

    def download(self, target: np.ndarray, address: int, stream: Any) -> None:
        """Give zeros, as there are no values to fetch."""
        target.fill(0)

    def load(self, launch: Launch, backend: str) -> tuple[int, Any]:
        return 0, None

    def _launch(self, handle: int, *arguments: int) -> None:
        """Do nothing, as there are no kernels."""


def card() -> DeviceInfo:
    """The GPU, or without one the card that the simulator poses as. Its sm_90 is a whole H100."""
    device = devices.get_device()
    return H100 if device.simulated and device.info.arch == H100.arch else device.info


@contextlib.contextmanager
def staged(info: DeviceInfo) -> Iterator[_DryDevice]:
    """Put a device that does nothing in the place of the one with this card's index."""
    stage = _DryDevice(info)
    memo.clear()
    try:
        with (
            mock.patch.dict(devices._devices, {info.index: stage}),
            mock.patch.object(parallel, "compile_together"),
        ):
            yield stage
    finally:
        memo.clear()


def measure(workload: Workload, backend: str, info: DeviceInfo) -> DryRun:
    """Find the launches and the allocations of one call of a workload."""
    with staged(info) as stage, rk.options(backend=backend), np.errstate(all="ignore"):
        trial = workload.prepare(False, {})
        allocated = len(stage.allocations)
        with rk.profile() as profile:
            results = trial.run()
        rk.synchronize()
        made = stage.allocations[allocated:]
        kept = sum(nbytes for memory, nbytes in made if memory())
        del results
    launches = [record._launch for record in profile.launches]
    return DryRun(launches, kept, sum(nbytes for _, nbytes in made) - kept)
