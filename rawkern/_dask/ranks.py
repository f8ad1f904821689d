"""An NCCL communicator over Dask's workers."""

import asyncio
import contextlib
import functools
import queue
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from distributed import fire_and_forget, get_client

from rawkern._api.interop.collectives import Communicator, unique_id
from rawkern._core.options import get_options, options

_CHECK_EVERY = 1  # seconds between looks at which workers are left

# On a worker, by group and rank.
_communicators: dict[tuple[str, int], Communicator] = {}
_calls: dict[tuple[str, int], Callable[[], Any]] = {}


def _join(group: str, rank: int, size: int, key: bytes) -> None:
    _communicators[group, rank] = Communicator(size, rank, key)


def _receive(group: str, rank: int, function: Callable[..., Any], *args: Any) -> None:
    _calls[group, rank] = functools.partial(function, _communicators[group, rank], *args)


def _call(group: str, rank: int, settings: dict[str, Any]) -> Any:
    with options(**settings):
        return _calls.pop((group, rank))()


def _leave(group: str, rank: int) -> None:
    _calls.pop((group, rank), None)
    if communicator := _communicators.pop((group, rank), None):
        communicator.close()


async def _abort(group: str) -> None:
    """Not a task, as the worker's threads may all be stuck in the collective."""
    for key in [key for key in list(_communicators) if key[0] == group]:
        _calls.pop(key, None)
        await asyncio.to_thread(_communicators.pop(key).abort)


class Ranks:
    """One NCCL rank on each worker of a Dask client: by default the current client, and all its workers.

    `workers` lists their addresses by rank. Each needs a GPU of its own. It is a context manager.
    """

    __module__ = "rawkern.dask"

    def __init__(self, client: Any = None, workers: Iterable[str] | None = None) -> None:
        self._client = get_client() if client is None else client
        known = sorted(self._client.nthreads())
        self.workers = tuple(known if workers is None else workers)
        if not self.workers:
            raise ValueError("there is no worker to make a rank of: call client.wait_for_workers first")
        if len(set(self.workers).intersection(known)) < len(self.workers):
            raise ValueError(f"workers must be different addresses among {known}, not {list(self.workers)}")
        self._group, self._open = uuid.uuid4().hex, True
        self._lock = threading.RLock()  # every rank must see the calls in one order
        (key,) = self._results([self._submit(0, unique_id)])
        self._on_every_rank(_join, [(len(self.workers), key)] * len(self.workers))

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Run `function(communicator, ...)` on all ranks at once, and return its results by rank.

        Each of `arguments` has one item for each rank, which may be a future. The caller's options hold.
        If a rank raises or its worker is lost, this raises and aborts the others, which may wait for it.
        """
        size = len(self.workers)
        for argument in arguments:
            if len(argument) != size:
                raise ValueError(f"an argument needs one item for each of {size} ranks, not {len(argument)}")
        with self._lock:
            # All arguments arrive first: a worker cannot send an array while its stream is in a collective.
            self._on_every_rank(_receive, list(zip([function] * size, *arguments, strict=True)))
            return self._on_every_rank(_call, [(get_options(),)] * size)

    def close(self) -> None:
        """Have each worker free its communicator, once its queued work has run. This does not wait."""
        with self._lock:
            if self._open:
                self._open, alive = False, self._client.nthreads()
                for rank in (rank for rank, worker in enumerate(self.workers) if worker in alive):
                    fire_and_forget(self._submit(rank, _leave, self._group, rank))

    def _abort(self) -> None:
        """Release the ranks that wait for one that has failed."""
        if self._open:
            self._open = False
            with contextlib.suppress(OSError):  # the failure that led here is the one to report
                if alive := [it for it in self._client.nthreads() if it in self.workers]:
                    self._client.run(_abort, self._group, workers=alive, wait=False, on_error="ignore")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _submit(self, rank: int, function: Callable[..., Any], *args: Any) -> Any:
        return self._client.submit(function, *args, workers=[self.workers[rank]], pure=False)

    def _on_every_rank(self, function: Callable[..., Any], rows: Sequence[Sequence[Any]]) -> list[Any]:
        with self._lock:
            if not self._open:
                raise RuntimeError("these ranks were closed, by close() or after a failure: make new ones")
            self._check_workers()
            return self._results(
                [self._submit(rank, function, self._group, rank, *row) for rank, row in enumerate(rows)]
            )

    def _results(self, futures: list[Any]) -> list[Any]:
        """Dask itself would wait for ever, for a lost worker or for a rank whose partner has failed."""
        done, results = queue.SimpleQueue[Any](), dict[str, Any]()
        for future in futures:
            future.add_done_callback(done.put)
        try:
            while len(results) < len(futures):
                try:
                    future = done.get(timeout=_CHECK_EVERY)
                except queue.Empty:
                    self._check_workers()
                else:
                    results[future.key] = future.result()
            return [results[future.key] for future in futures]
        except BaseException:
            self._client.cancel(futures)
            self._abort()
            raise

    def _check_workers(self) -> None:
        alive = self._client.nthreads()
        for rank, worker in enumerate(self.workers):
            if worker not in alive:
                self._abort()
                raise RuntimeError(f"the worker of rank {rank}, {worker}, is gone: make new ranks")
