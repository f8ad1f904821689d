"""`x[index]` with arrays of integers or booleans, by NumPy's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.transfer import read_host, refuse_masked
from rawkern._api.numpy import assignment, masks, swaps
from rawkern._api.numpy.assignment import BASIC_INDICES
from rawkern._api.numpy.creation import asarray, upload_if_list
from rawkern._api.numpy.gathers import (
    Picks,
    as_indices,
    check_mode,
    gather,
    refuse_unreadable,
    select_axes,
    store,
)
from rawkern._api.numpy.searching import nonzero
from rawkern._api.operands import as_operand, as_target, holds_device_array
from rawkern._array import Array, restride
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import open_trace, tracing
from rawkern._ops.elementwise import ELEMENT
from rawkern._scalar.tracer import kind_of

_ARRAYS = (Array, np.ndarray, list, tuple, range, bool, np.bool_)


def _is_array(entry: Any) -> bool:
    return type(entry) not in BASIC_INDICES and (isinstance(entry, _ARRAYS) or exchange.is_on_device(entry))


def _entries(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _as_entry(entry: Any) -> Any:
    if not _is_array(entry):
        return entry
    refuse_masked(entry)
    if holds_device_array(entry):
        return asarray(entry)
    return read_host(entry) if isinstance(entry, _ARRAYS[1:]) else as_operand(entry)


def _is_mask(entry: Any) -> bool:
    return _is_array(entry) and entry.dtype == BOOL


def _select_plainly(x: Array, entries: tuple[Any, ...], mode: str = "raise") -> Picks | None:
    """A short cut for the commonest index, in which whole slices are followed by integers on the device."""
    first = joint = 0
    for entry in entries:
        if type(entry) is Array and (spec := entry._spec).dtype.kind in "iu" and spec.shape and spec.size:
            joint = max(joint, len(spec.shape))
        elif type(entry) is slice and not joint and entry.start is entry.stop is entry.step is None:
            first += 1
        else:
            return None
    ndim, axes = len(x._spec.shape), tuple(range(first, len(entries)))
    if len(entries) > ndim or not x._spec.size:
        return None
    return Picks(x, entries[first:], select_axes(ndim, axes, first, joint, mode), axes * (mode == "raise"))


def _select(x: Array, index: Any, mode: str = "raise") -> Picks:
    """Split an index into the view that its slices leave, its arrays, and what those select of the view."""
    entries = list(map(_as_entry, _entries(index)))
    spans = [0 if it is None or it is ... else it.ndim if _is_mask(it) else 1 for it in entries]
    if sum(spans) > x.ndim:
        raise IndexError(f"too many indices for an array of shape {x.shape}: {sum(spans)} were given")
    slices_integers = mode == "raise" and any(map(_is_array, entries))
    basic: list[Any] = []
    indices: dict[int, Array] = {}  # by the view's axis
    named: list[int] = []  # the axis of x for each of those
    advanced: dict[int, int] = {}  # by the place of an entry that is an array or an integer, the view's axis
    own, seen, is_unchecked = 0, 0, False  # the next axis of x, and of the view
    for at, (entry, span) in enumerate(zip(entries, spans, strict=True)):
        if entry is None or entry is ... or isinstance(entry, slice):
            span = x.ndim - sum(spans) if entry is ... else span
            basic.append(entry)
            own, seen = own + span, seen + span + (entry is None)
            continue
        advanced[at] = seen
        if type(entry) is int and slices_integers:
            basic.append(entry)
            own += 1
            continue
        found: Sequence[Array]
        if _is_mask(entry):
            found = _mask_indices(x, entry, own)
        else:
            chosen, needs_check = as_indices(entry, x.shape[own], own, mode)
            found, is_unchecked = (chosen,), is_unchecked or needs_check
        basic += [slice(None)] * span or [None]
        indices |= enumerate(found, seen)
        named += range(own, own + len(found))
        own, seen = own + span, seen + len(found)
    view = assignment.getitem(x, tuple(basic))

    # The indices' axes take the place of those that they index, or go first if anything stands between them.
    first = advanced[min(advanced)] if max(advanced) - min(advanced) == len(advanced) - 1 else 0
    selection = select_axes(view.ndim, tuple(indices), first, max([it.ndim for it in indices.values()]), mode)
    return Picks(view, list(indices.values()), selection, named * is_unchecked)


def _mask_indices(x: Array, mask: Any, axis: int) -> Sequence[Array]:
    """The indices that stand for a mask over the axes from `axis` on. A 0-d one indexes a new axis."""
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not match axis {axis} on of shape {x.shape}")
    mask = mask if mask.ndim else mask[None]
    return list(map(asarray, np.nonzero(mask))) if isinstance(mask, np.ndarray) else nonzero(mask)


def _is_device_integer(entry: Any) -> bool:
    if not (isinstance(entry, Array) or exchange.is_on_device(entry)):
        return False
    return not entry.shape and as_operand(entry).dtype.kind in "iu"


def _with_integers(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    """Read the 0-d arrays of an index, which waits for the device."""
    for entry in filter(_is_array, entries):
        refuse_unreadable(as_operand(entry))
    return tuple(int(it) if _is_array(it) else it for it in entries)


def getitem(x: Array, index: Any) -> Array:
    is_basic = (
        BASIC_INDICES.issuperset(map(type, index)) if type(index) is tuple else type(index) in BASIC_INDICES
    )
    if not is_basic and any(map(_is_array, entries := _entries(index))):
        picks = _select_plainly(x, entries)
        return gather(picks) if picks else _get_by_arrays(x, entries)
    view = assignment.getitem(x, index)
    if not view._spec.shape and x._spec.shape and (type(index) is int or ... not in _entries(index)):
        if type(view) is not Array or open_trace.get():  # in a fused function it is a copy, as in NumPy
            return _as_scalar(view)
        view._taken = swaps.now()
    return view


def _as_scalar(element: Array) -> Array:
    if trace := tracing():
        return trace.apply(ELEMENT, (element,))
    trace = open_trace.get()
    assert trace
    return trace.note_scalar(restride(element.copy(), (), (), writeable=False))


@on_operands_gpu
def _get_by_arrays(x: Array, entries: tuple[Any, ...]) -> Array:
    """0-d integer arrays are integers, and so give a view. One element by them is a copy, as in NumPy."""
    if _is_whole_mask(x, entries) and (ndim := entries[0].ndim):
        mask = as_operand(entries[0])
        if ndim == x.ndim:
            return masks.compress(x, masks.pack(mask))
        rows = masks.find(mask, masks.pack(mask), ndim)
        return gather(Picks(x, rows, select_axes(x.ndim, tuple(range(ndim)), 0, 1, "raise")))
    is_element = len(entries) == x.ndim and not any(
        it is None or it is ... or type(it) is slice for it in entries
    )
    if not is_element and all(map(_is_device_integer, filter(_is_array, entries))):
        return assignment.getitem(x, _with_integers(entries))
    return gather(_select(x, entries))


def setitem(x: Array, index: Any, value: Any) -> None:
    if type(index) not in BASIC_INDICES and any(map(_is_array, entries := _entries(index))):
        if picks := _select_plainly(x, entries):
            store(picks, value)
            return
        if not all(map(_is_device_integer, filter(_is_array, entries))):
            _set_by_arrays(x, entries, value)
            return
        index = _with_integers(entries)
    target = assignment.getitem(x, index)
    if type(target) is Array and x._spec.shape and not open_trace.get():
        swaps.note_store(target, value)
    if type(value) is not Array and isinstance(value, list | tuple):
        _assign_list(target, value)
    else:
        assignment.assign(target, value)


@on_operands_gpu
def _assign_list(target: Array, value: Any) -> None:
    assignment.assign(target, asarray(value, target.dtype))


@on_operands_gpu
def _set_by_arrays(x: Array, entries: tuple[Any, ...], value: Any) -> None:
    is_mask = _is_whole_mask(x, entries)
    if is_mask and isinstance(value, NUMBERS):
        masks.fill(x, as_operand(entries[0]), value)
    elif is_mask and entries[0].ndim == x.ndim:
        masks.expand(x, masks.pack(as_operand(entries[0])), value)
    else:
        store(_select(x, entries), value)


def _is_whole_mask(x: Array, entries: Sequence[Any]) -> bool:
    mask, *others = entries
    if others or not (isinstance(mask, Array) or exchange.is_on_device(mask)):
        return False
    return mask.dtype == BOOL and mask.shape == x.shape[: mask.ndim]


@on_operands_gpu
def add_at(a: Any, indices: Any, b: Any, *, mode: str = "raise") -> None:
    """Do the work of `rk.add.at`."""
    x = as_target(a)
    b = upload_if_list(b)
    kind = kind_of(b) if isinstance(b, NUMBERS) else as_operand(b).dtype
    dtypes.check_same_kind(dtypes.result_type(x.dtype, kind), x.dtype)
    check_mode(mode)
    if any(_is_array(it) or isinstance(it, int | np.integer) for it in _entries(indices)):
        store(_select_plainly(x, _entries(indices), mode) or _select(x, indices, mode), b, adds=True)
    else:
        view = assignment.getitem(x, indices)
        view += b
