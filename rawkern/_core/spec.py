"""ArraySpec: all that a planner may know of an array."""

import math
import operator
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.exceptions import AxisError

from rawkern._core.dtypes import DType
from rawkern._core.memo import lock
from rawkern._core.sizes import Record, Size, gcd, least, most

Shape: TypeAlias = tuple[int, ...]

VECTOR_BYTES = 16
MAX_DIMENSIONS, MAX_BYTES = 64, 2**63


@dataclass(eq=False, slots=True, weakref_slot=True)
class ArraySpec:
    """An array's layout without its address. It never changes.

    `array_spec` makes it, so that equal specs are one object, unless their sizes are symbolic.
    """

    shape: Shape
    strides: Shape  # in elements
    dtype: DType
    align: int  # the largest power of two, up to VECTOR_BYTES, that divides the first element's address
    device: int
    writeable: bool
    size: int = field(repr=False)
    # The bytes that the elements span, as offsets from the first element: low <= 0 <= high.
    low: int = field(repr=False)
    high: int = field(repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def contiguous(self) -> bool:
        step = 1
        for axis in range(len(self.shape) - 1, -1, -1):
            if self.shape[axis] != 1 and self.strides[axis] != step:
                return self.size == 0
            step *= self.shape[axis]
        return True


class _Table(dict[tuple[Any, ...], ArraySpec]):
    """The specs, by their fields. Weak references would cost more than all else in making one."""

    sweep_at = 4096

    def sweep(self) -> None:
        """Drop those that nothing else refers to."""
        held = [(key, weakref.ref(spec)) for key, spec in self.items()]
        self.clear()
        self.update((key, spec) for key, ref in held if (spec := ref()))
        self.sweep_at = 3 * len(self) + 4096


_interned = _Table()


def array_spec(
    shape: Shape,
    dtype: DType,
    strides: Shape | None = None,
    *,
    address: int = 0,
    device: int = 0,
    writeable: bool = True,
) -> ArraySpec:
    """The spec of an array at `address`, of which it keeps the alignment alone. C order by default."""
    strides = dense_strides(shape) if strides is None else strides
    align = gcd(address, VECTOR_BYTES)
    if Size not in map(type, shape + strides):
        return interned_spec(dtype, align, device, writeable, shape, strides)
    size, low, high = math.prod(shape), 0, 0
    _check_size(shape, size, dtype)
    if 0 not in shape:
        reach = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        low, high = sum(least(it, 0) for it in reach), sum(most(it, 0) for it in reach) + 1
    return ArraySpec(
        shape, strides, dtype, align, device, writeable, size, low * dtype.itemsize, high * dtype.itemsize
    )


def interned_spec(
    dtype: DType, align: int, device: int, writeable: bool, shape: Shape, strides: Shape
) -> ArraySpec:
    """`array_spec` for plain numbers. Every new view and result comes this way, so it is kept short."""
    key = (shape, strides, dtype, align, device, writeable)
    spec = _interned.get(key)
    if spec is not None:
        return spec
    size, low, high, itemsize = 1, 0, 1, dtype.itemsize
    for axis, extent in enumerate(shape):
        size *= extent
        if strides[axis] < 0:
            low += (extent - 1) * strides[axis]
        else:
            high += (extent - 1) * strides[axis]
    if not size:
        low = high = 0
    if size * itemsize >= MAX_BYTES or len(shape) > MAX_DIMENSIONS:
        _check_size(shape, size, dtype)
    spec = ArraySpec(shape, strides, dtype, align, device, writeable, size, low * itemsize, high * itemsize)
    with lock:
        if len(_interned) > _interned.sweep_at:
            _interned.sweep()
        return _interned.setdefault(key, spec)


def _check_size(shape: Shape, size: int, dtype: DType) -> None:
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"an array has at most {MAX_DIMENSIONS} dimensions, not {len(shape)}")
    if size >= MAX_BYTES // dtype.itemsize:
        raise ValueError(f"array is too big: shape {shape} of {dtype}")


def symbolic_spec(record: Record, spec: ArraySpec, name: str) -> ArraySpec:
    """A spec whose extents and strides stand for those of any other. `name` is that one's, in the record."""

    def size(field: str, value: int, low: int = 0, high: int = MAX_BYTES) -> int:
        return record.define(f"{name}.{field}", (), value, (low, high))

    shape = tuple(size(f"shape[{at}]", it) for at, it in enumerate(spec.shape))
    strides = tuple(size(f"strides[{at}]", it, -MAX_BYTES) for at, it in enumerate(spec.strides))
    span = size("low", spec.low, -MAX_BYTES, 0), size("high", spec.high)
    return ArraySpec(shape, strides, spec.dtype, spec.align, spec.device, True, math.prod(shape), *span)


def dense_strides(shape: Shape, order: Iterable[int] | None = None) -> Shape:
    """Strides without gaps. `order` lists the axes from slowest to fastest, and is C order by default."""
    if len(shape) == 1:
        return (1,)
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else list(order)):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    return all(extent == 1 or a == b for extent, a, b in zip(shape, first, second, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    ndim = max(map(len, shapes), default=0)
    result = []
    for axis in range(-ndim, 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        if any(extent != extents[0] for extent in extents):
            listed = " ".join(map(str, shapes))
            raise ValueError(f"operands could not be broadcast together with shapes {listed}")
        result.append(extents[0] if extents else 1)
    return tuple(result)


def broadcast_strides(spec: ArraySpec, shape: Shape) -> Shape:
    """The strides that show `spec` with `shape`: 0 along every axis that is repeated."""
    added = len(shape) - spec.ndim
    if added < 0 or any(
        own not in (1, wanted) for own, wanted in zip(spec.shape, shape[added:], strict=True)
    ):
        raise ValueError(f"could not broadcast an array of shape {spec.shape} to shape {shape}")
    kept = (0 if extent == 1 else stride for extent, stride in zip(spec.shape, spec.strides, strict=True))
    return (0,) * added + tuple(kept)


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool = True) -> Shape:
    """What a reduction over `axes` leaves."""
    return tuple(1 if at in axes else extent for at, extent in enumerate(shape) if keepdims or at not in axes)


def check_out_shape(given: Shape, wanted: Shape) -> None:
    if given != wanted:
        raise ValueError(f"out has shape {given}, but the result has shape {wanted}")


def as_shape(shape: Any) -> Shape:
    extents = as_integers(shape)
    if extents and min(extents) < 0:
        raise ValueError(f"negative dimensions are not allowed: {extents}")
    return extents


def as_integers(values: Any) -> Shape:
    """One integer or several, as a tuple."""
    if type(values) is int:
        return (values,)
    several = type(values) is tuple or isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
    return tuple(map(operator.index, values if several else [values]))


def as_axis(axis: Any, ndim: int) -> int:
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"an axis must be an integer, not {axis!r}")
    index = operator.index(axis)
    if not -ndim <= index < ndim:
        raise AxisError(index, ndim)
    return index % ndim


def as_axes(axes: Any, ndim: int) -> Shape:
    """`axes` as non-negative integers in the order given; None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(axes, ndim),)
    found = tuple(as_axis(axis, ndim) for axis in (axes if isinstance(axes, tuple | list) else [axes]))
    if len(set(found)) < len(found):
        raise ValueError(f"repeated axis in {axes}")
    return found
