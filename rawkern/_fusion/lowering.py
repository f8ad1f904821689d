"""The pass that turns an array graph into stages."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import DType
from rawkern._core.options import Options
from rawkern._core.spec import ArraySpec, array_spec, broadcast_shapes
from rawkern._fusion.formulas import Formulas
from rawkern._fusion.fourier import fuse_transforms, lower_transform, shared_operands
from rawkern._fusion.logits import with_padded_logits, with_shared_losses
from rawkern._fusion.stages import Call
from rawkern._fusion.wholes import ON_WHOLES, read_whole, whole_of
from rawkern._graph.graph import ArrayGraph, Node
from rawkern._graph.outputs import Output
from rawkern._graph.rounding import rounded_values
from rawkern._graph.storage import Fusing, stored_values
from rawkern._ops.elementwise import UFUNCS
from rawkern._ops.fft import FFT
from rawkern._ops.op import Op, dense_like
from rawkern._plan.builder import PlanBuilder
from rawkern._scalar.program import stand_in
from rawkern._scalar.term import Term
from rawkern._scalar.trace import Constant, HostValue
from rawkern._scalar.tracer import Tracer, Weak, as_tracer, host_value


class Lowering(Formulas):
    """After it is made, `stages` compute `results`, one for each output, from `inputs`.

    `words(numbers)` gives their run-time scalars for one call.
    """

    def __init__(
        self,
        graph: ArrayGraph,
        outputs: Sequence[Output],
        level: Fusing,
        device: DeviceInfo,
        options: Options,
    ) -> None:
        super().__init__(options)
        self._graph, self._device, self._fuses = graph, device, True
        self._scalar_terms: dict[tuple[HostValue, DType], Term] = {}
        self.inputs = list(map(self.slot, graph.inputs))
        roots = [output.node for output in outputs]
        live = graph.needed_by(roots)
        stored, exact = stored_values(graph, live, roots, level), rounded_values(graph, live)
        shared = shared_operands(graph, live)
        self._read_whole = shared | read_whole(graph, live)
        stored |= shared
        self._values: dict[int, Any] = {}  # by node
        is_whole = level is Fusing.ALL
        padded = with_padded_logits(graph, live, roots, device) if is_whole else {}
        live, losses = with_shared_losses(graph, live) if is_whole else (live, {})
        for index in live:
            node = padded.get(index, graph.nodes[index])
            if index in losses:
                self._values[index] = self._values[losses[index]]
            self.is_exact, self._fuses = index in exact, level is not Fusing.NOTHING or node.unit >= 0
            if index not in self._values:
                found = self._lower(node)
                results = found if isinstance(found, tuple) else (found,)
                self._values |= enumerate(results, index - node.position if node.call else index)
            if index in exact and node.call and not node.is_view:
                self._values[index] = self.rounded(self._values[index])
            if index in stored:
                self._store_node(index)

        self.line, self.is_exact = "", False
        values = [as_tracer(self, self._values[index]) for index in roots]
        specs = [self._output_spec(output, value) for output, value in zip(outputs, values, strict=True)]
        makers = (graph.nodes[graph.base(index)[0]].call for index in roots)
        self.results = self.store_results(values, specs, [it.options if it else options for it in makers])
        if level is not Fusing.NOTHING:
            fuse_transforms(self, self.results, device)

    def scalar(self, value: HostValue, dtype: DType) -> Term:
        if isinstance(value, Constant):  # 0.0 and -0.0 would be one key
            return super().scalar(value, dtype)
        if (value, dtype) not in self._scalar_terms:
            self._scalar_terms[value, dtype] = super().scalar(value, dtype)
        return self._scalar_terms[value, dtype]

    def apply(self, op: Op, operands: Sequence[Any], *settings: Hashable) -> Any:
        """The results of an op. A planner's operands are its arrays, and then its words."""
        if op.formula:
            if op is UFUNCS["power"] and self.is_exact and not isinstance(operands[1], Tracer | Weak):
                operands = [operands[0], self._as_weak(operands[1])]  # by pow, and not by multiplies
            if not any(isinstance(it, Tracer | Weak) for it in operands):
                operands = [self._as_weak(operands[0]), *operands[1:]]
            return op.formula(*operands, *settings)
        if op.layout:
            (x,) = operands
            layout = op.layout(array_spec(x.shape, x.dtype), *settings)
            return self.restride(x, layout.shape, layout.strides, layout.offset // x.itemsize)
        if op is FFT:
            return lower_transform(self, operands, *settings)  # type: ignore[arg-type]
        if self._fuses:
            if op.decomposition:
                return op.decomposition(self.apply, *operands, *settings)
            if op.is_reduction and (reduced := self.reduce(operands, *settings)) is not None:  # type: ignore[arg-type]
                return reduced
        return self._call(op, operands, settings)

    def _lower(self, node: Node) -> Any:
        if node.call:
            self.line, self.options = node.line, node.call.options
            # Only now is a kernel's operand stored, so that its earlier users have computed it for less.
            for at in () if node.is_view or node.is_computed else node.operands:
                if self._graph.nodes[at].is_computed:
                    self._store_node(at)
            return self.apply(node.call.op, [self._values[it] for it in node.operands], *node.call.settings)
        if isinstance(node.kind, ArraySpec):
            return self.tracer(self.inputs[node.position])
        if node.kind is None or node.position in self._graph.constants:
            return self._graph.constants.get(node.position)
        return stand_in(self, node.kind, node.position)

    def _store_node(self, index: int) -> None:
        value, spec = self._values[index], self._graph.nodes[index].spec
        if index in self._read_whole and spec.dtype.kind == "c":
            self.interleaved(value, spec.strides)
        else:
            self.store(value, spec.strides)

    def _as_weak(self, number: Any) -> Any:
        """A compiled-in number as a formula's operand, where a formula needs a traced one."""
        if type(number) in (int, float, complex):
            return Weak(self, type(number), Constant(number))
        return as_tracer(self, number)

    def _call(self, op: Op, operands: Sequence[Any], settings: tuple[Hashable, ...]) -> Any:
        reason = "a kernel that reads its operands from memory takes it"
        arrays = [it for it in operands if isinstance(it, Tracer)]
        parts = [
            self.interleaved(it) if it.dtype.kind == "c" else [self.in_memory(it, reason)] for it in arrays
        ]
        # A trial gives the results' layouts. The launches that count are planned once the groups are
        # known, as an epilogue may change them.
        specs = [(whole_of(it[0]) if it[1:] else it[0]).spec for it in parts]
        planned, returns_tuple = op.plan(PlanBuilder(self._device, self.options, specs), settings)
        results, views = tuple(self.slot(view.spec) for view in planned), tuple(itertools.chain(*parts))
        are_complex = tuple(len(it) > 1 for it in parts)
        called, given = (ON_WHOLES, (op, are_complex, settings)) if any(are_complex) else (op, settings)
        self.stages.append(Call(self.line, self.options, called, views, given, len(self.scalars), results))
        words = operands[len(arrays) :]
        for word, kind in zip(words, op.words(*settings) if op.words else [int] * len(words), strict=True):
            self.scalars.append((host_value(word), dtypes.FLOAT64 if kind is float else dtypes.INT64))
        found = tuple(map(self.tracer, results))
        return found if returns_tuple else found[0]

    def _output_spec(self, output: Output, value: Tracer) -> ArraySpec:
        """The caller's `out`, or a new array in the layout that the plain call gives."""
        kind, out = self._graph.nodes[output.node].kind, output.out
        if out is None:
            return dense_like([kind] if isinstance(kind, ArraySpec) else [], value.shape, value.dtype, 0)
        if broadcast_shapes(value.shape, out.shape) != out.shape:
            raise ValueError(f"out has shape {out.shape}, which cannot hold a result of shape {value.shape}")
        dtypes.check_same_kind(value.dtype, out.dtype)
        return out
