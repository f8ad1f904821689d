"""Compiled array graphs, and finding the one that a trace needs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rawkern._array import Array, make_array, may_overlap
from rawkern._core.memo import Memo
from rawkern._core.options import Options, current_options
from rawkern._core.options import options as scoped
from rawkern._core.spec import ArraySpec
from rawkern._dispatch import bind, call, device_of
from rawkern._fusion.passes import FusedPlan, plan_graph
from rawkern._graph.graph import ArrayGraph
from rawkern._graph.numbers import NUMBERS, HostNumber, exact_value
from rawkern._graph.outputs import Placement
from rawkern._graph.pieces import Piece, Pieces, Place
from rawkern._graph.trace import GraphTrace
from rawkern._ops.elementwise import COPY_INTO
from rawkern._ops.op import Layout
from rawkern._plan.buffers import share_buffers
from rawkern._runtime.devices import get_device
from rawkern._scalar.powers import POWERS

MAX_VARYING = 256  # numbers that become run-time scalars because they changed. Each takes a kernel parameter.
_WORTH_COMPILING_IN = frozenset({None, 0, 1, *POWERS})


def plan_of(graph: ArrayGraph, options: Options) -> FusedPlan:
    return plan_graph(graph, device_of([*graph.inputs, *filter(None, graph.outs)]).info, options)


class Program:
    """A graph, planned and bound to its device.

    `run(*inputs, *outs, words)` launches it, and returns what it allocated: one array, or else a tuple.
    """

    def __init__(self, graph: ArrayGraph, options: Options) -> None:
        self.graph, self._options = graph, options
        fused = plan_of(graph, options)
        device = device_of([*graph.inputs, *filter(None, graph.outs)])
        self.run = bind(device, share_buffers(fused.plan), len(fused.plan.results) != 1)
        self.words, self._in_place, self._placements = fused.words, fused.in_place, fused.placements
        self._with_outs = [at for at, out in enumerate(graph.outs) if out]
        self._is_given = [output.out is not None for output in fused.outputs]
        # Whether the results are just the outputs, in their order.
        self.is_direct = fused.placements == list(map(Placement, range(len(fused.outputs))))
        self._only_fills = self.is_direct and all(self._is_given)

    def suits(self, numbers: Sequence[Any]) -> bool:
        """Whether these agree with the numbers that are compiled in."""
        for at, constant in self.graph.constants.items():
            if numbers[at] is not constant and not _is_same(numbers[at], constant):
                return False
        return True

    def __call__(self, inputs: list[Array], numbers: Sequence[Any], outs: list[Array]) -> list[Array]:
        """The graph's results, and then its escaped values. `outs` has an array for each that takes one."""
        for k, at, is_safe in self._in_place:
            source, target = inputs[k], outs[at]
            # One thread's store could change what another has yet to load.
            if not (is_safe and source._address == target._address) and may_overlap(source, target):
                return self._through_temporaries(inputs, numbers, outs)
        made = self.run(*inputs, *outs, self.words(numbers))
        if self._only_fills:
            return outs
        allocated, given = iter(made if type(made) is tuple else (made,)), iter(outs)
        arrays = [next(given if is_given else allocated) for is_given in self._is_given]
        if self.is_direct:
            return arrays
        arrays += inputs
        return [_shown(arrays[at], view, offset) for at, view, offset in self._placements]

    @functools.cached_property
    def _without_outs(self) -> "Program":
        return Program(replace(self.graph, outs=(None,) * len(self.graph.outs)), self._options)

    def _through_temporaries(
        self, inputs: list[Array], numbers: Sequence[Any], outs: list[Array]
    ) -> list[Array]:
        results = self._without_outs(inputs, numbers, [])
        for at, target in zip(self._with_outs, outs, strict=True):
            call(COPY_INTO, (target, results[at]))
            results[at] = target
        return results


def _shown(base: Array, view: ArraySpec | None, offset: int) -> Array:
    address = base._address + offset
    if view is None:
        return make_array(base._spec, base._buffer, address)
    layout = Layout(view.shape, view.strides, offset, view.dtype, view.writeable)
    return make_array(layout.spec(base._spec, address), base._buffer, address)


def _is_same(number: Any, constant: Any) -> bool:
    return type(number) is type(constant) and exact_value(number) == exact_value(constant)


