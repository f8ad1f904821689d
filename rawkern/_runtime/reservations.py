"""Reserving buffers for one thread, at no cost to the others' launches.

Every use of a buffer asks for its `sole` stream. While a buffer is reserved, its class is one that checks who
is asking.
"""

import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from rawkern._runtime.buffers import Buffer
from rawkern._scalar.trace import TraceError

_SOLE = vars(Buffer)["sole"]
_held: ContextVar[tuple["Reservation", ...]] = ContextVar("rawkern_reservations", default=())
_owners: "weakref.WeakKeyDictionary[Buffer, Reservation]" = weakref.WeakKeyDictionary()


class _Reserved(Buffer):
    __slots__ = ()

    def _checked_sole(self) -> Any:
        if (owner := _owners.get(self)) and owner not in _held.get():
            raise TraceError(owner.problem)
        return _SOLE.__get__(self)

    sole = property(_checked_sole, _SOLE.__set__)


class Reservation:
    """While it is held, a use of its buffers from any other thread or task raises `problem`."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self._buffers: weakref.WeakSet[Buffer] | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        buffers = self._buffers = weakref.WeakSet()
        token = _held.set((*_held.get(), self))
        try:
            yield
        finally:
            _held.reset(token)
            self._buffers = None
            for buffer in buffers:
                buffer.__class__ = Buffer
                del _owners[buffer]

    def add(self, buffer: Buffer) -> None:
        """It does nothing outside `held`, or to a buffer that is reserved already."""
        if self._buffers is not None and _owners.setdefault(buffer, self) is self:
            self._buffers.add(buffer)
            buffer.__class__ = _Reserved

    def __contains__(self, buffer: Buffer) -> bool:
        return self._buffers is not None and buffer in self._buffers
