"""`x[index]` with arrays of integers or booleans, by NumPy's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.transfer import read_host, refuse_masked
from rawkern._api.numpy import assignment, masks, swaps
from rawkern._api.numpy.complex_parts import call_on_parts
from rawkern._api.numpy.creation import asarray, full, upload_if_list
from rawkern._api.numpy.elementwise import where
from rawkern._api.numpy.gathers import as_indices, check_mode, refuse_unreadable, store
from rawkern._api.numpy.searching import nonzero
from rawkern._api.numpy.views import at_least
from rawkern._api.operands import as_operand, holds_device_array
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL
from rawkern._core.spec import broadcast_shapes
from rawkern._graph.numbers import NUMBERS
from rawkern._ops.index import GATHER, SCATTER, SCATTER_ADD
from rawkern._plan.index.plan import Selection
from rawkern._scalar.tracer import kind_of

_BASIC = frozenset({int, slice, type(None), type(...)})
_ARRAYS = (Array, np.ndarray, list, tuple, range, bool, np.bool_)


def _is_array(entry: Any) -> bool:
    return type(entry) not in _BASIC and (isinstance(entry, _ARRAYS) or exchange.is_on_device(entry))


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


def _select(x: Array, index: Any, mode: str = "raise") -> tuple[Array, list[Array], Selection]:
    """Split an index into the view that its slices leave, its arrays, and what those select of the view."""
    entries = list(map(_as_entry, _entries(index)))
    spans = [0 if it is None or it is ... else it.ndim if _is_mask(it) else 1 for it in entries]
    if sum(spans) > x.ndim:
        raise IndexError(f"too many indices for an array of shape {x.shape}: {sum(spans)} were given")
    basic: list[Any] = []
    indices: dict[int, Array] = {}  # by the view's axis
    advanced, own, seen = [], 0, 0  # the entries with arrays, and the next axis of x and of the view
    for at, (entry, span) in enumerate(zip(entries, spans, strict=True)):
        span = x.ndim - sum(spans) if entry is ... else span
        if entry is None or entry is ... or isinstance(entry, slice):
            basic.append(entry)
        elif _is_mask(entry):
            if entry.shape != x.shape[own : own + span]:
                raise IndexError(
                    f"a mask of shape {entry.shape} does not match axis {own} on of shape {x.shape}"
                )
            mask = entry if span else entry[None]
            found = map(asarray, np.nonzero(mask)) if isinstance(mask, np.ndarray) else nonzero(mask)
            indices |= dict(enumerate(found, seen))
            basic += [slice(None)] * span or [None]
        else:
            indices[seen] = as_indices(entry, x.shape[own], own, mode)
            basic.append(slice(None))
        advanced += [at] * (seen in indices and entry is not ...)
        own, seen = own + span, seen + (span if entry is ... else max(span, 1))
    view = assignment.getitem(x, tuple(basic))
    try:
        joint = broadcast_shapes(*(it.shape for it in indices.values()))
    except ValueError:
        shapes = " ".join(str(it.shape) for it in indices.values())
        raise IndexError(f"index arrays could not be broadcast together with shapes {shapes}") from None

    # The indices' axes take the place of those that they index, or go first if anything stands between them.
    others = [axis for axis in range(view.ndim) if axis not in indices]
    first = min(indices) if advanced[-1] - advanced[0] == len(advanced) - 1 else 0
    follows = (*others[:first], *(None for _ in joint), *others[first:])
    shape = (*(view.shape[it] for it in others[:first]), *joint, *(view.shape[it] for it in others[first:]))
    arrays = [at_least(it, len(shape), len(others) - first) for it in indices.values()]
    return view, arrays, Selection(shape, follows, tuple(indices), mode)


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
    is_basic = _BASIC.issuperset(map(type, index)) if type(index) is tuple else type(index) in _BASIC
    if not is_basic and any(map(_is_array, _entries(index))):
        return _get_by_arrays(x, _entries(index))
    view = assignment.getitem(x, index)
    if not view._spec.shape and x._spec.shape and ... not in _entries(index):
        view._taken = swaps.now()
    return view


@on_operands_gpu
def _get_by_arrays(x: Array, entries: tuple[Any, ...]) -> Array:
    """0-d integer arrays are integers, and so give a view. One element by them is a copy, as in NumPy."""
    if _is_whole_mask(x, entries) and entries[0].ndim == x.ndim:
        return masks.compress(x, masks.pack(as_operand(entries[0])))
    is_element = len(entries) == x.ndim and not any(
        it is None or it is ... or type(it) is slice for it in entries
    )
    if not is_element and all(map(_is_device_integer, filter(_is_array, entries))):
        return assignment.getitem(x, _with_integers(entries))
    view, indices, selection = _select(x, entries)
    return call_on_parts(GATHER, [view], indices, selection)


def setitem(x: Array, index: Any, value: Any) -> None:
    if any(map(_is_array, entries := _entries(index))):
        if not all(map(_is_device_integer, filter(_is_array, entries))):
            _set_by_arrays(x, entries, value)
            return
        index = _with_integers(entries)
    target = assignment.getitem(x, index)
    if type(target) is Array and x._spec.shape:
        swaps.note_store(target, value)
    if isinstance(value, list | tuple):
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
        mask = as_operand(entries[0])  # no count is needed, so this does not wait
        where(at_least(mask, x.ndim, x.ndim - mask.ndim), full((), value, x.dtype), x, out=x)
    elif is_mask and entries[0].ndim == x.ndim:
        masks.expand(x, masks.pack(as_operand(entries[0])), value)
    else:
        store(SCATTER, *_select(x, entries), value)


def _is_whole_mask(x: Array, entries: Sequence[Any]) -> bool:
    mask, *others = entries
    if others or not (isinstance(mask, Array) or exchange.is_on_device(mask)):
        return False
    return mask.dtype == BOOL and mask.shape == x.shape[: mask.ndim]


@on_operands_gpu
def add_at(a: Any, indices: Any, b: Any, *, mode: str = "raise") -> None:
    """Do the work of `rk.add.at`."""
    x = as_operand(a)
    b = upload_if_list(b)
    kind = kind_of(b) if isinstance(b, NUMBERS) else as_operand(b).dtype
    dtypes.check_same_kind(dtypes.result_type(x.dtype, kind), x.dtype)
    check_mode(mode)
    if any(_is_array(it) or isinstance(it, int | np.integer) for it in _entries(indices)):
        store(SCATTER_ADD, *_select(x, indices, mode), b)
    else:
        view = assignment.getitem(x, indices)
        view += b
