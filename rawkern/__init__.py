"""GPU kernels in CUDA C and in Numba, behind one NumPy-style API.

The public API is this module, `fft`, `language`, `lib`, `linalg`, `nn`, `optim`, `random`, `special`,
`testing`, `tree`, `array_api`, `distributed`, `dask`, `einops`, `sim` and `typing`. All else is private.
"""

# ruff: noqa: F401, F403, F405
import typing as _typing
from math import e, inf, nan, pi

import numpy as _numpy
from ml_dtypes import bfloat16
from numpy import bool_ as bool

from rawkern import (
    _old_pickles,
    _stored,
    distributed,
    fft,
    language,
    lib,
    linalg,
    nn,
    optim,
    random,
    sim,
    special,
    testing,
    tree,
    typing,
)
from rawkern._api import missing as _missing
from rawkern._api import pickling as _pickling
from rawkern._api.gradients.transforms import checkpoint, custom_vjp, grad, stop_gradient, value_and_grad, vjp
from rawkern._api.interop import numpy_dispatch as _numpy_dispatch
from rawkern._api.interop.copying import copyto, pinned_empty
from rawkern._api.interop.exchange import ascupy
from rawkern._api.interop.files import (
    frombuffer,
    fromfile,
    fromiter,
    fromstring,
    genfromtxt,
    load,
    load_safetensors,
    loadtxt,
    save,
    save_safetensors,
    savetxt,
    savez,
    savez_compressed,
)
from rawkern._api.interop.transfer import asnumpy
from rawkern._api.numpy import methods as _methods
from rawkern._api.numpy.applying import apply_along_axis, apply_over_axes, vectorize
from rawkern._api.numpy.bits import packbits, unpackbits
from rawkern._api.numpy.borrowed import *
from rawkern._api.numpy.building import (
    append,
    block,
    column_stack,
    delete,
    diag,
    diagflat,
    dstack,
    fill_diagonal,
    identity,
    insert,
    kron,
    resize,
    tri,
    trim_zeros,
    vander,
)
from rawkern._api.numpy.calculus import ediff1d, gradient, interp, trapezoid, unwrap
from rawkern._api.numpy.choosing import (
    argwhere,
    array_equiv,
    choose,
    compress,
    digitize,
    extract,
    piecewise,
    place,
    putmask,
    select,
)
from rawkern._api.numpy.classifying import (
    common_type,
    iscomplex,
    iscomplexobj,
    isneginf,
    isposinf,
    isreal,
    isrealobj,
    nan_to_num,
    promote_types,
    real_if_close,
)
from rawkern._api.numpy.complex_parts import angle, imag, real
from rawkern._api.numpy.concatenation import concatenate, hstack, split, stack, unstack, vstack
from rawkern._api.numpy.convolution import convolve, correlate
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
from rawkern._api.numpy.elementwise import clip, copy, erf, erfc, result_type, round, sinc
from rawkern._api.numpy.flat_indices import ravel_multi_index, unravel_index
from rawkern._api.numpy.gathers import put, put_along_axis, take, take_along_axis
from rawkern._api.numpy.grids import (
    c_,
    diag_indices,
    diag_indices_from,
    fromfunction,
    geomspace,
    indices,
    ix_,
    logspace,
    mask_indices,
    mgrid,
    ogrid,
    r_,
    tril_indices,
    tril_indices_from,
    triu_indices,
    triu_indices_from,
)
from rawkern._api.numpy.histograms import histogram, histogram2d, histogram_bin_edges, histogramdd
from rawkern._api.numpy.inspection import Device, can_cast, finfo, iinfo, isdtype
from rawkern._api.numpy.inspection import NamespaceInfo as __array_namespace_info__
from rawkern._api.numpy.linalg.least_squares import polyfit
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.moments import (
    average,
    corrcoef,
    cov,
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanprod,
    nanstd,
    nanvar,
    ptp,
)
from rawkern._api.numpy.ordering import argpartition, lexsort, partition, sort_complex
from rawkern._api.numpy.polynomials import poly, polyadd, polyder, polyint, polymul, polysub, polyval
from rawkern._api.numpy.printing import array2string, array_repr, array_str
from rawkern._api.numpy.products import dot, outer, tensordot, vecdot
from rawkern._api.numpy.quantiles import nanmedian, nanpercentile, nanquantile, percentile, quantile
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
from rawkern._api.numpy.set_operations import intersect1d, isin, setdiff1d, setxor1d, union1d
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
from rawkern._api.numpy.shapes import (
    array_split,
    asanyarray,
    asarray_chkfinite,
    asfortranarray,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    dsplit,
    fliplr,
    flipud,
    hsplit,
    isfortran,
    may_share_memory,
    ndim,
    require,
    rollaxis,
    rot90,
    shape,
    shares_memory,
    size,
    vsplit,
)
from rawkern._api.numpy.sorting import argsort, sort, topk
from rawkern._api.numpy.special import i0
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
from rawkern._api.numpy.vectors import cross, inner, matvec, vdot, vecmat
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
from rawkern._api.numpy.windows import bartlett, blackman, hamming, hanning, kaiser
from rawkern._api.transforms.autotune import Config, autotune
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
ndarray, fix, row_stack = Array, trunc, vstack
_numpy_dispatch.install(
    {
        _numpy: globals(),
        _numpy.fft: vars(fft),
        _numpy.linalg: vars(linalg),
        _numpy.lib.stride_tricks: vars(lib.stride_tricks),
    }
)

