"""The pass that moves elementwise work into Fourier transforms, and joins a transform to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from rawkern._core.device import DeviceInfo
from rawkern._core.plan import View, real_views
from rawkern._core.spec import ArraySpec, Shape
from rawkern._fusion.formulas import Formulas
from rawkern._fusion.stages import (
    Call,
    Formula,
    Map,
    Result,
    Stage,
    arrays_made,
    arrays_read,
    is_copy,
    seen_through,
    steps,
)
from rawkern._graph.graph import ArrayGraph
from rawkern._ops.fft import FFT
from rawkern._ops.op import Op, dense_like
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import strides_over
from rawkern._plan.fft.launch import is_strided
from rawkern._plan.fft.plan import Transform, plan_transform, result_of
from rawkern._plan.fft.tiling import steps_for
from rawkern._plan.fft.work import KEEP, Work, loading
from rawkern._scalar.term import Builder, Term, replay, scalar_graph
from rawkern._scalar.tracer import Tracer

# Of the work on either side. A thread does it for some 16 elements, unrolled. A complex array counts twice.
MAX_LEAVES, MAX_RESULTS, MAX_NODES = 16, 6, 200


@dataclass(frozen=True)
class _Job:
    """A transform with the work around it. The leaves are the stages' arrays, and have its full shape."""

    transform: Transform
    shape: Shape  # of what `before` gives
    before: Work
    chirp: tuple[View, ...]
    results: tuple[ArraySpec, ...]
    then: tuple[Work, Transform] | None = None
    after: Work = KEEP
    split: tuple[int, ...] = ()  # the complex results that the stages know as two parts

    @property
    def operands(self) -> tuple[Any, ...]:
        between = self.then[0].leaves if self.then else ()
        return (*self.before.leaves, *between, *self.after.leaves, *self.chirp)


def _plan_job(plan: PlanBuilder, *rest: Any) -> tuple[View, ...]:
    *operands, job = rest
    real = dict(zip(job.operands, operands, strict=True)).__getitem__
    results = tuple(plan.allocate(it.shape, it.dtype, it.strides) for it in job.results)
    before, after, then = job.before.viewed(real), job.after.viewed(real), job.then
    chirp, then = list(map(real, job.chirp)), then and (then[0].viewed(real), then[1])
    plan_transform(plan, job.transform, job.shape, before, after, real_views(*results), chirp, then)
    return tuple(view for at, it in enumerate(results) for view in (it.parts() if at in job.split else (it,)))


_JOB = Op("fft", _plan_job)


def shared_operands(graph: ArrayGraph, live: Sequence[int]) -> set[int]:
    """The computed values to store, since several transforms would each load twice the bytes for them."""
    nodes, fed, widest = graph.nodes, dict[int, set[int]](), dict[int, int]()
    ops = {index: call.op for index in live if (call := nodes[index].call)}
    elementwise = [index for index, op in ops.items() if op.formula]
    # The transforms that each value feeds, and the most that any one of its users feeds.
    for index, op in reversed(ops.items()):
        own = {index} if op is FFT else fed.get(index, set()) if op.formula else set()
        for operand in nodes[index].operands if own else ():
            fed.setdefault(operand, set()).update(own)
            widest[operand] = max(widest.get(operand, 0), len(own))

    def nbytes(index: int) -> int:
        spec = nodes[index].kind
        return spec.size * spec.dtype.itemsize if isinstance(spec, ArraySpec) else 0

    stored, sources = set[int](), dict[int, set[int]]()
    for index in filter(fed.__contains__, elementwise):
        read = set[int]().union(*(sources.get(it, {it}) for it in nodes[index].operands))
        if len(fed[index]) > widest[index] and sum(map(nbytes, read)) >= 2 * nbytes(index):
            stored.add(index)
        else:
            sources[index] = read
    return stored


def lower_transform(formulas: Formulas, operands: Sequence[Tracer], transform: Transform) -> Tracer:
    """Add the stage of a transform on its own, which reads the parts of its operands from memory."""
    source, *tables = (
        [
            formulas.in_memory(Tracer(formulas, it, x.shape), "a transform reads it from memory")
            for it in x.terms
        ]
        for x in operands
    )
    result = formulas.slot(result_of(source[0].spec, transform))
    job = _Job(transform, source[0].shape, loading(*source), tuple(*tables), (result.spec,))
    formulas.stages.append(Call(formulas.line, formulas.options, _JOB, job.operands, (job,), 0, (result,)))
    return formulas.tracer(result)


