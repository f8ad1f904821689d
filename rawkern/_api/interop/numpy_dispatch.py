"""NumPy's functions and ufuncs on arrays, and on the tracers of a fused function, run rawkern's."""

import functools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from rawkern._api.nn.activations import sigmoid
from rawkern._api.numpy import creation, elementwise, flat_indices, products
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.ufunc import ufuncs
from rawkern._api.transforms.fused import Fused
from rawkern._core.spec import as_axes
from rawkern._graph.trace import refuse_in_trace
from rawkern._scalar.tracer import TRACED_FUNCTIONS, TRACED_UFUNCS

_TAKE_LIKE = ("arange", "array", "asarray", "ascontiguousarray", "empty", "eye", "full", "ones", "zeros")
_functions: dict[Any, Callable[..., Any]] = {np.shape: lambda x: x.shape, np.ndim: lambda x: x.ndim}
_functions[np.size] = lambda x, axis=None: math.prod(x.shape[it] for it in as_axes(axis, x.ndim))
_functions[np.asanyarray] = creation.asarray
_functions[np.unravel_index] = flat_indices.unravel_index
_functions[np.ravel_multi_index] = flat_indices.ravel_multi_index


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
    **{"erf": elementwise.erf, "erfc": elementwise.erfc, "expit": sigmoid},
    "ndtr": Fused(lambda x: 0.5 * elementwise.erfc(x * -math.sqrt(0.5))),
}


def _missing(name: str) -> TypeError:
    refuse_in_trace(f"{name} is not in rawkern, and cannot be traced: do it outside the function")
    return TypeError(
        f"{name} is not in rawkern, and would copy to the host: "
        "pass rk.ascupy(x) to run it in CuPy, or rk.asnumpy(x)"
    )


@functools.lru_cache(maxsize=256)
def _is_plain(*kinds: type) -> bool:
    """Whether none is a Dask collection, which takes our arrays as its chunks and so has the last word."""
    return not any(hasattr(kind, "__dask_graph__") for kind in kinds)


def array_ufunc(ufunc: np.ufunc, method: str, operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not _is_plain(*map(type, operands)):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if name not in _ufuncs:
        raise _missing(f"the ufunc {name}")
    return _ufuncs[name](*operands, **keywords)


def array_function(function: Any, types: Any, args: Any, keywords: Any) -> Any:
    if not _is_plain(*types):
        return NotImplemented
    if function not in _functions:
        raise _missing(f"{function.__module__}.{function.__name__}")
    return _functions[function](*args, **keywords)


def install(namespaces: Mapping[ModuleType, Mapping[str, Any]]) -> None:
    """Route the functions of each of NumPy's modules to those of the same name in its namespace."""
    for module, names in namespaces.items():
        for name, ours in names.items():
            dispatched = name in _TAKE_LIKE or hasattr(vars(module).get(name), "_implementation")
            if callable(ours) and dispatched:
                _functions[getattr(module, name)] = ours
    TRACED_FUNCTIONS.update(_functions | TRACED_FUNCTIONS)
    TRACED_UFUNCS.update(_ufuncs)
