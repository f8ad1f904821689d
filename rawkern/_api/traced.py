"""Gives the arrays inside a fused function their methods, and NumPy's functions their meaning there."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api import creation, elementwise, products, reductions, views
from rawkern._api.matmul import matmul
from rawkern._api.methods import METHODS, REDUCTIONS
from rawkern._ir import functions
from rawkern._ir.tracer import TRACED_FUNCTIONS, TRACED_UFUNCS, TraceError, Tracer

_METHODS = (
    *("__getitem__", "__matmul__", "__rmatmul__", "T", "mT", "dot", "flatten", "ravel", "reshape"),
    *("squeeze", "swapaxes", "transpose", *REDUCTIONS),
)
_FUNCTIONS = {
    reductions: REDUCTIONS,
    products: ("dot", "outer", "tensordot"),
    creation: ("full_like", "ones_like", "zeros_like"),
    elementwise: ("copy", "result_type"),
    views: (
        *("broadcast_to", "expand_dims", "flip", "matrix_transpose", "moveaxis", "permute_dims", "ravel"),
        *("reshape", "squeeze", "swapaxes"),
    ),
}
_FOLDS = {
    "add": "sum",
    "multiply": "prod",
    "minimum": "min",
    "maximum": "max",
    "logical_or": "any",
    "logical_and": "all",
}


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = x.ndim == 1 if axis is None else not isinstance(axis, tuple)
    if ord is not None and not (is_of_vectors and ord == 2):
        raise TraceError(
            "only the Euclidean numpy.linalg.norm can be fused: write any other with abs and sum"
        )
    x = x if x.term.is_float else x.astype(float)
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


def _fold(reduction: Callable[..., Any], x: Any, axis: Any = 0, **keywords: Any) -> Any:
    return reduction(x, axis, **keywords)


for _name in _METHODS:
    setattr(Tracer, _name, METHODS[_name])
TRACED_FUNCTIONS.update(
    {getattr(np, name): getattr(module, name) for module, names in _FUNCTIONS.items() for name in names}
)
TRACED_FUNCTIONS.update({np.amin: reductions.min, np.amax: reductions.max, np.linalg.norm: _norm})
TRACED_FUNCTIONS.update({np.shape: lambda x: x.shape, np.ndim: lambda x: x.ndim, np.size: lambda x: x.size})
TRACED_UFUNCS.update(elementwise.ufuncs)
TRACED_UFUNCS.update({"matmul": matmul, "vecdot": products.vecdot})
TRACED_UFUNCS.update(
    {f"{ufunc}.reduce": functools.partial(_fold, getattr(reductions, name)) for ufunc, name in _FOLDS.items()}
)
# SciPy's special functions are ufuncs too.
TRACED_UFUNCS.update({"erf": functions.erf, "erfc": functions.erfc, "expit": functions.sigmoid})
TRACED_UFUNCS["ndtr"] = lambda x: 0.5 * functions.erfc(x * -math.sqrt(0.5))  # type: ignore[operator]
Tracer.__imatmul__ = lambda self, other: self.updated(self @ other)  # type: ignore[attr-defined]
