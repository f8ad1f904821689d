"""Complex transforms of smooth lengths: one launch, or Bailey's four steps where a line outgrows a block.

A long axis is split into one axis for each digit of a position. Each launch transforms one digit, the most
significant first, and all but the first work in place. The frequencies come out least significant first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rawkern._core.dtypes import DType, part_of
from rawkern._core.plan import View
from rawkern._core.spec import Shape, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions
from rawkern._plan.fft.launch import Step, is_strided, launch_step
from rawkern._plan.fft.pairs import paired
from rawkern._plan.fft.tiling import steps_for
from rawkern._plan.fft.work import KEEP, loading, on_element, positions_along, replaced
from rawkern._plan.layout import memory_order


def lengths_of(plan: PlanBuilder, whole: Step) -> Shape:
    """The length that each launch transforms."""
    across = any(is_strided(it, whole.shape, whole.axis) for it in (whole.before.leaves, whole.targets))
    return steps_for(whole.shape[whole.axis], whole.dtype.itemsize, plan.device.shared_bytes, across)


def scratch_like(plan: PlanBuilder, whole: Step, shape: Shape, dtype: DType) -> View:
    """A new array in the memory order of the result."""
    order = memory_order(whole.targets[0].shape, [whole.targets[0].strides])
    return plan.allocate(shape, dtype, dense_strides(shape, order))


def room_for(plan: PlanBuilder, whole: Step) -> Sequence[View]:
    """Where the lines' two parts wait between launches. The result holds as many of them as it can."""
    real = part_of(whole.dtype)
    operands, _ = paired([it for it in whole.targets if it.dtype == real and whole.stored is None])
    own = [part for parts in operands for part in parts]  # with interleaved ones first
    if len(own) == 1:
        return [own[0], scratch_like(plan, whole, whole.shape, real)]
    return own[:2] or scratch_like(plan, whole, whole.shape, whole.dtype).parts()


class Digits:
    """The axes that take the place of a long one."""

    def __init__(self, whole: Step, lengths: Shape) -> None:
        self.whole, self.lengths = whole, lengths
        self.shape = replaced(whole.shape, whole.axis, *lengths)
        # The weights of the digits in a position, and in a frequency.
        self.falling = tuple(math.prod(lengths[at + 1 :]) for at in range(len(lengths)))
        self.rising = tuple(math.prod(lengths[:at]) for at in range(len(lengths)))

    def split(self, leaf: Any, weights: Shape) -> Any:
        axis, step = self.whole.axis, leaf.strides[self.whole.axis]
        if isinstance(leaf, Positions):
            return Positions(self.shape, replaced(leaf.strides, axis, *(it * step for it in weights)))
        # An array that is cut short keeps its own extent, in the digit that counts by ones.
        extents = (leaf.shape[axis] if weight == 1 else 1 for weight in weights)
        shape = (
            self.shape if leaf.shape[axis] == self.whole.shape[axis] else replaced(leaf.shape, axis, *extents)
        )
        return leaf.restride(shape, replaced(leaf.strides, axis, *(it * step for it in weights)))

    def counting(self, weights: Sequence[int]) -> Shape:
        return replaced((0,) * len(self.whole.shape), self.whole.axis, *weights)

    def transform(self, digits: Sequence[int], held: Sequence[View]) -> list[Step]:
        """The launches that transform these digits in turn, in place in `held`."""
        steps, weights, outer = [], [0] * len(self.lengths), 1
        for digit in digits:
            own = Step(self.whole.dtype, self.shape, self.whole.axis + digit, loading(*held), KEEP, held)
            steps.append(replace(own, outer=outer, frequencies=self.counting(weights)))
            weights[digit], outer = outer, outer * self.lengths[digit]
        return steps

    def first(self, step: Step) -> Step:
        before = self.whole.before.viewed(lambda it: self.split(it, self.falling))
        cut = {"positions": self.counting(self.falling), "loaded": self.whole.loaded}
        return replace(step, before=before, **cut)  # type: ignore[arg-type]

    def last(self, step: Step, weights: Shape) -> Step:
        after = self.whole.after.viewed(lambda it: self.split(it, weights))
        targets = [self.split(it, weights) for it in self.whole.targets]
        cut = {"positions": self.counting(weights), "stored": self.whole.stored}
        return replace(step, after=after, targets=targets, **cut)  # type: ignore[arg-type]


def plan_steps(plan: PlanBuilder, whole: Step, lengths: Shape, *, scrambled: bool = False) -> None:
    """Plan a transform of any smooth length.

    A `scrambled` result has its digits reversed. That is the order in which a round trip of several
    `lengths` reads the arrays of its `between`, which spares it a second scratch array.
    """
    if len(lengths) == 1:
        launch_step(plan, replace(whole, positions=positions_along(whole.shape, whole.axis).strides))
        return
    digits, order = Digits(whole, lengths), range(len(lengths))
    weights = digits.falling if scrambled or whole.between else digits.rising
    held = [digits.split(it, weights) for it in room_for(plan, whole)]
    steps = digits.transform(order, held)
    if whole.between:
        between = whole.between.viewed(lambda it: digits.split(it, weights))
        steps[-1] = replace(steps[-1], between=between)
        steps += digits.transform(order[::-1], held)[1:]
    for step in (digits.first(steps[0]), *steps[1:-1], digits.last(steps[-1], weights)):
        launch_step(plan, step)


def plan_scrambled(plan: PlanBuilder, whole: Step) -> None:
    """Plan a round trip, or a spectrum for one. They agree on the digits, as only the length counts."""
    lengths = steps_for(whole.shape[whole.axis], whole.dtype.itemsize, plan.device.shared_bytes, False)
    plan_steps(plan, whole, lengths, scrambled=True)


def plan_spectrum(plan: PlanBuilder, whole: Step) -> None:
    """Transform a vector and divide by its length, for the `between` of a round trip."""
    scale = 1 / int(whole.shape[0])
    plan_scrambled(plan, replace(whole, after=on_element(lambda z: [it * scale for it in z])))
