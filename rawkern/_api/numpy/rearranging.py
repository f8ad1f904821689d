"""Repeating, rolling, padding and masking arrays."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.assignment import bits_of
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import arange, as_arrays, asarray, full, upload_if_list
from rawkern._api.numpy.elementwise import c_or_f, copy, where
from rawkern._api.numpy.gathers import extremes, take
from rawkern._api.numpy.masks import await_shape
from rawkern._api.numpy.padding import STATISTICS, pad_by_computing
from rawkern._api.numpy.scans import cumsum
from rawkern._api.numpy.searching import searchsorted
from rawkern._api.numpy.views import broadcast_to, part_along, reshape
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import BOOL, part_of
from rawkern._core.spec import (
    VECTOR_BYTES,
    Shape,
    as_axis,
    as_integers,
    as_shape,
    broadcast_shapes,
    dense_strides,
    interned_spec,
)
from rawkern._dispatch import call, view
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import tracing
from rawkern._ops.elementwise import COPY
from rawkern._ops.index import SHIFT, TRIANGLE
from rawkern._ops.views import BROADCAST, RESHAPE
from rawkern._plan.index.borders import BORDERS
from rawkern._runtime.devices import get_device
from rawkern.typing import ArrayLike, Axes, DeviceArray, Integers, PadMode, Scalar


def broadcast_arrays(*args: DeviceArray) -> list[Array]:
    """Broadcast the arrays `args` to one shape.

    Unlike NumPy's, the views are read-only and come in a list.
    """
    arrays = as_arrays(args)
    return [broadcast_to(x, broadcast_shapes(*(it.shape for it in arrays))) for x in arrays]


def meshgrid(
    *xi: DeviceArray, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False, copy: bool = True
) -> list[Array]:
    """Make coordinate arrays, with each vector along an axis of its own. Unlike NumPy's, they come in a list.

    Args:
        xi: the vectors.
        indexing: "ij" keeps their order, and "xy" exchanges the first two axes.
        sparse: leave the other axes of each result at extent 1.
        copy: False gives views of the vectors, which are read-only unless `sparse`.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    vectors, count = as_arrays(xi), len(xi)
    lines = [(1,) * own + (x.size,) + (1,) * (count - own - 1) for x, own in zip(vectors, axes, strict=True)]
    grid = tuple([vectors[own].size for own in axes])
    flat = [x if x.ndim == 1 else reshape(x, -1) for x in vectors]
    if not copy:
        seen = list(map(reshape, flat, lines))
        return seen if sparse else [view(BROADCAST, x, grid) for x in seen]
    return [_spread(x, line, line if sparse else grid) for x, line in zip(flat, lines, strict=True)]


def _spread(x: Array, seen: Shape, repeated: Shape) -> Array:
    """Give `x` the axes of extent 1 that `seen` adds, and copy it in C order, broadcast to `repeated`."""
    return call(COPY, (view(BROADCAST, view(RESHAPE, x, seen), repeated),), x._spec.dtype, "C")


def tile(A: DeviceArray, reps: Integers) -> Array:
    """Lay copies of an array end to end.

    Args:
        A: the array.
        reps: how many copies along each of its last axes.
    """
    x = as_operand(A)
    seen, repeated, shape = _tiling(x._spec.shape, as_shape(reps))
    return view(RESHAPE, _spread(x, seen, repeated), shape)


@functools.lru_cache(maxsize=1024)
def _tiling(shape: Shape, counts: Shape) -> tuple[Shape, Shape, Shape]:
    """The shape with a new axis before each, the same with the counts for those, and the result's."""
    pairs = [*itertools.zip_longest(counts[::-1], shape[::-1], fillvalue=1)][::-1]
    seen = tuple(it for _, extent in pairs for it in (1, extent))
    return seen, tuple(itertools.chain(*pairs)), tuple(map(math.prod, pairs))


