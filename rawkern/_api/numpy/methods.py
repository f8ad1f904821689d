"""Gives Array its operators and methods."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.interop import exchange, transfer
from rawkern._api.numpy import (
    assignment,
    complex_parts,
    elementwise,
    gathers,
    indexing,
    inspection,
    printing,
    products,
    rearranging,
    reductions,
    scans,
    searching,
    sorting,
    statistics,
    views,
)
from rawkern._api.numpy.elementwise import ufuncs
from rawkern._api.numpy.matmul import matmul
from rawkern._api.operands import check_writeable
from rawkern._array import Array
from rawkern._core.options import current_scope
from rawkern._scalar.powers import power_shortcut
from rawkern._scalar.program import active_trace
from rawkern._scalar.tracer import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, UNARY_OPERATORS, Traced

_NUMBERS_AND_HOST_DATA = (int, float, complex, np.generic, np.ndarray, list, tuple)
REDUCTIONS = ("sum", "prod", "min", "max", "mean", "var", "std", "argmin", "argmax", "any", "all")


def _is_operand(other: Any) -> bool:
    """Host data counts, so that it gets our error rather than Python's."""
    return isinstance(other, (Array, Traced, *_NUMBERS_AND_HOST_DATA)) or exchange.is_on_device(other)


def _forward(name: str) -> Callable[..., Any]:
    ufunc = ufuncs[name]
    find, scope, trace = ufunc._calls.get, current_scope.get, active_trace.get

    def method(self: Array, other: Any) -> Any:
        # The fast path: two arrays, in layouts that were seen before.
        if type(other) is Array:
            prepared = find((scope().options, self._spec, other._spec))
            if prepared is not None and trace() is None:
                return prepared[0](self, other)
        elif name == "power" and (shortcut := power_shortcut(self.dtype, other)):
            return ufuncs[shortcut](self)
        return ufunc(self, other) if _is_operand(other) else NotImplemented

    return method


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(other, self) if _is_operand(other) else NotImplemented


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Array, other: Any) -> Any:
        if name == "power" and (shortcut := power_shortcut(self.dtype, other)):
            return ufuncs[shortcut](self, out=self)
        return ufuncs[name](self, other, out=self) if _is_operand(other) else NotImplemented

    return method


def _unary(name: str) -> Callable[..., Any]:
    return lambda self: ufuncs[name](self)


def _to_bool(self: Array) -> bool:
    if self.size != 1:
        raise ValueError(
            f"the truth value of an array of shape {self.shape} is ambiguous: use .any() or .all()"
        )
    return bool(transfer.item(self))


def _to_number(kind: type) -> Callable[..., Any]:
    def convert(self: Array) -> Any:
        if self.size != 1:
            raise TypeError(
                f"only an array of one element converts to {kind.__name__}, not one of shape {self.shape}"
            )
        return kind(transfer.item(self))

    return convert


def _to_index(self: Array) -> int:
    if self.ndim or self.dtype.kind not in "iu":
        raise TypeError(f"only a 0-d integer array is an index, not {self.dtype} of shape {self.shape}")
    return transfer.item(self)


def _sort_in_place(self: Array, axis: int = -1, *args: Any, **keywords: Any) -> None:
    check_writeable(self._spec)
    assignment.assign(self, sorting.sort(self, operator.index(axis), *args, **keywords))


def _astype(
    self: Array, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True
) -> Array:
    if casting != "unsafe" and not inspection.can_cast(self, np.dtype(dtype), casting):
        raise TypeError(f"cannot cast {self.dtype} to {np.dtype(dtype)} with casting rule {casting!r}")
    return elementwise.astype(self, dtype, copy=copy, order=order)


def _conjugate(self: Array) -> Array:
    return ufuncs["conjugate"](self) if complex_parts.is_complex(self) else self


def _part(read: Callable[[Array], Array]) -> property:
    def write(self: Array, value: Any) -> None:
        if read is complex_parts.imag and not complex_parts.is_complex(self):
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        read(self)[...] = value

    return property(read, write)


def _spread(values: tuple[Any, ...]) -> Any:
    """`x.reshape(2, 3)` means `x.reshape((2, 3))`."""
    return values[0] if len(values) == 1 else values


METHODS: dict[str, Any] = {
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__matmul__": lambda self, other: matmul(self, other) if _is_operand(other) else NotImplemented,
    "__rmatmul__": _reflected(matmul),
    "__imatmul__": lambda self, other: matmul(self, other, out=self),
    "__repr__": printing.to_repr,
    "__str__": printing.to_str,
    "__format__": lambda self, spec: format(transfer.item(self), spec) if spec else str(self),
    "__contains__": lambda self, value: bool(reductions.any(ufuncs["equal"](self, value))),
    "__bool__": _to_bool,
    "__int__": _to_number(int),
    "__float__": _to_number(float),
    "__index__": _to_index,
    "__copy__": elementwise.copy,
    "__deepcopy__": lambda self, memo: elementwise.copy(self),
    "__array_namespace__": inspection.array_namespace,
    "__complex__": _to_number(complex),
    "__cuda_array_interface__": property(exchange.cuda_array_interface),
    "__dlpack__": exchange.to_dlpack,
    "__dlpack_device__": exchange.dlpack_device,
    "T": property(views.permute_dims),
    "mT": property(views.matrix_transpose),
    "argsort": sorting.argsort,
    "astype": _astype,
    "clip": elementwise.clip,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": lambda self, order="C": elementwise.copy(self, order),
    "cumprod": scans.cumprod,
    "cumsum": scans.cumsum,
    "device": property(lambda self: inspection.Device(self._spec.device)),
    "diagonal": views.diagonal,
    "dot": products.dot,
    "fill": lambda self, value: assignment.assign(self, value),
    "flatten": lambda self, order="C": views.reshape(self, -1, order, copy=True),
    "imag": _part(complex_parts.imag),
    "item": transfer.item,
    "nonzero": searching.nonzero,
    "put": gathers.put,
    "ravel": views.ravel,
    "real": _part(complex_parts.real),
    "record_stream": exchange.record_stream,
    "repeat": rearranging.repeat,
    "reshape": lambda self, *shape, order="C", copy=None: views.reshape(
        self, _spread(shape), order, copy=copy
    ),
    "round": elementwise.round,
    "searchsorted": searching.searchsorted,
    "sort": _sort_in_place,
    "squeeze": views.squeeze,
    "swapaxes": views.swapaxes,
    "take": gathers.take,
    "to_device": inspection.to_device,
    "tolist": lambda self: transfer.asnumpy(self).tolist(),
    "trace": statistics.trace,
    "transpose": lambda self, *axes: views.permute_dims(self, _spread(axes) if axes else None),
    "view": views.view,
    **{name: getattr(reductions, name) for name in REDUCTIONS},
    **{
        f"__{method}__": _forward(name)
        for method, name in (ARITHMETIC_OPERATORS | COMPARISON_OPERATORS).items()
    },
    **{f"__r{method}__": _reflected(ufuncs[name]) for method, name in ARITHMETIC_OPERATORS.items()},
    **{
        f"__i{method}__": _in_place(name)
        for method, name in ARITHMETIC_OPERATORS.items()
        if method != "divmod"
    },
    **{f"__{method}__": _unary(name) for method, name in UNARY_OPERATORS.items()},
}

for _name, _method in METHODS.items():
    setattr(Array, _name, _method)