def fuse_transforms(formulas: Formulas, results: Sequence[Result], device: DeviceInfo) -> None:
    """Rewrite a function's stages."""
    calls = list(filter(_is_transform, formulas.stages))
    if not calls:
        return
    fuser = _Fuser(formulas, results)
    for call in calls:
        fuser.take_prologue(call)
        fuser.join_earlier(call, device)
    for call in reversed(calls):
        fuser.take_epilogue(call)
    formulas.stages[:] = sorted(fuser.places, key=fuser.places.__getitem__)


def _is_transform(stage: Stage | None) -> TypeGuard[Call]:
    return isinstance(stage, Call) and stage.op is _JOB


def _job_of(call: Call) -> _Job:
    (job,) = call.settings
    assert isinstance(job, _Job)
    return job


def _computing(formula: Formula, leaves: Sequence[View]) -> Work:
    return Work(
        lambda builder, values, own: replay(builder, formula.graph, values, formula.words), (*leaves,)
    )


def _side_by_side(works: Sequence[Work]) -> Work:
    def function(builder: Builder, values: list[Term], own: list[Term]) -> list[Term]:
        rest = iter(values)
        return [it for work in works for it in work.function(builder, [next(rest) for _ in work.leaves], own)]

    return Work(function, tuple(leaf for work in works for leaf in work.leaves))


def _fed_by(work: Work, result: View) -> Work | None:
    """`work`, with a transform's `result` taken from registers. That needs each element in its own place."""
    parts = {(it.offset, steps(it, result.shape)): at for at, it in enumerate(real_views(result))}
    leaves: list[Any] = list(work.leaves)
    sources = {
        at: parts.get((leaf.offset, steps(leaf, result.shape)), -1)
        for at, leaf in enumerate(leaves)
        if leaf.slot == result.slot
    }
    if -1 in sources.values():
        return None

    def function(builder: Builder, values: list[Term], own: list[Term]) -> Sequence[Term]:
        rest = iter(values)
        given = [own[sources[at]] if at in sources else next(rest) for at in range(len(leaves))]
        return work.function(builder, given, [])

    return Work(function, tuple(it for at, it in enumerate(leaves) if at not in sources))


def _fit(maps: Sequence[Map], call: Call) -> bool:
    leaves = {leaf for it in maps for leaf in it.formula.leaves}
    return (
        len(leaves) <= MAX_LEAVES
        and all(isinstance(it, View) for it in leaves)
        and all(len(it.formula.graph.nodes) <= MAX_NODES for it in maps)
        and all(it.options.backend == call.options.backend for it in maps)
    )


