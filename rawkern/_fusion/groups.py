"""Which of a fused function's stages share a kernel.

Going backwards, a reduction or a product joins the stages that use it, if they read its results in place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._fusion.stages import (
    Call,
    Leaf,
    Map,
    Reduce,
    Stage,
    arrays_made,
    arrays_read,
    extents,
    relaid,
    seen_through,
    squeezed,
    steps,
)
from rawkern._plan.conv.plan import plan_conv, plan_unbiased_conv
from rawkern._plan.elementwise.maps import strides_over
from rawkern._plan.layout import axes_of, merge
from rawkern._plan.matmul.plan import plan_biased, plan_matmul

PRODUCTS = (plan_matmul, plan_biased, plan_conv, plan_unbiased_conv)  # the planners that take `then`
MAX_EXTRAS, MAX_EPILOGUE_NODES = 6, 200  # a thread finishes up to 128 results, unrolled
MAX_REDUCTIONS, MAX_ARRAYS = 8, 64  # of one group
MAX_DEPTH, MAX_REPEATS = 4096, 4  # of an inner reduction: its length, and how often each result is made


class Domain(NamedTuple):
    """What a reduction walks, without the axes of one element."""

    shape: Shape
    axes: Shape

    @classmethod
    def of(cls, stage: Reduce) -> "Domain":
        reduced = squeezed(tuple(axis in stage.axes for axis in range(len(stage.shape))), stage.shape)
        return cls(extents(stage.shape), tuple(at for at, it in enumerate(reduced) if it))

    @property
    def kept(self) -> Shape:
        return tuple(extent for axis, extent in enumerate(self.shape) if axis not in self.axes)

    def spans(self, stage: Map | Reduce) -> bool:
        return extents(stage.shape) == self.shape

    def holds(self, stage: Map) -> bool:
        """Whether it has a result for each element, or one for each row."""
        return extents(stage.shape) in (self.shape, self.kept)

    def strides(self, leaf: Leaf, shape: Shape) -> Shape:
        """Of a leaf that a member of `shape` reads or writes."""
        own = steps(leaf, shape)
        if len(own) == len(self.shape):
            return own
        kept = iter(own)
        return tuple(0 if axis in self.axes else next(kept) for axis in range(len(self.shape)))

    def over(self, leaf: Leaf, shape: Shape) -> Leaf:
        return relaid(leaf, self.shape, self.strides(leaf, shape))


class Inner(NamedTuple):
    """A reduction that is done where another reads it. Its leaves have that one's axes, and one more."""

    stage: Reduce
    leaves: tuple[Leaf, ...]


@dataclass(eq=False)
class Group:
    position: int  # it runs in place of this stage
    maps: list[Map] = field(default_factory=list)
    reduces: list[Reduce] = field(default_factory=list)  # last first, all of one domain
    call: Call | None = None
    reason: str = ""  # why its results are stored for later groups

    @property
    def members(self) -> list[Stage]:
        return [*self.maps, *self.reduces, *filter(None, [self.call])]

    @property
    def array_count(self) -> int:
        return len({view for it in self.members for view in (*arrays_read(it), *arrays_made(it))})


