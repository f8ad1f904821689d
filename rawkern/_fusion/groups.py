"""Which of a fused function's stages share a kernel.

Going backwards, a reduction or a product joins the stages that use it, if they read its results in place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rawkern._core.options import Options
from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._fusion.epilogues import fits_beside, no_epilogue
from rawkern._fusion.stages import (
    Call,
    Leaf,
    Map,
    Reduce,
    Stage,
    arrays_made,
    arrays_read,
    extents,
    is_copy,
    relaid,
    seen_through,
    squeezed,
    steps,
)
from rawkern._plan.elementwise.maps import strides_over
from rawkern._plan.layout import axes_of, merge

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
        """The strides over this domain of a leaf that a stage of `shape` reads or writes."""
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
    """Stages that share a kernel."""

    position: int  # it runs in place of this stage
    maps: list[Map] = field(default_factory=list)
    reduces: list[Reduce] = field(default_factory=list)  # last first, all of one domain
    call: Call | None = None  # with one, the maps are its epilogue
    keeps_product: bool = False  # the call's own result is stored, besides that of its epilogue
    reason: str = ""  # why its results are stored for later groups

    @property
    def members(self) -> list[Stage]:
        return [*self.maps, *self.reduces, *filter(None, [self.call])]

    @property
    def options(self) -> Options:
        return self.members[-1].options

    @property
    def array_count(self) -> int:
        return len({view for it in self.members for view in (*arrays_read(it), *arrays_made(it))})


class Partition:
    """Sorts a function's stages into groups.

    `groups` has every stage that the results need, in an order in which they can run.
    """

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
            elif isinstance(stage, Map) and stage.partner in self._homes:
                self._homes[stage] = list(self._homes[stage.partner])
                self._homes[stage][0].maps.insert(0, stage)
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
        """The arrays that a stage reads, with those of its inner reductions in place of their results."""
        inners = self.inners.get(stage, {}) if isinstance(stage, Reduce) else {}
        nested = (view for inner in inners.values() for view in arrays_read(inner.stage))
        return [*(view for view in arrays_read(stage) if view not in inners), *nested]

    def _start(self, group: Group) -> Group:
        self.groups.append(group)
        return group

    def _place_result(self, stage: Map, position: int) -> None:
        shape = extents(stage.shape)
        room = MAX_ARRAYS - 1 - len(arrays_read(stage))
        alike = (it for it in self.groups if extents(it.maps[0].shape) == shape and _share_backend(it, stage))
        group = next((it for it in alike if it.array_count <= room), None) or self._start(Group(position))
        group.maps.insert(0, stage)
        self._homes[stage] = [group]

    # ---- Epilogues ----

    def _place_call(self, call: Call, position: int, readers: list[Stage]) -> None:
        """Give a product the maps that read it as its epilogue, which can store two results."""
        group = Group(position, call=call)
        readers = sorted(readers, key=lambda it: self._homes[it][0].position)
        reasons = [self._no_epilogue(call, reader, call.results[0]) for reader in readers]
        maps = [it for it, reason in zip(readers, reasons, strict=True) if isinstance(it, Map) and not reason]
        if maps == readers and len(maps) <= 2:
            # It runs where its first reader would, so that what that one reads is ready.
            home = self._homes[maps[0]][0]
            group.position, group.maps, group.reason = home.position, maps[:1], home.reason
            later = self.readers.get(maps[0].result.slot, ())
            maps = maps[1:] or [
                it
                for it in later
                if isinstance(it, Map) and not is_copy(it) and not self._no_epilogue(call, it, maps[0].result)
            ]
            second = next((it for it in maps if self._is_ready(it, group)), None)
            group.maps += filter(None, [second])
        if not set(readers).issubset(group.maps):
            group = Group(position, call=call, keeps_product=True)
            wanted = (
                it for it, reason in zip(readers, reasons, strict=True) if isinstance(it, Map) and not reason
            )
            group.maps = [it for it in wanted if not is_copy(it) and self._is_ready(it, group)][:1]
            is_shared = len(readers) > 1 and call.op.takes_epilogue
            group.reason = "several later steps use the product" if is_shared else reasons[0]
        for stage in group.maps:
            (home,) = self._homes[stage]
            home.maps.remove(stage)
            if not home.maps:
                self.groups.remove(home)
        self._homes |= {stage: [group] for stage in self._start(group).members}

    def _no_epilogue(self, call: Call, reader: Stage, source: View) -> str:
        """Why a reader of `source`, a result of the call or of its epilogue, cannot be part of the call."""
        if not call.op.takes_epilogue:
            return "this kernel takes no epilogue"
        if not isinstance(reader, Map) or self._homes[reader][0].reduces or self._homes[reader][0].call:
            return "only elementwise work can be a product's epilogue, and of one product"
        return no_epilogue(call, reader, source) if _share_backend(call, reader) else "the back end changes"

    def _is_ready(self, stage: Map, group: Group) -> bool:
        """Whether all that a map reads is made by the time that a group runs, or by that group."""
        makers = (self._makers.get(view.slot) for view in arrays_read(stage))
        others = (maker for maker in makers if maker and maker not in group.members)
        has_room = all(fits_beside(first, stage) for first in group.maps)
        return has_room and all(
            it.position < group.position for maker in others for it in self._homes.get(maker, ())
        )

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
        if group.call or len(group.reduces) >= MAX_REDUCTIONS or not _share_backend(group, stage):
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
        """Move `later` into `group`, unless it needs what runs from `group` on, or they are too many."""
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
        """Try to do a reduction of pairs inside its readers, as its result would be far too large."""
        if stage.count > MAX_DEPTH or not _broadcasts_every_array(stage):
            return False
        found = []
        for reader in readers:
            if not isinstance(reader, Reduce) or reader not in self._homes[reader][0].reduces:
                return False
            if not _share_backend(reader, stage):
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


def _share_backend(first: Group | Stage, second: Stage) -> bool:
    return first.options.backend == second.options.backend


def _broadcasts_every_array(stage: Reduce) -> bool:
    return all(view.spec.size < math.prod(stage.shape) for view in arrays_read(stage))


def _inner_leaves(stage: Reduce, use: View, shape: Shape) -> Iterator[Leaf]:
    """The leaves of an inner reduction as a reader of `shape` sees them, where strides can show that."""
    strides = [strides_over(leaf, stage.shape) for leaf in stage.formula.leaves]
    along, *others = merge(axes_of(stage.shape, strides, sorted(stage.axes, reverse=True)), len(strides))
    use = use.restride(shape, strides_over(use, shape))
    for leaf, own, step in zip(stage.formula.leaves, strides, along.strides, strict=True):
        seen = None if others else seen_through(use, stage.result, own)
        if seen:
            yield relaid(leaf, (*extents(shape), along.extent), (*squeezed(seen[0], shape), step), seen[1])