@on_operands_gpu
def repeat(a: DeviceArray, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Repeat each slice along an axis.

    Args:
        a: the array.
        repeats: one count, or one for each slice, which waits for the device.
        axis: None repeats each element of the flattened array.
    """
    x = reshape(a, -1) if axis is None else as_operand(a)
    along = as_axis(axis or 0, x.ndim)
    before, extent, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    if isinstance(repeats, int | np.generic) or not (
        isinstance(repeats, Sequence) or hasattr(repeats, "shape")
    ):
        (count,) = as_shape(repeats)
        spread = _spread(x, (*before, extent, 1, *after), (*before, extent, count, *after))
        return view(RESHAPE, spread, (*before, extent * count, *after))
    await_shape()
    counts = broadcast_to(asarray(repeats), extent)
    if counts.size and counts.dtype.kind not in "iu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.size and int(least := extremes(counts)[0]) < 0:
        raise ValueError(f"repeats must not be negative, and there is {int(least)}")
    ends = cumsum(counts, dtype="i8")
    return take(x, searchsorted(ends, arange(int(ends[-1]) if extent else 0), "right"), along, mode="clip")


def roll(a: DeviceArray, shift: Integers, axis: Axes = None) -> Array:
    """Shift elements along some axes. Those that leave at one end come back at the other.

    Args:
        a: the array.
        shift: the places to move by, for all the axes or for each.
        axis: one axis or several. None rolls the elements in C order.
    """
    x = as_operand(a)
    shape = x._spec.shape
    if axis is None:
        return roll(x, shift, 0) if len(shape) == 1 else reshape(roll(reshape(x, -1), shift, 0), shape)
    shifts, axes = as_integers(shift), as_integers(axis)
    if len(shifts) != len(axes):
        shifts, axes = (it.tolist() for it in np.broadcast_arrays(np.array(shifts, object), axes))
    moves: dict[int, int] = {}  # by axis
    for moved, each in zip(shifts, axes, strict=True):
        along = as_axis(each, len(shape))
        moves[along] = (moves.get(along, 0) + moved) % (shape[along] or 1)
    return _shifted(x, shape, moves, "wrap") if moves else copy(x)


def _shifted(
    x: Array, shape: Shape, moves: dict[int, int], mode: str, constants: Sequence[Any] = ()
) -> Array:
    """Move `x` along some axes into an array of this shape. `constants` has two numbers for each of them."""
    spec = x._spec
    if spec.dtype.kind == "c":
        numbers = [spec.dtype.type(it) for it in constants]
        reals, imags = [it.real for it in numbers], [it.imag for it in numbers]
        # The kernel has one number for both parts.
        if any(a.tobytes() != b.tobytes() for a, b in zip(reals, imags, strict=True)):
            return joined(
                _shifted(x.real, shape, moves, mode, reals), _shifted(x.imag, shape, moves, mode, imags)
            )
        constants = reals
    like = interned_spec(spec.dtype, VECTOR_BYTES, spec.device, True, shape, dense_strides(shape))
    words = [*moves.values(), *[bits_of(it, part_of(spec.dtype)) for it in constants]]
    return call(SHIFT, (x,), like, tuple(moves), mode, words=words)


@on_operands_gpu
def diff(
    a: DeviceArray,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Subtract each element from the next along an axis. For bool, say whether they differ.

    Args:
        a: the array.
        n: how many times to do so.
        axis: the axis to go along.
        prepend, append: a number, list or device array to put at that end first.
    """
    x = as_operand(a)
    if operator.index(n) < 0 or not x.ndim:
        raise ValueError(
            f"diff takes at least one dimension and an order of 0 or more, not {x.shape} and {n}"
        )
    along = as_axis(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:along], 1, *x.shape[along + 1 :])
        parts = (upload_if_list(it) for it in (prepend, x, append) if it is not None)
        x = concatenate([it if getattr(it, "ndim", 0) else full(edge, it) for it in parts], along)
    for _ in range(n):
        later, earlier = part_along(x, along, slice(1, None)), part_along(x, along, slice(-1))
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


def keep_diagonals(m: Any, k: int, keeps: Callable[[Any, Any], Any]) -> Array:
    """Copy the diagonals for which `keeps(diagonal, k)`, with zeros elsewhere."""
    x = as_operand(m)
    if not x._spec.shape:
        raise ValueError("a triangle takes an array of at least one dimension, not a 0-d one")
    rows, columns = (x._spec.shape * 2)[-2:]
    diagonal = min(max(operator.index(k), -rows), columns)
    if not tracing():
        return call(TRIANGLE, (x,), keeps, words=(diagonal,))
    with get_device(x._spec.device).activate():  # a comparison of two vectors fuses with its neighbours
        across, down = arange(columns), arange(diagonal, diagonal + rows)[:, None]
    return where(keeps(across, down), x, x.dtype.type(0))


def tril(m: DeviceArray, k: int = 0) -> Array:
    """Copy the lower triangle of the last two axes, with zeros above it.

    Args:
        m: a matrix, or a stack of them.
        k: the last diagonal to keep. 0 is the main one, and those above it are positive.
    """
    return keep_diagonals(m, k, operator.le)


