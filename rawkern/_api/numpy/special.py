"""The functions of `rk.special`. All but the softmax family are one kernel, and all can be fused."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, overload

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.nn import softmax as rows
from rawkern._api.numpy.elementwise import UnaryFunction, astype, result_type
from rawkern._api.operands import as_operand
from rawkern._api.transforms.operation import Operation, pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import as_axes
from rawkern._ops.elementwise import SPECIAL
from rawkern.typing import Axes, DeviceArray, Operand

_operations = {name: Operation(op) for name, op in SPECIAL.items()}


def _unary(name: str, what: str) -> UnaryFunction:
    return UnaryFunction(SPECIAL[name], f"Compute {what}.")


erfcx = _unary("erfcx", "exp(x²) * erfc(x), which does not underflow for a large x")
erfinv = _unary("erfinv", "the inverse of `erf`")
erfcinv = _unary("erfcinv", "the inverse of `erfc`")
ndtri = _unary("ndtri", "the inverse of `ndtr`: the standard normal quantile")
log_ndtr = _unary("log_ndtr", "log(ndtr(x)), with all its digits in both tails")
logit = _unary("logit", "log(x / (1 - x)), the inverse of `expit`")
log_expit = _unary("log_expit", "log(expit(x)), with all its digits in both tails")
entr = _unary("entr", "-x * log(x), which is 0 at 0 and -inf below")
gamma = _unary("gamma", "the gamma function, which is NaN at the negative integers")
gammaln = _unary("gammaln", "log(abs(gamma(x)))")
gammasgn = _unary("gammasgn", "the sign of gamma(x)")
rgamma = _unary("rgamma", "1 / gamma(x), which is 0 at the poles")
psi = _unary("psi", "the digamma function: the derivative of `gammaln`")
i0 = _unary("i0", "the modified Bessel function of the first kind and order 0")
i0e = _unary("i0e", "exp(-abs(x)) * i0(x), which does not overflow")
i1 = _unary("i1", "the modified Bessel function of the first kind and order 1")
i1e = _unary("i1e", "exp(-abs(x)) * i1(x), which does not overflow")
j0 = _unary("j0", "Bessel's function of the first kind and order 0")
j1 = _unary("j1", "Bessel's function of the first kind and order 1")
k0 = _unary("k0", "the modified Bessel function of the second kind and order 0")
k0e = _unary("k0e", "exp(x) * k0(x), which does not underflow")
k1 = _unary("k1", "the modified Bessel function of the second kind and order 1")
k1e = _unary("k1e", "exp(x) * k1(x), which does not underflow")
y0 = _unary("y0", "Bessel's function of the second kind and order 0")
y1 = _unary("y1", "Bessel's function of the second kind and order 1")


def xlogy(x: Operand, y: Operand, out: DeviceArray | None = None) -> Array:
    """Compute `x` * log(`y`), which is 0 where x is 0, storing in `out` if given."""
    return _operations["xlogy"](x, y, out=out)


def xlog1py(x: Operand, y: Operand, out: DeviceArray | None = None) -> Array:
    """Compute `x` * log1p(`y`), which is 0 where x is 0, storing in `out` if given."""
    return _operations["xlog1py"](x, y, out=out)


def rel_entr(x: Operand, y: Operand, out: DeviceArray | None = None) -> Array:
    """Compute `x` * log(x / `y`), which is inf if either is negative, storing in `out` if given."""
    return _operations["rel_entr"](x, y, out=out)


def kl_div(x: Operand, y: Operand, out: DeviceArray | None = None) -> Array:
    """Compute `x` * log(x / `y`) - x + y, which is inf if either is negative, storing in `out` if given."""
    return _operations["kl_div"](x, y, out=out)


def beta(a: Operand, b: Operand, out: DeviceArray | None = None) -> Array:
    """Compute gamma(`a`) * gamma(`b`) / gamma(a + b), storing in `out` if given."""
    return _operations["beta"](a, b, out=out)


def betaln(a: Operand, b: Operand, out: DeviceArray | None = None) -> Array:
    """Compute log(abs(beta(`a`, `b`))), storing in `out` if given."""
    return _operations["betaln"](a, b, out=out)


def binom(x: Operand, y: Operand, out: DeviceArray | None = None) -> Array:
    """Compute the binomial coefficient `x` choose `y` of real numbers, storing in `out` if given."""
    return _operations["binom"](x, y, out=out)


def gammainc(a: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute the regularized lower incomplete gamma function of `a` at `x`, storing in `out` if given."""
    return _operations["gammainc"](a, x, out=out)


