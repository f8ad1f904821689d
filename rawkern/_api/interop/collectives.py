"""The communicator behind `rk.distributed`."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable
from typing import Any, Protocol, Self

from rawkern._api.interop.transfer import allocate
from rawkern._api.numpy.assignment import assign
from rawkern._api.numpy.creation import zeros
from rawkern._api.numpy.elementwise import copy
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array, may_overlap
from rawkern._core import dtypes
from rawkern._core.dtypes import UINT8, DType
from rawkern._core.spec import Shape, as_shape, check_out_shape
from rawkern._graph.trace import refuse_gradient, tracing, unchecked
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.graphs import Closable
from rawkern._runtime.shared import shared_by
from rawkern.typing import Combination, DeviceArray, DTypeLike, Integers

# The numbers of ncclDataType_t and ncclRedOp_t.
_TYPES = {
    **{"int8": 0, "uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5},
    **{"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9},
}
_OPERATIONS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "mean": 4}
_BYTES = _TYPES["uint8"]  # what only moves goes as bytes, so every dtype can
_ID_BYTES = 128


def _nccl() -> Any:
    if get_device().simulated:
        raise RuntimeError("rk.distributed needs a GPU, and rawkern is on its simulator")
    from cupy.cuda import nccl

    if not nccl.available:
        raise ImportError('NCCL is not installed: pip install "rawkern[cu13]" or "rawkern[cu12]"')
    return nccl


def unique_id() -> bytes:
    """Make the id of a new communicator. One rank does so, and passes it to the others by any means."""
    return bytes(_nccl().get_unique_id())


def _reduction(dtype: DType, op: str) -> tuple[int, int]:
    if not isinstance(op, str) or op not in _OPERATIONS:
        raise ValueError(f"op must be one of {', '.join(map(repr, _OPERATIONS))}, not {op!r}")
    if dtype.name not in _TYPES or (op == "mean" and not dtypes.is_float(dtype)):
        raise TypeError(f"NCCL has no {op} of {dtype}: convert it with astype first")
    return _TYPES[dtype.name], _OPERATIONS[op]


class MpiCommunicator(Protocol):
    """The part of mpi4py's `Comm` that `from_mpi` uses."""

    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def bcast(self, obj: Any, root: int = 0) -> Any: ...


