"""NumPy's functions and ufuncs on arrays, and on the tracers of a fused function, run rawkern's."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from rawkern._api.interop.overrides import overrides
from rawkern._api.missing import USE_ANOTHER
from rawkern._api.nn.activations import sigmoid
from rawkern._api.numpy import elementwise, products, special, vectors
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.ufunc import ufuncs
from rawkern._api.operands import LEFT_OUT
from rawkern._array import Array
from rawkern._graph.trace import tracing
from rawkern._ops.elementwise import SPECIAL
from rawkern._runtime.devices import get_device
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import TRACED_FUNCTIONS, TRACED_UFUNCS, ufunc_name

_TAKE_LIKE = {"arange", "array", "asanyarray", "asarray", "ascontiguousarray"}
_TAKE_LIKE |= {"asfortranarray", "empty", "eye", "full", "identity", "ones", "require", "tri", "zeros"}
_TAKE_LIKE |= {"frombuffer", "fromfile", "fromfunction", "fromiter", "fromstring", "genfromtxt", "loadtxt"}
_functions: dict[Any, Callable[..., Any]] = {}
_ufuncs: dict[str, Callable[..., Any]] = {
    **ufuncs,
    **{
        f"{name}.{method}": getattr(ufunc, method)
        for name, ufunc in ufuncs.items()
        for method in ("reduce", "accumulate", "reduceat", "outer", "at")
        if hasattr(ufunc, method)
    },
    **{"matmul": matmul, "matvec": vectors.matvec, "vecdot": products.vecdot, "vecmat": vectors.vecmat},
    # SciPy's special functions are ufuncs too.
    **{"erf": elementwise.erf, "erfc": elementwise.erfc, "expit": sigmoid, "ndtr": elementwise.ndtr},
    **{name: getattr(special, name) for name in SPECIAL},
}


def _missing(name: str) -> TypeError:
    return (TraceError if tracing() else TypeError)(
        f"{name} is not in rawkern, and would copy to the host: {USE_ANOTHER}"
    )


def _given(keywords: dict[str, Any]) -> dict[str, Any]:
    """Drop NumPy's mark for an argument left out, which wrappers pass on and which would count as true."""
    return {name: it for name, it in keywords.items() if it is not LEFT_OUT} if keywords else keywords


def _without_defaults(name: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """The products and SciPy's functions take none of these options but for their defaults."""
    defaults = {"where": True, "casting": "same_kind", "order": "K"}
    for keyword in keywords.keys() & defaults:
        value, default = keywords[keyword], defaults[keyword]
        if type(value) is not type(default) or value != default:
            raise TypeError(f"rawkern's {name} takes no {keyword}= but {default!r}")
    return {keyword: value for keyword, value in keywords.items() if keyword not in defaults}


def array_ufunc(ufunc: np.ufunc, method: str, operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    for it in (*operands, *keywords.get("out", ()), keywords.get("where")) if keywords else operands:
        kind: type = type(it)
        if kind is not Array and overrides(kind, "__array_ufunc__"):
            return NotImplemented
    name = ufunc_name(ufunc, method)
    if name not in _ufuncs:
        raise _missing(f"the ufunc {name}")
    keywords = _given(keywords)
    keywords.pop("subok", None)  # there are no subclasses to keep or drop
    if keywords and name not in ufuncs and method == "__call__":
        keywords = _without_defaults(name, keywords)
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
    for module, names in namespaces.items():
        for name, ours in names.items():
            dispatched = name in _TAKE_LIKE or hasattr(vars(module).get(name), "_implementation")
            if callable(ours) and dispatched:
                _functions[getattr(module, name)] = ours
    TRACED_FUNCTIONS.update(_functions | TRACED_FUNCTIONS)
    TRACED_UFUNCS.update(_ufuncs)
