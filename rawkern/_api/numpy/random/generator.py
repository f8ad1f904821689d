"""Generator: the public face of every draw."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable, MutableSequence
from typing import Any, Literal, TypeVar, cast

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy import creation
from rawkern._api.numpy.random import draws, orders, vectors
from rawkern._api.numpy.random.parameters import draw_shape, float_dtype
from rawkern._api.operands import as_operand, as_out, is_device_array, stored_in
from rawkern._array import Array
from rawkern._core.dtypes import FLOAT64, INT64, UINT8, UINT64
from rawkern._dispatch import device_of
from rawkern._graph.trace import refuse_gradient, tracing, unchecked
from rawkern._plan.builder import cdiv
from rawkern._runtime.devices import has_several
from rawkern._scalar import distributions, laws
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand, Seed

_Method = TypeVar("_Method", bound=Callable[..., Any])


def at_home(method: _Method) -> _Method:
    """Run a method on its generator's GPU, and refuse arrays on another before the stream moves on."""

    @on_operands_gpu  # which decides whose default generator `_state` is
    def on_its_gpu(self: Generator, *args: Any, **keywords: Any) -> Any:
        arrays = filter(is_device_array, (self._state, *args, *keywords.values()))
        with device_of([as_operand(it)._spec for it in arrays]).activate():
            return method(self, *args, **keywords)

    @functools.wraps(method)
    def placed(self: Generator, *args: Any, **keywords: Any) -> Any:
        if tracing():
            refuse_gradient(
                "a draw, unlike `loc + scale * standard_normal()`,",
                (self._state, args, keywords),
                may_write=True,
            )
            return unchecked(
                lambda _, *given, **named: placed(self, *given, **named), self._state, *args, **keywords
            )
        return (on_its_gpu if has_several() else method)(self, *args, **keywords)

    return cast(_Method, placed)


def as_sequence(seed: Seed) -> np.random.SeedSequence:
    return seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)


def _into(out: Any, size: Any, dtype: Any, draw: Callable[[Any], Array]) -> Array:
    """`draw(size)`, or the same stored in `out`, which must have that size and dtype as in NumPy."""
    target = as_out(out)
    if target is None:
        return draw(size)
    if target.dtype != float_dtype(dtype):
        raise TypeError(f"out must be {float_dtype(dtype)}, not {target.dtype}: pass its dtype")
    if size is not None and draw_shape(size) != target.shape:
        raise ValueError(f"size must be the shape of out, {target.shape}, not {size}")
    return stored_in(target, draw(target.shape))