__all__ = [  # noqa: RUF022
    "Array", "CompileError", "Config", "Device", "Event", "Graph", "Stream", "TraceError", "UniqueAllResult",
    "UniqueCountsResult", "UniqueInverseResult", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "amax", "amin", "angle", "any", "append", "apply_along_axis", "apply_over_axes", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition",
    "argsort", "argwhere", "around", "array", "array2string", "array_equal", "array_equiv", "array_repr",
    "array_split", "array_str", "asanyarray", "asarray", "asarray_chkfinite", "ascontiguousarray", "ascupy",
    "asfortranarray", "asin", "asinh", "asnumpy", "astype", "atan", "atan2", "atanh", "atleast_1d",
    "atleast_2d", "atleast_3d", "autotune", "average", "bartlett", "base_repr", "bfloat16", "binary_repr",
    "bincount",
    "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "blackman", "block", "bool", "bool_", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "byte", "c_", "can_cast", "capture", "cbrt", "cdiv", "cdouble",
    "ceil", "choose", "clip", "column_stack", "common_type", "complex128", "complex64", "complexfloating",
    "compress", "concat", "concatenate", "conj", "conjugate", "convolve", "copy", "copysign", "copyto",
    "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "csingle", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "current_stream", "deg2rad", "degrees", "delete", "diag",
    "diag_indices", "diag_indices_from", "diagflat", "diagonal", "diff", "digitize", "distributed", "divide",
    "divmod", "dot", "double", "dsplit", "dstack", "dtype", "e", "ediff1d", "einsum", "empty", "empty_like",
    "equal", "erf", "erfc", "errstate", "euler_gamma", "exceptions", "exp", "exp2", "expand_dims", "expm1",
    "extract", "eye", "fabs", "fft", "fill_diagonal", "finfo", "fix", "flatnonzero", "flip", "fliplr",
    "flipud",
    "float16", "float32", "float64", "float_power", "floating", "floor", "floor_divide", "fmax", "fmin",
    "fmod", "format_float_positional", "format_float_scientific", "frexp", "from_dlpack", "frombuffer",
    "fromfile", "fromfunction", "fromiter", "fromstring", "full", "full_like", "fuse", "gcd", "generic",
    "genfromtxt", "geomspace", "get_options", "get_printoptions", "geterr", "gradient", "greater",
    "greater_equal", "half", "hamming", "hanning", "heaviside", "histogram", "histogram2d",
    "histogram_bin_edges", "histogramdd", "hsplit", "hstack", "hypot", "i0", "identity", "iinfo", "imag",
    "index_exp", "indices", "inexact", "inf", "inner", "insert", "int16", "int32", "int64", "int8", "int_",
    "intc", "integer", "interp", "intersect1d", "intp", "invert", "isclose", "iscomplex", "iscomplexobj",
    "isdtype", "isfinite", "isfortran", "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal",
    "isrealobj", "isscalar", "issubdtype", "iterable", "ix_", "jit", "kaiser", "kernel", "kron",
    "language", "lcm", "ldexp", "left_shift", "less", "less_equal", "lexsort", "lib", "linalg", "linspace",
    "load", "load_safetensors", "loadtxt", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logspace", "long", "longlong", "map_chunks",
    "mask_indices", "matmul", "matrix_transpose", "matvec", "max", "maximum", "may_share_memory", "mean",
    "median", "meshgrid", "mgrid", "min", "min_scalar_type", "minimum", "mintypecode", "mod", "modf",
    "moveaxis",
    "multiply", "nan", "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean",
    "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ndarray",
    "ndim", "ndindex", "negative", "newaxis", "next_power_of_2", "nextafter", "nn", "nonzero", "not_equal",
    "number", "ogrid", "ones", "ones_like", "optim", "options", "outer", "packbits", "pad", "partition",
    "percentile", "permute_dims", "pi", "piecewise", "pinned_empty", "place", "poly", "polyadd", "polyder",
    "polyfit", "polyint", "polymul", "polysub", "polyval", "positive", "pow", "power", "printoptions", "prod",
    "profile", "promote_types", "ptp", "put", "put_along_axis", "putmask", "quantile", "r_", "rad2deg",
    "radians", "random", "ravel", "ravel_multi_index", "real", "real_if_close", "reciprocal", "remainder",
    "repeat", "require", "reshape", "resize", "result_type", "right_shift", "rint", "roll", "rollaxis",
    "rot90", "round", "row_stack", "s_", "save", "save_safetensors", "savetxt", "savez", "savez_compressed",
    "searchsorted", "select", "set_options", "set_printoptions", "setdiff1d", "seterr", "setxor1d", "shape",
    "shares_memory", "short", "sign", "signbit", "signedinteger", "sim", "sin", "sinc", "single", "sinh",
    "size", "sort", "sort_complex", "special", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "synchronize", "take", "take_along_axis", "tan", "tanh", "tensordot",
    "testing", "tile", "topk", "trace", "transpose", "trapezoid", "tree", "tri", "tril", "tril_indices",
    "tril_indices_from", "trim_zeros", "triu", "triu_indices", "triu_indices_from", "true_divide", "trunc",
    "typename", "ubyte", "uint", "uint16", "uint32", "uint64", "uint8", "uintc", "uintp", "ulong",
    "ulonglong", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "unpackbits", "unravel_index", "unsignedinteger", "unstack", "unwrap", "ushort", "vander", "var", "vdot",
    "vecdot", "vecmat", "vectorize", "vsplit", "vstack", "where", "zeros", "zeros_like",
    "checkpoint", "custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp",
]  # fmt: skip

for _module in (
    globals(),
    *map(
        vars, (distributed, fft, language, lib.stride_tricks, linalg, nn, optim, random, sim, special, tree)
    ),
):
    _pickling.publish(_module)

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "numpy")
