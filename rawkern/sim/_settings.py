"""What card the simulator poses as, its seed and its size limit."""

import contextlib
import os
import random
from collections.abc import Iterator

from rawkern._core import memo
from rawkern._core.device import DeviceInfo

_SHARED_KIB = {75: 64, 80: 163, 90: 227}
_DEFAULTS = {"arch": 90, "sm_count": 2, "seed": 0, "limit": 2**24, "devices": 1}


class _Settings:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}

    def get(self) -> dict[str, int]:
        if not self.values:
            self.set({name: _from_environment(name, default) for name, default in _DEFAULTS.items()})
        return self.values

    def set(self, values: dict[str, int]) -> None:
        if values["arch"] not in _SHARED_KIB:
            raise ValueError(f"the simulator's arch must be 75, 80 or 90, not {values['arch']!r}")
        for name, least in (("sm_count", 1), ("limit", 1), ("seed", 0), ("devices", 1)):
            if not isinstance(values[name], int) or values[name] < least:
                raise ValueError(
                    f"the simulator's {name} must be an integer from {least} on, not {values[name]!r}"
                )
        if any(values[name] != self.values.get(name) for name in ("arch", "sm_count", "limit")):
            memo.clear()
        self.values, self.random = values, random.Random(values["seed"])

    def info(self, index: int) -> DeviceInfo:
        arch, sm_count = self.get()["arch"], self.values["sm_count"]
        return DeviceInfo(f"simulator (sm_{arch})", arch, sm_count, 1024 * _SHARED_KIB[arch], index)

    def count(self) -> int:
        return self.get()["devices"]

    def check_device(self, index: int) -> None:
        if index not in range(self.count()):
            raise ValueError(
                f"there is no device {index!r}: the simulator poses as {self.count()}, "
                "and rk.sim.configure(devices=...) gives it more"
            )


def _from_environment(name: str, default: int) -> int:
    variable = f"RAWKERN_SIM_{name.upper()}"
    text = os.environ.get(variable) or str(default)
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{variable} must be a whole number, not {text!r}") from None


settings = _Settings()


@contextlib.contextmanager
def configure(
    *,
    arch: int | None = None,
    sm_count: int | None = None,
    seed: int | None = None,
    limit: int | None = None,
    devices: int | None = None,
) -> Iterator[None]:
    """Change the simulator for a while, in every thread. It has no effect on a GPU.

    `arch` is 75, 80 or 90, and `sm_count` the number of multiprocessors.
    `seed` picks the order of threads, blocks and streams. `limit` is the most
    elements that one launch may process, and `devices` the number of GPUs to pose as.
    RAWKERN_SIM_ARCH, _SM_COUNT, _SEED, _LIMIT and _DEVICES set the defaults.
    """
    before = settings.get()
    changes = {"arch": arch, "sm_count": sm_count, "seed": seed, "limit": limit, "devices": devices}
    settings.set(before | {name: value for name, value in changes.items() if value is not None})
    try:
        yield
    finally:
        settings.set(before)
