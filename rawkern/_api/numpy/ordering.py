"""Orders by several keys, and partial orders."""

from __future__ import annotations

from typing import Any

from rawkern._api.numpy import masks
from rawkern._api.numpy.creation import as_arrays, empty_like
from rawkern._api.numpy.elementwise import where
from rawkern._api.numpy.gathers import take_along_axis
from rawkern._api.numpy.selection import can_select, middle
from rawkern._api.numpy.sorting import argsort, sort
from rawkern._api.operands import as_operand
from rawkern._api.transforms.operation import scalar_function
from rawkern._array import Array
from rawkern._core.dtypes import COMPLEX64
from rawkern._core.spec import as_axis, as_integers
from rawkern.typing import Integers, Operand


def lexsort(keys: Operand, axis: int = -1) -> Array:
    """Return the indices that sort along `axis` by several `keys`, of which the last counts most."""
    given = as_arrays(list(keys))  # type: ignore[arg-type]
    if not given:
        raise TypeError("lexsort needs at least one key")
    if len({it.shape for it in given}) > 1:
        raise ValueError(f"all keys must have one shape, not {' '.join(str(it.shape) for it in given)}")
    first, *others = (
        part for it in given for part in ((it.imag, it.real) if it.dtype.kind == "c" else (it,))
    )
    order = argsort(first, axis)
    if not first.ndim:
        return order.reshape(())
    for key in others:
        by_key = argsort(take_along_axis(key, order, axis, mode="clip"), axis)
        order = take_along_axis(order, by_key, axis, mode="clip")
    return order


def sort_complex(a: Operand) -> Array:
    """Sort `a` along its last axis by real and then by imaginary part, into a complex array."""
    x = as_operand(a)
    if x.dtype.kind != "c":
        return sort(x).astype(COMPLEX64 if x.dtype.kind in "iu" and x.itemsize <= 2 else complex)
    order = lexsort([x.imag, x.real, where(x == x, 0, 1) + (x.real != x.real)])  # any NaN goes last
    return take_along_axis(x, order, -1, mode="clip")


def _checked(a: Any, kth: Any, axis: Any, kind: str) -> Array:
    x = as_operand(a)
    extent = x.size if axis is None else x.shape[as_axis(axis, x.ndim)]
    if kind != "introselect":
        raise ValueError(f"the kind of selection must be 'introselect', not {kind!r}")
    for place in as_integers(kth):
        if x.size and not -extent <= place < extent:
            raise ValueError(f"kth {place} is out of bounds for {extent} elements")
    return x


_neither = scalar_function(lambda a, b: ~(a | b))


def partition(
    a: Operand, kth: Integers, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Array:
    """Return a copy with the elements at some places where a sort would put them.

    Args:
        a: the array.
        kth: one place, or several. No larger element comes before one, and no smaller one after it.
        axis: None flattens the array first.
        kind, order: as in NumPy, which knows one kind. There are no fields to order by.
    """
    x, places = _checked(a, kth, axis, kind), as_integers(kth)
    x = x.reshape(-1) if axis is None else x
    if x.ndim == len(places) == 1 and order is None and can_select(x):
        place = places[0] % x.size
        if found := middle(x, place, place + 1):
            before, after = found.before, masks.pack(_neither(found.is_before, found.is_inside))
            result, stop = empty_like(x), x.size - after.total
            masks.compress_into(result[: before.total], x, before)
            masks.compress_into(result[stop:], x, after)
            result[before.total : stop] = found.values
            return result
    return sort(x, axis, order=order)


def argpartition(
    a: Operand, kth: Integers, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Array:
    """Return indices that partition an array, which are those that sort it. See `rk.partition`."""
    return argsort(_checked(a, kth, axis, kind), axis, order=order)