def triu(m: DeviceArray, k: int = 0) -> Array:
    """Copy the upper triangle of the last two axes, with zeros below it.

    Args:
        m: a matrix, or a stack of them.
        k: the first diagonal to keep. 0 is the main one, and those above it are positive.
    """
    return keep_diagonals(m, k, operator.ge)


def _pairs(given: Any, ndim: int) -> Sequence[Sequence[Any]]:
    """A pair for each axis, from one number, one pair or a pair for each."""
    if type(given) is int or type(given) is float:
        return [(given, given)] * ndim
    if type(given) in (tuple, list) and len(given) == ndim and all(map(_is_pair, given)):
        return given
    return np.broadcast_to(np.array(given, object), (ndim, 2)).tolist()


def _is_pair(given: Any) -> bool:
    return type(given) is tuple and len(given) == 2 and type(given[0]) is type(given[1]) is int


def pad(
    array: DeviceArray,
    pad_width: Integers | Sequence[Integers] | dict[int, Integers],
    mode: PadMode = "constant",
    *,
    constant_values: Scalar | Sequence[Scalar | Sequence[Scalar]] = 0,
    end_values: Scalar | Sequence[Scalar | Sequence[Scalar]] = 0,
    stat_length: Integers | Sequence[Integers] | None = None,
    reflect_type: Literal["even", "odd"] = "even",
) -> Array:
    """Add elements at both ends of each axis.

    Args:
        array: the array.
        pad_width: one count, a pair (before, after), a pair for each axis, or a dict of them by axis.
        mode: any of NumPy's names. "constant", "edge", "reflect", "symmetric" and "wrap" are one launch.
        constant_values: what "constant" adds, as one number, a pair, or a pair for each axis.
        end_values: where "linear_ramp" ends, in the same forms.
        stat_length: how many elements at an end "maximum", "minimum", "mean" and "median" look at.
        reflect_type: "odd" turns a reflection upside down about the edge's value.
    """
    x = as_operand(array)
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, x.ndim): tuple(_pairs(it, 1)[0]) for axis, it in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    is_plain = stat_length is None and reflect_type == "even" and type(end_values) is int and not end_values
    if not is_plain or (mode != "constant" and mode not in BORDERS):
        settings = {"constant_values": constant_values, "end_values": end_values, "stat_length": stat_length}
        return _pad_otherwise(x, pad_width, mode, settings | {"reflect_type": reflect_type != "even"})
    shape, moves, constants = list(x._spec.shape), dict[int, int](), list[Any]()
    values = _pairs(constant_values, len(shape))
    if mode != "constant" and any(map(any, values)):
        raise ValueError(f"constant_values has no meaning in mode {mode!r}")
    for axis, widths in enumerate(_pairs(pad_width, len(shape))):
        before, after = as_shape(tuple(widths))
        if not before + after:
            continue
        if mode == "constant":
            constants += values[axis]
        elif not shape[axis]:
            raise ValueError(f"the empty axis {axis} of shape {x.shape} can only be padded with a constant")
        moves[axis], shape[axis] = before, before + shape[axis] + after
    for value in constants:
        if not isinstance(value, NUMBERS):
            raise TypeError(f"constant_values must be numbers, not {type(value).__name__}")
    return _shifted(x, tuple(shape), moves, mode, constants) if moves else copy(x, c_or_f(x))


def _pad_otherwise(x: Array, pad_width: Any, mode: Any, settings: dict[str, Any]) -> Array:
    if mode not in get_args(PadMode):
        raise ValueError(f"mode must be one of {', '.join(map(repr, get_args(PadMode)))}, not {mode!r}")
    takes = {
        "constant": "constant_values",
        "linear_ramp": "end_values",
        **dict.fromkeys(STATISTICS, "stat_length"),
    }
    own = (takes | {"reflect": "reflect_type", "symmetric": "reflect_type"}).get(mode)
    for name, value in settings.items():
        if name != own and np.any(value):
            raise ValueError(f"{name} has no meaning in mode {mode!r}")
    if own in (None, "constant_values") or (own == "reflect_type" and not settings[own]):
        return pad(
            x, pad_width, "constant" if mode == "empty" else mode, constant_values=settings["constant_values"]
        )
    widths = [as_shape(tuple(it)) for it in _pairs(pad_width, x.ndim)]
    if any(any(pair) and not extent for pair, extent in zip(widths, x.shape, strict=True)):
        raise ValueError(f"an empty axis of shape {x.shape} can only be padded with a constant")
    if own == "stat_length" and settings[own] is not None and np.min(settings[own]) < 1:
        raise ValueError(f"stat_length must be positive, not {settings[own]}")
    return pad_by_computing(x, widths, mode, _pairs(settings[own or ""], x.ndim))
