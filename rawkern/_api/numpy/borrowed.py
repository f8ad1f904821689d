"""The names that are NumPy's own: dtypes, abstract types, and helpers that touch no array's elements."""

# ruff: noqa: F401, I001
from numpy import (
    base_repr, binary_repr, bool_, broadcast_shapes, byte, cdouble, complex64, complex128, complexfloating,
    csingle, double, dtype, errstate, euler_gamma, exceptions, float16, float32, float64, floating,
    format_float_positional, format_float_scientific, generic, get_printoptions, geterr, half, index_exp,
    inexact, int8, int16, int32, int64, int_, intc, integer, intp, isscalar, issubdtype, iterable, long,
    longlong, min_scalar_type, mintypecode, ndindex, newaxis, number, printoptions, s_, set_printoptions,
    seterr, short, signedinteger, single, typename, ubyte, uint, uint8, uint16, uint32, uint64, uintc, uintp,
    ulong, ulonglong, unsignedinteger, ushort,
)  # fmt: skip
