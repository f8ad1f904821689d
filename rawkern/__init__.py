"""GPU kernels in CUDA C and in Numba, behind one NumPy-style API.

The public API is this module, `language`, `linalg`, `nn`, `random`, `special`, `tree`, `distributed`, `dask`,
`sim` and `typing`. Everything else is private.
"""

# ruff: noqa: F401, F403, F405
import typing as _typing
from math import e, inf, nan, pi

import numpy as _numpy
from ml_dtypes import bfloat16
from numpy import bool_ as bool
from numpy import (
    broadcast_shapes,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    newaxis,
    uint8,
    uint16,
    uint32,
    uint64,
)

from rawkern import (
    _old_pickles,
    _stored,
    distributed,
    language,
    linalg,
    nn,
    random,
    sim,
    special,
    tree,
    typing,
)
from rawkern._api import missing as _missing
from rawkern._api import pickling as _pickling
from rawkern._api.interop import numpy_dispatch as _numpy_dispatch
from rawkern._api.interop.copying import copyto, pinned_empty
from rawkern._api.interop.exchange import ascupy
from rawkern._api.interop.transfer import asnumpy
from rawkern._api.numpy import methods as _methods
from rawkern._api.numpy.complex_parts import angle, imag, real
from rawkern._api.numpy.concatenation import concatenate, hstack, split, stack, unstack, vstack
from rawkern._api.numpy.creation import (
    arange,
    array,
    asarray,
    ascontiguousarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from rawkern._api.numpy.einsum import einsum
from rawkern._api.numpy.elementwise import clip, copy, erf, erfc, result_type, round
from rawkern._api.numpy.gathers import put, put_along_axis, take, take_along_axis
from rawkern._api.numpy.inspection import Device, can_cast, finfo, iinfo, isdtype
from rawkern._api.numpy.inspection import NamespaceInfo as __array_namespace_info__
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.products import dot, outer, tensordot, vecdot
from rawkern._api.numpy.rearranging import (
    broadcast_arrays,
    diff,
    meshgrid,
    pad,
    repeat,
    roll,
    tile,
    tril,
    triu,
)
from rawkern._api.numpy.reductions import all, any, argmax, argmin, max, mean, min, prod, std, sum, var
from rawkern._api.numpy.scans import cumprod, cumsum, cumulative_prod, cumulative_sum
from rawkern._api.numpy.searching import bincount, count_nonzero, flatnonzero, nonzero, searchsorted, where
from rawkern._api.numpy.sets import (
    UniqueAllResult,
    UniqueCountsResult,
    UniqueInverseResult,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from rawkern._api.numpy.sorting import argsort, sort, topk
from rawkern._api.numpy.statistics import (
    allclose,
    array_equal,
    isclose,
    median,
    nanmax,
    nanmean,
    nanmin,
    nansum,
    trace,
)
from rawkern._api.numpy.ufunc_names import *
from rawkern._api.numpy.views import (
    broadcast_to,
    diagonal,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    ravel,
    reshape,
    squeeze,
    swapaxes,
)
from rawkern._api.transforms.chunks import map_chunks
from rawkern._api.transforms.jit import jit, next_power_of_2
from rawkern._api.transforms.user_function import fuse
from rawkern._api.transforms.user_kernel import kernel
from rawkern._array import Array
from rawkern._backends.binary import CompileError
from rawkern._core.options import get_options, options, set_options
from rawkern._plan.builder import cdiv
from rawkern._runtime.graphs import Graph, capture
from rawkern._runtime.ordering import synchronize
from rawkern._runtime.profile import profile
from rawkern._runtime.streams import Event, Stream, current_stream
from rawkern._scalar.trace import TraceError

__version__ = "0.1.0"

__array_api_version__ = "2024.12"

transpose, amin, amax, around, concat = permute_dims, min, max, round, concatenate
_numpy_dispatch.install({_numpy: globals(), _numpy.linalg: vars(linalg)})

__all__ = [  # noqa: RUF022
    "Array", "CompileError", "Device", "Event", "Graph", "Stream", "TraceError", "UniqueAllResult",
    "UniqueCountsResult", "UniqueInverseResult", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "amax", "amin", "angle", "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argsort", "around", "array", "array_equal", "asarray",
    "ascontiguousarray", "ascupy", "asin", "asinh", "asnumpy", "astype", "atan", "atan2", "atanh", "bfloat16",
    "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "can_cast", "capture", "cbrt", "cdiv", "ceil", "clip", "complex128", "complex64", "concat", "concatenate",
    "conj", "conjugate", "copy", "copysign", "copyto", "cos", "cosh", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "current_stream", "deg2rad", "degrees", "diagonal", "diff",
    "distributed", "divide", "divmod", "dot", "e", "einsum", "empty", "empty_like", "equal", "erf", "erfc",
    "exp", "exp2", "expand_dims", "expm1", "eye", "fabs", "finfo", "flatnonzero", "flip", "float16",
    "float32", "float64", "floor", "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full", "full_like",
    "fuse", "get_options", "greater", "greater_equal", "heaviside", "hstack", "hypot", "iinfo", "imag", "inf",
    "int16", "int32", "int64", "int8", "invert", "isclose", "isdtype", "isfinite", "isinf", "isnan", "jit",
    "kernel", "language", "left_shift", "less", "less_equal", "linalg", "linspace", "log", "log10", "log1p",
    "log2", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "map_chunks", "matmul",
    "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid", "min", "minimum", "mod", "moveaxis",
    "multiply", "nan", "nanmax", "nanmean", "nanmin", "nansum", "negative", "newaxis", "next_power_of_2",
    "nextafter", "nn", "nonzero", "not_equal", "ones", "ones_like", "options", "outer", "pad", "permute_dims",
    "pi", "pinned_empty", "positive", "pow", "power", "prod", "profile", "put", "put_along_axis", "rad2deg",
    "radians", "random", "ravel", "real", "reciprocal", "remainder", "repeat", "reshape", "result_type",
    "right_shift", "rint", "roll", "round", "searchsorted", "set_options", "sign", "signbit", "sim", "sin",
    "sinh", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "swapaxes",
    "synchronize", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "topk", "trace", "tree",
    "transpose", "tril", "triu", "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8", "unique",
    "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack", "var", "vecdot", "vstack",
    "special", "where", "zeros", "zeros_like",
]  # fmt: skip

for _module in (globals(), *map(vars, (distributed, language, linalg, nn, random, sim, special, tree))):
    _pickling.publish(_module)

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "numpy")
