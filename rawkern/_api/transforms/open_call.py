"""A call whose Python runs on the real arguments. What it records is launched at its end, or in pieces."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.transforms.explain import Log
from rawkern._api.transforms.programs import Programs
from rawkern._api.transforms.results import Outs, Results
from rawkern._array import Array, make_array, may_overlap
from rawkern._core.spec import ArraySpec
from rawkern._graph.trace import GraphTrace, is_scalar, open_trace
from rawkern._runtime.buffers import Buffer
from rawkern._scalar.program import active_trace, run_traced, user_line

# Planning a piece costs as much as about a hundred plain operations.
FREE_PLANS, USES_PER_PLAN = 24, 8


@on_operands_gpu
def run_placed(
    trace: GraphTrace, function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    """Run a function's Python so that the arrays which it makes are on the GPU of its arguments."""
    return run_traced(trace, function, args, keywords)


class Reuse:
    """Whether a function's pieces come again, as they don't where shapes change from turn to turn."""

    def __init__(self) -> None:
        self._uses = self._plans = 0
        self.is_poor = False  # for good

    def note(self, was_planned: bool) -> None:
        self._uses, self._plans = self._uses + 1, self._plans + was_planned
        self.is_poor |= self._plans > FREE_PLANS + self._uses // USES_PER_PLAN


class OpenCall:
    """Runs one call. As a trace's `runner`, it launches the pieces."""

    def __init__(
        self, programs: Programs, trace: GraphTrace, reuse: Reuse | None = None, log: Log | None = None
    ) -> None:
        self.trace, self.log, self._programs, self._reuse = trace, log, programs, reuse
        self._seen: Sequence[Any] = ()
        self._made: dict[int, weakref.ref[Buffer]] = {}  # by id, what the pieces so far have allocated

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any], outs: Outs | None
    ) -> Any:
        trace, self._seen = self.trace, (*args, *keywords.values())
        token = open_trace.set(trace)
        try:
            results = Results(trace, run_placed(trace, function, args, keywords), outs)
        except BaseException:
            if trace.effects:  # the stores that came before the error
                self._launch((), (), ())
            raise
        finally:
            open_trace.reset(token)
            trace.runner = None
        if self.log:
            escaped = tuple(it._node for it in trace.live_tracers())
            self.log.add(trace, results.nodes, results.out_specs, escaped, self._seen)
            return self._launch((), (), ()) if escaped else None
        given = [outs.arrays[at] for at in results.out_order] if outs else []
        made = self._launch(results.nodes, results.out_specs, given)
        if results.structure is None and results.nodes:
            return made[0]
        return results.tree(made, self._own(results.others) if trace.flushes else results.others)

    def __call__(self, trace: GraphTrace, waits: bool) -> None:
        if self.log:
            if waits:
                self.log.waits[user_line()] = None
            escaped = tuple(it._node for it in trace.live_tracers())
            self.log.add(trace, (), (), escaped, self._seen, f"{user_line()}: what follows needs its results")
        planned = self._programs.planned
        run_traced(None, self._launch, ((), (), ()), {})
        if self._reuse and trace.record:
            self._reuse.note(self._programs.planned > planned)
        if waits:
            self.stop_if_poor()

    def stop_if_poor(self) -> None:
        """Between two pieces: run the rest of the call plainly, if planning its pieces does not pay."""
        if (
            self._reuse
            and self._reuse.is_poor
            and not (self.log or self.trace.strict or self.trace.differentiations)
        ):
            active_trace.set(None)

    def note_made(self, x: Array) -> None:
        """Say that the call has allocated an array, so that it may be a result as it is."""
        made, key = self._made, id(x._buffer)
        made[key] = weakref.ref(x._buffer, lambda _: made.pop(key, None))

    def _launch(
        self, results: tuple[int, ...], specs: tuple[ArraySpec | None, ...], outs: Sequence[Array]
    ) -> Sequence[Array]:
        """Run the record, which gives every live tracer its memory. Returns the results."""
        trace = self.trace
        escaped = trace.live_tracers()
        if not (results or escaped or trace.effects):
            return ()
        if self.log:
            self._save_targets(self.log)
        program = self._programs.find(trace, results, specs, tuple([it._node for it in escaped]), self._seen)
        made = program(trace.inputs, trace.numbers, list(outs))
        facts = [(is_scalar(it), trace.maker(it)) for it in escaped]
        for tracer, array, (was_scalar, maker) in zip(escaped, made[len(results) :], facts, strict=True):
            tracer.become(array)
            if was_scalar:
                trace.note_scalar(tracer)
            if maker is not None:
                self.note_made(tracer)
        return made

    def _save_targets(self, log: Log) -> None:
        graph = self.trace.graph((), (), ())
        for effect in map(graph.nodes.__getitem__, self.trace.effects):
            for written in (effect.operands[at] for at in (effect.call.op.writes if effect.call else ())):
                base, offset = graph.base(written)
                if graph.nodes[base].call is None:
                    whole = self.trace.inputs[graph.nodes[base].position]
                    log.save(make_array(graph.nodes[written].spec, whole._buffer, whole._address + offset))

    def _own(self, leaves: Sequence[Any]) -> list[Any]:
        """The leaves, with a copy of each array that is not the call's own, or that another one overlaps."""
        owned, kept = list(leaves), list[Array]()
        for at, leaf in enumerate(leaves):
            if type(leaf) is Array:
                is_own = id(leaf._buffer) in self._made and leaf._spec.writeable
                if is_own and not any(may_overlap(leaf, it) for it in kept):
                    kept.append(leaf)
                else:
                    owned[at] = leaf.copy("K")
        return owned
