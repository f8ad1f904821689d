"""Reading and writing at the places that arrays of indices name.

With mode "raise", checking indices that lie on the device waits for it. "clip" and "wrap" do not wait.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.reports import call_and_wait
from rawkern._api.interop.transfer import read_host, refuse_masked
from rawkern._api.numpy.assignment import bits_of, without_leading_ones
from rawkern._api.numpy.creation import arange, asarray, full, upload_if_list
from rawkern._api.numpy.elementwise import copy
from rawkern._api.numpy.views import reshape
from rawkern._api.operands import as_operand, as_out, as_target, check_writeable, holds_device_array, shape_of
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array, may_overlap, restride
from rawkern._core.dtypes import INT64, UINT64
from rawkern._core.spec import Shape, as_axis, broadcast_strides
from rawkern._dispatch import call
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import active_tape, flush_trace, tracing
from rawkern._ops.index import (
    CHECK_INDICES,
    CHECKED_GATHER,
    GATHER,
    SCATTER,
    SCATTER_ADD,
    SCATTER_ADD_WORD,
    SCATTER_WORD,
)
from rawkern._plan.index.plan import Selection, selected_shape
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern.typing import ArrayLike, DeviceArray, IndexMode

extremes = Fused(lambda x: (x.min(), x.max()))
_HOST_DATA = (int, float, np.generic, np.ndarray, list, tuple, range)
_CHECKING = 'checking indices that lie on the device, as mode="raise" and x[indices] do,'
_NO_TRACED_CHECK = f'{_CHECKING} cannot be traced: write rk.take(x, indices, axis, mode="clip")'


def check_mode(mode: str) -> None:
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f"mode must be 'raise', 'clip' or 'wrap', not {mode!r}")


class Picks(NamedTuple):
    """Some elements of a table, named by arrays of indices."""

    table: Array
    indices: Sequence[Array]
    selection: Selection
    # While any of the indices are unchecked, the axis that an error names for each array of them.
    unchecked: Sequence[int | None] = ()


def as_indices(indices: Any, extent: int, axis: int | None, mode: str = "raise") -> tuple[Array, bool]:
    """Take indices for an axis of `extent` elements, and say whether their bounds are still to be checked.

    Those on the host are checked there, and uploaded.
    """
    check_mode(mode)
    on_host, given = False, indices
    if type(indices) is not Array:
        refuse_masked(indices)
        indices = asarray(indices) if holds_device_array(indices) else indices
        on_host = isinstance(indices, _HOST_DATA)
        given = read_host(indices) if on_host else as_operand(indices)
    if on_host and not given.size:
        given = given.astype(INT64)
    if given.dtype.kind not in "iu":
        raise IndexError(f"an array of indices must be of integers, not of {given.dtype}")
    if not extent and given.size:
        raise IndexError(f"no index is in bounds for {_axis_name(axis, extent)}")
    needs_check = mode == "raise" and given.size > 0
    if not on_host:
        return given, needs_check
    if needs_check:
        _check_bounds((given.min(), given.max()), extent, axis)
    return asarray(given) if given.ndim else full((), given[()]), False


def _axis_name(axis: int | None, extent: int) -> str:
    return f"size {extent}" if axis is None else f"axis {axis} with size {extent}"


def _check_bounds(ends: Sequence[Any], extent: int, axis: int | None) -> None:
    for index in map(int, ends):
        if not -extent <= index < extent:
            raise IndexError(f"index {index} is out of bounds for {_axis_name(axis, extent)}")


def refuse_unreadable(indices: Array) -> None:
    """Called before the host reads indices, which it cannot in a strict function or a capture."""
    flush_trace(_NO_TRACED_CHECK, waits=True)
    ordering.current_state(get_device(indices._spec.device)).refuse_in_capture(_CHECKING)


def _check_extremes(picks: Picks, is_reported: bool) -> None:
    """The slow check, which finds the index to name. It also sees indices that select nothing."""
    for indices, along, axis in zip(picks.indices, picks.selection.indexed, picks.unchecked, strict=True):
        if indices.size:
            _check_bounds(extremes(indices), picks.table.shape[along], axis)
    if is_reported:
        raise IndexError("an index was out of bounds, and has been changed since")


def check(picks: Picks) -> None:
    """Raise IndexError if an index is out of bounds. This waits for the device."""
    table, indices, selection, unchecked = picks
    if unchecked:
        flush_trace(_NO_TRACED_CHECK, waits=True)
        _, is_bad = call_and_wait(_CHECKING, CHECK_INDICES, (table, *indices), selection.indexed)
        if is_bad or not all(it._spec.size for it in indices):
            _check_extremes(picks, bool(is_bad))


def gather(picks: Picks, out: Array | None = None) -> Array:
    """Copy the picked elements. The kernel checks the indices as it goes, unless it could spoil `out`."""
    table, indices, selection, unchecked = picks
    if unchecked and out is None and not active_tape():
        flush_trace(_NO_TRACED_CHECK, waits=True)
        items, is_bad = call_and_wait(_CHECKING, CHECKED_GATHER, (table, *indices), selection)
        if is_bad or not items._spec.size:
            _check_extremes(picks, bool(is_bad))
        return items
    check(picks)
    return call(GATHER, (table, *indices), selection, out=out)


@on_operands_gpu
def as_items(x: Array, ndim: int, value: Any) -> Array:
    """`value` as an array, for a store in a selection of `x` that has `ndim` axes."""
    if isinstance(value, NUMBERS):
        return full((), value, x.dtype)
    return without_leading_ones(as_operand(upload_if_list(value, x.dtype)), ndim)


def store(picks: Picks, value: Any, *, adds: bool = False) -> None:
    """Scatter `value`, which broadcasts to the selection. Nothing changes until the indices are checked."""
    check(picks)
    x, indices, selection, _ = picks
    check_writeable(x._spec)
    dtype, words = x._spec.dtype, list[int]()
    if isinstance(value, NUMBERS) and dtype.kind != "c" and not (adds and dtype.itemsize < 4):
        op, operands, words = SCATTER_ADD_WORD if adds else SCATTER_WORD, indices, [bits_of(value, dtype)]
    else:
        items = as_items(x, len(selection.follows), value)
        op, operands = SCATTER_ADD if adds else SCATTER, (items, *indices)
        if not tracing() and may_overlap(items, x):  # refuse a wrong shape before the copy, and not after
            broadcast_strides(items._spec, selected_shape(x._spec, [it._spec for it in indices], selection))
    if not tracing():  # a fused program looks for overlaps when it runs
        operands = [copy(it) if may_overlap(it, x) else it for it in operands]
    call(op, (x, *operands), selection, words=words)


@functools.lru_cache(maxsize=1024)
def select_axes(ndim: int, indexed: Shape, first: int, joint: int, mode: str) -> Selection:
    """Index some of a table's axes by arrays. Their `joint` axes come after the `first` of the others."""
    others = [axis for axis in range(ndim) if axis not in indexed]
    return Selection((*others[:first], *(None,) * joint, *others[first:]), indexed, mode, len(others) - first)


