"""One launch of the Stockham kernel, with elementwise work in its loads and stores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rawkern._core.dtypes import INT64, DType, part_of
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.sizes import value_of
from rawkern._core.spec import Shape
from rawkern._plan.builder import PlanBuilder, cdiv, struct, writes
from rawkern._plan.elementwise.maps import Positions, pointers_to
from rawkern._plan.fft.pairs import paired
from rawkern._plan.fft.tiling import SECTOR_BYTES, Tiling, lines_across, padding_for, tiling_for
from rawkern._plan.fft.work import KEEP, Leaf, Work
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator
from rawkern._scalar.graph import Graph, prune
from rawkern._scalar.term import Builder


@dataclass(frozen=True)
class Step:
    """Transforms along one axis of `shape`. All leaves and targets have as many axes."""

    dtype: DType  # complex
    shape: Shape
    axis: int
    before: Work
    after: Work
    targets: Sequence[View]
    between: Work | None = None  # with it, there is a second transform
    positions: Shape = ()  # the strides that count the positions below
    loaded: int | None = None  # the positions from here on are zeros
    stored: int | None = None  # the positions from here on are dropped
    outer: int = 1  # the length that earlier steps have transformed
    frequencies: Shape = ()  # the strides that count a line's frequency in those steps
    mirror: bool = False  # `after` gets elements k and -k, for k up to half the length


def is_strided(leaves: Sequence[Leaf], shape: Shape, axis: int) -> bool:
    """Whether the largest of some arrays runs faster along another axis than along this one."""

    def size(view: View) -> int:
        return math.prod(value_of(n) for n, step in zip(shape, view.strides, strict=True) if value_of(step))

    view = max((it for it in leaves if isinstance(it, View)), key=size, default=None)
    if view is None:
        return False
    others = (step for at, step in enumerate(view.strides) if at != axis and shape[at] > 1 and step)
    return any(abs(step) < abs(view.strides[axis]) for step in others)


def _graph(
    work: Work,
    places: Sequence[int],
    dtypes: Sequence[DType],
    own: int,
    order: Sequence[int],
    words: dict[int, int],
) -> Graph:
    """`work` as a function of the kernel's values, which end in four of its own. It reads `own` of those.

    `words` gives each of the plan's run-time scalars its place among the kernel's.
    """
    builder = Builder()
    wanted = [*places, *range(len(dtypes) - 4, len(dtypes) - 4 + own)]
    terms = [builder.add("input", dtypes[at], value=at) for at in wanted]
    results = work.function(builder, terms[: len(places)], terms[len(places) :])
    graph, inputs, scalars = prune(list(builder.nodes), [results[at].index for at in order])
    kept = {"input": inputs, "scalar": [words.setdefault(it, len(words)) for it in scalars]}
    nodes = (it._replace(value=kept[it.op][it.value]) if it.op in kept else it for it in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _tiling(plan: PlanBuilder, step: Step, is_across: bool, is_crowded: bool) -> Tiling:
    length, itemsize, device = step.shape[step.axis], step.dtype.itemsize, plan.device
    lines = lines_across(length, itemsize, device.shared_bytes) if is_across else 0
    # A small array is spread over nearly all of the SMs.
    while (
        lines * itemsize > SECTOR_BYTES and math.prod(step.shape) < device.sm_count * 9 // 10 * lines * length
    ):
        lines //= 2
    return tiling_for(length, itemsize, lines, bool(step.between), is_crowded)


def _passes(
    step: Step, tiling: Tiling, across: tuple[bool, bool]
) -> tuple[list[int], list[bool], list[tuple[int, int]], int]:
    """Each pass's radix, direction and padding, and the pass at which a second transform starts.

    A short line goes through shared memory where its butterflies alone would not coalesce.
    """
    length, itemsize = step.shape[step.axis], step.dtype.itemsize
    radices = list(tiling.radices)
    turn = len(radices) if step.between else 0
    radices += radices[::-1] if step.between else []
    is_short = [
        not across[end] and length // radices[end] * itemsize < SECTOR_BYTES and length > 2 for end in (0, -1)
    ]
    is_lone = len(radices) == 1 and across[0] != across[1]
    if is_short[0]:
        radices, turn = [1, *radices], turn and turn + 1
    if is_short[1] or step.mirror or is_lone:
        radices.append(1)
    crossing = [across[0]] * (len(radices) - 1) + [across[1]]
    if turn:
        crossing[turn] = crossing[turn - 1]
    span, pads = 1, []
    for at, radix in enumerate(radices):
        if at + 1 in (turn, len(radices)):
            span, pad = 1, (span * radix, 0)
        else:
            sides = (radix, radices[at + 1]), (crossing[at], crossing[at + 1])
            span, pad = span * radix, padding_for(length, tiling.lines, itemsize, span, *sides)
        pads.append(pad)
    return radices, crossing, pads, turn


def launch_step(plan: PlanBuilder, step: Step) -> None:
    shape, axis, itemsize, real = step.shape, step.axis, step.dtype.itemsize, part_of(step.dtype)
    length, zeros = shape[axis], (0,) * len(shape)

    # The operands. Each phase has its own, so that it loads pairs where it needs both numbers.
    phases = {"before": step.before, "between": step.between or KEEP, "after": step.after}
    grouped = [paired(work.leaves) for work in phases.values()]
    inputs = [own for operands, _ in grouped for own in operands] or [(Positions(shape, zeros),)]
    outputs, stored_at = paired(step.targets)
    dtypes = [own[0].dtype if isinstance(own[0], View) else INT64 for own in inputs]
    order = [stored_at.index((k, min(part, len(it) - 1))) for part in (0, 1) for k, it in enumerate(outputs)]
    functions, words, start = dict[str, Any](), dict[int, int](), 0
    for (name, work), (operands, places) in zip(phases.items(), grouped, strict=True):
        own = {"before": 0, "between": 2, "after": 4 if step.mirror else 2}[name]
        values = [start + k + part * len(inputs) for k, part in places]
        results = order if name == "after" else (0, 1)
        functions[name] = _graph(work, values, [*dtypes, *dtypes, *[real] * 4], own, results, words)
        letters = "".join("v" if it[1:] else "b" if isinstance(it[0], View) else "i" for it in operands)
        functions[name.upper()] = ("-" * start + letters).ljust(len(inputs), "-")
        start += len(operands)

    is_cut = step.loaded is not None or step.stored is not None
    across = is_strided(step.before.leaves, shape, axis), is_strided(step.targets, shape, axis)
    tiling = _tiling(plan, step, any(across), len(inputs) > 1 and not is_cut)
    radices, crossing, pads, turn = _passes(step, tiling, across)

    arrays = [own[0] for own in (*inputs, *outputs)]
    strides = [*(it.strides for it in arrays), step.positions if is_cut else zeros, step.frequencies or zeros]
    leading = step.before.leaves if across[0] and not across[1] else step.targets
    lead = max((it for it in leading if isinstance(it, View)), key=lambda it: value_of(it.spec.high))
    others = sorted((at for at in range(len(shape)) if at != axis), key=lambda at: abs(lead.strides[at]))
    axes = merge(axes_of(shape, strides, others), len(strides))
    lines = math.prod(it.extent for it in axes)
    index = index_dtype((it for it in arrays if isinstance(it, View)), lines * length)
    steps = [it[axis] for it in strides[:-1]]

    def elements_within(limit: int | None, radix: int) -> int:
        """How many of a butterfly's elements can lie before a position."""
        apart = length // radix * steps[-1]
        return 0 if limit is None else sum(1 for r in range(radix) if r * apart < limit or not apart)

    def listed(numbers: Any) -> str:
        return ",".join(str(int(it)) for it in numbers)

    constants = functions | {
        "Real": real,
        "Inputs": tuple(dtypes),
        "Outputs": tuple(it[0].dtype for it in outputs),
        "Index": index,
        "RANK": len(axes),
        "LENGTH": length,
        "LINES": tiling.lines,
        "THREADS": tiling.threads,
        "BLOCKS": tiling.blocks,
        "RADICES": listed(radices),
        "ACROSS": listed(crossing),
        "GROUPS": listed(group for group, _ in pads),
        "PITCHES": listed(pitch for _, pitch in pads),
        "TURN": turn,
        "OUTER": step.outer,
        "MIRROR": step.mirror,
        "LOADED": elements_within(step.loaded, radices[0]),
        "STORED": elements_within(step.stored, radices[-1]),
        "STEPS": listed(next((known for known in (0, 1, 2) if it == known), -1) for it in steps),
        "STORES": "".join("v" if it[1:] else "g" for it in outputs),
    }
    plan.launch(
        "fft_stockham",
        constants,
        {
            "inputs": pointers_to([_whole(own) for own in inputs], step.targets[0]),
            "outputs": [writes(_whole(own)) for own in outputs],
            "scalars": [Word(word) for word in words],
            "offset_calc": offset_calculator(axes, index),
            "steps": [Scalar(it, index) for it in steps],
            "sizes": struct(index, lines=lines, loaded=step.loaded or 0, stored=step.stored or 0),
        },
        grid=cdiv(lines, tiling.lines),
        threads=tiling.threads,
        shared_bytes=tiling.lines * max(pitch for _, pitch in pads) * itemsize,
        work=lines * length,
        pdl=True,
    )


def _whole(operand: tuple[Any, ...]) -> Any:
    """An operand as one view, so that a plan counts all of its bytes."""
    first = operand[0]
    return first.restride((*first.shape, 2), (*first.strides, 1)) if operand[1:] else first
