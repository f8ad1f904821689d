"""Sliding many taps along a signal by transforms: the overlap-save method.

The signal is cut into overlapping windows. Two neighbouring ones are the real and the imaginary part of a
line, which makes a round trip through its spectrum. The results that wrapped around are dropped.
"""

import math

from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two
from rawkern._plan.conv.fir import launch_fir, padding_before
from rawkern._plan.elementwise.maps import plan_converted, plan_copy, plan_fill
from rawkern._plan.fft.launch import Step
from rawkern._plan.fft.plan import complex_dtype
from rawkern._plan.fft.steps import plan_scrambled, plan_spectrum
from rawkern._plan.fft.work import KEEP, along, conjugate, converting, loading, on_element, times

MIN_WINDOW, BLOCK_WINDOW = 1024, 8192
# Transforms cost as much as direct sums of MIN_TAPS, and their launches as much as MIN_PRODUCTS.
MIN_TAPS, MIN_PRODUCTS = 160, 2**29
BUSY_RESULTS = 2**19  # direct sums of fewer leave some of the card idle, and are no quicker


def is_faster_by_transforms(results: int, taps: int) -> bool:
    least, most = sorted((results, taps))
    return least >= MIN_TAPS and least * max(most, BUSY_RESULTS) >= MIN_PRODUCTS


def window_for(results: int, taps: int) -> int:
    """The power of two that makes the least work. One that outgrows a block takes three launches."""

    def cost(window: int) -> float:
        lines = cdiv(results, 2 * (window - taps + 1))
        return lines * window * math.log2(window) * (1 if window <= BLOCK_WINDOW else 2)

    shortest = max(next_power_of_two(taps), MIN_WINDOW)
    return min((shortest << doublings for doublings in range(4)), key=cost)


def plan_overlap_save(
    plan: PlanBuilder, x: View, taps: View, like: ArraySpec, mode: str, window: int
) -> View:
    """Do what `plan_fir` does, for floats. The result runs on past `like`, to the end of the last window."""
    dtype, (results,), before = complex_dtype(like.dtype), like.shape, padding_before(x, taps, like, mode)
    x, taps = (it if it.dtype == like.dtype else plan_converted(plan, it, like.dtype) for it in (x, taps))
    hop, end = window - taps.shape[0] + 1, before + x.shape[0]
    lines = cdiv(results, 2 * hop)
    y, length = plan.allocate((2 * lines * hop,), like.dtype), 2 * lines * hop + window - hop

    padded = plan.allocate((length,), like.dtype)
    plan_copy(plan, along(padded, 0, x.shape[0], before), x)
    for start, stop in ((0, before), (end, length)):
        plan_fill(plan, along(padded, 0, stop - start, start), 0)
    spectrum, widening = plan.allocate((window,), dtype).parts(), converting(dtype)
    plan_spectrum(
        plan, Step(dtype, (window,), 0, loading(taps).then(widening), KEEP, spectrum, loaded=taps.shape[0])
    )

    def pairs(whole: View, count: int) -> list[View]:
        return [whole.restride((lines, count), (2 * hop, 1), skip=skip) for skip in (0, hop)]

    # The taps' conjugate spectrum correlates, and a transform between two conjugates is an inverse.
    shape, undoing = (lines, window), on_element(lambda z: [z[0], -z[1]])
    between = times(spectrum, shape, 1, lambda z, gain: conjugate(z) * gain)
    windows = loading(*pairs(padded, window)).then(widening)
    plan_scrambled(plan, Step(dtype, shape, 1, windows, undoing, pairs(y, hop), between, stored=hop))

    # One NaN, infinity or overflow spoils a whole line, where it should reach no further than the taps.
    launch_fir(plan, x, taps, along(y, 0, results), before, repair=True)
    return y
