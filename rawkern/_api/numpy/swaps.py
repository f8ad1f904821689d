"""Noticing a swap that loses a value.

One element is a view here and a copy in NumPy, so `x[0], x[2] = x[2], x[0]` doubles an element. Each such
view notes when it was taken, and the latest stores by index are kept, to be compared when it is stored.
"""

import collections
import itertools
import warnings

from rawkern._array import Array
from rawkern._core.spec import ArraySpec

now = itertools.count(1).__next__
# Of each store: its time, its target's layout and address, and the id of its source's buffer.
_stores: collections.deque[tuple[int, ArraySpec, int, int]] = collections.deque(maxlen=256)


def note_store(target: Array, value: object) -> None:
    """Called before `target[...] = value`. It warns if that ends a swap whose start overwrote `value`."""
    source = 0
    if type(value) is Array:
        if not value._spec.shape and _is_lost(value, target):
            warnings.warn(
                "this swap loses a value: one element of an rk.Array is a view, and this one was overwritten "
                "after it was taken. Take it with .copy(), as in x[i], x[j] = x[j].copy(), x[i].copy(); "
                "to shuffle, index by a permutation",
                RuntimeWarning,
                stacklevel=4,
            )
        if value._address == target._address and value._spec is target._spec:
            return  # as after `x[0] += 1`
        source = id(value._buffer)
    _stores.append((now(), target._spec, target._address, source))


def _is_lost(element: Array, target: Array) -> bool:
    """Whether `element` was overwritten, and now goes back to its own array or to where that came from."""
    taken = getattr(element, "_taken", None)
    if taken is None:
        return False
    is_whole = True
    for age in range(len(_stores)):  # an iterator would raise if another thread stored meanwhile
        time, spec, address, source = _stores[~age]
        if time < taken:
            break
        if _holds(spec, element._address - address):
            if element._buffer is target._buffer or source == id(target._buffer):
                return True
            is_whole = False
    if is_whole:
        element._taken = now()  # so that these stores are not searched again
    return False


def _holds(spec: ArraySpec, offset: int) -> bool:
    """Whether the byte at `offset` from an array's first element is in one of its elements."""
    if not spec.low <= offset < spec.high:
        return False
    rest = (offset - spec.low) // spec.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, spec.strides), spec.shape, strict=True), reverse=True):
        rest -= stride and stride * min(rest // stride, extent - 1)
    return not rest