class Communicator(Closable):
    """A group of ranks that exchange arrays by NCCL. Each is a process or thread with a GPU.

    Every rank must make the same calls in the same order, with the same shapes and dtypes. Calls are
    queued on the current stream. Results are new arrays unless `out` is given, which may be the input.
    As a context manager it closes at the end of the block, or aborts if the block raised.

    Args:
        size: the number of ranks.
        rank: this one's number, from 0. Its GPU is the current one.
        unique_id: what `unique_id()` gave one of the ranks.
    """

    __module__ = "rawkern.distributed"

    def __init__(self, size: int, rank: int, unique_id: bytes) -> None:
        self.size = operator.index(size)
        if self.size < 1:
            raise ValueError(f"a communicator needs at least one rank, not {size}")
        self.rank = self._check_rank(rank, "rank")
        if not isinstance(unique_id, bytes | bytearray) or len(unique_id) != _ID_BYTES:
            raise ValueError(
                f"unique_id must be the {_ID_BYTES} bytes that rk.distributed.unique_id() returned"
            )
        super().__init__()
        self._device = get_device()
        self._native = _nccl().NcclCommunicator(self.size, bytes(unique_id), self.rank)
        # Every call counts as writing this, as NCCL needs one communicator's calls in one order.
        self._turn = zeros(1, UINT8)
        self._ending = threading.Lock()

    @classmethod
    def from_mpi(cls, comm: MpiCommunicator) -> Self:
        """Join the ranks of `comm`, an mpi4py communicator.

        Each must have made its own GPU the current one.
        """
        rank = comm.Get_rank()
        return cls(comm.Get_size(), rank, comm.bcast(unique_id() if rank == 0 else None, root=0))

    def close(self) -> None:
        """Wait for this rank's queued calls, and free the communicator. Every rank should do so.

        Later calls raise RuntimeError, and so does replaying a graph that uses it.
        """
        if not self._closed:
            ordering.current_state(self._device).refuse_in_capture("Communicator.close()")
            self._last_user().synchronize()
            self._end(self._native.destroy)

    def abort(self) -> None:
        """Free the communicator without waiting for the other ranks, as when one has died.

        Any thread may call it. Unfinished calls end with undefined results, and a thread that is waiting
        for the GPU just then raises RuntimeError.
        """
        if not self._closed:
            if not self._last_user().is_idle():
                shared_by(self._device).aborts += 1
            self._end(self._native.abort)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def _last_user(self) -> ordering.StreamState:
        return self._turn._buffer.sole or self._turn._buffer.history().writer

    def _end(self, free: Callable[[], None]) -> None:
        """This takes no lock of the device's, which a launch behind a stuck collective may hold."""
        if self._ending.acquire(blocking=False):  # NCCL must not free it twice
            with self._device.activate():
                self._close_graphs()  # or NCCL would wait for them to go
                free()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("this communicator was closed or aborted: make a new one")

    def _check_rank(self, rank: Any, name: str) -> int:
        if isinstance(rank, bool) or not hasattr(rank, "__index__"):
            raise TypeError(f"{name} must be an integer, not {rank!r}")
        if not 0 <= operator.index(rank) < self.size:
            raise ValueError(f"{name} must be from 0 to {self.size - 1} with {self.size} ranks, not {rank}")
        return operator.index(rank)

    def _check_peer(self, rank: Any, name: str) -> int:
        if self._check_rank(rank, name) == self.rank:
            raise ValueError(f"{name} is this rank, {rank}, which would wait for itself for ever")
        return operator.index(rank)

    def _exchange(
        self,
        source: Array | None,
        result: tuple[Shape, DType] | None,
        out: Any,
        start: Callable[[int, int, int], None],
    ) -> Any:
        """Run `start(source address, result address, stream)` on contiguous arrays, in stream order."""
        if tracing():
            refuse_gradient("a collective", source)
            refuse_gradient("a collective", (result, out), may_write=True)
            return unchecked(self._exchange, source, result, out, start)
        self._check_open()
        out = as_out(out) if result else None
        for array in (source, out):
            if array is not None and array._spec.device != self._device.info.index:
                raise ValueError(f"the array is on GPU {array._spec.device}, and the communicator on another")
        if out is not None and result:
            check_out_shape(out.shape, result[0])
            dtypes.check_same_kind(result[1], out.dtype)
        with self._device.activate():
            source = source if source is None or source._spec.contiguous else copy(source, "C")
            target = (
                out if result and _takes(out, result[1], source) else allocate(*result) if result else None
            )
            state = ordering.current_state(self._device)
            state.keep(self)
            with state.lock:
                if source is not None:
                    state.read(source._buffer)
                for written in (self._turn, target):
                    if written is not None:
                        state.write(written._buffer, foreign=True)
            # Outside the lock, since a first call waits for the other ranks, which may be threads.
            start(*(0 if it is None else it._address for it in (source, target)), state.handle)  # type: ignore[call-arg]
            self._check_open()
            if source is not None:
                with state.lock:  # again, as a reader whose stream looked idle may have been forgotten
                    state.read(source._buffer)
        if out is None or out is target:
            return target
        assign(out, target)
        return out

    def all_reduce(self, x: DeviceArray, op: Combination = "sum", *, out: DeviceArray | None = None) -> Array:
        """Combine the ranks' arrays, and give every rank the result.

        Args:
            x: this rank's array.
            op: "sum", "prod", "min", "max" or "mean".
            out: an array to store the result in.
        """
        x = as_operand(x)
        how = (x.size, *_reduction(x.dtype, op))
        return self._exchange(
            x, (x.shape, x.dtype), out, lambda a, b, s: self._native.allReduce(a, b, *how, s)
        )

    def reduce(
        self, x: DeviceArray, root: int = 0, op: Combination = "sum", *, out: DeviceArray | None = None
    ) -> Array | None:
        """Combine the ranks' arrays, and give one rank the result. The others get None.

        Args:
            x: this rank's array.
            root: the rank that gets it.
            op: "sum", "prod", "min", "max" or "mean".
            out: an array to store the result in.
        """
        x, root = as_operand(x), self._check_rank(root, "root")
        how = (x.size, *_reduction(x.dtype, op), root)
        result = (x.shape, x.dtype) if root == self.rank else None
        return self._exchange(x, result, out, lambda a, b, s: self._native.reduce(a, b or a, *how, s))

    def broadcast(self, x: DeviceArray, root: int = 0, *, out: DeviceArray | None = None) -> Array:
        """Give every rank one rank's array.

        Args:
            x: the array on `root`. On the other ranks it gives only the shape and dtype.
            root: the rank that sends.
            out: an array to store the result in.
        """
        x, root = as_operand(x), self._check_rank(root, "root")
        source, how = x if root == self.rank else None, (x.nbytes, _BYTES, root)
        return self._exchange(
            source, (x.shape, x.dtype), out, lambda a, b, s: self._native.broadcast(a or b, b, *how, s)
        )

    def all_gather(self, x: DeviceArray, *, out: DeviceArray | None = None) -> Array:
        """Join the ranks' arrays along the first axis, and give every rank the result.

        Args:
            x: this rank's array. A 0-d one counts as one row.
            out: an array to store the result in.
        """
        x = as_operand(x)
        shape = (self.size * (x.shape[0] if x.ndim else 1), *x.shape[1:])
        return self._exchange(
            x, (shape, x.dtype), out, lambda a, b, s: self._native.allGather(a, b, x.nbytes, _BYTES, s)
        )

    def reduce_scatter(
        self, x: DeviceArray, op: Combination = "sum", *, out: DeviceArray | None = None
    ) -> Array:
        """Combine the ranks' arrays, and give each rank its equal share of the first axis.

        Args:
            x: this rank's array.
            op: "sum", "prod", "min", "max" or "mean".
            out: an array to store the result in.
        """
        x = as_operand(x)
        if not x.ndim or x.shape[0] % self.size:
            raise ValueError(f"the first axis of shape {x.shape} does not divide among {self.size} ranks")
        shape, how = (x.shape[0] // self.size, *x.shape[1:]), (x.size // self.size, *_reduction(x.dtype, op))
        return self._exchange(
            x, (shape, x.dtype), out, lambda a, b, s: self._native.reduceScatter(a, b, *how, s)
        )

    def send(self, x: DeviceArray, peer: int) -> None:
        """Send `x` to the rank `peer`, which calls `recv`.

        Of two that swap arrays, one must receive first.
        """
        x, peer = as_operand(x), self._check_peer(peer, "peer")
        self._exchange(x, None, None, lambda a, _, s: self._native.send(a, x.nbytes, _BYTES, peer, s))

    def recv(
        self,
        peer: int,
        shape: Integers | None = None,
        dtype: DTypeLike | None = None,
        *,
        out: DeviceArray | None = None,
    ) -> Array:
        """Receive what the rank `peer` sends. Give its `shape` and `dtype`, or an `out` that has them."""
        peer, out = self._check_peer(peer, "peer"), as_out(out)
        if out is not None:
            shape, dtype = out.shape if shape is None else shape, out.dtype if dtype is None else dtype
        if shape is None or dtype is None:
            raise TypeError("recv needs the shape and dtype of what was sent, or out")
        shape, dtype = as_shape(shape), dtypes.as_dtype(dtype)
        nbytes = math.prod(shape) * dtype.itemsize
        return self._exchange(
            None, (shape, dtype), out, lambda _, b, s: self._native.recv(b, nbytes, _BYTES, peer, s)
        )

    def barrier(self) -> None:
        """Return once every rank has called this, and has run what it had queued on its current stream."""
        state = ordering.current_state(self._device)
        state.refuse_in_capture("Communicator.barrier()")
        self.all_reduce(self._turn, "max")
        state.synchronize()
        self._check_open()


def _takes(out: Array | None, dtype: DType, source: Array | None) -> bool:
    """Whether NCCL can write straight into `out`: it is dense, and is the source itself or apart from it."""
    if out is None or out.dtype != dtype or not out._spec.contiguous:
        return False
    return (
        source is None
        or not may_overlap(out, source)
        or (out._address, out.size) == (source._address, source.size)
    )
