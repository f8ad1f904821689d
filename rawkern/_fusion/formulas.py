"""The scalar graph of a fused function, and the stages that are cut out of it.

Elementwise work stays in the scalar graph, and is computed again by each stage that needs it. A view of it
becomes the same work on views of its leaves. A value is cut out and stored where either would cost too much.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT32, FLOAT64, INT64, DType, compute_dtype
from rawkern._core.options import Options
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape, array_spec, broadcast_shapes, dense_strides, reduced_shape
from rawkern._fusion.stages import (
    Formula,
    Leaf,
    Map,
    Reduce,
    Result,
    Stage,
    distinct,
    seen_through,
)
from rawkern._plan.elementwise.maps import Positions, strides_over
from rawkern._plan.layout import memory_order
from rawkern._plan.reduce.launch import without_axes
from rawkern._plan.reduce.plan import SELECTIONS, Reduction, recipe_for
from rawkern._scalar.functions import divide_by_shared
from rawkern._scalar.graph import Graph, Node
from rawkern._scalar.primitives import ITERATIONS, LIBM_BINARY, LIBM_SPECIAL, LIBM_UNARY
from rawkern._scalar.program import stored_as
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.trace import Trace
from rawkern._scalar.tracer import Tracer

MAX_LEAVES = 32  # of one value
MAX_RECOMPUTES = 6  # the stages, or the views, that may each compute a value for themselves
MAX_VIEWED_NODES, MAX_SLICED_LEAVES = 256, 2  # what a view may compute again
# A value that takes more instructions than this is not computed again for each of many repeats.
MAX_REPEATED_COST, MANY_REPEATS = 60, 8
_COSTS = {**dict.fromkeys((*LIBM_UNARY, *LIBM_BINARY), 20), "divide": 8, "sqrt": 8, "fabs": 1, "pow": 64}
_COSTS |= dict.fromkeys(LIBM_SPECIAL, 40) | dict.fromkeys(ITERATIONS, 500)


class _Facts(NamedTuple):
    """What is known of a scalar node, to decide whether it is computed again or stored."""

    leaves: frozenset[int]  # the nodes that load what it depends on
    shape: Shape
    cost: int  # the instructions on its longest chain
    reduced: bool  # whether it depends on a reduction


class Formulas(Trace):
    """Holds the elementwise work of a whole function, as scalar code over loads of arrays."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.stages: list[Stage] = []
        # These describe the operation at hand: its place in the user's code, its options, and whether its
        # result must have the bits that it has on its own.
        self.line, self.options, self.is_exact = "", options, False
        self._slots, self._reductions = 0, set[int]()
        self._parts: dict[int, tuple[View, int]] = {}  # by slot: the `within` of the map that makes it
        self._leaves: dict[Leaf, int] = {}
        self._nodes: list[Node] = []
        self._facts: list[_Facts] = []
        self._loaded: dict[int, Leaf] = {}  # what an input node, or one that was cut out, loads
        self._rounded: set[int] = set()  # nodes that must have the same bits in every stage
        self._visits: dict[int, int] = {}  # the stages that compute a node
        self._copies: dict[int, int] = {}  # the views, one of another, that a node was made again for

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> Term:
        may_approximate = dtype in dtypes.HALVES and not self.is_exact
        if op == "divide" and may_approximate and self._is_shared(args[1], args[0]):
            quotient = divide_by_shared(*(Term(self, arg, FLOAT32) for arg in args))
            return Term(self, quotient.index, dtype)
        if op == "exp" and may_approximate and self._facts[args[0]].reduced:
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

    def tracer(self, view: View) -> Tracer:
        """The elements of an array in memory."""
        is_complex = view.dtype.kind == "c"
        return Tracer(
            self, Pair(*map(self._load, view.parts())) if is_complex else self._load(view), view.shape
        )

    def rounded(self, x: Tracer) -> Tracer:
        """`x` with the bits that it would have in memory: rounded, and with no fused multiply-add."""

        def exact(term: Term) -> Term:
            node = self._nodes[term.index]
            if node.op == "multiply" and term.is_float and term.index not in self._loaded:
                term = self.add(f"{node.dtype}_product", term.dtype, node.args)
            return term.astype(term.dtype)

        terms = list(map(exact, x.terms))
        return Tracer(self, Pair(*terms) if len(terms) > 1 else terms[0], x.shape)

    def restride(self, x: Tracer, shape: Shape, strides: Shape, skip: int) -> Tracer:
        """A view of `x`, as if it lay in C order."""
        if isinstance(x.term, Pair):
            parts = (self.restride(Tracer(self, it, x.shape), shape, strides, skip).term for it in x.terms)
            return Tracer(self, Pair(*parts), shape)
        whole = View(0, array_spec(x.shape, x.dtype))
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
        return Tracer(self, Term(self, term.index, x.dtype), shape)

    def store_results(
        self, values: Sequence[Tracer], specs: Sequence[ArraySpec], options: Sequence[Options]
    ) -> list[Result]:
        """Add the stages that store the function's results in arrays of these specs."""
        roots = []
        for value, spec in zip(values, specs, strict=True):
            converted = value if "c" not in (value.dtype.kind, spec.dtype.kind) else value.astype(spec.dtype)
            roots.append([stored_as(it, dtypes.part_of(spec.dtype), self._nodes) for it in converted.terms])
        for shape in dict.fromkeys(spec.shape for spec in specs):
            self._trim(
                [it for own, spec in zip(roots, specs, strict=True) if spec.shape == shape for it in own],
                shape,
            )
        results = []
        for own, spec, chosen in zip(roots, specs, options, strict=True):
            parts = [it.spec for it in View(0, spec).parts()] if len(own) > 1 else [spec]
            maps = [
                Map("", chosen, self._formula([root]), self.slot(it), "")
                for root, it in zip(own, parts, strict=True)
            ]
            results.append(Result(spec, maps))
        self.stages += [stage for result in results for stage in result.maps]
        return results

    def _is_shared(self, index: int, among: int) -> bool:
        """Whether a node comes of a reduction, and serves many elements of another."""
        own, other = (math.prod(self._facts[it].shape) for it in (index, among))
        return self._facts[index].reduced and own * MANY_REPEATS <= other

    # ---- Leaves ----

    def slot(self, spec: ArraySpec) -> View:
        """A new array, which gets its memory when the stages are planned."""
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
        """Store a value in its compute dtype, so that loading it gives the same bits as computing it."""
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
        stage = Map(self.line, self.options, formula, self.slot(spec), reason)
        self.stages.append(stage)
        return stage.result

    def store(self, x: Tracer, strides: Shape) -> None:
        """Have later work load `x`. Complex numbers go to one array for each part, in one launch."""
        parts, start = [Tracer(self, term, x.shape) for term in x.terms], len(self.stages)
        made = {self.in_memory(part, "later kernels read it from memory", strides) for part in parts}
        x.term = Pair(*(it.term for it in parts)) if len(parts) > 1 else parts[0].term  # type: ignore[assignment]
        maps = [it for it in self.stages[start:] if isinstance(it, Map) and it.result in made]
        if len(maps) > 1:
            maps[0].partner = maps[1]

    def store_interleaved(self, z: Tracer, strides: Shape) -> None:
        """`store` for complex numbers that a kernel will read whole: both parts go to one array."""
        whole, maps = self.slot(array_spec(z.shape, z.dtype, strides)), []
        roots = [stored_as(term, term.dtype, self._nodes) for term in z.terms]
        self._trim(roots, z.shape)
        for at, (root, part) in enumerate(zip(roots, whole.parts(), strict=True)):
            formula, result = self._formula([root]), self.slot(part.spec)
            reason = "a kernel reads its complex numbers from memory"
            maps.append(Map(self.line, self.options, formula, result, reason, within=(whole, at)))
            self._parts[result.slot] = whole, at
        maps[0].partner = maps[1]
        self.stages += maps
        z.term = Pair(*(self._load(it.result) for it in maps))  # type: ignore[assignment]

    def interleaved(self, z: Tracer, strides: Shape | None = None) -> list[View]:
        """The two parts of complex numbers, which lie in one array. If there is none yet, `z` is stored."""
        leaves = [self._loaded.get(stored_as(term, term.dtype, self._nodes)) for term in z.terms]
        views = [it for it in leaves if isinstance(it, View) and it.dtype == dtypes.part_of(z.dtype)]
        if not (len(views) == 2 and self._are_interleaved(*views)):
            self.store_interleaved(z, strides or dense_strides(z.shape))
        return [self.in_memory(Tracer(self, term, z.shape), "") for term in z.terms]

    def _are_interleaved(self, real: View, imag: View) -> bool:
        def place(view: View, back: int) -> tuple[int, int, Shape, Shape]:
            whole, part = self._parts.get(view.slot, (view, 0))
            return whole.slot, view.offset + (part - back) * view.dtype.itemsize, view.shape, view.strides

        is_aligned = real.spec.align > real.dtype.itemsize and not any(it % 2 for it in real.strides)
        return is_aligned and place(real, 0) == place(imag, 1)

    def in_memory(self, x: Tracer, reason: str, strides: Shape | None = None) -> View:
        """A view of real numbers that has the elements of `x`. If there is none yet, `x` is stored."""
        root = stored_as(x.term, x.dtype, self._nodes)
        leaf = self._loaded.get(root)
        if isinstance(leaf, View) and leaf.dtype == x.dtype:
            return leaf.restride(x.shape, strides_over(leaf, x.shape))
        self._trim([root], x.shape)
        stored = self._map(root, x.shape, x.dtype, reason, strides)
        x.term = self._load(stored)
        return stored

    def reduce(self, operands: Sequence[Tracer], call: Reduction) -> Tracer | None:
        """Add a stage that reduces the first operand under any mask, unless it has nothing to combine."""
        x, *where = operands
        spec, *masks = (array_spec(it.shape, it.dtype) for it in operands)
        recipe = recipe_for(spec, masks[0] if masks else None, call)
        values = [x.term if recipe.dtype == x.dtype else x.term.astype(recipe.dtype)]
        values += [self._load(recipe.positions)] if isinstance(recipe.positions, Positions) else []
        roots = [term.index for term in (*values, *(mask.term for mask in where))]
        kept = reduced_shape(x.shape, call.axes)
        if not x.size > math.prod(kept) or not self._facts[x.term.index].leaves:
            return None
        self._trim(roots, x.shape)
        if call.name in SELECTIONS:  # or else z - z.max() could fuse with z's product, and miss 0
            self._rounded.update(self._reach(roots))
        formula = self._formula(roots)
        result = self.slot(self._laid_out(formula, x.shape, kept, compute_dtype(recipe.result)))
        self.stages.append(
            Reduce(self.line, self.options, formula, result, x.shape, call.axes, recipe.reducer)
        )
        self._reductions.add(result.slot)
        seen = without_axes(result, call.axes, call.keepdims)
        return Tracer(self, Term(self, self._load(seen).index, recipe.result), seen.shape)
