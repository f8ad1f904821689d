"""Capturing a function's device work as a CUDA graph."""

import bisect
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

from rawkern._core import tree
from rawkern._core.device import Device
from rawkern._core.plan import Launch
from rawkern._runtime import ordering, profile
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
        self._stream, self._allocate = outer.device.current_stream(), outer.device.allocator()
        self._shared = outer.shared
        self._blocks: list[Any] = []
        self._spare: list[tuple[int, int]] = []  # sizes and addresses

    @contextlib.contextmanager
    def set_aside(self, device: Device) -> Iterator[None]:
        """Use the stream and the allocator that were current before the capture."""
        with self._stream, device.allocating_from(self._allocate):
            yield

    def lease(self, nbytes: int) -> _Lease:
        spare = self._spare
        at = bisect.bisect_left(spare, (nbytes, 0))
        if at < len(spare) and nbytes <= spare[at][0] <= 4 * nbytes:
            block = spare.pop(at)
        else:
            with self._stream:
                try:
                    self._blocks.append(self._allocate(nbytes))
                except MemoryError:
                    if not ordering.await_retired(self._shared):
                        raise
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
        self._outer, self.arena, self.history = outer, _Arena(outer), History(self)
        self.written: dict[Buffer, bool] = {}
        self.pinned: list[tuple[int, int, bool]] = []
        self.kept: list[Closable] = []
        self.launches: list[Launch] = []

    @property
    def outside(self) -> ordering.StreamState:
        return self._outer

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

    def follow_other_devices(self, low: int, high: int, writes: bool) -> None:
        self.pinned.append((low, high, writes))

    def retire(self, held: Any) -> None:
        """Let go at once, as a capture has queued no work."""

    def keep(self, held: Any) -> None:
        self.kept.append(held)

    def note(self, launch: Launch) -> None:
        self.launches.append(launch)

    def refuse_in_capture(self, what: str) -> None:
        raise RuntimeError(
            f"{what} is not possible inside rk.capture, where no device work runs: do it outside"
        )

    def forget(self) -> None:
        """Let go of everything: until a first replay, this stands as the writer of the graph's arrays."""
        del self.arena, self.history, self.written, self.kept, self.stream, self.for_any_thread


@contextlib.contextmanager
def outside_capture() -> Iterator[None]:
    """Run some work now, and not as part of any graph that this thread is capturing."""
    state = ordering.thread.capture
    ordering.thread.capture = None
    try:
        with state.arena.set_aside(state.device) if isinstance(state, _Capture) else contextlib.nullcontext():
            yield
    finally:
        ordering.thread.capture = state


class Closable:
    """What graphs keep alive, and what may be closed while they live: a communicator."""

    def __init__(self) -> None:
        self._replays: list[weakref.ref[_Replay]] = []
        self._closed = False

    def _close_graphs(self) -> None:
        self._closed = True
        for replay in filter(None, (it() for it in self._replays)):
            replay.native = None


class _Replay:
    """All that a replay in flight needs."""

    def __init__(self, native: Any, capture: _Capture) -> None:
        self.native, self._needed = native, (capture.arena, capture.kept)
        for used in set(capture.kept):
            used._replays = [*(it for it in used._replays if it()), weakref.ref(self)]
            if used._closed:
                self.native = None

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
        self._own = tracked(self._replay, capture.history)  # the graph's memory counts as one buffer
        self._reads = [buffer for buffer, written in capture.written.items() if not written]
        self._writes = [buffer for buffer, written in capture.written.items() if written]
        self._pinned, self._launches = capture.pinned, capture.launches
        self._before_first: ordering.StreamState | None = capture.outside

    def __call__(self) -> Any:
        """Returns the captured function's results, which overwrite those of the last replay."""
        state = ordering.current_state(self._device)
        state.refuse_in_capture("replaying a graph")
        _refuse_in_trace()
        native = self._replay.native
        if native is None:
            raise RuntimeError("this graph cannot be replayed, as a communicator that it uses was closed")
        for use in self._pinned:
            state.follow_other_devices(*use)
        with self._device.activate(), state.lock:
            for buffer in self._reads:
                state.read(buffer)
            for buffer in self._writes:
                state.write(buffer)
            if outer := self._before_first:
                # The arena's blocks came from that stream's pool, and it may not be done with them.
                history, self._before_first = self._own.history(), None
                history.writer, history.epoch, history.users = outer, UNKNOWN, {outer}
            state.write(self._own)
            if profile.open_profiles:
                profile.observe_replay(state, self._launches, native.launch)
            else:
                native.launch(state.stream)
        return self._results


def _device_of(arguments: Any) -> Device:
    leaves: list[Any] = []
    tree.flatten(arguments, leaves)
    return get_device(next((it._spec.device for it in leaves if hasattr(type(it), "_spec")), None))


def capture(
    function: Callable[_Arguments, object], /, *args: _Arguments.args, **keywords: _Arguments.kwargs
) -> Graph:
    """Run the Python of `function(*args, **keywords)`, but keep its device work as a graph to replay.

    A replay uses the same arrays, so give it new input by writing into them. Python scalars are frozen.
    The graph keeps its memory alive. Anything that waits for the device raises RuntimeError, and so
    does using an array that was made inside before the first replay.

    Example:
        >>> x = rk.asarray([1.0, 2.0])
        >>> graph = rk.capture(rk.add, x, x)
        >>> x[0] = 5
        >>> graph()
        Array([10.,  4.])
    """
    device = _device_of((args, keywords))
    outer = ordering.current_state(device)
    outer.refuse_in_capture("another capture")
    _refuse_in_trace()
    ordering.release_retired(outer.shared)  # dropped graphs among it
    with device.activate():
        state = _Capture(outer)
        try:
            with outer.shared.capturing():
                native, results = _record(state, functools.partial(function, *args, **keywords))
            return Graph(state, native, results)
        finally:
            state.forget()


def _record(state: _Capture, function: Callable[[], object]) -> tuple[Any, object]:
    """The native graph, and the function's results."""
    with state.stream, state.device.allocating_from(state.arena.lease), profile.watching(state):
        state.stream.begin_capture()
        ordering.thread.capture = state
        try:
            results = function()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # another library's call may have spoilt the capture too
                state.stream.end_capture()
            raise
        finally:
            ordering.thread.capture = None
        return state.stream.end_capture(), results
