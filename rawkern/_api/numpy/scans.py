"""Running sums and products. Half types accumulate in float32, and one input always gives the same bits."""

from __future__ import annotations

from typing import Any

from rawkern._api.numpy.complex_parts import exactly
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import ones_like
from rawkern._api.numpy.views import moveaxis, reshape
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import COMPLEX128, as_dtype, check_same_kind, result_type
from rawkern._core.spec import as_axis, check_out_shape
from rawkern._dispatch import call
from rawkern._ops.scan import SCAN, SCAN_IN_PLACE
from rawkern._plan.scan.plan import Scan
from rawkern.typing import DeviceArray, DTypeLike


def _scan(name: str, a: Any, axis: Any, dtype: Any, out: Any, include_initial: bool = False) -> Array:
    x, target = as_operand(a), as_out(out)
    scan = Scan(
        name,
        0 if axis is None else as_axis(axis, max(x.ndim, 1)),
        None if dtype is None else as_dtype(dtype),
        None if target is None else target.dtype,
        bool(include_initial),
    )
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        if target is not None:
            _check_flat_out(x, target, scan)
        x = reshape(x, -1)
    if "c" in (it.kind for it in (x.dtype, scan.dtype, scan.stored) if it is not None):
        wide = x.dtype if target is None else result_type(x.dtype, target.dtype)
        x = x.astype(wide if scan.dtype is None else scan.dtype, copy=False)
        scan = scan._replace(dtype=x.dtype, stored=None)
        if name == "prod" and x.dtype == COMPLEX128:
            return exactly(_products_by_doubling, x, scan, out=target)
    if target is None or include_initial or not _is_in_place(x, target, scan):
        return call(SCAN, (x,), scan, out=target)
    call(SCAN_IN_PLACE, (target,), scan)
    return target


@Fused
def _products_by_doubling(z: Any, scan: Scan) -> Any:
    """Hillis and Steele's scan, for numbers that are too wide for the kernels' state."""
    axis = scan.axis
    z = moveaxis(z, axis, 0)
    for bit in range(max(len(z) - 1, 0).bit_length()):
        z = concatenate([z[: 2**bit], z[2**bit :] * z[: -(2**bit)]])
    return moveaxis(
        concatenate([ones_like(z, shape=(1, *z.shape[1:])), z]) if scan.include_initial else z, 0, axis
    )


def _check_flat_out(x: Array, out: Array, scan: Scan) -> None:
    """Refuse a bad `out` before flattening `x`, which may launch a copy."""
    check_out_shape(out.shape, (x.size + scan.include_initial,))
    check_same_kind(result_type(x.dtype, out.dtype) if scan.dtype is None else scan.dtype, out.dtype)


def _is_in_place(x: Array, out: Array, scan: Scan) -> bool:
    same = type(x) is type(out) is Array and x._address == out._address and x._spec is out._spec
    return same and (scan.dtype is None or scan.dtype == x.dtype)


def _with_axis(x: Any, axis: Any) -> Array:
    array = as_operand(x)
    if axis is None and array.ndim > 1:
        raise ValueError(f"an axis is required for an array of more than one dimension: shape {array.shape}")
    return array


def cumsum(
    a: DeviceArray, axis: int | None = None, dtype: DTypeLike | None = None, out: DeviceArray | None = None
) -> Array:
    """Compute running sums. They are added in a fixed tree, so the last bits may differ from NumPy's.

    Args:
        a: the array.
        axis: None flattens the array first.
        dtype: the result's. By default integers and booleans take 64 bits, and wrap around.
        out: an array to store the result in, which may be `a`.

    Example:
        >>> rk.cumsum(rk.asarray([1.0, 2.0, 3.0]))
        Array([1., 3., 6.])
    """
    return _scan("sum", a, axis, dtype, out)


def cumprod(
    a: DeviceArray, axis: int | None = None, dtype: DTypeLike | None = None, out: DeviceArray | None = None
) -> Array:
    """Compute running products. They are taken in a fixed tree, so the last bits may differ from NumPy's.

    Args:
        a: the array.
        axis: None flattens the array first.
        dtype: the result's. By default integers and booleans take 64 bits, and wrap around.
        out: an array to store the result in, which may be `a`.
    """
    return _scan("prod", a, axis, dtype, out)


def cumulative_sum(
    x: DeviceArray,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    include_initial: bool = False,
) -> Array:
    """Compute running sums, as `cumsum` does, with the Array API standard's arguments.

    Args:
        x: the array.
        axis: it may be left out only for a vector.
        dtype: the result's. By default integers and booleans take 64 bits, and wrap around.
        out: an array to store the result in.
        include_initial: start each line with a 0, which makes it one longer.
    """
    return _scan("sum", _with_axis(x, axis), axis, dtype, out, include_initial)


def cumulative_prod(
    x: DeviceArray,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    include_initial: bool = False,
) -> Array:
    """Compute running products, as `cumprod` does, with the Array API standard's arguments.

    Args:
        x: the array.
        axis: it may be left out only for a vector.
        dtype: the result's. By default integers and booleans take 64 bits, and wrap around.
        out: an array to store the result in.
        include_initial: start each line with a 1, which makes it one longer.
    """
    return _scan("prod", _with_axis(x, axis), axis, dtype, out, include_initial)
