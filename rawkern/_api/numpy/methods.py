"""What Array's methods call where no public function does the job. They reach it as `rk._methods`."""

from typing import Any, NoReturn

from rawkern._api.interop.exchange import record_stream
from rawkern._api.interop.exports import cuda_array_interface, dlpack_device, to_dlpack
from rawkern._api.interop.numpy_dispatch import array_function, array_ufunc
from rawkern._api.interop.overrides import is_in_place_operand, is_operand
from rawkern._api.interop.transfer import item
from rawkern._api.numpy.assignment import assign
from rawkern._api.numpy.attributes import Flags, Flat
from rawkern._api.numpy.indexing import getitem, setitem
from rawkern._api.numpy.inspection import array_namespace, to_device
from rawkern._api.numpy.printing import to_repr, to_str
from rawkern._api.numpy.ufunc import ufuncs
from rawkern._api.numpy.views import in_reading_order, view
from rawkern._api.operands import check_writeable, dask_advice
from rawkern._array import Array
from rawkern._graph.trace import is_scalar, untraced
from rawkern._scalar.powers import power_shortcut

__all__ = [
    "Flags", "Flat", "array_function", "array_namespace", "array_ufunc", "assign", "check_writeable",
    "cuda_array_interface", "dlpack_device", "getitem", "in_reading_order",
    "is_in_place_operand", "is_operand", "item", "power",
    "record_stream", "refuse_host_copy", "setitem", "to_device", "to_dlpack", "to_number", "to_repr",
    "to_str", "view",
]  # fmt: skip


def power(x: Array, exponent: Any, in_place: bool = False) -> Array:
    """Run `**` or `**=`. As in NumPy, exponents such as 2 and 0.5 go to an exact ufunc."""
    if is_operand(exponent) and (shortcut := power_shortcut(x.dtype, exponent)):
        return ufuncs[shortcut](x, out=x if in_place and not is_scalar(x) else None)
    return ufuncs["power"]._in_place(x, exponent) if in_place else ufuncs["power"]._forward(x, exponent)


def set_shape(x: Array, shape: Any) -> None:
    try:
        x._spec = untraced(x.reshape, shape, copy=False)._spec
    except ValueError:
        x.reshape(shape)  # for its error, if the sizes differ
        raise AttributeError("this shape cannot be set in place: use reshape, which copies") from None


def refuse_host_copy() -> NoReturn:
    raise TypeError(f"an rk.Array is not copied to the host implicitly: use rk.asnumpy(x){dask_advice()}")


def to_number(x: Array, kind: type) -> Any:
    """Convert the only element to an int, a float or a complex number."""
    if x.size != 1:
        raise TypeError(
            f"only an array of one element converts to {kind.__name__}, not one of shape {x.shape}"
        )
    return kind(item(x))
