"""Bailey's steps on real numbers, for a long line that cannot be halved, as one of odd length cannot.

After each step a line holds spectra X of real numbers, so X[-f] is the conjugate of X[f]. Hartley's form,
H[f] = (Re X[f] - Im X[f]) / 2, is real and loses nothing, as X[f] = H[f] + H[-f] + i (H[-f] - H[f]).
In that form the line waits between launches, in half of the room that complex numbers would take.
"""

import math
from dataclasses import replace

from rawkern._core.dtypes import part_of
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.fft.launch import Step, launch_step
from rawkern._plan.fft.steps import Digits, lengths_of, plan_steps, scratch_like
from rawkern._plan.fft.work import Work, along, loading, on_element, positions_along, replaced
from rawkern._scalar.term import Builder, Term

_PACK = on_element(lambda z: [z[0] * 0.5 - z[1] * 0.5])
_PACK_BOTH = on_element(lambda z: [z[0] * 0.5 - z[1] * 0.5, z[0] * 0.5 + z[1] * 0.5])  # H[f] and H[-f]


def _unpack(builder: Builder, values: list[Term], own: list[Term]) -> list[Term]:
    """X[f], from f, H[f] and the element at `outer` - f. That is H[-f], unless f is 0."""
    f, direct, mirror = values
    mirror = f.equals(0).select(direct, mirror)
    return [direct + mirror, mirror - direct]


def plan_real_steps(plan: PlanBuilder, whole: Step) -> None:
    """Plan a transform of real numbers. If it takes several launches, its scratch is one real array."""
    lengths = lengths_of(plan, whole)
    if len(lengths) == 1:
        plan_steps(plan, whole, lengths)
        return
    axis, length, digits = whole.axis, whole.shape[whole.axis], Digits(whole, lengths)
    # `_unpack` loads, and then ignores, one element past a line.
    room = scratch_like(plan, whole, replaced(whole.shape, axis, length + 1), part_of(whole.dtype))
    held = along(room, axis, length)
    first = Step(whole.dtype, digits.shape, axis, loading(), _PACK, [digits.split(held, digits.rising)])
    launch_step(plan, digits.first(first))
    for at in range(1, len(lengths) - 1):
        _plan_in_place(plan, whole, held, math.prod(lengths[:at]), lengths[at])
    digits = Digits(whole, (length // lengths[-1], lengths[-1]))
    launch_step(plan, digits.last(_unpacking(digits, held), digits.rising))


def _unpacking(digits: Digits, held: View) -> Step:
    """The step for the second of some digits, of which the first is the frequency so far."""
    axis, outer, direct = digits.whole.axis, digits.lengths[0], digits.split(held, digits.rising)
    f = positions_along(digits.shape, axis)
    before = Work(_unpack, (f, direct, along(direct, axis, outer, start=outer, step=-1)))
    return Step(
        digits.whole.dtype,
        digits.shape,
        axis + 1,
        before,
        _PACK,
        [direct],
        outer=outer,
        frequencies=f.strides,
    )


def _plan_in_place(plan: PlanBuilder, whole: Step, held: View, outer: int, length: int) -> None:
    """A step between the first and the last. A line does both f and -f, so no other loads its stores."""
    axis, rest = whole.axis, whole.shape[whole.axis] // (outer * length)
    every = _unpacking(Digits(whole, (outer, length, rest)), held)

    def some(count: int, spacing: int) -> tuple[Step, View, View]:
        """The same step for `count` frequencies from 0, and its views of H[f] and H[-f]."""
        before = every.before.viewed(lambda it: along(it, axis, count, step=spacing))
        f, direct, mirror = before.leaves
        assert isinstance(direct, View) and isinstance(mirror, View)
        return replace(every, shape=f.shape, before=before, frequencies=f.strides), direct, mirror

    # Frequency 0 and any at Nyquist's are their own negatives, and real.
    step, direct, _ = some(2 - outer % 2, outer // 2)
    doubled = loading(direct).then(on_element(lambda h: [h[0] + h[0], h[0].like(0)]))
    launch_step(plan, replace(step, before=doubled, targets=[direct]))

    # Result k of f is the conjugate of result `length` - 1 - k of -f. The kernel counts frequencies from 0,
    # so that line is here again. It stores nothing, as a line's position is -f and must be under 0.
    step, direct, mirror = some((outer + 1) // 2, 1)
    targets = [direct, along(mirror, axis + 1, length, start=length - 1, step=-1)]
    negated = tuple(-it for it in step.frequencies)
    launch_step(plan, replace(step, after=_PACK_BOTH, targets=targets, positions=negated, stored=0))
