"""ArraySpec: all that a planner may know of an array."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from numpy.exceptions import AxisError

from rawkern._core.dtypes import DType

Shape: TypeAlias = tuple[int, ...]

VECTOR_BYTES = 16
MAX_DIMENSIONS = 64


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """An array's layout without its address. Made by `array_spec`, so equal specs are one object."""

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
        return self.size == 0 or same_strides(self.shape, self.strides, dense_strides(self.shape))


_interned: WeakValueDictionary[tuple[Any, ...], ArraySpec] = WeakValueDictionary()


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
    key = (shape, strides, dtype, math.gcd(address, VECTOR_BYTES), device, writeable)
    spec = _interned.get(key)
    if spec is None:
        if len(shape) > MAX_DIMENSIONS:
            raise ValueError(f"an array has at most {MAX_DIMENSIONS} dimensions, not {len(shape)}")
        size = math.prod(shape)
        if size * dtype.itemsize >= 2**63:
            raise ValueError(f"array is too big: shape {shape} of {dtype}")
        reach = [
            (extent - 1) * stride * dtype.itemsize for extent, stride in zip(shape, strides, strict=True)
        ]
        low = sum(step for step in reach if step < 0) if size else 0
        high = sum(step for step in reach if step > 0) + dtype.itemsize if size else 0
        spec = _interned[key] = ArraySpec(*key, size, low, high)
    return spec


def dense_strides(shape: Shape, order: Iterable[int] | None = None) -> Shape:
    """Strides without gaps. `order` lists the axes from slowest to fastest, and is C order by default."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else list(order)):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    return all(extent == 1 or a == b for extent, a, b in zip(shape, first, second, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    ndim = max(map(len, shapes), default=0)
    result = []
    for axis in range(-ndim, 0):
        extents = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(extents) > 1:
            listed = " ".join(map(str, shapes))
            raise ValueError(f"operands could not be broadcast together with shapes {listed}")
        result.append(extents.pop() if extents else 1)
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
    if any(extent < 0 for extent in extents):
        raise ValueError(f"negative dimensions are not allowed: {extents}")
    return extents


def as_integers(values: Any) -> Shape:
    """One integer or several, as a tuple."""
    several = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
    return tuple(map(operator.index, values if several else [values]))


def as_axis(axis: Any, ndim: int) -> int:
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
    found = tuple(as_axis(axis, ndim) for axis in (axes if isinstance(axes, tuple | list) else [axes]))
    if len(set(found)) < len(found):
        raise ValueError(f"repeated axis in {axes}")
    return found
