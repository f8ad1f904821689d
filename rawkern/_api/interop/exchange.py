"""Zero-copy exchange with CuPy, Numba and DLPack."""

from __future__ import annotations

import sys
from typing import Any

from rawkern._array import Array, make_array
from rawkern._core.dtypes import BFLOAT16, as_dtype
from rawkern._core.spec import array_spec
from rawkern._graph.trace import tracing
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.streams import as_stream
from rawkern._scalar.trace import TraceError
from rawkern.typing import DeviceArray

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


def _cupy(what: str) -> Any:
    if get_device().simulated:
        raise RuntimeError(
            f"{what} needs a GPU, and rawkern is on its simulator: use rk.asnumpy and rk.asarray"
        )
    import cupy

    return cupy


def is_cupy(obj: Any) -> bool:
    return "cupy" in sys.modules and isinstance(obj, sys.modules["cupy"].ndarray)


def is_on_device(obj: Any) -> bool:
    """Whether `obj` is another library's array in GPU memory."""
    if hasattr(type(obj), "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(obj, "__cuda_array_interface__")


def gpu_of(obj: Any) -> int:
    """The index of the GPU that holds another library's device array."""
    return obj.__dlpack_device__()[1] if hasattr(obj, "__dlpack_device__") else wrap(obj)._spec.device


def wrap(obj: Any) -> Array:
    """Wrap another library's device array as an Array on the same memory."""
    cupy = _cupy("a device array")
    writeable = True
    if is_cupy(obj):
        source = obj
    elif hasattr(obj, "__dlpack__"):
        source = cupy.from_dlpack(obj)
    else:
        source, writeable = cupy.asarray(obj), not obj.__cuda_array_interface__["data"][1]
    dtype, address = as_dtype(source.dtype), source.data.ptr
    if dtype != source.dtype or any(step % dtype.itemsize for step in (address, *source.strides)):
        raise ValueError(
            f"a {source.dtype} array with byte strides {source.strides} at {address:#x} is not aligned "
            "to its elements in this machine's byte order: copy it first"
        )
    strides = tuple(stride // dtype.itemsize for stride in source.strides)
    device = get_device(source.device.id)
    spec = array_spec(
        source.shape, dtype, strides, address=address, device=device.info.index, writeable=writeable
    )
    buffer = ordering.wrap(ordering.current_state(device), source, address + spec.low, address + spec.high)
    return make_array(spec, buffer, address)


def adopt(obj: Any) -> Array:
    """Wrap an array that outlives the call, so that other streams wait for the work that made it."""
    x = wrap(obj)
    hand_over(x, ordering.current_state(get_device(x._spec.device)))
    return x


def hand_over(x: Array, state: ordering.StreamState) -> None:
    """Order `state` after every use of `x`, and count whatever another library does there as a write."""
    if (trace := tracing()) and any(it._buffer is x._buffer for it in trace.inputs):
        raise TraceError(
            "a fused function cannot hand another library an array that it has used, as its own kernels "
            "run later: do that outside it"
        )
    with state.lock:
        if x.size and not state.capturing:
            ordering.share(state, x._address + x._spec.low, x._address + x._spec.high, x._buffer.history())
        state.write(x._buffer, foreign=True)


def record_stream(x: Array, stream: Any) -> None:
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    hand_over(x, state if state.capturing else ordering.state_of(device, as_stream(device, stream)))


def ascupy(x: DeviceArray) -> Any:
    """Return `x` as a `cupy.ndarray` on the same memory. The current stream waits for pending work on it."""
    cupy = _cupy("rk.ascupy")
    if is_cupy(x):
        return x
    if not isinstance(x, Array):
        raise TypeError(f"rk.ascupy takes an rk.Array, not {type(x).__name__}: use rk.asarray first")
    spec, device = x._spec, get_device(x._spec.device)
    hand_over(x, ordering.current_state(device))
    memory = cupy.cuda.UnownedMemory(x._address + spec.low, spec.high - spec.low, x._buffer, spec.device)
    with device.activate():
        return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, -spec.low), x.strides)


def cuda_array_interface(x: Array) -> dict[str, Any]:
    if get_device().simulated or x.dtype == BFLOAT16:
        raise AttributeError("__cuda_array_interface__ needs a GPU, and cannot name bfloat16: use DLPack")
    state = ordering.current_state(get_device(x._spec.device))
    hand_over(x, state)
    return {
        "version": 3,
        "shape": x.shape,
        "typestr": x.dtype.str,
        "strides": None if x._spec.contiguous else x.strides,
        "data": (x._address if x.size else 0, not x._spec.writeable),
        "stream": state.handle or 1,  # the protocol's name for the null stream
    }


def to_dlpack(
    x: Array, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
) -> Any:
    """Export `x` through CuPy, which makes the consumer's stream wait for pending work on it."""
    stays = dl_device is None or tuple(dl_device) == dlpack_device(x)
    if copy is False and not stays:
        raise BufferError(f"an array on the GPU cannot go to DLPack's device {dl_device} without a copy")
    if copy and stays:  # CuPy copies only to the host
        x, copy = x.copy(), None
    return ascupy(x).__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def dlpack_device(x: Array) -> tuple[int, int]:
    return _DLPACK_CUDA, x._spec.device
