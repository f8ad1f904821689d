"""Bluestein's algorithm, for a length with a prime factor that has no butterfly."""

from collections.abc import Sequence
from dataclasses import replace

from rawkern._core.dtypes import FLOAT64, INT64, part_of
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
from rawkern._scalar.term import Builder, Term, build_graph


def padded_length(length: int) -> int:
    """A length in which a convolution of `length` elements does not wrap around.

    Those with many twos are so much quicker that there are only four to an octave, and primes share kernels.
    """
    unit = next_power_of_two(2 * length - 2) // 16
    return next(it * unit for it in (9, 10, 12, 16) if it * unit >= 2 * length - 2)


def plan_chirp(plan: PlanBuilder, like: ArraySpec, length: int) -> View:
    """Bluestein's two tables: exp(πi j² / length) for j of either sign, and its scrambled spectrum."""
    dtype, padded = like.dtype, padded_length(length)
    table = plan.allocate((2, padded), dtype)
    chirp, spectrum = (table.restride((padded,), (1,), skip=row * padded).parts() for row in (0, 1))

    def wave(builder: Builder, values: list[Term]) -> list[Term]:
        j, length, padded = values
        j = (j + j < padded).select(j, padded - j)
        angle = ((j * j + length).apply("modulo", length + length) - length).to(FLOAT64) / length.to(FLOAT64)
        return [angle.apply(name).to(part_of(dtype)) for name in ("cospi", "sinpi")]

    def of_words(builder: Builder, values: list[Term]) -> list[Term]:
        return wave(builder, [*values, *(builder.add("scalar", INT64, value=at) for at in (0, 1))])

    plan_map(plan, build_graph([INT64], of_words), [positions_along((padded,), 0)], chirp, (0, 1))
    plan_spectrum(plan, Step(dtype, (padded,), 0, loading(*chirp), KEEP, spectrum))
    return table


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