class Generator:
    """A source of random arrays, with its state on the device. Make one with `default_rng`.

    A `seed` gives the same stream on both back ends and in every release, but it is not NumPy's stream.
    Floats may differ in their last bits from one card to another. Draws never wait for the device, and
    each replay of a graph makes fresh ones.

    A distribution's parameters are numbers, lists or device arrays, which broadcast to `size`. With no
    `size`, the result has their shape, and so is 0-d for numbers. A bad number or list raises ValueError.
    A bad element of a device array gives NaN or, among integers, the lowest one.
    """

    __module__ = "rawkern.random"

    def __init__(self, seed: Seed = None) -> None:
        self._sequence = as_sequence(seed)
        self._state = creation.zeros(2, UINT64)  # the key and the counter
        self._state[0] = self._sequence.generate_state(1, np.uint64)[0]

    @at_home
    def spawn(self, n_children: int) -> list[Generator]:
        """Make `n_children` generators on this one's GPU, whose streams are independent of all others."""
        if not hasattr(self, "_sequence"):
            raise TypeError("this generator came from a pickle that lacks its seed, so it cannot spawn")
        return [Generator(it) for it in self._sequence.spawn(n_children)]

    # ---- Uniform and normal values ----

    @at_home
    def random(
        self, size: Integers | None = None, dtype: DTypeLike = FLOAT64, out: DeviceArray | None = None
    ) -> Array:
        """Draw uniform values in [0, 1).

        Args:
            size: the result's shape.
            dtype: any floating-point type.
            out: an array of that dtype to fill.
        """
        return _into(out, size, dtype, lambda size: draws.uniform(self._state, 0.0, 1.0, size, dtype))

    @at_home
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
        return draws.uniform(self._state, low, high, size, dtype)

    @at_home
    def standard_normal(
        self, size: Integers | None = None, dtype: DTypeLike = FLOAT64, out: DeviceArray | None = None
    ) -> Array:
        """Draw normal values with mean 0 and standard deviation 1.

        Args:
            size: the result's shape.
            dtype: any floating-point type.
            out: an array of that dtype to fill.
        """
        return _into(out, size, dtype, lambda size: draws.normal(self._state, 0.0, 1.0, size, dtype))

    @at_home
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
        return draws.normal(self._state, loc, scale, size, dtype)

    @at_home
    def integers(
        self,
        low: Operand,
        high: Operand | None = None,
        size: Integers | None = None,
        dtype: DTypeLike = INT64,
        endpoint: bool = False,
    ) -> Array:
        """Draw uniform integers. No value's chance is off by more than one part in 2**32.

        Args:
            low, high: the bounds. One alone is the high one, from 0. Lists and arrays must fit int64.
                Outside a graph, a 0-d array is read on the host, which waits.
            size: the result's shape.
            dtype: an integer type, or bool. Unless it is int32 or int64, checking device bounds waits.
            endpoint: whether `high` itself can be drawn.
        """
        return draws.integers(self._state, low, high, size, dtype, endpoint)

    @at_home
    def bytes(self, length: int) -> builtins.bytes:
        """Draw `length` bytes and bring them to the host, which waits. They are not fit for secrets."""
        (length,) = draw_shape(operator.index(length))
        words = draws.fill(self._state, distributions.bits, (cdiv(length, 8),), UINT64)
        return words.view(UINT8)[:length].tobytes()

    # ---- Orders and choices ----

    @at_home
    def permutation(self, x: Operand, axis: int = 0) -> Array:
        """Copy `x` with its slices along `axis` in a random order. An integer means `arange(x)`."""
        return orders.permutation(self._state, x, axis)

    @at_home
    def shuffle(self, x: DeviceArray | MutableSequence[Any], axis: int = 0) -> None:
        """Put the slices of `x` along `axis` in a random order, in place. For a list, this waits."""
        orders.shuffle(self._state, x, axis)

    @at_home
    def permuted(self, x: Operand, *, axis: int | None = None, out: DeviceArray | None = None) -> Array:
        """Give each line along an axis a random order of its own.

        Args:
            x: an array or a list.
            axis: None shuffles all the elements as one line.
            out: an array to store the result in, which may be `x`.
        """
        return orders.permuted(self._state, x, axis, out)

    @at_home
    def choice(
        self,
        a: Operand,
        size: Integers | None = None,
        replace: bool = True,
        p: Operand | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Array:
        """Choose slices of an array at random.

        Args:
            a: an array or a list of numbers. An integer means `arange(a)`.
            size: how many to choose, as a shape that takes the place of `axis`.
            replace: whether one can be chosen again.
            p: each one's chance, by default equal. If they are on the device and bad, the whole result is
                NaN or the lowest integer. Items that are bool, unsigned or narrow integers wait, and raise.
            axis: the axis to choose along.
            shuffle: it changes nothing, as the order is always random.

        Example:
            >>> rk.random.default_rng(0).choice([10, 20, 30], 4, p=[0, 1, 0])
            Array([20, 20, 20, 20])
        """
        return orders.choice(self._state, a, size, replace, p, axis)

    # ---- Floats, worked out in float64 and rounded to any floating-point dtype ----

    @at_home
    def standard_exponential(
        self,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
        method: Literal["zig", "inv"] = "zig",
        out: DeviceArray | None = None,
    ) -> Array:
        """Draw exponential values with mean 1, of this `size` and `dtype` or into `out`.

        Either `method` inverts the distribution function.
        """
        return _into(out, size, dtype, lambda size: self.exponential(1.0, size, dtype))

    @at_home
    def standard_gamma(
        self,
        shape: Operand,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
        out: DeviceArray | None = None,
    ) -> Array:
        """Draw gamma values whose mean and variance are `shape`, of this `size` and `dtype` or into `out`."""
        return _into(out, size, dtype, lambda size: self.gamma(shape, 1.0, size, dtype))

    @at_home
    def exponential(
        self, scale: Operand = 1.0, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw exponential values whose mean is `scale`. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.exponential, size, dtype, scale)

    @at_home
    def gamma(
        self, shape: Operand, scale: Operand = 1.0, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw gamma values whose mean is `shape * scale`. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.gamma, size, dtype, shape, scale)

    @at_home
    def beta(self, a: Operand, b: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw beta values in [0, 1], whose mean is `a / (a + b)`. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.beta, size, dtype, a, b)

    @at_home
    def chisquare(self, df: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw chi-square values with `df` degrees of freedom. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.chisquare, size, dtype, df)

    @at_home
    def noncentral_chisquare(
        self, df: Operand, nonc: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw chi-square values with `df` degrees of freedom and noncentrality `nonc`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.noncentral_chisquare, size, dtype, nonc, df)

    @at_home
    def f(
        self, dfnum: Operand, dfden: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw F values with `dfnum` and `dfden` degrees of freedom.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.f, size, dtype, dfnum, dfden)

    @at_home
    def noncentral_f(
        self,
        dfnum: Operand,
        dfden: Operand,
        nonc: Operand,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw F values with `dfnum` and `dfden` degrees of freedom and noncentrality `nonc`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.noncentral_f, size, dtype, nonc, dfnum, dfden)

    @at_home
    def standard_t(self, df: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw Student's t values with `df` degrees of freedom. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.standard_t, size, dtype, df)

    @at_home
    def standard_cauchy(self, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw Cauchy values with median 0 and quartiles ±1. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.standard_cauchy, size, dtype)

    @at_home
    def lognormal(
        self,
        mean: Operand = 0.0,
        sigma: Operand = 1.0,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw values whose logarithm is normal, with this `mean` and deviation `sigma`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.lognormal, size, dtype, mean, sigma)

    @at_home
    def gumbel(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw Gumbel values, the law of maxima, with mode `loc` and this `scale`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.gumbel, size, dtype, loc, scale)

    @at_home
    def laplace(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw Laplace values around `loc`, at a mean distance of `scale`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.laplace, size, dtype, loc, scale)

    @at_home
    def logistic(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw logistic values with mean `loc` and this `scale`. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.logistic, size, dtype, loc, scale)

    @at_home
    def pareto(self, a: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw Pareto values of shape `a` that start at 0, as NumPy's do.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.pareto, size, dtype, a)

    @at_home
    def power(self, a: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw values in [0, 1] with density `a * x ** (a - 1)`. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.power, size, dtype, a)

    @at_home
    def rayleigh(
        self, scale: Operand = 1.0, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw Rayleigh values whose mode is `scale`. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.rayleigh, size, dtype, scale)

    @at_home
    def triangular(
        self,
        left: Operand,
        mode: Operand,
        right: Operand,
        size: Integers | None = None,
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw values whose density rises from `left` to `mode` and falls to `right`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.triangular, size, dtype, left, mode, right)

    @at_home
    def vonmises(
        self, mu: Operand, kappa: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw angles in [-π, π] around `mu`, with concentration `kappa`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.vonmises, size, dtype, mu, kappa)

    @at_home
    def wald(
        self, mean: Operand, scale: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64
    ) -> Array:
        """Draw inverse Gaussian values with this `mean` and variance `mean ** 3 / scale`.

        The result has this `size` and `dtype`.
        """
        return draws.sample(self._state, laws.wald, size, dtype, mean, scale)

    @at_home
    def weibull(self, a: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw Weibull values of shape `a` and scale 1. The result has this `size` and `dtype`."""
        return draws.sample(self._state, laws.weibull, size, dtype, a)

    # ---- Counts, as int64 ----

    @at_home
    def binomial(self, n: Operand, p: Operand, size: Integers | None = None) -> Array:
        """Draw the number of successes in `n` trials that each have chance `p`.

        The result has this `size`.
        """
        return draws.sample(self._state, laws.binomial, size, INT64, n, p)

    @at_home
    def negative_binomial(self, n: Operand, p: Operand, size: Integers | None = None) -> Array:
        """Draw the number of failures before `n` successes that each have chance `p`.

        The result has this `size`.
        """
        return draws.sample(self._state, laws.negative_binomial, size, INT64, n, p)

    @at_home
    def geometric(self, p: Operand, size: Integers | None = None) -> Array:
        """Draw the number of trials up to a first success, each with chance `p`.

        The result has this `size`.
        """
        return draws.sample(self._state, laws.geometric, size, INT64, p)

    @at_home
    def hypergeometric(
        self, ngood: Operand, nbad: Operand, nsample: Operand, size: Integers | None = None
    ) -> Array:
        """Draw the number of good items in `nsample` taken from `ngood` good and `nbad` bad.

        The result has this `size`.
        """
        return draws.sample(self._state, laws.hypergeometric, size, INT64, ngood, nbad, nsample)

    @at_home
    def logseries(self, p: Operand, size: Integers | None = None) -> Array:
        """Draw integers k from 1 up, with chances in proportion to `p ** k / k`.

        The result has this `size`.
        """
        return draws.sample(self._state, laws.logseries, size, INT64, p)

    @at_home
    def poisson(self, lam: Operand = 1.0, size: Integers | None = None) -> Array:
        """Draw Poisson counts whose mean is `lam`. The result has this `size`."""
        return draws.sample(self._state, laws.poisson, size, INT64, lam)

    @at_home
    def zipf(self, a: Operand, size: Integers | None = None) -> Array:
        """Draw integers k from 1 up, with chances in proportion to `k ** -a`. The result has this `size`."""
        return draws.sample(self._state, laws.zipf, size, INT64, a)

    # ---- Vectors, along one more axis after `size` ----

    @at_home
    def dirichlet(self, alpha: Operand, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw vectors that sum to 1.

        Args:
            alpha: the concentrations, along the last axis. Unlike in NumPy, it may have others.
            size: the result's shape before that axis.
            dtype: any floating-point type.
        """
        return vectors.dirichlet(self._state, alpha, size, dtype)

    @at_home
    def multinomial(self, n: Operand, pvals: Operand, size: Integers | None = None) -> Array:
        """Count how often each outcome comes up in some trials.

        Args:
            n: the number of trials.
            pvals: the outcomes' chances, along the last axis. The last gets what the others leave.
            size: the result's shape before that axis.
        """
        return vectors.multinomial(self._state, n, pvals, size)

    @at_home
    def multivariate_hypergeometric(
        self,
        colors: Operand,
        nsample: Operand,
        size: Integers | None = None,
        method: Literal["marginals", "count"] = "marginals",
    ) -> Array:
        """Count each colour among some items that are taken without replacement.

        Args:
            colors: how many items there are of each, as a vector.
            nsample: how many are taken.
            size: the result's shape before its last axis.
            method: it changes nothing.
        """
        return vectors.multivariate_hypergeometric(self._state, colors, nsample, size)

    @at_home
    def multivariate_normal(
        self,
        mean: Operand,
        cov: Operand,
        size: Integers | None = None,
        check_valid: Literal["warn", "raise", "ignore"] = "warn",
        tol: float = 1e-8,
        *,
        method: Literal["svd", "eigh", "cholesky"] = "svd",
        dtype: DTypeLike = FLOAT64,
    ) -> Array:
        """Draw normal vectors. Factoring the covariance takes a few launches for each of its rows.

        Args:
            mean, cov: a vector, and a matrix that is symmetric and positive semidefinite. With any other
                matrix, the draws are NaN.
            size: the result's shape before its last axis.
            check_valid: what else to do about a bad `cov` that is a list.
            tol: how wrong a correlation may be. It is at least the root of the precision of `cov`.
            method: it changes nothing. All use Cholesky's with pivots, which takes singular matrices too.
            dtype: any floating-point type.
        """
        return vectors.multivariate_normal(self._state, mean, cov, size, check_valid, tol, dtype)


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
