"""The namespace of the Array API standard's version 2025.12.

It is `rawkern`, but for three functions that give tuples from that version on, and lists before it.
"""

# ruff: noqa: F403, F405
from typing import Any, Literal

import rawkern as _rk
from rawkern import *
from rawkern._api.numpy.inspection import NamespaceInfo as _NamespaceInfo
from rawkern.typing import DeviceArray

__array_api_version__ = "2025.12"
__version__ = _rk.__version__
__all__ = list(_rk.__all__)


def broadcast_arrays(*arrays: DeviceArray) -> tuple[Array, ...]:  # type: ignore[no-redef]
    """See `rk.broadcast_arrays`."""
    return tuple(_rk.broadcast_arrays(*arrays))


def meshgrid(*arrays: DeviceArray, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:  # type: ignore[no-redef]
    """See `rk.meshgrid`."""
    return tuple(_rk.meshgrid(*arrays, indexing=indexing))


class __array_namespace_info__(_NamespaceInfo):
    def devices(self) -> Any:
        return tuple(super().devices())
