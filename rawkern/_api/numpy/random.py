"""The generator behind `rk.random`."""

from __future__ import annotations

import math
import operator
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np

from rawkern._api.numpy import creation
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT64, INTEGERS, UINT64, DType
from rawkern._core.spec import Shape, array_spec, as_shape, broadcast_shapes
from rawkern._dispatch import call, device_of
from rawkern._graph.numbers import NUMBERS
from rawkern._ops.random import DRAW
from rawkern._plan.builder import cdiv
from rawkern._scalar import distributions
from rawkern._scalar.graph import to_word
from rawkern.typing import DTypeLike, Integers, Operand, Seed

_shifted = Fused(lambda z, loc, scale: (loc + scale * z).astype(z.dtype))


@Fused
def _stretched(u: Any, low: Any, high: Any) -> Any:
    """Spread uniform values between bounds, whose distance may not fit their own type."""
    bounds = result_type(low, high)
    if not dtypes.is_float(bounds):
        low, high = (creation.asarray(it, result_type(bounds, u)) for it in (low, high))
    elif bounds != dtypes.FLOAT16 and all(dtypes.is_float(getattr(it, "dtype", BOOL)) for it in (low, high)):
        # Halving huge bounds is exact, and changes no other draw. float16's distance is held in float32.
        limit = float(ml_dtypes.finfo(bounds).max) / 2
        is_huge = np.logical_or(abs(low) > limit, abs(high) > limit)
        low, high = (np.where(is_huge, it / 2, it) for it in (low, high))
        values = low + (high - low) * u
        return np.where(is_huge, 2 * values, values).astype(u.dtype)
    return (low + (high - low) * u).astype(u.dtype)


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float | np.generic)


def _float_dtype(dtype: Any) -> DType:
    found = dtypes.as_dtype(dtype)
    if not dtypes.is_float(found):
        raise TypeError(f"this distribution needs a floating-point dtype, not {found}")
    return found


def _shape(size: Any, *parameters: Any) -> Shape:
    """Find a draw's shape: `size`, or else that of the parameters that are arrays."""
    given = [it if isinstance(it, NUMBERS) else as_operand(it) for it in parameters]
    dtypes.refuse_complex("a distribution", map(result_type, given))
    shapes = [it.shape for it in given if isinstance(it, Array)]
    shape = broadcast_shapes(*shapes) if size is None else as_shape(size)
    if broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"parameters of shapes {shapes} do not broadcast to size {shape}")
    return shape


class Generator:
    """A source of random arrays, with its state on the device. Make one with `default_rng`.

    A `seed` gives the same stream on both back ends and in every release, but it is not NumPy's stream.
    Floats may differ in their last bits from one card to another. Draws never wait for the device, and
    each replay of a graph makes fresh ones. With no `size`, the result is a 0-d array.
    """

    __module__ = "rawkern.random"

    def __init__(self, seed: Seed = None) -> None:
        sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        self._state = creation.zeros(2, UINT64)  # the key and the counter
        self._state[0] = sequence.generate_state(1, np.uint64)[0]

    def _draw(self, formula: distributions.Formula, shape: Shape, dtype: DType, *scalars: Any) -> Array:
        scalar_dtype = dtypes.compute_dtype(dtype) if dtypes.is_float(dtype) else UINT64
        width = len(distributions.draw_graph(formula, dtype, scalar_dtype, len(scalars)).outputs)
        words = [*(to_word(scalar, scalar_dtype) for scalar in scalars), cdiv(math.prod(shape), width)]
        like = array_spec(shape, dtype, device=self._state._spec.device)
        return call(DRAW, (self._state,), formula, like, scalar_dtype, len(scalars), words=words)

    def _check_beside(self, *parameters: Any) -> None:
        """Refuse parameters on another GPU, before a draw moves the stream on."""
        device_of([as_operand(it)._spec for it in (self._state, *parameters) if not _is_number(it)])

    def random(self, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw uniform values in [0, 1).

        Args:
            size: the result's shape.
            dtype: any floating-point type.
        """
        return self.uniform(0.0, 1.0, size, dtype)

    def uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw uniform values in [low, high).

        Args:
            low, high: numbers or arrays. With arrays, rounding can give `high` itself.
            size: the result's shape.
            dtype: any floating-point type.
        """
        shape, dtype = _shape(size, low, high), _float_dtype(dtype)
        if not (_is_number(low) and _is_number(high)):
            self._check_beside(low, high)
            return _stretched(self.random(shape, dtype), low, high)
        low, high = float(low), float(high)
        largest = float(ml_dtypes.finfo(dtype).max)
        if not (
            -largest <= low <= high <= largest
            and high - low <= float(np.finfo(dtypes.compute_dtype(dtype)).max)
        ):
            raise ValueError(
                f"uniform needs low <= high, with a range that {dtype} holds, not {low} and {high}"
            )
        last = dtype.type(high)
        if float(last) >= high > low:
            last = np.nextafter(last, dtype.type(-math.inf))
        return self._draw(distributions.uniform, shape, dtype, low, high - low, float(last))

    def standard_normal(self, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw normal values with mean 0 and standard deviation 1.

        Args:
            size: the result's shape.
            dtype: any floating-point type.
        """
        return self.normal(0.0, 1.0, size, dtype)

    def normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw normal values.

        Args:
            loc, scale: the mean and the standard deviation, as numbers or arrays.
            size: the result's shape.
            dtype: any floating-point type.
        """
        shape, dtype = _shape(size, loc, scale), _float_dtype(dtype)
        if _is_number(scale) and scale < 0:
            raise ValueError(f"scale must not be negative, and is {scale}")
        if not (_is_number(loc) and _is_number(scale)):
            self._check_beside(loc, scale)
            return _shifted(self.standard_normal(shape, dtype), loc, scale)
        return self._draw(distributions.normal, shape, dtype, float(loc), float(scale))

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Integers | None = None,
        dtype: DTypeLike = INT64,
        endpoint: bool = False,
    ) -> Array:
        """Draw uniform integers. No value's chance is off by more than one part in 2**32.

        Args:
            low, high: the bounds, which unlike NumPy's cannot be arrays. One alone is the high one, from 0.
            size: the result's shape.
            dtype: an integer type, or bool.
            endpoint: whether `high` itself can be drawn.
        """
        shape, dtype = _shape(size), dtypes.as_dtype(dtype)
        if dtype not in (BOOL, *INTEGERS):
            raise TypeError(f"integers needs an integer or bool dtype, not {dtype}")
        low, high = (0, operator.index(low)) if high is None else (operator.index(low), operator.index(high))
        count = high - low + bool(endpoint)
        least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if count < 1 or low < least or low + count - 1 > most:
            raise ValueError(f"the integers from {low} to {high} are none, or do not all fit {dtype}")
        if count <= 2**32:
            return self._draw(distributions.narrow_integers, shape, dtype, low % 2**64, count)
        return self._draw(distributions.wide_integers, shape, dtype, low % 2**64, count % 2**32, count >> 32)


def default_rng(seed: Seed | Generator = None) -> Generator:
    """Make a generator on the current device. Its stream is not NumPy's.

    Args:
        seed: a non-negative integer, a SeedSequence, or None for fresh entropy. A Generator is returned as it
            is.

    Example:
        >>> first, second = rk.random.default_rng(7), rk.random.default_rng(7)
        >>> first.random(4).tolist() == second.random(4).tolist()
        True
    """
    return seed if isinstance(seed, Generator) else Generator(seed)
