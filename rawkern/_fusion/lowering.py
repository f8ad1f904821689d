"""Tracing a function of whole arrays into stages.

Elementwise work stays in the scalar graph, and is computed again by each stage that needs it. A view of it
becomes the same work on views of its leaves. A value is cut out and stored where either would cost too much.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import FLOAT32, FLOAT64, INT64, DType, compute_dtype
from rawkern._core.options import current_options
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape, array_spec, broadcast_shapes, dense_strides, reduced_shape
from rawkern._fusion.stages import (
    Call,
    Formula,
    Leaf,
    Map,
    Reduce,
    Result,
    Stage,
    distinct,
    seen_through,
)
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions, strides_over
from rawkern._plan.layout import memory_order
from rawkern._plan.reduce.launch import without_axes
from rawkern._plan.reduce.plan import Reduction, plan_masked_reduction, plan_reduction, recipe_for
from rawkern._scalar.functions import divide_by_shared
from rawkern._scalar.graph import Graph, Node
from rawkern._scalar.primitives import LIBM_BINARY, LIBM_UNARY
from rawkern._scalar.program import stored_as, user_line
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.trace import HostValues, Trace, TraceError
from rawkern._scalar.tracer import Tracer, Weak, as_tracer, refuse_foreign

MAX_LEAVES = 32  # of one value
MAX_RECOMPUTES = 6  # the stages, or the views, that may each compute a value for themselves
MAX_VIEWED_NODES, MAX_SLICED_LEAVES = 256, 2  # what a view may compute again
# A value that takes more instructions than this is not computed again for each of many repeats.
MAX_REPEATED_COST, MANY_REPEATS = 60, 8
_COSTS = {**dict.fromkeys((*LIBM_UNARY, *LIBM_BINARY), 20), "divide": 8, "sqrt": 8, "fabs": 1, "pow": 64}


class _Facts(NamedTuple):
    """Of a node."""

    leaves: frozenset[int]  # the nodes that load what it depends on
    shape: Shape
    cost: int  # the instructions on its longest chain
    reduced: bool  # whether it depends on a reduction


class ArrayTrace(Trace):
    """`arguments` are those of the first call. `on_device` makes an Array of a captured array, or None."""

    takes_arrays = True

    def __init__(
        self,
        arguments: Sequence[Any],
        on_device: Callable[[Any], Any],
        device: DeviceInfo,
    ) -> None:
        super().__init__()
        self.stages: list[Stage] = []
        self.operands: list[View] = []  # the arguments, and then the captured arrays
        self.captured: list[Any] = []
        self.fixed: set[int] = set()  # the positions of the numbers whose values the function has seen
        self._arguments, self._on_device, self._device = HostValues(arguments), on_device, device
        self._slots, self._reductions = 0, set[int]()
        self._adopted: dict[int, tuple[Any, Term]] = {}
        self._leaves: dict[Leaf, int] = {}
        self._nodes: list[Node] = []
        self._facts: list[_Facts] = []
        self._loaded: dict[int, Leaf] = {}  # what an input node, or one that was cut out, loads
        self._rounded: set[int] = set()  # nodes that must have the same bits in every stage
        self._visits: dict[int, int] = {}  # the stages that compute a node
        self._copies: dict[int, int] = {}  # the views, one of another, that a node was made again for

    # ---- What tracers call ----

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> Term:
        if op == "divide" and dtype in dtypes.HALVES and self._is_shared(args[1], args[0]):
            quotient = divide_by_shared(*(Term(self, arg, FLOAT32) for arg in args))
            return Term(self, quotient.index, dtype)
        if op == "exp" and dtype in dtypes.HALVES and self._facts[args[0]].reduced:
            op = "fast_exp"  # as in a softmax, where arithmetic would otherwise outlast the loads
        while len(leaves := frozenset().union(*(self._facts[arg].leaves for arg in args))) > MAX_LEAVES:
            widest = max(args, key=lambda arg: len(self._facts[arg].leaves))
            self._cut(widest, f"one kernel reads at most {MAX_LEAVES} arrays for a value")
        term = super().add(op, dtype, args, value)
        if term.index == len(self._nodes):
            known = [self._facts[arg] for arg in args]
            cost = _COSTS.get(op, 1) * (1 + (dtype == FLOAT64)) + max((it.cost for it in known), default=0)
            shape = broadcast_shapes(*{it.shape for it in known})
            self._nodes.append(Node(op, compute_dtype(dtype), args, value))
            self._facts.append(_Facts(leaves, shape, cost, any(it.reduced for it in known)))
        return term

    def argument(self, spec: ArraySpec, position: int = 0) -> Term:
        self.operands.append(self._slot(spec))
        if spec.dtype.kind == "c":
            return Pair(*map(self._load, self.operands[-1].parts()))  # type: ignore[return-value]
        return self._load(self.operands[-1])

    def adopt(self, operand: Any) -> Any:
        array = self._on_device(operand)
        if array is None:
            return operand
        if id(operand) not in self._adopted:
            self.captured.append(array)
            self._adopted[id(operand)] = operand, self.argument(array._spec)
        tracer = Tracer(self, self._adopted[id(operand)][1], array.shape)
        tracer.is_given = True
        return tracer

    def known(self, number: Weak) -> Any:
        self.fixed |= number.positions
        return number.value(self.derive(self._arguments))

    def number(self, value: Any, dtype: DType) -> Term:
        """A Python number may come from an argument that was seen, and a new value must not recompile."""
        return self.scalar(lambda _: value, dtype) if self.fixed else self.constant(value, dtype)

    def restride(self, x: Tracer, shape: Shape, strides: Shape, skip: int) -> Tracer:
        """A view of `x`, as if it lay in C order."""
        if isinstance(x.term, Pair):
            parts = (self.restride(Tracer(self, it, x.shape), shape, strides, skip).term for it in x.terms)
            return x.viewed_as(Pair(*parts), shape)
        whole = View(0, x._spec)
        view = whole.restride(shape, strides, skip=skip)
        reached = self._reach([x.term.index], MAX_VIEWED_NODES)
        moved = self._moved_leaves(reached, view, whole)
        if moved is None:
            stored = self._store(x.term, x.shape, "a view of it is taken", dense_strides(x.shape))
            term = self._load(stored.restride(shape, strides, skip=skip))
        else:
            for index in reached:
                op, dtype, args, value = self._nodes[index]
                if index not in moved:
                    moved[index] = self.add(op, dtype, tuple(moved[arg].index for arg in args), value)
                    if moved[index].index != index:
                        self._copies.setdefault(moved[index].index, self._copies.get(index, 0) + 1)
            term = moved[x.term.index]
        return x.viewed_as(Term(self, term.index, x.dtype), shape)

    def call(
        self, planner: Any, operands: Sequence[Any], settings: tuple[Hashable, ...], words: Sequence[int]
    ) -> Any:
        """What `_dispatch.call` does under this trace."""
        tracers = [as_tracer(self, self.adopt(operand)) for operand in operands]
        refuse_foreign(self, tracers)
        dtypes.refuse_complex("this function", (it.dtype for it in tracers))
        if planner in (plan_reduction, plan_masked_reduction):
            reduced = self._reduce(tracers, *settings)  # type: ignore[arg-type]
            if reduced is not None:
                return reduced
        views = tuple(map(self._in_memory, tracers))
        # A trial checks the call at the user's line, and gives its results' layouts. The launches that
        # count are planned once the groups are known, as an epilogue may change them.
        trial = PlanBuilder(self._device, current_options(), [view.spec for view in views])
        planned = planner(trial, *trial.operands, *settings)
        if any(launch.writes_to(slot) for launch in trial.finish(()).launches for slot in range(len(views))):
            raise TraceError(
                "a fused function cannot change an array, as a store or a random draw does: "
                "do that outside it, and pass the result as an argument"
            )
        results = tuple(self._slot(it.spec) for it in (planned if isinstance(planned, tuple) else (planned,)))
        call = Call(user_line(), planner, views, settings, current_options(), len(self.scalars), results)
        self.stages.append(call)
        for word in words:
            self.scalar(lambda _, word=word: word, INT64)  # type: ignore[misc]
        found = tuple(Tracer(self, self._load(view), view.shape) for view in results)
        return found if isinstance(planned, tuple) else found[0]

    def finish(self, results: Sequence[Tracer], outs: Sequence[ArraySpec | None]) -> list[Result]:
        """How the function's results are stored."""
        for result, out in zip(results, outs, strict=True):
            if out and broadcast_shapes(result.shape, out.shape) != out.shape:
                raise ValueError(
                    f"out has shape {out.shape}, which cannot hold a result of shape {result.shape}"
                )
            if out:
                dtypes.check_same_kind(result.dtype, out.dtype)
        kinds = [out or result for result, out in zip(results, outs, strict=True)]
        roots = []
        for result, kind in zip(results, kinds, strict=True):
            converted = (
                result if "c" not in (result.dtype.kind, kind.dtype.kind) else result.astype(kind.dtype)
            )
            roots.append([stored_as(it, dtypes.part_of(kind.dtype), self._nodes) for it in converted.terms])
        for shape in dict.fromkeys(kind.shape for kind in kinds):
            self._trim(
                [it for own, kind in zip(roots, kinds, strict=True) if kind.shape == shape for it in own],
                shape,
            )
        finished = []
        for own, kind, out in zip(roots, kinds, outs, strict=True):
            spec = out or self._laid_out(self._formula(own), kind.shape, kind.shape, kind.dtype)
            specs = [it.spec for it in View(0, spec).parts()] if len(own) > 1 else [spec]
            maps = [
                Map("", self._formula([root]), self._slot(it), "")
                for root, it in zip(own, specs, strict=True)
            ]
            finished.append(Result(spec, maps))
        self.stages += [stage for result in finished for stage in result.maps]
        return finished

    def _is_shared(self, index: int, among: int) -> bool:
        """Whether a node comes of a reduction, and serves many elements of another."""
        own, other = (math.prod(self._facts[it].shape) for it in (index, among))
        return self._facts[index].reduced and own * MANY_REPEATS <= other

    # ---- Leaves ----

    def _slot(self, spec: ArraySpec) -> View:
        self._slots += 1
        return View(self._slots - 1, spec)

    def _load(self, leaf: Leaf) -> Term:
        leaf, dtype = (distinct(leaf), leaf.dtype) if isinstance(leaf, View) else (leaf, INT64)
        term = self.add("input", dtype, value=self._leaves.setdefault(leaf, len(self._leaves)))
        self._stand_for(term.index, leaf)
        return term

    def _stand_for(self, index: int, leaf: Leaf) -> None:
        self._loaded[index] = leaf
        reduced = isinstance(leaf, View) and leaf.slot in self._reductions
        self._facts[index] = _Facts(frozenset([index]), leaf.shape, 0, reduced)

    def _moved_leaves(self, reached: list[int], view: View, whole: View) -> dict[int, Term] | None:
        """The leaves of a value under a view of it, unless the value is better stored."""
        leaves = {index: self._loaded[index] for index in reached if index in self._loaded}
        sliced = view.spec.size < whole.spec.size < 2 * view.spec.size  # so another slice may overlap it
        if len(reached) > MAX_VIEWED_NODES or (sliced and len(leaves) > MAX_SLICED_LEAVES):
            return None
        if any(self._copies.get(it, 0) >= MAX_RECOMPUTES for it in reached if it not in leaves):
            return None
        moved = {}
        for index, leaf in leaves.items():
            seen = seen_through(view, whole, strides_over(leaf, whole.shape))
            if seen is None or not isinstance(leaf, View):
                return None
            moved[index] = self._load(leaf.restride(view.shape, seen[0], skip=seen[1]))
        return moved

    # ---- Formulas ----

    def _reach(self, roots: Iterable[int], limit: float = math.inf) -> list[int]:
        """The nodes that `roots` need, in order. It gives up once there are more than `limit`."""
        found, waiting = set[int](), list(roots)
        while waiting and len(found) <= limit:
            index = waiting.pop()
            if index not in found and index not in self._loaded:
                waiting += self._nodes[index].args
            found.add(index)
        return sorted(found)

    def _formula(self, roots: Sequence[int]) -> Formula:
        nodes: list[Node] = []
        leaves: list[Leaf] = []
        words: list[int] = []
        places: dict[int, int] = {}
        for index in self._reach(roots):
            node, places[index] = self._nodes[index], len(nodes)
            if index in self._loaded:
                nodes.append(Node("input", node.dtype, (), len(leaves)))
                leaves.append(self._loaded[index])
            elif node.op == "scalar":
                nodes.append(node._replace(value=len(words)))
                words.append(node.value)
            else:
                is_rounded = node.op == "multiply" and index in self._rounded and dtypes.is_float(node.dtype)
                op = f"{node.dtype}_product" if is_rounded else node.op
                nodes.append(node._replace(op=op, args=tuple(places[arg] for arg in node.args)))
        inputs = tuple(node.dtype for node in nodes if node.op == "input")
        graph = Graph(inputs, tuple(nodes), tuple(places[root] for root in roots))
        return Formula(graph, tuple(leaves), tuple(words))

    def _trim(self, roots: Sequence[int], shape: Shape) -> None:
        """Cut out what a new stage of this shape should load rather than compute."""

        def is_computed(index: int) -> bool:
            return index not in self._loaded and bool(self._facts[index].leaves)

        worn = any(
            self._visits.get(it, 0) >= MAX_RECOMPUTES for it in filter(is_computed, self._reach(roots))
        )
        seen, waiting = set(), list(roots)
        while waiting:
            index = waiting.pop()
            if index in seen or not is_computed(index):
                continue
            seen.add(index)
            _, own, cost, reduced = self._facts[index]
            if worn and index in self._visits:
                self._cut(index, "many later steps use it")
            elif (
                cost > MAX_REPEATED_COST and not reduced and math.prod(own) * MANY_REPEATS <= math.prod(shape)
            ):
                self._cut(index, "it is costly, and is broadcast")
            else:
                self._visits[index] = self._visits.get(index, 0) + 1
                waiting += self._nodes[index].args

    def _laid_out(self, formula: Formula, domain: Shape, shape: Shape, dtype: DType) -> ArraySpec:
        """A dense array in the memory order of a formula's arrays."""
        order = memory_order(
            domain, [strides_over(it, domain) for it in formula.leaves if isinstance(it, View)]
        )
        return array_spec(shape, dtype, dense_strides(shape, order))

    def _store(self, term: Term, shape: Shape, reason: str, strides: Shape) -> View:
        """As wide as the stages that compute it for themselves have it."""
        self._trim([term.index], shape)
        leaf = self._loaded.get(term.index)
        dtype = leaf.dtype if isinstance(leaf, View) else compute_dtype(term.dtype)
        stored = self._map(term.index, shape, dtype, reason, strides)
        if self._facts[term.index].shape == distinct(stored).shape and leaf is None:
            self._stand_for(term.index, distinct(stored))
        return stored

    def _cut(self, index: int, reason: str) -> None:
        stored = self._map(index, self._facts[index].shape, self._nodes[index].dtype, reason)
        self._stand_for(index, distinct(stored))

    def _map(self, root: int, shape: Shape, dtype: DType, reason: str, strides: Shape | None = None) -> View:
        formula = self._formula([root])
        spec = array_spec(shape, dtype, strides) if strides else self._laid_out(formula, shape, shape, dtype)
        stage = Map(user_line(), formula, self._slot(spec), reason)
        self.stages.append(stage)
        return stage.result

    def _in_memory(self, x: Tracer) -> View:
        leaf = self._loaded.get(x.term.index)
        if isinstance(leaf, View) and leaf.dtype == x.dtype:
            return leaf.restride(x.shape, strides_over(leaf, x.shape))
        root = stored_as(x.term, x.dtype, self._nodes)
        self._trim([root], x.shape)
        stored = self._map(root, x.shape, x.dtype, "a kernel that reads its operands from memory takes it")
        x.term = self._load(stored)
        return stored

    def _reduce(self, operands: Sequence[Tracer], call: Reduction) -> Tracer | None:
        """None where there is next to nothing to reduce."""
        x, *where = operands
        recipe = recipe_for(x._spec, where[0]._spec if where else None, call)
        values = [x.term if recipe.dtype == x.dtype else x.term.astype(recipe.dtype)]
        values += [self._load(recipe.positions)] if isinstance(recipe.positions, Positions) else []
        roots = [term.index for term in (*values, *(mask.term for mask in where))]
        kept = reduced_shape(x.shape, call.axes)
        if not x.size > math.prod(kept) or not self._facts[x.term.index].leaves:
            return None
        self._trim(roots, x.shape)
        if call.name in ("min", "max"):  # or else z - z.max() could fuse with z's product, and miss 0
            self._rounded.update(self._reach(roots))
        formula = self._formula(roots)
        result = self._slot(self._laid_out(formula, x.shape, kept, compute_dtype(recipe.result)))
        self.stages.append(Reduce(user_line(), formula, result, x.shape, call.axes, recipe.reducer))
        self._reductions.add(result.slot)
        seen = without_axes(result, call.axes, call.keepdims)
        return Tracer(self, Term(self, self._load(seen).index, recipe.result), seen.shape)
