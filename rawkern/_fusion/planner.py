"""Planning a fused function: each group of its stages fills one of the kernels, or else several."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rawkern._core.dtypes import INT64
from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._fusion.epilogues import over_product
from rawkern._fusion.groups import Domain, Group, Inner, Partition
from rawkern._fusion.lowering import Lowering
from rawkern._fusion.order import in_early_order
from rawkern._fusion.stages import Call, Formula, Leaf, Map, Reduce, arrays_read, extents, is_copy, steps
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.reduce.launch import STATE_BYTES, launch_reduce
from rawkern._plan.reduce.pairs import Nested, is_of_pairs, launch_pairs
from rawkern._plan.reduce.reducers import Together
from rawkern._plan.reduce.row_program import Rows
from rawkern._scalar.graph import Graph
from rawkern._scalar.term import Builder, Term, build_graph, replay, scalar_graph

Item = TypeVar("Item")


class Step(NamedTuple):
    """The launches before the `stop`th that are not an earlier step's, and why they end where they do."""

    stop: int
    line: str
    reason: str


class _Kernel:
    """The graphs of one launch, which share its inputs and run-time scalars."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.leaves = list(dict.fromkeys(leaves))
        self.dtypes = [leaf.dtype if isinstance(leaf, View) else INT64 for leaf in self.leaves]
        self.words: dict[int, int] = {}

    def apply(self, builder: Builder, formula: Formula, values: Sequence[Term]) -> list[Term]:
        words = [self.words.setdefault(word, len(self.words)) for word in formula.words]
        return replay(builder, formula.graph, values, words)


def _together(stages: Sequence[Reduce]) -> Together:
    return Together([stage.reducer for stage in stages])


def _finished(stages: Sequence[Reduce], states: Sequence[Term]) -> dict[int, Term]:
    """The results of reductions, by slot."""
    results = _together(stages).finish(states)
    return {it.result.slot: term.to(it.result.dtype) for it, term in zip(stages, results, strict=True)}


class FusedPlanner:
    """Adds the launches of a lowered function to a plan.

    `outs` has an operand of `plan` for each result, or None. The operands before those are the inputs.
    """

    def __init__(self, plan: PlanBuilder, lowering: Lowering, outs: list[View | None]) -> None:
        results = lowering.results
        self._plan, self._stored = plan, results
        self._taken: set[int] = set()  # the slots of `plan` that already hold a result
        self._arrays = {it.slot: real for it, real in zip(lowering.inputs, plan.operands, strict=False)}
        self._outs: dict[Map, View | None] = {}
        wholes = []
        for (spec, maps), out in zip(results, outs, strict=True):
            whole = out or (plan.allocate(spec.shape, spec.dtype, spec.strides) if len(maps) > 1 else None)
            self._outs |= zip(maps, whole.parts() if whole and len(maps) > 1 else [whole], strict=True)
            wholes.append(whole)
        self._partition = Partition(lowering.stages, list(self._outs))
        self._groups = in_early_order(self._partition)
        self.steps: list[Step] = []
        for group in self._groups:
            with plan.part(group.options, group.call.first_word if group.call and not group.maps else 0):
                if group.call:
                    self._plan_call(group.call, group)
                elif group.reduces:
                    self._plan_reductions(group, Domain.of(group.reduces[0]))
                else:
                    self._plan_maps(group.maps)
            self._note(group.members[-1].line, group.reason)
        found = (
            whole or self._arrays[it.maps[0].result.slot] for whole, it in zip(wholes, results, strict=True)
        )
        self.allocated = [view for view, out in zip(found, outs, strict=True) if out is None]

    def is_safe_in_place(self, source: View, position: int) -> bool:
        """Whether an operand may be the very array that a result is stored in."""
        out, launches = self._outs[self._stored[position].maps[0]], self._plan.finish(()).launches
        assert out is not None
        if len(self._stored[position].maps) > 1 or any(
            launch.writes_to(out.slot) for launch in launches[:-1]
        ):
            return False
        last = self._groups[-1]
        if last.call and len(last.maps) + last.keeps_product > 1:  # it may load again for its second result
            return False
        for reader in self._partition.readers.get(source.slot, ()):
            if isinstance(reader, Call) or reader.shape != out.shape:
                return False
            if reader not in last.members:
                continue
            for view in (view for view in arrays_read(reader) if view.slot == source.slot):
                alike = steps(view, out.shape) == steps(out, out.shape)
                if view.offset or not alike or view.dtype.itemsize != out.dtype.itemsize:
                    return False
        return not self._partition.inners

    def _note(self, line: str, reason: str) -> None:
        self.steps.append(Step(self._plan.launch_count, line, reason))

    def _real(self, leaf: Item) -> Item:
        if not isinstance(leaf, View):
            return leaf
        array = self._arrays[leaf.slot]
        array = array if array.dtype == leaf.dtype else array.parts()[0]
        return array.restride(leaf.shape, leaf.strides, skip=leaf.offset // leaf.dtype.itemsize)  # type: ignore[return-value]

    def _target(self, stage: Map | Reduce) -> View:
        result = stage.result
        out = self._outs.get(stage) if isinstance(stage, Map) else None
        if isinstance(stage, Map) and stage.within:
            whole, part = stage.within
            if whole.slot not in self._arrays:
                self._arrays[whole.slot] = self._plan.allocate(whole.shape, whole.dtype, whole.strides)
            out = self._arrays[whole.slot].parts()[part]
        self._arrays[result.slot] = out or self._plan.allocate(result.shape, result.dtype, result.strides)
        if stage in self._outs:
            self._taken.add(self._arrays[result.slot].slot)
        return self._arrays[result.slot]

    # ---- Maps ----

    def _plan_maps(self, maps: Sequence[Map]) -> None:
        pairs = (it.maps for it in self._stored if len(it.maps) > 1 and {*it.maps} <= {*maps})
        handed = {stage for pair in pairs if self._hand_over_parts(pair) for stage in pair}
        maps = [stage for stage in maps if stage not in handed and not self._hand_over(stage)]
        for shape in dict.fromkeys(extents(stage.shape) for stage in maps):
            self._launch_maps([it for it in maps if extents(it.shape) == shape], Domain(shape, ()))

    def _launch_maps(self, maps: Sequence[Map], domain: Domain) -> None:
        kernel = _Kernel(self._leaves(domain, maps))
        graph = build_graph(
            kernel.dtypes, lambda builder, values: self._apply(kernel, builder, domain, maps, values, {})
        )
        targets = [domain.over(self._target(stage), stage.shape) for stage in maps]
        plan_map(self._plan, graph, kernel.leaves, targets, list(kernel.words))  # type: ignore[arg-type]

    def _hand_over(self, stage: Map) -> bool:
        """A result that only copies an array of the plan's own is that array."""
        if stage not in self._outs or not is_copy(stage):
            return False
        return self._take(stage, self._real(arrays_read(stage)[0]))

    def _hand_over_parts(self, parts: Sequence[Map]) -> bool:
        """A complex result that only copies a kernel's whole result is stored by that kernel."""
        if not all(map(is_copy, parts)):
            return False
        sources = [self._real(arrays_read(it)[0]) for it in parts]
        slot, out = sources[0].slot, self._outs[parts[0]]
        assert out is not None
        if slot < len(self._plan.operands) or slot in self._taken or out.offset:
            return False
        made, wanted = self._plan.spec_of(slot), self._plan.spec_of(out.slot)
        if (made.dtype, made.size, made.high, made.align) != (
            wanted.dtype,
            wanted.size,
            wanted.high,
            wanted.align,
        ):
            return False
        for at, (source, stage) in enumerate(zip(sources, parts, strict=True)):
            in_place = (source.slot, source.offset) == (slot, at * source.dtype.itemsize)
            if not in_place or steps(source, stage.shape) != steps(stage.result, stage.shape):
                return False
        self._plan.redirect(slot, out)
        self._arrays |= {
            own: View(out.slot, it.spec, it.offset) for own, it in self._arrays.items() if it.slot == slot
        }
        self._taken.add(out.slot)
        return True

    def _take(self, stage: Map, source: View) -> bool:
        """Make `source` the array of a stage, if it is a whole allocation that is laid out alike."""
        result, out, whole = stage.result, self._outs.get(stage), self._plan.spec_of(source.slot)
        if (
            source.slot < len(self._plan.operands)
            or source.slot in self._taken
            or source.offset
            or (out and out.offset)
        ):
            return False
        # A planner may have allocated the same bytes under another dtype, as a sort does.
        if (source.dtype, whole.size, whole.align) != (result.dtype, result.spec.size, result.spec.align):
            return False
        if steps(source, result.shape) != steps(result, result.shape) or result.spec.high != whole.high:
            return False
        if out and out.slot >= len(self._plan.operands):  # a part of complex numbers
            return False
        if out:
            self._plan.redirect(source.slot, out)
            moved = {slot: it for slot, it in self._arrays.items() if it.slot == source.slot}
            self._arrays |= {slot: View(out.slot, it.spec) for slot, it in moved.items()}
        self._arrays[result.slot] = out or source.restride(result.shape, result.strides)
        if stage in self._outs:
            self._taken.add(source.slot)
        return True

    def _leaves(
        self, domain: Domain, stages: Sequence[Map | Reduce], known: Container[int] = ()
    ) -> list[Leaf]:
        """What the stages read from memory. `known` has the slots that they get in registers."""
        return [
            domain.over(self._real(leaf), stage.shape)
            for stage in stages
            for leaf in stage.formula.leaves
            if not (isinstance(leaf, View) and leaf.slot in known)
        ]

    def _apply(
        self,
        kernel: _Kernel,
        builder: Builder,
        domain: Domain,
        stages: Sequence[Map | Reduce],
        values: Sequence[Term],
        known: Mapping[int, Term],
        inner: Mapping[tuple[Reduce, Leaf], Term] | None = None,
    ) -> list[Term]:
        """Each map's result and each reduction's state. `values` are those of the kernel's leaves."""
        loaded, terms = dict(zip(kernel.leaves, values, strict=False)), list[Term]()
        for stage in stages:
            operands = [
                (inner or {}).get((stage, leaf))  # type: ignore[arg-type]
                or known.get(leaf.slot if isinstance(leaf, View) else -1)
                or loaded[domain.over(self._real(leaf), stage.shape)]
                for leaf in stage.formula.leaves
            ]
            found = kernel.apply(builder, stage.formula, operands)
            terms += stage.reducer.lift(found) if isinstance(stage, Reduce) else found
        return terms

    # ---- Calls ----

    def _plan_call(self, call: Call, group: Group) -> None:
        assert call.op.planner
        epilogue = self._epilogue(call, group) if group.maps else None
        operands, keywords = map(self._real, call.operands), {"then": epilogue} if epilogue else {}
        planned = call.op.planner(self._plan, *operands, *call.settings, **keywords)
        assert planned
        arrays = list(planned) if isinstance(planned, tuple) else [planned]
        if epilogue and epilogue.second:
            arrays.append(epilogue.second)
        for result in call.results if group.keeps_product else ():
            self._arrays[result.slot] = arrays.pop(0)
        for stage, whole in zip(group.maps, arrays, strict=True):
            array = whole.restride(stage.shape, stage.result.strides)
            if not self._take(stage, array):  # an out that is not aligned
                copy = scalar_graph(list, [array.dtype])
                plan_map(self._plan, copy, [array], [self._target(stage)])

    def _epilogue(self, call: Call, group: Group) -> Epilogue:
        (product,) = call.results
        own = {product.slot, *(stage.result.slot for stage in group.maps)}
        extras = {
            (stage, leaf): self._real(over_product(leaf, stage, product))
            for stage in group.maps
            for leaf in arrays_read(stage)
            if leaf.slot not in own
        }
        kernel = _Kernel(list(extras.values()))

        def finish(builder: Builder, values: list[Term]) -> Iterator[Term]:
            known, loaded = {product.slot: values[0]}, dict(zip(kernel.leaves, values[1:], strict=True))
            yield from values[:1] * group.keeps_product
            for stage in group.maps:
                operands = [known.get(it.slot) or loaded[extras[stage, it]] for it in arrays_read(stage)]
                (result,) = kernel.apply(builder, stage.formula, operands)
                if stage is not group.maps[-1]:
                    known[stage.result.slot] = result.astype(stage.result.dtype)
                yield result

        graph = build_graph([product.dtype, *kernel.dtypes], lambda *given: list(finish(*given)))
        first, *others = [product.dtype] * group.keeps_product + [it.result.dtype for it in group.maps]
        second = self._plan.allocate(product.shape, others[0], product.strides) if others else None
        return Epilogue(graph, first, tuple(dict.fromkeys(extras.values())), tuple(kernel.words), second)

    # ---- Reductions ----

    def _plan_reductions(self, group: Group, domain: Domain) -> None:
        passes, own = self._passes(group), {it.result.slot for it in group.reduces}
        members = set(group.members)
        wanted = [
            it for it in group.reduces if not members.issuperset(self._partition.readers[it.result.slot])
        ]
        unrelated = [it for it in group.maps if not any(view.slot in own for view in arrays_read(it))]
        handed_over = [it for it in unrelated if self._hand_over(it)]
        apart = [it for it in unrelated if not domain.spans(it) and it not in handed_over]
        maps = [stage for stage in group.maps if stage not in (*apart, *handed_over)]
        stored: list[Map | Reduce] = [*maps, *wanted]
        if len(passes) == 1 and self._can_finish(domain, passes[0], stored):
            self._launch_reduce(domain, passes[0], stored)
        elif reason := self._launch_rows(domain, passes, stored):
            for stages in passes:
                self._launch_reduce(domain, stages, list(stages))
                self._note(stages[0].line, reason)
            apart += maps
        self._plan_maps(apart)

    def _passes(self, group: Group) -> list[list[Reduce]]:
        """The reductions that can share a launch or a pass over a row, in order."""
        passes: list[list[Reduce]] = []
        places: dict[int, int] = {}
        for stage in reversed(group.reduces):
            first = 1 + max((places.get(view.slot, -1) for view in arrays_read(stage)), default=-1)
            fitting = (at for at in range(first, len(passes)) if self._can_share([*passes[at], stage]))
            at = places[stage.result.slot] = next(fitting, len(passes))
            if at == len(passes):
                passes.append([])
            passes[at].append(stage)
        return passes

    def _inners(self, stages: Sequence[Reduce]) -> Iterator[tuple[Reduce, Leaf, Inner]]:
        for stage in stages:
            yield from ((stage, *item) for item in self._partition.inners.get(stage, {}).items())

    def _can_share(self, stages: Sequence[Reduce]) -> bool:
        depths = {inner.stage.count for *_, inner in self._inners(stages)}
        return len(depths) <= 1 and sum(dtype.itemsize for dtype in _together(stages).dtypes) <= STATE_BYTES

    def _can_finish(self, domain: Domain, stages: Sequence[Reduce], stored: Sequence[Map | Reduce]) -> bool:
        """Whether the reduction kernels can store these: they load nothing more, and write dense arrays."""
        slots, layout = {it.result.slot for it in stages}, _layout(stages[0])
        for stage in stored:
            if isinstance(stage, Map) and (
                domain.spans(stage) or any(v.slot not in slots for v in arrays_read(stage))
            ):
                return False
            if _layout(stage) != layout:
                return False
        return True

    def _results(
        self,
        kernel: _Kernel,
        builder: Builder,
        domain: Domain,
        stored: Sequence[Map | Reduce],
        values: Sequence[Term],
        known: Mapping[int, Term],
    ) -> list[Term]:
        return [
            known[it.result.slot]
            if isinstance(it, Reduce)
            else self._apply(kernel, builder, domain, [it], values, known)[0]
            for it in stored
        ]

    def _launch_reduce(self, domain: Domain, stages: Sequence[Reduce], stored: list[Map | Reduce]) -> None:
        alike = [stage for stage in stages if _layout(stage) == _layout(stored[0])]
        if stored == list(stages) and alike != stored:  # one launch lays all its results out alike
            for part in (alike, [stage for stage in stages if stage not in alike]):
                self._launch_reduce(domain, part, list(part))
            return
        uses = list(self._inners(stages))
        inners = list(dict.fromkeys(inner for *_, inner in uses))
        outer = self._leaves(domain, stages, {inner.stage.result.slot for inner in inners})
        kernel = _Kernel([*outer, *(self._real(leaf) for inner in inners for leaf in inner.leaves)])
        reducer, nested = _together(stages), _together([inner.stage for inner in inners])

        def lift_inner(builder: Builder, values: list[Term]) -> Iterator[Term]:
            loaded = dict(zip(kernel.leaves, values, strict=True))
            for stage, leaves in inners:
                operands = [loaded[self._real(leaf)] for leaf in leaves]
                yield from stage.reducer.lift(kernel.apply(builder, stage.formula, operands))

        def lift(builder: Builder, values: list[Term]) -> list[Term]:
            results = dict(zip(inners, nested.finish(values[len(kernel.leaves) :]), strict=True))
            inner = {(stage, leaf): results[it].to(it.stage.result.dtype) for stage, leaf, it in uses}
            return self._apply(kernel, builder, domain, stages, values, {}, inner)

        lifted = build_graph([*kernel.dtypes, *nested.dtypes], lift)
        finish = build_graph(
            reducer.dtypes,
            lambda builder, states: self._results(
                kernel, builder, domain, stored, (), _finished(stages, states)
            ),
        )
        within = (
            Nested(nested, build_graph(kernel.dtypes, lambda *given: list(lift_inner(*given))))
            if inners
            else None
        )
        targets = [domain.over(self._target(it), it.result.shape) for it in stored]
        job = (self._plan, reducer, lifted, finish, kernel.leaves, *domain, targets, list(kernel.words))
        if within or is_of_pairs(kernel.leaves, *domain):
            launch_pairs(*job, within)  # type: ignore[arg-type]
        else:
            launch_reduce(*job)  # type: ignore[arg-type]

    def _launch_rows(self, domain: Domain, passes: list[list[Reduce]], stored: list[Map | Reduce]) -> str:
        """Launch reductions and maps as a row program. If that cannot be, launch nothing and say why."""
        stages = [stage for each in passes for stage in each]
        if any(self._inners(stages)):
            return "a reduction of pairs is a launch of its own"
        own = {stage.result.slot for stage in stages}
        held = self._leaves(domain, stages, own)
        kernel = _Kernel([*held, *self._leaves(domain, [it for it in stored if isinstance(it, Map)], own)])
        layouts = [domain.over(it.result, it.result.shape) for it in stored]
        rows = Rows(self._plan.device, kernel.leaves, len(set(held)), layouts, *domain)  # type: ignore[arg-type]
        if rows.obstacle:
            return rows.obstacle

        def after(done: list[Reduce], work: Callable[..., list[Term]], todo: Sequence[Map | Reduce]) -> Graph:
            return build_graph(
                [*kernel.dtypes, *_together(done).dtypes],
                lambda builder, values: work(
                    kernel, builder, domain, todo, values, _finished(done, values[len(kernel.leaves) :])
                ),
            )

        lifts = [
            after([it for each in passes[:at] for it in each], self._apply, todo)
            for at, todo in enumerate(passes)
        ]
        finish = after(stages, self._results, stored)
        targets = [domain.over(self._target(it), it.result.shape) for it in stored]
        rows.launch(self._plan, list(map(_together, passes)), lifts, finish, targets, list(kernel.words))  # type: ignore[arg-type]
        return ""


def _layout(stage: Map | Reduce) -> tuple[Shape, int]:
    return steps(stage.result, stage.result.shape), stage.result.spec.align
