"""Reading and writing at the places that arrays of indices name.

With mode "raise", checking indices that lie on the device waits for it. "clip" and "wrap" do not wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.transfer import asnumpy, read_host, refuse_masked
from rawkern._api.numpy.assignment import without_leading_ones
from rawkern._api.numpy.complex_parts import call_on_parts, imag, is_complex, real
from rawkern._api.numpy.creation import arange, asarray, full, upload_if_list
from rawkern._api.numpy.elementwise import copy
from rawkern._api.numpy.views import at_least, reshape
from rawkern._api.operands import as_operand, as_out, check_writeable, holds_device_array, shape_of
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array, may_overlap
from rawkern._core.dtypes import INT64, UINT64
from rawkern._core.spec import Shape, as_axis, broadcast_shapes, broadcast_strides
from rawkern._dispatch import call
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import NO_PART_STORE, refuse_in_trace
from rawkern._ops.index import GATHER, SCATTER
from rawkern._ops.op import Op
from rawkern._plan.index.plan import Selection
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern.typing import ArrayLike, DeviceArray, IndexMode

extremes = Fused(lambda x: (x.min(), x.max()))
_HOST_DATA = (int, float, np.generic, np.ndarray, list, tuple, range)


def check_mode(mode: str) -> None:
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f"mode must be 'raise', 'clip' or 'wrap', not {mode!r}")


def as_indices(indices: Any, extent: int, axis: int | None, mode: str = "raise") -> Array:
    """Check indices for an axis of `extent` elements, and upload them if they are on the host."""
    check_mode(mode)
    refuse_masked(indices)
    indices = asarray(indices) if holds_device_array(indices) else indices
    on_host = isinstance(indices, _HOST_DATA)
    given: Any = read_host(indices) if on_host else as_operand(indices)
    if on_host and not given.size:
        given = given.astype(INT64)
    if given.dtype.kind not in "iu":
        raise IndexError(f"an array of indices must be of integers, not of {given.dtype}")
    where = f"axis {axis} with size {extent}" if axis is not None else f"size {extent}"
    if given.size and not extent:
        raise IndexError(f"no index is in bounds for {where}")
    if given.size and mode == "raise":
        for index in map(int, (given.min(), given.max()) if on_host else _read_extremes(given)):
            if not -extent <= index < extent:
                raise IndexError(f"index {index} is out of bounds for {where}")
    return full((), given[()]) if on_host and not given.ndim else asarray(given)


def refuse_unreadable(indices: Array) -> None:
    """Raise inside a fused function or a capture, where the host cannot read indices."""
    what = 'checking indices that lie on the device, as mode="raise" and x[indices] do,'
    refuse_in_trace(f'{what} cannot be traced: write rk.take(x, indices, axis, mode="clip")')
    ordering.current_state(get_device(indices._spec.device)).refuse_in_capture(what)


def _read_extremes(indices: Array) -> list[np.ndarray]:
    refuse_unreadable(indices)
    return list(map(asnumpy, extremes(indices)))


def as_items(x: Array, shape: Shape, value: Any) -> Array:
    """Check that `value` can be stored in a selection of `x` of this shape, and return it as an array."""
    refuse_in_trace(NO_PART_STORE)
    check_writeable(x._spec)
    if isinstance(value, NUMBERS):
        items = full((), value, x.dtype)
    else:
        items = without_leading_ones(as_operand(upload_if_list(value, x.dtype)), len(shape))
    broadcast_strides(items._spec, shape)
    return items


def store(op: Op, x: Array, indices: Sequence[Array], selection: Selection, value: Any) -> None:
    """Scatter `value`, which broadcasts to the selection."""
    items = as_items(x, selection.shape, value)
    items = items.astype(x.dtype) if is_complex(items) and not is_complex(x) else items
    items, *apart = (copy(it) if may_overlap(it, x) else it for it in (items, *indices))
    for part in (real, imag) if is_complex(x) else (real,):
        call(op, (part(x), part(items), *apart), selection)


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
    chosen = as_indices(indices, x.shape[along], None if axis is None else along, mode)
    shape, after = (*x.shape[:along], *chosen.shape, *x.shape[along + 1 :]), range(along + 1, x.ndim)
    selection = Selection(shape, (*range(along), *(None,) * chosen.ndim, *after), (along,), mode)
    return call_on_parts(GATHER, [x], [at_least(chosen, len(shape), len(after))], selection, out=as_out(out))


def _along_axis(x: Array, indices: Any, axis: int, mode: str) -> tuple[list[Array], Selection]:
    along = as_axis(axis, x.ndim)
    given = shape_of(indices)
    if len(given) != x.ndim:
        raise ValueError(
            f"indices of shape {given} must have as many dimensions as the array of shape {x.shape}"
        )
    try:
        shape = broadcast_shapes((*x.shape[:along], 1, *x.shape[along + 1 :]), given)
    except ValueError:
        raise IndexError(
            f"indices of shape {given} do not broadcast with the other axes of {x.shape}"
        ) from None
    follows = tuple(None if it == along else it for it in range(x.ndim))
    return [as_indices(indices, x.shape[along], along, mode)], Selection(shape, follows, (along,), mode)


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
    chosen, selection = _along_axis(x, indices, axis or 0, mode)
    return call_on_parts(GATHER, [x], chosen, selection)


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
    x = as_operand(arr)
    if axis is None:
        if len(shape_of(indices)) != 1:
            raise ValueError(f"with no axis, indices must have one dimension, not shape {shape_of(indices)}")
        store(SCATTER, x, *_flat(x, indices, mode), values)
    else:
        store(SCATTER, x, *_along_axis(x, indices, axis, mode), values)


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


def _flat(x: Array, indices: Any, mode: str) -> tuple[Sequence[Array], Selection]:
    """Turn positions in C order into index arrays and their selection, whatever the layout of `x`."""
    positions = reshape(as_indices(indices, x.size, None, mode), -1)
    axes: Shape = tuple(range(x.ndim))
    if x.ndim == 1 or not positions.size:
        return [positions], Selection(positions.shape, (None,), (0,), mode)
    return unravel(positions, x.size, *x.shape, mode=mode), Selection(positions.shape, (None,), axes, "raise")


@on_operands_gpu
def put(a: DeviceArray, ind: ArrayLike, v: ArrayLike, mode: IndexMode = "raise") -> None:
    """Store values at flat positions. Of several for one place any may win, not NumPy's last.

    Args:
        a: the array to change.
        ind: the positions, in C order.
        v: a number, a list or a device array, which is repeated as needed.
        mode: as for `take`.
    """
    x = as_operand(a)
    x = reshape(x, -1) if x._spec.contiguous else x
    chosen, selection = _flat(x, ind, mode)
    if not isinstance(v, NUMBERS):
        v, (count,) = reshape(upload_if_list(v, x.dtype), -1), selection.shape
        if not v.size:
            return
        v = v[:count] if v.size >= count else take(v, arange(count), mode="wrap")
    store(SCATTER, x, chosen, selection, v)
