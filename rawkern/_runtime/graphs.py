"""Capturing a function's device work as a CUDA graph."""

import bisect
import contextlib
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec

from rawkern._runtime import ordering
from rawkern._runtime.buffers import UNKNOWN, Buffer, History, tracked
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace
from rawkern._scalar.trace import TraceError

_Arguments = ParamSpec("_Arguments")


class _Lease:
    """The use of one of an arena's blocks. It keeps the whole arena alive."""

    def __init__(self, arena: "_Arena", address: int) -> None:
        self.arena, self.ptr = arena, address


class _Arena:
    """A graph's own memory. The graph runs in one order, so a temporary's block can serve a later one."""

    def __init__(self, outer: ordering.StreamState) -> None:
        self._stream, self._allocate = outer.stream, outer.device.allocator()
        self._blocks: list[Any] = []
        self._spare: list[tuple[int, int]] = []  # sizes and addresses

    def lease(self, nbytes: int) -> _Lease:
        spare = self._spare
        at = bisect.bisect_left(spare, (nbytes, 0))
        if at < len(spare) and nbytes <= spare[at][0] <= 4 * nbytes:
            block = spare.pop(at)
        else:
            with self._stream:
                self._blocks.append(self._allocate(nbytes))
            block = (nbytes, self._blocks[-1].ptr)
        lease = _Lease(self, block[1])
        weakref.finalize(lease, bisect.insort, spare, block).atexit = False
        return lease


class _Capture(ordering.StreamState):
    """Orders nothing now. It notes each use of outside memory, for every replay to declare."""

    capturing = True

    def __init__(self, outer: ordering.StreamState) -> None:
        super().__init__(outer.device, outer.device.stream_type(non_blocking=True))
        self.arena, self.history = _Arena(outer), History(self)
        self.written: dict[Buffer, bool] = {}
        self.kept: list[Any] = []

    def allocate(self, nbytes: int) -> Buffer:
        return tracked(self.arena.lease(nbytes), self.history)

    def read(self, buffer: Buffer) -> None:
        if self._is_outside(buffer):
            self.written.setdefault(buffer, False)

    def write(self, buffer: Buffer, foreign: bool = False) -> None:
        if self._is_outside(buffer):
            self.written[buffer] = True

    def _is_outside(self, buffer: Buffer) -> bool:
        return getattr(buffer.memory, "arena", None) is not self.arena

    def retire(self, held: Any) -> None:
        """Let go at once, as a capture has queued no work."""

    def keep(self, held: Any) -> None:
        self.kept.append(held)

    def refuse_in_capture(self, what: str) -> None:
        raise RuntimeError(
            f"{what} is not possible inside rk.capture, where no device work runs: do it outside"
        )


class _Replay:
    """All that a replay in flight needs."""

    def __init__(self, native: Any, capture: _Capture) -> None:
        self.native, self._needed = native, (capture.arena, capture.kept)

    def __del__(self) -> None:
        # It must go first: destroying an NCCL communicator waits until every graph that uses it is gone.
        del self.native


def _refuse_in_trace() -> None:
    if active_trace.get():  # whose kernels run later, and so would see what the graph has written
        raise TraceError("a graph cannot be captured or replayed inside a traced function: do it outside")


class Graph:
    """Captured work, from `rk.capture`. Calling it replays that work on the current stream."""

    __module__ = "rawkern"

    def __init__(self, capture: _Capture, native: Any, results: Any) -> None:
        self._device, self._replay, self._results = capture.device, _Replay(native, capture), results
        own = tracked(self._replay, capture.history)  # the graph's memory counts as one buffer
        self._reads = [buffer for buffer, written in capture.written.items() if not written]
        self._writes = [own, *(buffer for buffer, written in capture.written.items() if written)]

    def __call__(self) -> Any:
        """Returns the captured function's results, which overwrite those of the last replay."""
        state = ordering.current_state(self._device)
        state.refuse_in_capture("replaying a graph")
        _refuse_in_trace()
        with self._device.activate(), ordering.lock:
            for buffer in self._reads:
                state.read(buffer)
            for buffer in self._writes:
                state.write(buffer)
            self._replay.native.launch(state.stream)
        return self._results


def capture(
    function: Callable[_Arguments, object], /, *args: _Arguments.args, **keywords: _Arguments.kwargs
) -> Graph:
    """Run the Python of `function(*args, **keywords)`, but keep its device work as a graph to replay.

    A replay uses the same arrays, so give it new input by writing into them. Python scalars are frozen.
    The graph keeps its memory alive. Anything that waits for the device raises RuntimeError.

    Example:
        >>> x = rk.asarray([1.0, 2.0])
        >>> graph = rk.capture(rk.add, x, x)
        >>> x[0] = 5
        >>> graph()
        Array([10.,  4.])
    """
    device = get_device()
    outer = ordering.current_state(device)
    outer.refuse_in_capture("another capture")
    _refuse_in_trace()
    state = _Capture(outer)
    with state.stream, device.allocating_from(state.arena.lease):
        state.stream.begin_capture()
        ordering.thread.capture = state
        try:
            results = function(*args, **keywords)
        except BaseException:
            with contextlib.suppress(RuntimeError):  # another library's call may have spoilt the capture too
                state.stream.end_capture()
            raise
        finally:
            ordering.thread.capture = None
        native = state.stream.end_capture()
    # The arena's blocks came from the outer stream's pool, and that stream may not be done with them.
    state.history.writer, state.history.epoch, state.history.users = outer, UNKNOWN, {outer}
    return Graph(state, native, results)