class Partition:
    def __init__(self, stages: Sequence[Stage], results: Sequence[Map]) -> None:
        self.groups: list[Group] = []
        # By the outer reduction, and the leaf that it reads.
        self.inners: dict[Reduce, dict[Leaf, Inner]] = {}
        self.readers: dict[int, list[Stage]] = {}  # by slot
        self._homes: dict[Stage, list[Group]] = {}  # an inner reduction may have several
        self._makers = {view.slot: stage for stage in stages for view in arrays_made(stage)}
        for position, stage in reversed(list(enumerate(stages))):
            readers = [it for view in arrays_made(stage) for it in self.readers.get(view.slot, ())]
            if isinstance(stage, Map) and stage in results:
                self._place_result(stage, position)
            elif not readers:
                continue
            elif isinstance(stage, Map):
                self._homes[stage] = [self._start(Group(position, [stage], reason=stage.reason))]
            elif isinstance(stage, Call):
                self._place_call(stage, position, readers)
            elif not self._nest(stage, readers):
                self._place_reduce(stage, position, readers)
            for slot in {view.slot for view in arrays_read(stage)}:
                self.readers.setdefault(slot, []).append(stage)
        self.groups.sort(key=lambda group: group.position)

    def reads(self, stage: Stage) -> list[View]:
        """From memory or from its group, its inner reductions' reads included."""
        inners = self.inners.get(stage, {}) if isinstance(stage, Reduce) else {}
        nested = (view for inner in inners.values() for view in arrays_read(inner.stage))
        return [*(view for view in arrays_read(stage) if view not in inners), *nested]

    def _start(self, group: Group) -> Group:
        self.groups.append(group)
        return group

    def _place_result(self, stage: Map, position: int) -> None:
        shape = extents(stage.shape)
        room = MAX_ARRAYS - 1 - len(arrays_read(stage))
        alike = (it for it in self.groups if extents(it.maps[0].shape) == shape)
        group = next((it for it in alike if it.array_count <= room), None) or self._start(Group(position))
        group.maps.insert(0, stage)
        self._homes[stage] = [group]

    # ---- Epilogues ----

    def _place_call(self, stage: Call, position: int, readers: list[Stage]) -> None:
        reason, reader = self._no_epilogue(stage, readers), readers[0]
        if reason or not isinstance(reader, Map):
            self._homes[stage] = [self._start(Group(position, call=stage, reason=reason))]
            return
        (group,) = self._homes[reader]
        if len(group.maps) > 1:
            group.maps.remove(reader)
            group = self._start(Group(group.position, [reader]))
        group.call, self._homes[stage], self._homes[reader] = stage, [group], [group]

    def _no_epilogue(self, stage: Call, readers: list[Stage]) -> str:
        """Why the work after a call cannot be part of it, if it cannot."""
        if stage.planner not in PRODUCTS:
            return "this kernel takes no epilogue"
        (product,), reader = stage.results, readers[0]
        if len(readers) > 1:
            return "several later steps use the product"
        if not isinstance(reader, Map) or self._homes[reader][0].reduces or self._homes[reader][0].call:
            return "only elementwise work can be a product's epilogue, and of one product"
        own = steps(product, product.shape)
        uses = [
            view
            for view in (*arrays_read(reader), reader.result)
            if view.slot in (product.slot, reader.result.slot)
        ]
        if extents(reader.shape) != extents(product.shape) or any(
            view.offset or steps(view, reader.shape) != own for view in uses
        ):
            return "the work after the product has another shape or layout"
        if len(arrays_read(reader)) > 1 + MAX_EXTRAS or len(reader.formula.graph.nodes) > MAX_EPILOGUE_NODES:
            return f"an epilogue has at most {MAX_EXTRAS} other arrays and {MAX_EPILOGUE_NODES} operations"
        return ""

    # ---- Reductions of one domain ----

    def _place_reduce(self, stage: Reduce, position: int, readers: list[Stage]) -> None:
        users = sorted({home for it in readers for home in self._homes[it]}, key=lambda it: it.position)
        group = users[0]
        for other in users[1:]:
            if self._takes(group, stage, readers) and self._takes(other, stage, readers):
                self._merge(group, other)
        users = [it for it in users[1:] if it in self.groups]
        if not self._takes(group, stage, readers) or any(it.position == group.position for it in users):
            is_inner = _broadcasts_every_array(stage) and all(isinstance(it, Reduce) for it in readers)
            reason = "what uses the reduction has other axes or rows"
            if is_inner:
                reason = f"an inner reduction has at most {MAX_DEPTH} elements and {MAX_REPEATS} repeats"
            group = self._start(Group(position, reason=reason))
        elif users:
            group.reason = group.reason or "a later step uses the reduction too"
        group.reduces.append(stage)
        self._homes[stage] = [group]

    def _takes(self, group: Group, stage: Reduce, readers: list[Stage]) -> bool:
        domain = Domain.of(stage)
        if group.call or len(group.reduces) >= MAX_REDUCTIONS:
            return False
        if group.array_count + len(arrays_read(stage)) > MAX_ARRAYS or not all(map(domain.holds, group.maps)):
            return False
        if group.reduces and Domain.of(group.reduces[0]) != domain:
            return False
        own = domain.strides(stage.result, stage.shape)
        for reader in (it for it in readers if group in self._homes[it]):
            if isinstance(reader, Call) or reader not in group.members:
                return False
            uses = (view for view in arrays_read(reader) if view.slot == stage.result.slot)
            if any(view.offset or domain.strides(view, reader.shape) != own for view in uses):
                return False
        return True

    def _merge(self, group: Group, later: Group) -> None:
        """Unless `later` needs what runs from `group` on, or they are too many."""
        makers = (self._makers.get(view.slot) for it in later.members for view in self.reads(it))
        homes = {home for maker in filter(None, makers) for home in self._homes.get(maker, ())}
        if any(home is not later and home.position >= group.position for home in homes):
            return
        if group.array_count + later.array_count > MAX_ARRAYS or (group.reduces and later.reduces):
            return
        group.maps += later.maps
        group.reduces += later.reduces
        self.groups.remove(later)
        inner = (it.stage for outer in later.reduces for it in self.inners.get(outer, {}).values())
        for stage in (*later.members, *inner):
            self._homes[stage] = [group if home is later else home for home in self._homes[stage]]

    # ---- One reduction inside another ----

    def _nest(self, stage: Reduce, readers: list[Stage]) -> bool:
        """For a reduction of pairs, whose result would be as large as the product of its inputs."""
        if stage.count > MAX_DEPTH or not _broadcasts_every_array(stage):
            return False
        found = []
        for reader in readers:
            if not isinstance(reader, Reduce) or reader not in self._homes[reader][0].reduces:
                return False
            depths = {inner.stage.count for inner in self.inners.get(reader, {}).values()} | {stage.count}
            if len(depths) > 1 or math.prod(reader.shape) > MAX_REPEATS * stage.result.spec.size:
                return False
            for use in (view for view in arrays_read(reader) if view.slot == stage.result.slot):
                leaves = tuple(_inner_leaves(stage, use, reader.shape))
                if (
                    len(leaves) < len(stage.formula.leaves)
                    or len(self.reads(reader)) + len(leaves) > MAX_ARRAYS // 2
                ):
                    return False
                found.append((reader, use, Inner(stage, leaves)))
        for reader, use, inner in found:
            self.inners.setdefault(reader, {})[use] = inner
        self._homes[stage] = list({self._homes[reader][0] for reader in readers})
        return True


def _broadcasts_every_array(stage: Reduce) -> bool:
    return all(view.spec.size < math.prod(stage.shape) for view in arrays_read(stage))


def _inner_leaves(stage: Reduce, use: View, shape: Shape) -> Iterator[Leaf]:
    """Those that strides can show to a reader of `shape`."""
    strides = [strides_over(leaf, stage.shape) for leaf in stage.formula.leaves]
    along, *others = merge(axes_of(stage.shape, strides, sorted(stage.axes, reverse=True)), len(strides))
    use = use.restride(shape, strides_over(use, shape))
    for leaf, own, step in zip(stage.formula.leaves, strides, along.strides, strict=True):
        seen = None if others else seen_through(use, stage.result, own)
        if seen:
            yield relaid(leaf, (*extents(shape), along.extent), (*squeezed(seen[0], shape), step), seen[1])