def gammaincc(a: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute 1 - gammainc(`a`, `x`), with all its digits, storing in `out` if given."""
    return _operations["gammaincc"](a, x, out=out)


def betainc(a: Operand, b: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute the regularized incomplete beta function of `a` and `b` at `x`, storing in `out` if given."""
    return _operations["betainc"](a, b, x, out=out)


def betaincc(a: Operand, b: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute 1 - betainc(`a`, `b`, `x`), with all its digits, storing in `out` if given."""
    return _operations["betaincc"](a, b, x, out=out)


def chdtr(v: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute P(X <= `x`) for chi-square with `v` degrees of freedom, storing in `out` if given."""
    return _operations["chdtr"](v, x, out=out)


def chdtrc(v: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute P(X > `x`) for chi-square with `v` degrees of freedom, storing in `out` if given."""
    return _operations["chdtrc"](v, x, out=out)


def fdtr(dfn: Operand, dfd: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute P(F <= `x`) for `dfn` and `dfd` degrees of freedom, storing in `out` if given."""
    return _operations["fdtr"](dfn, dfd, x, out=out)


def fdtrc(dfn: Operand, dfd: Operand, x: Operand, out: DeviceArray | None = None) -> Array:
    """Compute P(F > `x`) for `dfn` and `dfd` degrees of freedom, storing in `out` if given."""
    return _operations["fdtrc"](dfn, dfd, x, out=out)


def stdtr(df: Operand, t: Operand, out: DeviceArray | None = None) -> Array:
    """Compute P(T <= `t`) for Student's T with `df` degrees of freedom, storing in `out` if given."""
    return _operations["stdtr"](df, t, out=out)


def stdtrit(df: Operand, p: Operand, out: DeviceArray | None = None) -> Array:
    """Compute the t at which stdtr(`df`, t) is `p`, storing in `out` if given."""
    return _operations["stdtrit"](df, p, out=out)


def _as_floats(x: Any) -> Array:
    x = as_operand(x)
    dtypes.refuse_complex("this function", [x.dtype])
    return x if dtypes.is_float(x.dtype) else astype(x, dtypes.FLOAT64)


def _normalized(function: Any, x: Any, axis: Axes) -> Array:
    """Run one of `rk.nn`'s functions of an axis, with several axes merged into one."""
    x = _as_floats(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1:
        return function(x, axes[0])
    kept = [it for it in range(x.ndim) if it not in axes]
    order = [*kept, *sorted(axes)]
    moved = x.transpose(order)
    merged = moved.reshape(*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :]))
    return function(merged).reshape(moved.shape).transpose([order.index(it) for it in range(x.ndim)])


def softmax(x: DeviceArray, axis: Axes = None) -> Array:
    """Compute exp(x) / sum(exp(x)) of `x` over one `axis`, several, or by default all."""
    return _normalized(rows.softmax, x, axis)


def log_softmax(x: DeviceArray, axis: Axes = None) -> Array:
    """Compute log(softmax(x)) of `x` over one `axis`, several, or by default all."""
    return _normalized(rows.log_softmax, x, axis)


@scalar_function
def _counted(a: Any, b: Any) -> Any:
    """An exponent with no weight does not count, even if it is inf or NaN."""
    return pick(np.equal(b, 0), -math.inf, a)


@scalar_function
def _terms(a: Any, b: Any, peak: Any) -> Any:
    """The terms of the sum over exp(peak): those at the peak, and the others."""
    # Only what is not finite is set aside, as a term at the peak, or with no weight, still has a gradient.
    is_peak = np.equal(a, peak)
    power = np.exp(pick(is_peak & np.isinf(a), 0, a - peak))
    weight = b * pick(np.equal(b, 0) & ~np.isfinite(power), 0, power)
    return pick(is_peak, weight, 0), pick(is_peak, 0, weight)


@functools.partial(scalar_function, signed=False)
def _log_of_sum(peak: Any, main: Any, rest: Any, signed: bool) -> Any:
    """log |sum| and the sum's sign. log1p keeps the digits of terms that are tiny beside the main ones."""
    size = pick(abs(rest) < abs(main), np.log(abs(main)) + np.log1p(rest / main), np.log(abs(main + rest)))
    sign = pick(np.equal(peak, -math.inf), 0, np.sign(main + rest))
    return peak + (size if signed else pick(sign < 0, math.nan, size)), sign


@overload
def logsumexp(
    a: Operand,
    axis: Axes = ...,
    b: Operand | None = ...,
    keepdims: bool = ...,
    return_sign: Literal[False] = ...,
) -> Array: ...
@overload
def logsumexp(
    a: Operand, axis: Axes = ..., b: Operand | None = ..., keepdims: bool = ..., *, return_sign: Literal[True]
) -> tuple[Array, Array]: ...
@on_operands_gpu
def logsumexp(
    a: Operand, axis: Axes = None, b: Operand | None = None, keepdims: bool = False, return_sign: bool = False
) -> Array | tuple[Array, Array]:
    """Compute log(sum(b * exp(a))), without overflow. `rk.nn.logsumexp` does so in one pass, without weights.

    Args:
        a: the exponents.
        axis: one axis, several, or None for all.
        b: weights that broadcast with `a`. A negative sum gives NaN, unless `return_sign`.
        keepdims: keep the reduced axes, with extent 1.
        return_sign: return the logarithm of the sum's magnitude, and its sign.
    """
    exponents = as_operand(a)
    weights = 1 if b is None else b if isinstance(b, int | float) else as_operand(b)
    dtype = result_type(exponents, weights)
    dtypes.refuse_complex("logsumexp", [dtype])
    dtype = dtype if dtypes.is_float(dtype) else dtypes.FLOAT64
    exponents = astype(
        exponents if exponents.ndim else exponents[None], dtypes.compute_dtype(dtype), copy=False
    )
    counted = exponents if b is None else _counted(exponents, weights)
    peak = counted.max(axis, keepdims=True, initial=-math.inf)
    main, rest = (it.sum(axis, keepdims=keepdims) for it in _terms(exponents, weights, peak))
    size, sign = _log_of_sum(peak.reshape(main.shape), main, rest, signed=bool(return_sign))
    size = astype(size, dtype, copy=False)
    return (size, astype(sign, dtype, copy=False)) if return_sign else size
