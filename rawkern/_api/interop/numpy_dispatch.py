"""NumPy's functions and ufuncs on arrays, and on the tracers of a fused function, run rawkern's."""

import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from rawkern._api.interop.overrides import overrides
from rawkern._api.missing import USE_ANOTHER
from rawkern._api.nn.activations import sigmoid
from rawkern._api.numpy import creation, elementwise, flat_indices, products
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.ufunc import ufuncs
from rawkern._array import Array
from rawkern._core.spec import as_axes
from rawkern._graph.trace import refuse_in_trace
from rawkern._runtime.devices import get_device
from rawkern._scalar.tracer import TRACED_FUNCTIONS, TRACED_UFUNCS, ufunc_name

_TAKE_LIKE = {"arange", "array", "asanyarray", "asarray", "ascontiguousarray"}
_TAKE_LIKE |= {"empty", "eye", "full", "ones", "zeros"}
_UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "subok": True}
_LEFT_OUT = vars(np)["_NoValue"]
_functions: dict[Any, Callable[..., Any]] = {np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim}
_functions[np.size] = lambda a, axis=None: math.prod(a.shape[it] for it in as_axes(axis, a.ndim))
_functions[np.asanyarray] = creation.asarray


_ufuncs: dict[str, Callable[..., Any]] = {
    **ufuncs,
    **{
        f"{name}.{method}": getattr(ufunc, method)
        for name, ufunc in ufuncs.items()
        for method in ("reduce", "accumulate", "at")
        if hasattr(ufunc, method)
    },
    **{"matmul": matmul, "vecdot": products.vecdot},
    # SciPy's special functions are ufuncs too.
    **{"erf": elementwise.erf, "erfc": elementwise.erfc, "expit": sigmoid, "ndtr": elementwise.ndtr},
}


def _missing(name: str) -> TypeError:
    refuse_in_trace(f"{name} is not in rawkern, and cannot be traced: do it outside the function")
    return TypeError(f"{name} is not in rawkern, and would copy to the host: {USE_ANOTHER}")


def _given(keywords: dict[str, Any]) -> dict[str, Any]:
    """Drop NumPy's mark for an argument left out, which wrappers pass on and which would count as true."""
    return {name: it for name, it in keywords.items() if it is not _LEFT_OUT} if keywords else keywords


def array_ufunc(ufunc: np.ufunc, method: str, operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    for it in (*operands, *keywords.get("out", ()), keywords.get("where")) if keywords else operands:
        kind: type = type(it)
        if kind is not Array and overrides(kind, "__array_ufunc__"):
            return NotImplemented
    name = ufunc_name(ufunc, method)
    if name not in _ufuncs:
        raise _missing(f"the ufunc {name}")
    keywords = _given(keywords)
    for keyword in keywords.keys() & _UFUNC_DEFAULTS if keywords and method == "__call__" else ():
        value, default = keywords.pop(keyword), _UFUNC_DEFAULTS[keyword]
        if type(value) is not type(default) or value != default:
            advice = ": choose with rk.where, or store with rk.copyto" * (keyword == "where")
            raise TypeError(f"rawkern's {name} takes no {keyword}= but {default!r}{advice}")
    return _ufuncs[name](*operands, **keywords)


def array_function(x: Array, function: Any, types: Any, args: Any, keywords: Any) -> Any:
    """Run one of NumPy's functions. `x` is the argument that NumPy asked, which may have been `like`."""
    if any(overrides(kind, "__array_function__") for kind in types):
        return NotImplemented
    if function not in _functions:
        raise _missing(f"{function.__module__}.{function.__name__}")
    if function.__name__ in _TAKE_LIKE:
        with get_device(x._spec.device).activate():
            return _functions[function](*args, **keywords)
    return _functions[function](*args, **_given(keywords))


def install(namespaces: Mapping[ModuleType, Mapping[str, Any]]) -> None:
    """Route the functions of each of NumPy's modules to those of the same name in its namespace."""
    _functions[np.unravel_index] = flat_indices.unravel_index
    _functions[np.ravel_multi_index] = flat_indices.ravel_multi_index
    for module, names in namespaces.items():
        for name, ours in names.items():
            dispatched = name in _TAKE_LIKE or hasattr(vars(module).get(name), "_implementation")
            if callable(ours) and dispatched:
                _functions[getattr(module, name)] = ours
    TRACED_FUNCTIONS.update(_functions | TRACED_FUNCTIONS)
    TRACED_UFUNCS.update(_ufuncs)
