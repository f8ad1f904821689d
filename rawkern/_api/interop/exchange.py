"""Other libraries' arrays as Arrays on the same memory, and the order of their work and ours."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from rawkern._api.interop import capsules
from rawkern._api.interop.capsules import Description
from rawkern._array import Array, make_array
from rawkern._core.dtypes import as_dtype
from rawkern._core.spec import array_spec, dense_strides
from rawkern._graph.trace import tracing
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.streams import as_stream
from rawkern._scalar.program import active_trace, run_traced
from rawkern._scalar.trace import TraceError
from rawkern.typing import DeviceArray

LEGACY_STREAM = 1  # both protocols' name for the null stream
_ON_DEVICE = (capsules.CUDA, capsules.CUDA_MANAGED)


def require_gpu(what: str, error: type[Exception] = RuntimeError) -> None:
    if get_device().simulated:
        raise error(f"{what} needs a GPU, and rawkern is on its simulator: use rk.asnumpy and rk.asarray")


def is_cupy(obj: Any) -> bool:
    return "cupy" in sys.modules and isinstance(obj, sys.modules["cupy"].ndarray)


def is_on_device(obj: Any) -> bool:
    """Whether `obj` is another library's array in GPU memory."""
    if hasattr(type(obj), "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in _ON_DEVICE
    return hasattr(obj, "__cuda_array_interface__")


def gpu_of(obj: Any) -> int:
    """The index of the GPU that holds another library's device array."""
    if not hasattr(obj, "__dlpack_device__"):
        return _holder(obj.__cuda_array_interface__["data"][0])
    return obj.__dlpack_device__()[1]


def _holder(address: int) -> int:
    device = get_device()
    index = device.holder_of(address) if address else device.info.index
    if index is None:
        raise ValueError(f"this array claims to be on a GPU, but none can use its address, {address:#x}")
    return index


def _by_interface(obj: Any) -> Description:
    """Read `__cuda_array_interface__`, and wait for the stream that it names."""
    given = obj.__cuda_array_interface__
    if given.get("mask") is not None:
        raise TypeError("a masked array would lose its mask: fill it first")
    shape, dtype, (address, read_only) = tuple(given["shape"]), np.dtype(given["typestr"]), given["data"]
    if dtype.kind == "V":  # as the interface has no name for bfloat16
        dtype = obj.dtype if isinstance(getattr(obj, "dtype", None), np.dtype) else dtype
    strides = given.get("strides") or [step * dtype.itemsize for step in dense_strides(shape)]
    address = 0 if 0 in shape else address
    device = get_device(_holder(address))
    if given.get("stream") is not None:
        with device.activate():
            device.stream_at(given["stream"]).synchronize()
    return Description(address, shape, tuple(strides), dtype, (capsules.CUDA, device.info.index), read_only)


def _by_dlpack(obj: Any) -> tuple[Description, Any]:
    """Take a capsule that is ready on the current stream of its GPU."""
    device = get_device(gpu_of(obj))
    stream = ordering.current_state(device).outside.handle or LEGACY_STREAM
    with device.activate():
        try:
            capsule = obj.__dlpack__(stream=stream, max_version=capsules.VERSION)
        except TypeError:  # a producer from before version 1
            capsule = obj.__dlpack__(stream=stream)
    found, owner = capsules.unpack(capsule)
    if found.device[0] not in _ON_DEVICE:
        raise BufferError(f"this array claims to be on a GPU, and its capsule names device {found.device}")
    if found.device[0] == capsules.CUDA_MANAGED:  # whose index is always 0
        found = found._replace(device=(capsules.CUDA, _holder(found.address)))
    if not (found.read_only or found.copied):  # JAX says that it is read-only by the other protocol alone
        try:
            read_only = obj.__cuda_array_interface__["data"][1]
        except Exception:  # each library has its own for a dtype that the interface lacks
            read_only = found.read_only is None  # NumPy's rule for a capsule that cannot say
        found = found._replace(read_only=read_only)
    return found, owner


def _describe(obj: Any) -> tuple[Description, Any]:
    """Where a device array lies, and what keeps it there."""
    require_gpu("a device array")
    if is_cupy(obj):
        return Description(
            obj.data.ptr, obj.shape, obj.strides, obj.dtype, (capsules.CUDA, obj.device.id)
        ), obj
    return _by_dlpack(obj) if hasattr(obj, "__dlpack__") else (_by_interface(obj), obj)


def _as_array(found: Description, owner: Any, writeable: bool) -> Array:
    dtype, address = as_dtype(found.dtype), found.address
    if dtype != found.dtype or any(step % dtype.itemsize for step in (address, *found.strides)):
        raise ValueError(
            f"a {found.dtype} array with byte strides {found.strides} at {address:#x} is not aligned "
            "to its elements in this machine's byte order: copy it first"
        )
    strides = tuple(stride // dtype.itemsize for stride in found.strides)
    device = get_device(found.device[1])
    spec = array_spec(
        found.shape, dtype, strides, address=address, device=device.info.index, writeable=writeable
    )
    buffer = ordering.wrap(ordering.current_state(device), owner, address + spec.low, address + spec.high)
    return make_array(spec, buffer, address)


def wrap(obj: Any) -> Array:
    """Wrap an operand as an Array on the same memory. A producer's copy is no use as `out`."""
    found, owner = _describe(obj)
    return _as_array(found, owner, not (found.read_only or found.copied))


def adopt(obj: Any, copy: bool | None = None) -> Array:
    """Wrap an array that outlives the call, so that other streams wait for the work that made it."""
    found, owner = _describe(obj)
    if found.copied and copy is False:
        raise ValueError(f"this {type(obj).__name__} gave a copy of itself, and copy is False")
    x = _as_array(found, owner, not found.read_only)
    run_traced(None, hand_over, (x, ordering.current_state(get_device(x._spec.device))), {})
    return x


def hand_over(x: Array, state: ordering.StreamState) -> None:
    """Order `state` after every use of `x`, and count whatever another library does there as a write."""
    if trace := tracing():
        if trace.save:
            raise TraceError("explain cannot follow a function that hands an array to another library")
        if trace.differentiations:
            raise TraceError("an array cannot be handed to another library while a gradient is taken")
        # The call goes on plainly, as recorded work could see what that library writes later.
        trace.flush()
        active_trace.set(None)
    with state.lock:
        if x.size and not state.capturing:
            ordering.share(state, x._address + x._spec.low, x._address + x._spec.high, x._buffer.history())
        state.write(x._buffer, foreign=True)


def record_stream(x: Array, stream: Any) -> None:
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    hand_over(x, state if state.capturing else ordering.state_of(device, as_stream(device, stream)))


def ascupy(x: DeviceArray) -> Any:
    """Return `x` as a `cupy.ndarray` on the same memory. The current stream waits for pending work on it.

    CuPy has no read-only arrays, so nothing stops a write to the result.
    """
    require_gpu("rk.ascupy")
    import cupy

    if is_cupy(x):
        return x
    if not isinstance(x, Array):
        raise TypeError(f"rk.ascupy takes an rk.Array, not {type(x).__name__}: use rk.asarray first")
    spec, device = x._spec, get_device(x._spec.device)
    hand_over(x, ordering.current_state(device))
    memory = cupy.cuda.UnownedMemory(x._address + spec.low, spec.high - spec.low, x._buffer, spec.device)
    with device.activate():
        return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, -spec.low), x.strides)
