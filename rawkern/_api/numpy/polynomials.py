"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import operator
from typing import Any

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.building import trim_zeros
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.convolution import convolve
from rawkern._api.numpy.creation import (
    arange,
    asarray,
    ones,
    zeros,
    zeros_like,
)
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.ordering import sort_complex
from rawkern._api.numpy.views import at_least
from rawkern._api.operands import as_operand
from rawkern._api.transforms.operation import scalar_function
from rawkern._array import Array
from rawkern.typing import ArrayLike, Operand

_multiply_add = scalar_function(lambda a, b, c: a * b + c)


def _coefficients(p: Any) -> Array:
    x = at_least(asarray(p), 1)
    if x.ndim != 1:
        raise ValueError(f"a polynomial is a vector of coefficients, not an array of shape {x.shape}")
    return x


@on_operands_gpu
def polyval(p: ArrayLike, x: Operand) -> Array:
    """Evaluate the polynomial `p` at `x`, by Horner's rule. It takes a launch for each coefficient."""
    at = as_operand(x)
    found = zeros_like(at)
    for coefficient in asarray(p):
        found = _multiply_add(found, at, coefficient)
    return found


@on_operands_gpu
def _aligned(a1: Any, a2: Any) -> list[Array]:
    both = list(map(_coefficients, (a1, a2)))
    return [concatenate([zeros(max(map(len, both)) - len(it), it.dtype), it]) for it in both]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Add the polynomials `a1` and `a2`."""
    return operator.add(*_aligned(a1, a2))


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Subtract the polynomial `a2` from `a1`."""
    return operator.sub(*_aligned(a1, a2))


@on_operands_gpu
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Multiply the polynomials `a1` and `a2`. Dropping their leading zeros waits for the device."""
    trimmed = (trim_zeros(_coefficients(it), "f") for it in (a1, a2))
    first, second = (it if it.size else zeros(1, it.dtype) for it in trimmed)
    return convolve(first, second, method="direct")  # transforms would lose the small coefficients


def _order(m: int) -> range:
    if m < 0:
        raise ValueError(f"the order must not be negative, and is {m}")
    return range(m)


@on_operands_gpu
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """Differentiate the polynomial `p`, `m` times."""
    x = _coefficients(p)
    for _ in _order(m):
        x = x[:-1] * arange(len(x) - 1, 0, -1)
    return x


@on_operands_gpu
def polyint(p: ArrayLike, m: int = 1, k: Operand | None = None) -> Array:
    """Integrate the polynomial `p`, `m` times. `k` is the constant for all of those, or one for each."""
    x, constants = _coefficients(p), _coefficients(0.0 if k is None else k)
    if 1 != len(constants) < m:
        raise ValueError(f"k must be one constant or {m}, not {len(constants)}")
    for at in _order(m):
        x = concatenate([x / arange(len(x), 0, -1), constants[at % len(constants), None]])
    return x


@on_operands_gpu
def poly(seq_of_zeros: ArrayLike) -> Array:
    """Make the polynomial with the roots `seq_of_zeros`. For complex ones, this waits for the device."""
    roots = _coefficients(seq_of_zeros)
    found = ones(1, result_type(roots, 1.0))
    for root in roots:
        padded = concatenate([zeros(1, found.dtype), found, zeros(1, found.dtype)])
        found = _multiply_add(padded[:-1], -root.astype(found.dtype), padded[1:])
    in_pairs = roots.dtype.kind == "c" and (sort_complex(roots) == sort_complex(roots.conj())).all()
    return found.real.copy() if in_pairs else found
