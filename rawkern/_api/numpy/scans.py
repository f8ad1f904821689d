"""Running sums and products. Half types accumulate in float32, and one input always gives the same bits."""

from typing import Any

from rawkern._api.numpy.complex_parts import call_on_parts, exactly, is_complex
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import ones
from rawkern._api.numpy.views import moveaxis, reshape
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype, check_same_kind, result_type
from rawkern._core.spec import as_axis, check_out_shape
from rawkern._dispatch import call
from rawkern._ops.scan import SCAN, SCAN_IN_PLACE
from rawkern._plan.scan.plan import Scan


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
        return exactly(_scan_complex, x, scan, out=target)
    if target is None or include_initial or not _is_in_place(x, target, scan):
        return call(SCAN, (x,), scan, out=target)
    call(SCAN_IN_PLACE, (target,), scan)
    return target


@Fused
def _scan_complex(z: Any, scan: Scan) -> Any:
    """A product doubles its reach on each pass over the array."""
    wide = z.dtype if scan.stored is None else result_type(z.dtype, scan.stored)
    z, axis = z.astype(wide if scan.dtype is None else scan.dtype), scan.axis
    if scan.name == "sum" or not is_complex(z):
        return call_on_parts(SCAN, [z], [], scan._replace(dtype=None, stored=None))
    z = moveaxis(z, axis, 0)
    for bit in range(max(len(z) - 1, 0).bit_length()):
        z = concatenate([z[: 2**bit], z[2**bit :] * z[: -(2**bit)]])
    return moveaxis(
        concatenate([ones((1, *z.shape[1:]), z.dtype), z]) if scan.include_initial else z, 0, axis
    )


def _check_flat_out(x: Array, out: Array, scan: Scan) -> None:
    """Ahead of `call`'s own checks, as flattening may launch a copy."""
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


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
    """The running sum along an axis, or of the flattened array.

    Booleans and integers are summed in 64 bits, and wrap around. `out` may be `a`.
    """
    return _scan("sum", a, axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
    """The running product along an axis, or of the flattened array.

    Booleans and integers are multiplied in 64 bits, and wrap around. `out` may be `a`.
    """
    return _scan("prod", a, axis, dtype, out)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    """`cumsum`, after a 0 if `include_initial`. An array of several dimensions needs an axis."""
    return _scan("sum", _with_axis(x, axis), axis, dtype, out, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, out: Any = None, include_initial: bool = False
) -> Array:
    """`cumprod`, after a 1 if `include_initial`. An array of several dimensions needs an axis."""
    return _scan("prod", _with_axis(x, axis), axis, dtype, out, include_initial)
