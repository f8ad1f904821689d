"""Devices, and what the Array API standard lets a program ask about a namespace and its dtypes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any, ParamSpec, Protocol, get_type_hints

import ml_dtypes
import numpy as np

from rawkern._api.interop.transfer import asnumpy, upload
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT64, INT64, DType, as_dtype
from rawkern._core.spec import MAX_DIMENSIONS
from rawkern._runtime.devices import device_count, get_device
from rawkern.typing import Casting, DTypeLike

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Device:
    """The GPU with this `index`, or the simulator. `x.device` is one, and creation functions take one."""

    __module__ = "rawkern"
    index: int = 0


def _index_of(device: Any) -> int:
    if not isinstance(device, Device):
        raise ValueError(f"device must be an array's .device or an rk.Device, not {device!r}")
    return device.index


def to_device(x: Array, device: Any, /, *, stream: Any = None) -> Array:
    """`x` itself if it is there, and else a copy by way of the host."""
    if stream is not None:
        raise ValueError("to_device uses the current stream: call it inside `with stream:`")
    if _index_of(device) == x._spec.device:
        return x
    host = asnumpy(x, "K")
    with get_device(device.index).activate():
        return upload(host)


def made_on(
    device: Device, make: Callable[_Arguments, Array], *args: _Arguments.args, **keywords: _Arguments.kwargs
) -> Array:
    """Call a creation function with `device` as the current one, and move its result there if need be."""
    with get_device(_index_of(device)).activate():
        x = make(*args, **keywords)
    if keywords.get("copy") is False and isinstance(x, Array) and x.device != device:
        raise ValueError(f"moving an array from {x.device} to {device} takes a copy, and copy is False")
    return to_device(x, device) if isinstance(x, Array) else x


def array_namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
    return importlib.import_module("rawkern.array_api" if api_version == "2025.12" else "rawkern")


def _dtype_of(given: Any) -> DType:
    return as_dtype(given if isinstance(given, type | str | np.dtype) else given.dtype)


def _for_numpy(given: Any) -> DType:
    return FLOAT16 if _dtype_of(given) == BFLOAT16 else _dtype_of(given)


class FloatInfo(Protocol):
    """What `finfo` returns, under NumPy's names."""

    dtype: DType
    bits: int
    nmant: int
    nexp: int
    minexp: int
    maxexp: int
    precision: int
    eps: float
    epsneg: float
    max: float
    min: float
    resolution: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float


_FLOAT_FIELDS = get_type_hints(FloatInfo) | {"dtype": np.dtype}


def finfo(dtype: DTypeLike | Array, /) -> FloatInfo:
    """Return the limits of a floating-point `dtype`, or of an array's.

    Unlike NumPy's, they are Python numbers.
    """
    limits = ml_dtypes.finfo(dtype.dtype if isinstance(dtype, Array) else dtype)
    return SimpleNamespace(**{name: read(getattr(limits, name)) for name, read in _FLOAT_FIELDS.items()})


def iinfo(dtype: DTypeLike | Array, /) -> np.iinfo:
    """Return the limits of an integer `dtype`, or of an array's."""
    return np.iinfo(dtype.dtype if isinstance(dtype, Array) else dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Say whether a dtype is of some kind. bfloat16 is "real floating".

    Args:
        dtype: the dtype to test.
        kind: a dtype, a name such as "integral" or "numeric", or a tuple of which any may match.
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    return np.isdtype(_for_numpy(dtype), kind) if isinstance(kind, str) else np.dtype(dtype) == kind


def can_cast(from_: DTypeLike | Array, to: DTypeLike | Array, /, casting: Casting = "safe") -> bool:
    """Say whether a casting rule allows a conversion. bfloat16 ranks beside float16.

    Args:
        from_, to: dtypes, or arrays that stand for theirs.
        casting: "no", "equiv", "safe", "same_kind" or "unsafe".
    """
    if {_dtype_of(from_), _dtype_of(to)} == set(dtypes.HALVES):
        return casting in ("same_kind", "unsafe")
    return np.can_cast(_for_numpy(from_), _for_numpy(to), casting)


class NamespaceInfo:
    """What the Array API standard lets a program ask about devices, dtypes and optional features."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_DIMENSIONS}

    def default_device(self) -> Device:
        return Device(get_device().info.index)

    def devices(self) -> list[Device]:
        return list(map(Device, range(device_count())))

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        return {
            "real floating": FLOAT64,
            "complex floating": dtypes.COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(
        self, *, device: Device | None = None, kind: DTypeLike | tuple[DTypeLike, ...] | None = None
    ) -> dict[str, DType]:
        """List the dtypes of a `kind`, by name. The standard has no half types, so they are left out."""
        standard = (dtype for dtype in (*dtypes.ALL, *dtypes.COMPLEX) if dtype not in dtypes.HALVES)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
