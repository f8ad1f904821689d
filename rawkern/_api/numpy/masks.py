"""Selecting by a mask on the device. Its count is the result's length, so packing it waits."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from rawkern._api.interop.reports import call_and_wait
from rawkern._api.interop.transfer import allocate, new_spec
from rawkern._api.numpy.assignment import bits_of
from rawkern._api.numpy.creation import full
from rawkern._api.numpy.elementwise import where
from rawkern._api.numpy.gathers import as_items, take
from rawkern._api.numpy.views import at_least
from rawkern._api.operands import check_writeable
from rawkern._array import Array, may_overlap
from rawkern._core.dtypes import INT64
from rawkern._core.spec import broadcast_strides
from rawkern._dispatch import call
from rawkern._graph.trace import active_tape, flush_trace, is_differentiated, tracing, unchecked, untraced
from rawkern._ops.index import (
    ARGWHERE,
    COMPRESS,
    COMPRESS_INTO,
    EXPAND,
    FILL_WHERE,
    HIGHEST,
    NONZERO,
    PACK_FIRSTS,
    PACK_MASK,
)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_COUNTING = "reading an array on the host, as counting a mask does,"


class Packed(NamedTuple):
    """A mask as bits, and how many of them are set."""

    bits: Array  # its words, and the running counts of its tiles. It is not read if none is set.
    total: int


def await_shape() -> None:
    """Called by a function whose result has a shape that depends on data."""
    flush_trace(
        "a shape that depends on data cannot be traced: write rk.where, or a reduction's where=", waits=True
    )


def waits_for_shape(function: _Function) -> _Function:
    """Have a fused function call such a function as it is. Pieces of it would be too small to gain."""

    @functools.wraps(function)
    def plainly(*args: Any, **keywords: Any) -> Any:
        if not tracing():
            return function(*args, **keywords)
        await_shape()
        return function(*args, **keywords) if active_tape() else untraced(function, *args, **keywords)

    return cast(_Function, plainly)


def pack(mask: Array) -> Packed:
    """Mark the elements that are not zero."""
    await_shape()
    return Packed(*call_and_wait(_COUNTING, PACK_MASK, (mask,))) if mask._spec.size else Packed(mask, 0)


def holds_anywhere(mask: Array) -> bool:
    """`bool(mask.any())`, with no copy to the host."""
    if tracing() or not mask._spec.size:
        return bool(mask.any())
    return bool(call_and_wait("reading an array on the host", HIGHEST, (mask,))[1])


def pack_firsts(x: Array, equal_nan: bool) -> tuple[Array, Packed]:
    """Mark the elements of a vector that differ from the one before. Returns that mask, plain and packed."""
    if not x.size:
        return x != x, Packed(x, 0)
    (mask, bits), total = call_and_wait(_COUNTING, PACK_FIRSTS, (x,), equal_nan)
    return mask, Packed(bits, total)


def find(mask: Array, packed: Packed, arrays: int = 1) -> tuple[Array, ...]:
    """The indices of the marked elements: an array for each axis, or one for the flattened mask."""
    if not packed.total:
        return tuple(allocate((0,), INT64) for _ in range(arrays))
    if tracing():
        return unchecked(find, mask, packed, arrays)
    return call(NONZERO, (mask, packed.bits), new_spec((packed.total,), INT64), arrays)


def find_rows(mask: Array, packed: Packed) -> Array:
    """The same as a matrix, with a row for each marked element."""
    shape = (packed.total, mask.ndim)
    return (
        call(ARGWHERE, (mask, packed.bits), new_spec(shape, INT64)) if all(shape) else allocate(shape, INT64)
    )


def compress(x: Array, packed: Packed) -> Array:
    """`x[mask]`, for a mask of the same shape."""
    if not packed.total:
        return allocate((0,), x.dtype)
    if is_differentiated(x):
        return take(x, find(x, packed)[0], mode="clip")
    if tracing():
        return untraced(compress, x, packed)
    return call(COMPRESS, (x, packed.bits), new_spec((packed.total,), x.dtype))


def compress_into(items: Array, x: Array, packed: Packed) -> None:
    """`items[:] = x[mask]`, for a dense vector of that length and dtype."""
    if packed.total:
        call(COMPRESS_INTO, (items, x, packed.bits))


def expand(x: Array, packed: Packed, value: Any) -> None:
    """`x[mask] = value`, for a mask of the same shape."""
    check_writeable(x._spec)
    items = as_items(x, 1, value)
    broadcast_strides(items._spec, (packed.total,))
    if is_differentiated(x, items):
        x[find(x, packed, x.ndim)] = items
    elif packed.total:
        call(EXPAND, (x, items.copy() if may_overlap(items, x) else items, packed.bits))


def fill(x: Array, mask: Array, number: Any) -> None:
    """`x[mask] = number`, for a mask over the leading axes. It needs no count, and so does not wait."""
    dtype = x._spec.dtype
    if dtype.kind == "c" or tracing() or may_overlap(mask, x):
        where(at_least(mask, x.ndim, x.ndim - mask.ndim), full((), number, dtype), x, out=x)
    else:
        check_writeable(x._spec)
        call(FILL_WHERE, (x, mask), words=(bits_of(number, dtype),))