@on_operands_gpu
def take(
    a: DeviceArray,
    indices: ArrayLike,
    axis: int | None = None,
    out: DeviceArray | None = None,
    mode: IndexMode = "raise",
) -> Array:
    """Gather the slices of an array at some indices along an axis.

    Args:
        a: the array.
        indices: integers, on the device or the host. Their axes take the place of `axis`.
        axis: None indexes the elements in C order.
        out: an array to store the result in.
        mode: for an index out of range, "raise" gives IndexError, "clip" takes the nearest end, and "wrap"
            goes round. Only "raise" waits for indices that lie on the device.

    Example:
        >>> rk.take(rk.asarray([10.0, 20.0, 30.0]), [2, 0, 4], mode="wrap")
        Array([30., 10., 20.])
    """
    x = reshape(a, -1) if axis is None else as_operand(a)
    along = as_axis(axis or 0, x.ndim)
    named = None if axis is None else along
    chosen, is_unchecked = as_indices(indices, x.shape[along], named, mode)
    selection = select_axes(x.ndim, (along,), along, chosen.ndim, mode)
    return gather(Picks(x, (chosen,), selection, (named,) * is_unchecked), as_out(out))


def _along_axis(x: Array, indices: Any, axis: int, mode: str) -> Picks:
    along = as_axis(axis, x.ndim)
    given = indices.shape if type(indices) is Array else shape_of(indices)
    if len(given) != x.ndim:
        raise ValueError(
            f"indices of shape {given} must have as many dimensions as the array of shape {x.shape}"
        )
    for at, extent in enumerate(x.shape):
        if at != along and extent != 1 and given[at] not in (1, extent):
            raise IndexError(f"indices of shape {given} do not broadcast with the other axes of {x.shape}")
    chosen, is_unchecked = as_indices(indices, x.shape[along], along, mode)
    follows = (*range(along), None, *range(along + 1, len(given)))
    return Picks(x, (chosen,), Selection(follows, (along,), mode), (along,) * is_unchecked)


