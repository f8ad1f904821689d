"""A real transform of even length is a complex one of half the length, and a fix-up."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from rawkern._core.dtypes import FLOAT32, INT32, INT64, DType, part_of
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.fft.launch import Step
from rawkern._plan.fft.steps import lengths_of, plan_steps, room_for
from rawkern._plan.fft.work import (
    KEEP,
    Leaf,
    Work,
    along,
    conjugate,
    loading,
    on_element,
    positions_along,
    replaced,
)
from rawkern._scalar.graph import prune
from rawkern._scalar.term import Builder, Pair, Term, build_graph, scalar_graph


def _root(k: Term, half: int, real: DType) -> Pair:
    """-i exp(-πi k / half) for k up to `half`, by Taylor's series about the middle of that range."""
    k = k.to(INT32 if half < 2**30 else INT64)
    x = (k + k - half).to(real) * (math.pi / (2 * half))
    terms = [(-1) ** (power // 2) / math.factorial(power) for power in range(14 if real == FLOAT32 else 24)]
    square = x * x
    return Pair(-square.polynomial(terms[::2]), x * square.polynomial(terms[1::2]))


def _in_turn(work: Work, views: Sequence[Callable[[Leaf], Leaf]], own: int) -> Work:
    """Do `work` on each of several views of its leaves, with `own` terms for each, and join the results."""
    count = len(work.leaves)

    def function(builder: Builder, values: list[Term], terms: list[Term]) -> list[Term]:
        turns = ((values[at * count :][:count], terms[at * own :][:own]) for at in range(len(views)))
        return [term for turn in turns for term in work.function(builder, *turn)]

    return Work(function, tuple(view(leaf) for view in views for leaf in work.leaves))


def plan_real_to_half(plan: PlanBuilder, whole: Step) -> None:
    """Transform x[2j] + i x[2j + 1], and then separate the spectra of the two from results k and -k."""
    axis, half, real = whole.axis, whole.shape[whole.axis] // 2, part_of(whole.dtype)
    loaded, pairs = whole.loaded and whole.loaded // 2, half // 2 + 1
    alternate = [functools.partial(along, axis=axis, count=loaded or half, start=it, step=2) for it in (0, 1)]
    ends = [
        functools.partial(along, axis=axis, count=pairs, start=a, step=b) for a, b in ((0, 1), (half, -1))
    ]

    def separate(builder: Builder, values: list[Term], own: list[Term]) -> list[Term]:
        z, mirror = Pair(*own[:2]), conjugate(Pair(*own[2:]))
        even, odd = z + mirror, (z - mirror) * _root(values[0], half, real)
        low, high, is_real = even + odd, conjugate(even - odd), values[0].equals(0)
        return [it * 0.5 for x in (low, high) for it in (x.real, is_real.select(0, x.imag))]

    before = _in_turn(whole.before, alternate, 0).then(on_element(lambda z: z[::2]))
    positions = positions_along(replaced(whole.shape, axis, pairs), axis)
    after = Work(separate, (positions,)).then(_in_turn(whole.after, ends, 2))
    targets: list[View] = [end(it) for end in ends for it in whole.targets]
    halved = replace(whole, shape=replaced(whole.shape, axis, half), before=before, loaded=loaded)
    lengths = lengths_of(plan, halved)
    if len(lengths) == 1:
        plan_steps(plan, replace(halved, after=after, targets=targets, mirror=True), lengths)
        return

    # A map separates them, in place if the result has room. Element `half` is element 0 again.
    held = room_for(plan, replace(whole, shape=whole.targets[0].shape))
    plan_steps(plan, replace(halved, after=KEEP, targets=[along(it, axis, half) for it in held]), lengths)
    first, last = ([along(it, axis, 1, start) for it in held] for start in (0, half))
    plan_map(plan, scalar_graph(list, [real] * 2), first, last)
    work = loading(*(end(it) for end in ends for it in held)).then(after)
    dtypes = [it.dtype if isinstance(it, View) else INT64 for it in work.leaves]
    graph = build_graph(dtypes, lambda builder, values: work.function(builder, values, []))
    graph, used, words = prune(graph.nodes, graph.outputs)
    plan_map(plan, graph, [work.leaves[at] for at in used], targets, words)


def plan_half_to_real(plan: PlanBuilder, whole: Step) -> None:
    """Combine frequencies k and half - k, so that the transform gives y[2j] + i y[2j + 1]."""
    axis, half, real = whole.axis, whole.shape[whole.axis] // 2, part_of(whole.dtype)
    alternate = [functools.partial(along, axis=axis, count=half, start=it, step=2) for it in (0, 1)]
    ends = [functools.partial(along, axis=axis, count=half, start=a, step=b) for a, b in ((0, 1), (half, -1))]

    def combine(builder: Builder, values: list[Term], own: list[Term]) -> Sequence[Term]:
        is_real = values[0].equals(0)
        x, mirror = Pair(own[0], is_real.select(0, own[1])), Pair(own[2], is_real.select(0, -own[3]))
        return (x + mirror - (x - mirror) * _root(values[0], half, real)).parts

    shape = replaced(whole.shape, axis, half)
    halved = replace(
        whole,
        shape=shape,
        before=_in_turn(whole.before, ends, 0).then(Work(combine, (positions_along(shape, axis),))),
        after=_in_turn(whole.after, alternate, 1),
        targets=[view(it) for view in alternate for it in whole.targets],
    )
    plan_steps(plan, halved, lengths_of(plan, halved))