class PiecedProgram:
    """A graph with effects, as a Program for each pure piece. It is called as a Program is."""

    is_direct, run = False, None

    def __init__(self, graph: ArrayGraph, effects: Sequence[int], find: Callable[[Piece], Program]) -> None:
        cut = Pieces(graph, effects)
        self._inputs = [
            at for at, it in enumerate(graph.nodes) if not it.call and isinstance(it.kind, ArraySpec)
        ]
        with device_of(graph.inputs).activate():
            self._steps = [(piece, None if piece.call else find(piece)) for piece in cut.pieces]
        self._ends = cut.ends

    def words(self, numbers: Sequence[Any]) -> None:
        """Each piece works out its own."""

    def suits(self, numbers: Sequence[Any]) -> bool:
        return all(not it or it.suits([numbers[at] for at in piece.numbers]) for piece, it in self._steps)

    def __call__(self, inputs: list[Array], numbers: Sequence[Any], outs: list[Array]) -> list[Array]:
        stored = dict(zip(self._inputs, inputs, strict=True))

        def shown(place: Place) -> Array:
            base = stored[place.base]
            return make_array(place.spec, base._buffer, base._address + place.offset)

        made: Sequence[Array] = ()
        for piece, program in self._steps:
            arrays, own = list(map(shown, piece.inputs)), [numbers[at] for at in piece.numbers]
            if program is None:
                made = _write(piece, arrays, own)
            else:
                made = program(arrays, own, [shown(piece.target)] if piece.target else outs * any(piece.outs))
            stored.update(zip(reversed(piece.makes), reversed(made), strict=False))
            for base in piece.frees:
                del stored[base]
        rest = iter(made)
        return [shown(place) if place else next(rest) for place in self._ends]


def _write(piece: Piece, arrays: list[Array], numbers: list[Any]) -> Sequence[Array]:
    """Run an op that writes. What it reads is copied first, if that overlaps what it writes."""
    assert piece.call
    op = piece.call.op
    targets = [arrays[at] for at in op.writes]
    for at, array in enumerate(arrays):
        if all(array is not it for it in targets) and any(may_overlap(array, it) for it in targets):
            arrays[at] = array.copy()
    with scoped(**vars(piece.call.options)):
        made = call(op, arrays, *piece.call.settings, words=numbers)
    return made if type(made) is tuple else (made,)


class Programs:
    """One function's programs, by the structure of its graphs.

    A number is compiled in until it is seen to change, even between graphs of different shapes. From then on
    it is a run-time scalar, so that `x.sum() / len(x)` takes two kernels for all lengths.
    """

    def __init__(self) -> None:
        self._by_structure, self._constants = Memo(1024), Memo(1024)
        self.planned = 0  # how many it has had to make

    def find(
        self,
        trace: GraphTrace,
        results: tuple[int, ...],
        outs: tuple[ArraySpec | None, ...],
        escaped: tuple[int, ...],
        seen: Sequence[Any],
    ) -> Program | PiecedProgram:
        """The program for a trace, which is planned only if no earlier one suits.

        `seen` has the arguments that the Python has had as they are, and not as stand-ins.
        """
        options = current_options()
        key = (
            tuple(trace.record),
            *trace.units,
            results,
            outs,
            escaped,
            options,
            get_device() if not trace.inputs else None,
        )
        program = self._by_structure.get(key)
        if program is not None and program.suits(trace.numbers):
            return program
        if not trace.effects:
            self.planned += 1
            graph = self.graph_of(trace, results, outs, escaped, seen)
            return self._by_structure.keep(key, Program(graph, options))

        def find(piece: Piece) -> Any:
            return self.find(piece.traced(trace), piece.results, piece.outs, piece.escaped, seen)

        pieced = PiecedProgram(trace.graph(results, outs, escaped), trace.effects, find)
        return self._by_structure.keep(key, pieced)

    def graph_of(
        self,
        trace: GraphTrace,
        results: tuple[int, ...],
        outs: tuple[ArraySpec | None, ...],
        escaped: tuple[int, ...],
        seen: Sequence[Any],
    ) -> ArrayGraph:
        graph = trace.graph(results, outs, escaped)
        known = {at: it for at, it in enumerate(trace.numbers) if type(it) is not HostNumber}
        # If it has seen a number, any other may come from that one, whose next value should not recompile.
        saw_numbers = any(isinstance(it, NUMBERS) and type(it) is not bool for it in seen)
        likely = {at: it for at, it in known.items() if not saw_numbers or it in _WORTH_COMPILING_IN}
        outline = tuple(
            (node.call.op, node.operands) if node.call else isinstance(node.kind, ArraySpec)
            for node in graph.nodes
        )
        earlier = self._constants.get(outline, known)
        constants = {
            at: it for at, it in likely.items() if at in earlier and (it is None or _is_same(it, earlier[at]))
        }
        self._constants.keep(outline, constants)
        return replace(graph, constants=constants if len(known) - len(constants) <= MAX_VARYING else known)