@on_operands_gpu
def take_along_axis(
    arr: DeviceArray, indices: ArrayLike, axis: int | None = -1, *, mode: IndexMode = "raise"
) -> Array:
    """From each line along an axis, gather the elements that the same line of `indices` names.

    Args:
        arr: the array.
        indices: integers with as many axes as `arr`, such as `argsort` gives.
        axis: None flattens `arr` first.
        mode: as for `take`. NumPy lacks it.
    """
    x = reshape(arr, -1) if axis is None else as_operand(arr)
    return gather(_along_axis(x, indices, axis or 0, mode))


@on_operands_gpu
def put_along_axis(
    arr: DeviceArray, indices: ArrayLike, values: ArrayLike, axis: int | None, *, mode: IndexMode = "raise"
) -> None:
    """Store values where `take_along_axis` would read.

    Of several for one place any may win, not NumPy's last.

    Args:
        arr: the array to change.
        indices: integers with as many axes as `arr`.
        values: a number, or a list or device array that broadcasts to the indices.
        axis: None indexes the elements in C order.
        mode: as for `take`. NumPy lacks it.
    """
    x = as_target(arr)
    if axis is None:
        if len(shape_of(indices)) != 1:
            raise ValueError(f"with no axis, indices must have one dimension, not shape {shape_of(indices)}")
        store(_flat(x, indices, mode), values)
    else:
        store(_along_axis(x, indices, axis, mode), values)


def _unravel(position: Any, size: int, *extents: int, mode: str) -> tuple[Any, ...]:
    """Split a position in C order into an index for each axis. With "raise" the caller has checked it."""
    position = position if position.dtype == UINT64 else position.astype(INT64)
    position = (np.clip(position, 0, size - 1) if mode == "clip" else position % size).astype(INT64)
    found = []
    for extent in reversed(extents[1:]):
        position, rest = divmod(position, extent)
        found.append(rest)
    return position, *reversed(found)


unravel = Fused(_unravel)


def _flat(x: Array, indices: Any, mode: str) -> Picks:
    """Check positions in C order, and turn them into index arrays, whatever the layout of `x`."""
    positions, is_unchecked = as_indices(indices, x.size, None, mode)
    positions, selection = reshape(positions, -1), Selection((None,), (0,), mode)
    if is_unchecked:
        refuse_unreadable(positions)
        check(Picks(restride(x, (x.size,), (0,)), (positions,), selection, (None,)))
    if x.ndim == 1 or not positions.size:
        return Picks(x, (positions,), selection)
    unravelled = unravel(positions, x.size, *x.shape, mode=mode)
    return Picks(x, unravelled, Selection((None,), tuple(range(x.ndim)), "raise"))


@on_operands_gpu
def put(a: DeviceArray, ind: ArrayLike, v: ArrayLike, mode: IndexMode = "raise") -> None:
    """Store values at flat positions. Of several for one place any may win, not NumPy's last.

    Args:
        a: the array to change.
        ind: the positions, in C order.
        v: a number, a list or a device array, which is repeated as needed.
        mode: as for `take`.
    """
    x = as_target(a)
    x = reshape(x, -1) if x._spec.contiguous else x
    picks = _flat(x, ind, mode)
    if not isinstance(v, NUMBERS):
        v, (count,) = reshape(upload_if_list(v, x.dtype), -1), picks.indices[0].shape
        if not v.size:
            return
        v = v[:count] if v.size >= count else take(v, arange(count), mode="wrap")
    store(picks, v)