class _Fuser:
    def __init__(self, formulas: Formulas, results: Sequence[Result]) -> None:
        self._formulas = formulas
        self._results = {stage: result for result in results for stage in result.maps}
        self.places: dict[Stage, float] = {stage: at for at, stage in enumerate(formulas.stages)}
        self._makers: dict[int, Stage] = {}  # by slot, like the readers
        self._readers: dict[int, set[Stage]] = {}
        for stage in formulas.stages:
            self._note(stage)

    def _note(self, stage: Stage) -> None:
        self._makers |= {view.slot: stage for view in arrays_made(stage)}
        for view in arrays_read(stage):
            self._readers.setdefault(view.slot, set()).add(stage)

    def _forget(self, stage: Stage) -> None:
        for view in arrays_read(stage):
            self._readers[view.slot].discard(stage)

    def _change(self, call: Call, job: _Job, absorbed: Sequence[Stage]) -> None:
        for stage in (call, *absorbed):
            self._forget(stage)
        for stage in absorbed:
            del self.places[stage]
        call.operands, call.settings = job.operands, (job,)
        self._note(call)

    def take_prologue(self, call: Call) -> None:
        """Compute in the loads what only this transform reads."""
        job, works, taken = _job_of(call), [], []
        for view in call.operands[: len(job.before.leaves)]:
            maker = self._makers.get(view.slot)
            if not isinstance(maker, Map) or self._readers[view.slot] != {call}:
                works.append(loading(view))
                continue
            leaves = arrays_read(maker)
            seen = [seen_through(view, maker.result, strides_over(it, maker.shape)) for it in leaves]
            if not all(seen):
                return
            moved = [
                it.restride(view.shape, to[0], skip=to[1]) for it, to in zip(leaves, seen, strict=True) if to
            ]
            rounding = Work(lambda builder, values, own, to=view.dtype: [own[0].astype(to)])  # type: ignore[misc]
            works.append(_computing(maker.formula, moved).then(rounding))
            taken += [maker] * (maker not in taken)
        if _fit(taken, call) and not any(it.within for it in taken):
            self._change(call, replace(job, before=_side_by_side(works)), taken)

    def join_earlier(self, call: Call, device: DeviceInfo) -> None:
        """Keep the lines on chip from the transform that feeds this one."""
        job = _job_of(call)
        for earlier in filter(_is_transform, (self._makers.get(it.slot) for it in call.operands)):
            first, (result,) = _job_of(earlier), earlier.results
            kind, length, axis, _, _, dtype, _ = first.transform
            if first.then or first.chirp or self._readers[result.slot] != {call}:
                continue
            if job.transform._replace(inverse=False, scale=1, is_inner=False) != Transform(
                "c2c", length, axis, False, 1, dtype
            ):
                continue
            if kind != "c2c" or job.shape != result.shape or earlier.options.backend != call.options.backend:
                continue
            sides = (first.before.leaves, call.results)
            across = any(is_strided(it, result.shape, axis) for it in sides)
            between = _fed_by(job.before, result)
            if between and len(steps_for(length, dtype.itemsize, device.shared_bytes, across)) == 1:
                self._change(
                    call, replace(first, then=(between, job.transform), results=job.results), [earlier]
                )
                return

    def take_epilogue(self, call: Call) -> None:
        """Compute in the stores all that reads this transform, if that is elementwise work."""
        if call not in self.places:
            return
        (result,) = call.results
        readers = sorted(self._readers.get(result.slot, ()), key=self.places.__getitem__)
        maps = [it for it in readers if isinstance(it, Map) and it.shape == result.shape]
        if maps != readers or len(maps) > MAX_RESULTS or all(map(is_copy, maps)) or not _fit(maps, call):
            return
        # It runs where its first reader would, so all else that they read must be ready by then.
        # The results' maps stay the last stages.
        place = min(self.places[it] for it in (maps[0], *self._results))
        makers = (self._makers.get(view.slot) for it in maps for view in arrays_read(it))
        if any(self.places[it] >= place for it in makers if it):
            return
        wholes = dict.fromkeys(map(self._sharing_array, maps))
        if sum(map(len, wholes)) > len(maps):
            return
        works = [
            _computing(
                it.formula,
                [view.restride(it.shape, strides_over(view, it.shape)) for view in arrays_read(it)],
            )
            for whole in wholes
            for it in whole
        ]
        after = _fed_by(_side_by_side(works), result)
        if not after:
            return
        arrays = list(map(self._array_for, wholes))
        split = tuple(at for at, whole in enumerate(wholes) if whole[0].within)
        call.results = tuple(
            view
            for whole, array in zip(wholes, arrays, strict=True)
            for view in ([it.result for it in whole] if whole[0].within else [array])
        )
        self.places[call] = place - 0.5
        job = replace(_job_of(call), after=after, results=tuple(it.spec for it in arrays), split=split)
        self._change(call, job, [it for it in maps if it not in self._results])

    def _sharing_array(self, stage: Map) -> tuple[Map, ...]:
        """A map with any other that stores in its array, as the two parts of complex numbers do."""
        if stage.within:
            maps = (it for it in self.places if isinstance(it, Map))
            return tuple(it for it in maps if it.within and it.within[0] is stage.within[0])
        return tuple(self._results[stage].maps) if stage in self._results else (stage,)

    def _array_for(self, maps: Sequence[Map]) -> View:
        """Where a transform stores these maps. A result's maps become copies, which the planner elides."""
        if maps[0] not in self._results:
            return maps[0].within[0] if maps[0].within else maps[0].result
        spec = self._results[maps[0]].spec
        array = self._formulas.slot(dense_like([spec], spec.shape, spec.dtype, spec.device))
        for stage, part in zip(maps, real_views(array), strict=True):
            self._forget(stage)
            stage.formula = Formula(scalar_graph(list, [part.dtype]), (part,), ())
            self._note(stage)
        return array
