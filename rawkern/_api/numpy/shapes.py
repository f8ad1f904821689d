"""More ways to see an array in another shape, and questions about its shape and memory."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, overload

import numpy as np

from rawkern import _dispatch
from rawkern._api.numpy.concatenation import split
from rawkern._api.numpy.creation import as_arrays, asarray
from rawkern._api.numpy.elementwise import c_or_f
from rawkern._api.numpy.inspection import Device
from rawkern._api.numpy.views import at_least, flip, moveaxis, swapaxes
from rawkern._api.operands import as_operand, as_target, is_device_array, shape_of
from rawkern._array import Array, restride
from rawkern._core.spec import Shape, as_axes, as_axis, as_integers, as_shape
from rawkern._graph.trace import active_tape, flush_trace
from rawkern._ops.views import WINDOWS
from rawkern._scalar.trace import TraceError
from rawkern.typing import ArrayLike, Axes, DeviceArray, DTypeLike, Integers, Operand, OrderOrKeep


def shape(a: ArrayLike) -> Shape:
    """Return the shape of `a`, which may be host data, without moving it."""
    return tuple(a.shape) if hasattr(a, "shape") else shape_of(a)


def ndim(a: ArrayLike) -> int:
    """Return the number of axes of `a`, which may be host data."""
    return len(shape(a))


def size(a: ArrayLike, axis: Axes = None) -> int:
    """Return the number of elements of `a`, or the number along `axis`."""
    extents = shape(a)
    return math.prod(extents[it] for it in as_axes(axis, len(extents)))


def _one_or_all(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@overload
def atleast_1d(a: Operand, /) -> Array: ...
@overload
def atleast_1d(*arys: Operand) -> Array | tuple[Array, ...]: ...
def atleast_1d(*arys: Operand) -> Array | tuple[Array, ...]:
    """Return a view of each of `arys` that has at least one axis. Several give a tuple."""
    return _one_or_all([x if x.ndim else at_least(x, 1) for x in as_arrays(arys)])


@overload
def atleast_2d(a: Operand, /) -> Array: ...
@overload
def atleast_2d(*arys: Operand) -> Array | tuple[Array, ...]: ...
def atleast_2d(*arys: Operand) -> Array | tuple[Array, ...]:
    """Return a view of each of `arys` that has at least two axes. A vector becomes a row."""
    return _one_or_all([x if x.ndim > 1 else at_least(x, 2) for x in as_arrays(arys)])


@overload
def atleast_3d(a: Operand, /) -> Array: ...
@overload
def atleast_3d(*arys: Operand) -> Array | tuple[Array, ...]: ...
def atleast_3d(*arys: Operand) -> Array | tuple[Array, ...]:
    """Return a view of each of `arys` that has at least three axes. A matrix gains a last one."""
    return _one_or_all([x if x.ndim > 2 else at_least(x, 3, 1) for x in as_arrays(arys)])


def rollaxis(a: Operand, axis: int, start: int = 0) -> Array:
    """Return a view of `a` with `axis` moved to lie before the axis `start`."""
    x = as_operand(a)
    source = as_axis(axis, x.ndim)
    before = x.ndim if start == x.ndim else as_axis(start, x.ndim)
    return moveaxis(x, source, before - (source < before))


def _with_axes(name: str, a: Any, least: int) -> Array:
    x = as_operand(a)
    if x.ndim < least:
        raise ValueError(f"{name} takes an array of {least} or more dimensions, not one of shape {x.shape}")
    return x


def flipud(m: Operand) -> Array:
    """Return a view of `m` with its rows reversed."""
    return flip(_with_axes("flipud", m, 1), 0)


def fliplr(m: Operand) -> Array:
    """Return a view of `m` with its columns reversed."""
    return flip(_with_axes("fliplr", m, 2), 1)


def rot90(m: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """Return a view of `m` after `k` quarter turns, each from the first of two `axes` towards the second."""
    x = as_operand(m)
    if len(axes) != 2:
        raise ValueError(f"rot90 takes two axes, not {axes}")
    first, second = as_axes(tuple(axes), x.ndim)
    turned = flip(x, [(), (second,), (first, second), (first,)][operator.index(k) % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


def array_split(ary: Operand, indices_or_sections: Integers, axis: int = 0) -> list[Array]:
    """Cut `ary` into views along `axis`, as `split` does. `indices_or_sections` may give unequal parts."""
    x = as_operand(ary)
    if shape(indices_or_sections):  # type: ignore[arg-type]
        return split(x, indices_or_sections, axis)
    (count,) = as_integers(indices_or_sections)
    if count < 1:
        raise ValueError(f"the number of sections must be positive, not {count}")
    length, longer = divmod(x.shape[as_axis(axis, x.ndim)], count)
    return split(x, list(itertools.accumulate(length + (at < longer) for at in range(count - 1))), axis)


def vsplit(ary: Operand, indices_or_sections: Integers) -> list[Array]:
    """Cut `ary` into views along its first axis. `indices_or_sections` is as for `split`."""
    return split(_with_axes("vsplit", ary, 2), indices_or_sections)


def hsplit(ary: Operand, indices_or_sections: Integers) -> list[Array]:
    """Cut `ary` into views along its second or only axis. `indices_or_sections` is as for `split`."""
    x = _with_axes("hsplit", ary, 1)
    return split(x, indices_or_sections, int(x.ndim > 1))


def dsplit(ary: Operand, indices_or_sections: Integers) -> list[Array]:
    """Cut `ary` into views along its third axis. `indices_or_sections` is as for `split`."""
    return split(_with_axes("dsplit", ary, 3), indices_or_sections, 2)


def sliding_window_view(
    x: Operand, window_shape: Integers, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    """Return a view of every window of an array, with the axes of a window last.

    Args:
        x: the array.
        window_shape: a window's extents.
        axis: the axis for each of those, by default all.
        subok: ignored, as there are no subclasses.
        writeable: allow stores, into parts that hold no element twice.
    """
    array, window = as_operand(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else [as_axis(it, array.ndim) for it in as_integers(axis)]
    if len(axes) != len(window):
        raise ValueError(f"a window of shape {window} needs {len(window)} axes, not {len(axes)}")
    return _dispatch.view(WINDOWS, array, window, tuple(axes), bool(writeable))


def as_strided(
    x: DeviceArray,
    shape: Integers | None = None,
    strides: Integers | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> Array:
    """Return any view of an array's memory. Unlike NumPy's, it must stay within the bytes that `x` spans.

    Args:
        x: the array, whose first element is the view's.
        shape, strides: the view's, with strides in bytes. By default they are those of `x`.
        subok: ignored, as there are no subclasses.
        writeable: False makes it read-only.
    """
    if active_tape():
        raise TraceError(
            "a gradient cannot follow as_strided: use sliding_window_view, or an array of indices"
        )
    flush_trace()
    array = as_target(x)
    extents = array.shape if shape is None else as_shape(shape)
    steps = array.strides if strides is None else as_integers(strides)
    if len(steps) != len(extents) or any(step % array.itemsize for step in steps):
        raise ValueError(f"shape {extents} needs a stride for each axis, in whole elements, not {steps}")
    view = restride(array, extents, tuple(step // array.itemsize for step in steps), writeable=writeable)
    if view._spec.low < array._spec.low or view._spec.high > array._spec.high:
        raise ValueError(
            f"shape {extents} with strides {steps} reaches outside an array of shape {array.shape}"
        )
    return view


def _addresses(a: Any) -> np.ndarray:
    """A NumPy array that lies where `a` does, and whose elements must not be read."""
    if not is_device_array(a):
        return np.empty(0)
    x = as_operand(a)
    described = {"shape": x.shape, "strides": x.strides, "typestr": f"V{x.itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=described | {"data": (x._address or 1, True)}))


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int = -1) -> bool:
    """Say whether the device arrays `a` and `b` have a byte in common. `max_work` is NumPy's limit."""
    return np.shares_memory(_addresses(a), _addresses(b), max_work)  # type: ignore[arg-type]


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int = 0) -> bool:
    """Say whether the spans of the device arrays `a` and `b` meet. `max_work` is NumPy's limit."""
    return np.may_share_memory(_addresses(a), _addresses(b), max_work)  # type: ignore[arg-type]


