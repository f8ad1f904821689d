"""NumPy's functions and ufuncs on arrays, and on the tracers of a fused function, run rawkern's."""

import functools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from rawkern._api.nn.activations import sigmoid
from rawkern._api.numpy import creation, elementwise, flat_indices, indexing, products, reductions, scans
from rawkern._api.numpy.matmul import matmul
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.spec import as_axes
from rawkern._graph.trace import refuse_in_trace
from rawkern._scalar.tracer import TRACED_FUNCTIONS, TRACED_UFUNCS

_METHODS = {
    **{"add.reduce": reductions.sum, "multiply.reduce": reductions.prod},
    **{"minimum.reduce": reductions.min, "maximum.reduce": reductions.max},
    **{"logical_or.reduce": reductions.any, "logical_and.reduce": reductions.all},
    **{"add.accumulate": scans.cumsum, "multiply.accumulate": scans.cumprod},
}
_TAKE_LIKE = ("arange", "array", "asarray", "ascontiguousarray", "empty", "eye", "full", "ones", "zeros")
_functions: dict[Any, Callable[..., Any]] = {np.shape: lambda x: x.shape, np.ndim: lambda x: x.ndim}
_functions[np.size] = lambda x, axis=None: math.prod(x.shape[it] for it in as_axes(axis, x.ndim))
_functions[np.asanyarray] = creation.asarray
_functions[np.unravel_index] = flat_indices.unravel_index
_functions[np.ravel_multi_index] = flat_indices.ravel_multi_index


def _along_first_axis(function: Callable[..., Any], x: Any, axis: Any = 0, **keywords: Any) -> Any:
    return function(x, axis, **keywords)


_ufuncs: dict[str, Callable[..., Any]] = {
    **elementwise.ufuncs,
    **{name: functools.partial(_along_first_axis, function) for name, function in _METHODS.items()},  # type: ignore[arg-type]
    **{"matmul": matmul, "vecdot": products.vecdot, "add.at": indexing.add_at},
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


def _array_ufunc(self: Array, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
    if not _is_plain(*map(type, operands)):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if name not in _ufuncs:
        raise _missing(f"the ufunc {name}")
    return _ufuncs[name](*operands, **keywords)


def _array_function(self: Array, function: Any, types: Any, args: Any, keywords: Any) -> Any:
    if not _is_plain(*types):
        return NotImplemented
    if function not in _functions:
        raise _missing(f"{function.__module__}.{function.__name__}")
    return _functions[function](*args, **keywords)


def install(namespaces: Mapping[ModuleType, Mapping[str, Any]]) -> None:
    """For each of NumPy's modules, the names that stand in for its own."""
    for module, names in namespaces.items():
        for name, ours in names.items():
            dispatched = name in _TAKE_LIKE or hasattr(vars(module).get(name), "_implementation")
            if callable(ours) and dispatched:
                _functions[getattr(module, name)] = ours
    TRACED_FUNCTIONS.update(_functions | TRACED_FUNCTIONS)
    TRACED_UFUNCS.update(_ufuncs)
    Array.__array_ufunc__, Array.__array_function__ = _array_ufunc, _array_function  # type: ignore[attr-defined]
    for name, method in _ufuncs.items():
        if "." in name:
            setattr(elementwise.ufuncs[name.partition(".")[0]], name.partition(".")[2], method)
