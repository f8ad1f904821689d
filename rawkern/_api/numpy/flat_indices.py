"""Between a flat index and one index for each axis."""

import math
from collections.abc import Sequence
from typing import Any

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.creation import asarray
from rawkern._api.numpy.gathers import check_mode, extremes, unravel
from rawkern._api.numpy.views import order_step
from rawkern._array import Array
from rawkern._core.dtypes import INT64, UINT64
from rawkern._core.spec import as_shape, dense_strides
from rawkern.typing import ArrayLike, IndexMode, Integers, Order


def _indices(given: Any, extent: int, mode: str) -> Array:
    """Convert indices to int64, checked, clipped or wrapped to `extent`. Checking waits for the device."""
    check_mode(mode)
    x = asarray(given)
    if x.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {x.dtype}")
    if x.size and (mode == "raise" or not extent):
        for index in map(int, extremes(x)):
            if not 0 <= index < extent:
                raise ValueError(f"index {index} is out of bounds for size {extent}")
    x = x if x.dtype == UINT64 else x.astype(INT64, copy=False)
    x = x if mode == "raise" else x % extent if mode == "wrap" else x.clip(0, extent - 1)
    return x.astype(INT64, copy=False)


@on_operands_gpu
def unravel_index(indices: ArrayLike, shape: Integers, order: Order = "C") -> tuple[Array, ...]:
    """Turn flat `indices` into an array of `shape`, in some `order`, into one for each axis. This waits."""
    extents, step = as_shape(shape), order_step(order)
    size = math.prod(extents)
    flat = _indices(indices, size, "raise")
    return unravel(flat, size, *extents[::step], mode="raise")[::step] if extents else ()


@on_operands_gpu
def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Integers,
    mode: IndexMode | Sequence[IndexMode] = "raise",
    order: Order = "C",
) -> Array:
    """Turn an index for each axis into flat ones.

    Args:
        multi_index: the indices for each axis.
        dims: the array's shape.
        mode: for an index out of range, on all axes or on each. "raise" waits for the device.
        order: count in "C" or in "F" order.
    """
    extents = as_shape(dims)
    strides = dense_strides(extents, range(len(extents))[:: order_step(order)])
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(extents):
        raise ValueError(f"shape {extents} needs {len(extents)} indices and modes, one for each axis")
    parts = map(_indices, multi_index, extents, modes)
    first, *others = (part * stride for part, stride in zip(parts, strides, strict=True))
    return sum(others, first)