def isfortran(a: DeviceArray) -> bool:
    """Say whether `a` is in Fortran order, and not in C order too."""
    return c_or_f(as_operand(a)) == "F"


def asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return `a` in Fortran order and in `dtype`, with at least one axis. It copies only if it must."""
    return atleast_1d(asarray(a, dtype, "F"))


def asarray_chkfinite(
    a: ArrayLike, dtype: DTypeLike | None = None, order: OrderOrKeep | None = None
) -> Array:
    """Return `asarray(a, dtype, order)`, but raise ValueError for a NaN or an infinity. This waits."""
    x = asarray(a, dtype, order)
    if not np.isfinite(x).all():
        raise ValueError("array must not contain infs or NaNs")
    return x


def asanyarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: OrderOrKeep | None = None,
    *,
    device: Device | None = None,
    copy: bool | None = None,
) -> Array:
    """Do the same, as there are no subclasses. See `rk.asarray`."""
    return asarray(a, dtype, order, copy=copy, device=device)


_REQUIREMENTS = {"C": "C CONTIGUOUS C_CONTIGUOUS", "F": "F FORTRAN F_CONTIGUOUS", "W": "W WRITEABLE"}
_REQUIREMENTS |= {"O": "O OWNDATA", "A": "A ALIGNED", "E": "E ENSUREARRAY"}


def require(a: ArrayLike, dtype: DTypeLike | None = None, requirements: Sequence[str] | None = None) -> Array:
    """Return `a` in `dtype`, copied if it fails one of NumPy's `requirements`. "O" always copies."""
    letters = {name: letter for letter, names in _REQUIREMENTS.items() for name in names.split()}
    wanted = {letters[it.upper()] for it in requirements or ()}
    if {"C", "F"} <= wanted:
        raise ValueError('cannot require both "C" and "F" order')
    x = asarray(a, dtype, "C" if "C" in wanted else "F" if "F" in wanted else "K")
    return x.copy("K") if "O" in wanted or ("W" in wanted and not x._spec.writeable) else x
