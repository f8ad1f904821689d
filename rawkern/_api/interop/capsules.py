"""DLPack's capsules, written and read. CuPy's have no read-only flag, and spoil negative strides.

A deleter written in Python could not run while the interpreter exits or an exception is pending. So NumPy
makes each capsule, with its own deleter, for a stand-in that keeps the real owner alive, and the
description in it is then replaced.
"""

import ctypes
import weakref
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BFLOAT16, DType
from rawkern._core.spec import Shape, dense_strides

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
VERSION = (1, 0)
_READ_ONLY, _IS_COPIED = 1, 2
_NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
_USED_NAMES = {versioned: b"used_" + name for versioned, name in _NAMES.items()}


def _code(dtype: DType) -> tuple[int, int, int]:
    """DLPack's kind, bits and lanes."""
    kind = 4 if dtype == BFLOAT16 else {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[dtype.kind]
    return kind, 8 * dtype.itemsize, 1


_DTYPES = {_code(dtype): dtype for dtype in (*dtypes.ALL, *dtypes.COMPLEX)}


class Description(NamedTuple):
    address: int
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    device: tuple[int, int]
    read_only: bool | None = False  # None where the capsule is too old to say
    copied: bool = False


# These three mirror the structures in dlpack.h.
class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("kind", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


def _from_python(name: str, result: Any) -> Any:
    """A prototype of our own, as other libraries set the types of those in `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, c_char_p)((name, ctypes.pythonapi))


_is_named = _from_python("PyCapsule_IsValid", ctypes.c_int)
_pointer = _from_python("PyCapsule_GetPointer", c_void_p)
_rename = _from_python("PyCapsule_SetName", ctypes.c_int)
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


def _managed(capsule: Any, versioned: bool) -> Any:
    return (_Versioned if versioned else _Managed).from_address(_pointer(capsule, _NAMES[versioned]))


class _StandIn(np.ndarray):
    keeps: Any


def pack(found: Description, owner: Any, versioned: bool) -> Any:
    """A capsule that keeps `owner` alive. One that is not versioned has no flags."""
    ndim, stand_in = len(found.shape), _StandIn(1, np.uint8)
    shape = (c_int64 * ndim)(*found.shape)
    strides = (c_int64 * ndim)(*(stride // found.dtype.itemsize for stride in found.strides))
    stand_in.keeps = owner, shape, strides
    capsule = stand_in.__dlpack__(max_version=VERSION if versioned else None)
    managed = _managed(capsule, versioned)
    address = 0 if 0 in found.shape else found.address
    managed.tensor = _Tensor(address, found.device, ndim, *_code(found.dtype), shape, strides, 0)
    if versioned:
        managed.flags = _READ_ONLY * bool(found.read_only) | _IS_COPIED * found.copied
    return capsule


class _Lease:
    """The use of a producer's memory, which ends when this dies."""


def unpack(capsule: Any) -> tuple[Description, Any]:
    """Consume a capsule. Returns what it describes, and an object that keeps the memory alive."""
    versioned = bool(_is_named(capsule, _NAMES[True]))
    if not versioned and not _is_named(capsule, _NAMES[False]):
        raise BufferError(f"__dlpack__ must return a DLPack capsule that is not yet used, not {capsule!r}")
    managed = _managed(capsule, versioned)
    if versioned and managed.version[0] != VERSION[0]:
        raise BufferError(f"this capsule is of DLPack {managed.version[0]}, and rawkern reads {VERSION[0]}")
    tensor = managed.tensor
    dtype = _DTYPES.get((tensor.kind, tensor.bits, tensor.lanes))
    if dtype is None:
        raise TypeError(
            f"rawkern has no dtype for DLPack's type {tensor.kind} of {tensor.bits} bits and "
            f"{tensor.lanes} lanes: convert the array first"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
    found = Description(
        (tensor.data or 0) + tensor.byte_offset,
        shape,
        tuple(c_int64(step * dtype.itemsize).value for step in steps),  # CuPy's are right modulo 2**64
        dtype,
        (tensor.device[0], tensor.device[1]),
        bool(managed.flags & _READ_ONLY) if versioned else None,
        versioned and bool(managed.flags & _IS_COPIED),
    )
    lease = _Lease()
    _rename(capsule, _USED_NAMES[versioned])
    if managed.deleter:
        weakref.finalize(lease, _Deleter(managed.deleter), ctypes.addressof(managed)).atexit = False
    return found, lease
