"""Bluestein's algorithm, for a length with a prime factor that has no butterfly."""

from collections.abc import Sequence
from dataclasses import replace

from rawkern._core.dtypes import FLOAT64, INT64, UINT32, UINT64, part_of
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec
from rawkern._plan.builder import PlanBuilder, next_power_of_two
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.fft.launch import Step
from rawkern._plan.fft.steps import plan_scrambled, plan_spectrum
from rawkern._plan.fft.work import (
    KEEP,
    conjugate,
    loading,
    positions_along,
    replaced,
    times,
)
from rawkern._plan.reduce.launch import launch_reduce
from rawkern._plan.reduce.reducers import Fold
from rawkern._scalar.term import Builder, Term, build_graph

# The longest padded length whose spectrum is summed. Any block holds it, so it has one digit.
MAX_SUMMED = 2048
FIXED_ONE = 2.0**55  # leaves room for sums up to 256, and a chirp's stay under three times its length's root


def padded_length(length: int) -> int:
    """A length in which a convolution of `length` elements does not wrap around.

    Those with many twos are so much quicker that there are only four to an octave, and primes share kernels.
    """
    unit = next_power_of_two(2 * length - 2) // 16
    return next(it * unit for it in (9, 10, 12, 16) if it * unit >= 2 * length - 2)


def _cosine(turns: Term, whole: Term) -> Term:
    """cos(2π turns / whole), of unsigned integers. As a sine about its zero, it hardly feels the division."""
    rest, size = turns.apply("modulo", whole).to(FLOAT64), whole.to(FLOAT64)
    return ((abs(rest * 4 - size * 2) - size) / (size * 2)).apply("sinpi")


def _word(builder: Builder, at: int) -> Term:
    return builder.add("scalar", INT64, value=at)


def plan_chirp(plan: PlanBuilder, like: ArraySpec, length: int) -> View:
    """Bluestein's two tables: exp(πi j² / length) for j of either sign, and its scrambled spectrum.

    The plan's words are the length and the padded length, so that lengths share kernels.
    """
    dtype, padded = like.dtype, padded_length(length)
    table = plan.allocate((2, padded), dtype)
    chirp, spectrum = (table.restride((padded,), (1,), skip=row * padded).parts() for row in (0, 1))

    def wave(builder: Builder, values: list[Term]) -> list[Term]:
        j, length, padded = (it.to(UINT64) for it in (values[0], _word(builder, 0), _word(builder, 1)))
        j = (j + j < padded).select(j, padded - j)
        quarters = (j * j).apply("modulo", length * 2) * 2
        return [_cosine(it, length * 4).to(part_of(dtype)) for it in (quarters, quarters + length * 3)]

    plan_map(plan, build_graph([INT64], wave), [positions_along((padded,), 0)], chirp, (0, 1))
    if padded <= MAX_SUMMED:
        _plan_summed_spectrum(plan, chirp[0], spectrum[0], length)
    else:
        plan_spectrum(plan, Step(dtype, (padded,), 0, loading(*chirp), KEEP, spectrum))
    return table


def _plan_summed_spectrum(plan: PlanBuilder, chirp: View, spectrum: View, length: int) -> None:
    """Sum a short spectrum in fixed point, with half of a transform's error. The views are real parts.

    The chirp is even, so j and -j share a cosine. Those from `length` on reach no result, and are left out.
    """
    real, padded = chirp.dtype, int(chirp.shape[0])
    shape = (padded, length, 2)

    def term(builder: Builder, values: list[Term]) -> list[Term]:
        k, j, padded = (it.to(UINT32) for it in (*values[1:], _word(builder, 1)))
        once = values[0].to(FLOAT64) * _cosine(j * k, padded) * FIXED_ONE
        return [(j.equals(0) | (j + j).equals(padded)).select(once, once + once).to(INT64)]

    def mean(builder: Builder, values: list[Term]) -> list[Term]:
        return [(values[0].to(FLOAT64) / (_word(builder, 1).to(FLOAT64) * FIXED_ONE)).to(real)]

    inputs = (chirp.restride(shape, (0, 2, 1)), positions_along(shape, 0), positions_along(shape, 1))
    lift, finish = build_graph([real, INT64, INT64], term), build_graph([INT64], mean)
    sums = spectrum.restride((padded, 1, 2), (2, 2, 1))
    launch_reduce(plan, Fold("add", INT64), lift, finish, inputs, shape, (1,), [sums], (0, 1))


def plan_bluestein(plan: PlanBuilder, whole: Step, table: Sequence[View]) -> None:
    """As 2jk = j² + k² - (k - j)², a transform is a convolution with a chirp, between two products."""
    axis, length, padded = whole.axis, whole.shape[whole.axis], int(table[0].shape[1])
    shape = replaced(whole.shape, axis, padded)

    chirp, spectrum = (
        [it.restride((padded,), it.strides[1:], skip=row * it.strides[0]) for it in table] for row in (0, 1)
    )
    convolution = replace(
        whole,
        shape=shape,
        before=whole.before.then(times(chirp, shape, axis, lambda z, wave: z * conjugate(wave))),
        between=times(spectrum, shape, axis, lambda z, wave: conjugate(z * wave)),
        after=times(chirp, shape, axis, lambda z, wave: conjugate(z * wave)).then(whole.after),
        loaded=whole.loaded or length,
        stored=whole.stored or length,
    )
    plan_scrambled(plan, convolution)
