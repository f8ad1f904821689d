"""The pass that fuses `roll`, `pad`, `stack` and `concatenate` into the elementwise work that takes them.

The hand-written kernels read strided views, which these are not. So such work becomes one op, whose kernel
the loop compiler prints.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import INT64, UINT8, as_dtype
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, array_spec
from rawkern._graph.graph import ArrayGraph, Node
from rawkern._loops import elementwise, functions, indexing, shifts
from rawkern._loops.expressions import Param, as_index, make
from rawkern._loops.host import CannotRoll, Changes
from rawkern._loops.launches import add_launch, scheduled
from rawkern._loops.printer import Printer
from rawkern._loops.statements import Check, Memory, holds
from rawkern._loops.values import WEAK, Builder, Value, number, whole
from rawkern._ops.elementwise import FILL
from rawkern._ops.index import CONCATENATE, SHIFT, STACK
from rawkern._ops.op import Call, Op
from rawkern._ops.views import BROADCAST, RESHAPE, SLICE, TRANSPOSE
from rawkern._plan.builder import PlanBuilder, reads, writes

MAX_PARTS, MAX_OPERANDS = 8, 48  # of a join, whose every part is loaded for each element; of a kernel
_JOINS, _VIEWS = (SHIFT, CONCATENATE, STACK), (SLICE, TRANSPOSE, BROADCAST, RESHAPE)


class _Recipe:
    """Some nodes of a graph, of which the last is the result, and the `operands` that they take from it."""

    def __init__(self, graph: ArrayGraph, own: list[int]) -> None:
        self._graph, self._own = graph, own
        taken = dict.fromkeys(it for at in own for it in graph.nodes[at].operands if it not in own)
        given = [it for it in taken if graph.nodes[it].call or not self._is_constant(graph.nodes[it])]
        self.operands = sorted(given, key=lambda it: graph.nodes[it].kind in (int, float))  # arrays go first
        self.words = {
            it: self._kind_of_word(it) for it in self.operands if graph.nodes[it].kind in (int, float)
        }

    def _kind_of_word(self, index: int) -> type:
        """A Python int may have any size. So it is passed as a float, unless it is a shift."""
        nodes, kinds = self._graph.nodes, set[type]()
        for user in (nodes[it] for it in self._own if index in nodes[it].operands):
            assert user.call
            arrays = {it.dtype.kind for at in user.operands if isinstance(it := nodes[at].kind, ArraySpec)}
            is_float = user.spec.dtype.kind == "f" or (user.spec.dtype.kind == "b" and arrays == {"f"})
            if nodes[index].kind is int and user.call.op is SHIFT:
                kinds.add(int)
            else:
                kinds.add(
                    float
                    if nodes[index].kind is float or (is_float and user.call.op.name != "ldexp")
                    else object
                )
        if kinds not in ({int}, {float}):
            raise CannotRoll("an int must be exact")
        return kinds.pop()

    def _is_constant(self, node: Node) -> bool:
        return not isinstance(node.kind, ArraySpec) and (
            node.kind is None or node.position in self._graph.constants
        )

    def plan(self, plan: PlanBuilder, views: Sequence[View]) -> View:
        nodes, builder = self._graph.nodes, Builder([], Changes())
        spec = nodes[self._own[-1]].spec
        views = [*views, plan.allocate(spec.shape, spec.dtype, spec.strides)]
        arrays = [_array(view, slot) for slot, view in enumerate(views)]
        values: dict[int, Any] = dict(zip(self.operands, arrays[:-1], strict=False))
        for word, (index, kind) in enumerate(self.words.items()):
            param = Param(WEAK[kind], word)
            param.is_on_host = False  # its value is not known when planning
            values[index] = number(kind, param)
        for index in self._own:
            operands = [
                values.get(it, self._graph.constants.get(nodes[it].position)) for it in nodes[index].operands
            ]
            values[index] = _value(builder, nodes[index], operands)
        indexing.store(builder, arrays[-1], values[self._own[-1]])
        if holds(builder.block, Check):
            raise CannotRoll("a number must be checked")
        printer = Printer(
            builder.block,
            scheduled(builder.block, plan.device, builder.prover, 0),
            {},
            plan.options.backend,
            polls=False,
        )
        pointers = [(writes if it is arrays[-1].memory else reads)(views[it.slot]) for it in printer.memories]  # type: ignore[index]
        # A loop's kernel also takes control words and scratch. Empty views stand in, as neither is used.
        pointers += (writes(views[-1].restride((0,), (1,), dtype=it)) for it in (INT64, UINT8))
        add_launch(plan, printer.text, printer.geometry, pointers, [it.data for it in printer.words])  # type: ignore[union-attr]
        return views[-1]


def _array(view: View, slot: int) -> Value:
    shape, strides = (tuple(map(as_index, it)) for it in (view.shape, view.strides))
    return whole(Memory(view.dtype, shape, strides, slot), shape)


def _value(builder: Builder, node: Node, operands: list[Any]) -> Value:
    assert node.call
    op, settings, x = node.call.op, node.call.settings, operands[0]
    shape = tuple(map(as_index, node.spec.shape))
    if op is SHIFT:
        words = [it.at(())[0] if isinstance(it, Value) else as_index(it) for it in operands[1:]]
        axes: Any = settings[1]
        fills = [
            (make("bits", part.dtype, (it,), x.dtype),) for it in words[len(axes) :] for part in x.at(shape)
        ]
        return shifts.shifted(
            builder, x, shape, dict(zip(axes, words, strict=False)), str(settings[2]), fills
        )
    if op in _JOINS:
        parts = tuple(elementwise.converted(builder, it, node.spec.dtype) for it in operands)
        return functions.FUNCTIONS[op.name](builder, parts, settings[0])
    if op is SLICE:
        entries = [slice(*it) if type(it) is tuple else it for it in settings]
        return indexing.getitem(builder, x, tuple(entries))
    if op is TRANSPOSE:
        return functions.transpose(builder, x, settings[0])
    if op is RESHAPE:
        return functions.reshape(builder, x, node.spec.shape)
    if op in (FILL, BROADCAST):
        x = elementwise.converted(builder, x, node.spec.dtype)
        return builder.viewed(x, shape, lambda index: elementwise.broadcast_index(x.shape, index))
    return elementwise.apply(builder, op, operands, *settings)


JOINED = Op(
    "joined",
    lambda plan, *rest: rest[-1].plan(plan, rest[:-1]),
    jumps_with=tuple(range(MAX_OPERANDS)),
    words=lambda recipe: recipe.words.values(),
)


def _can_take(graph: ArrayGraph, index: int) -> bool:
    """Whether a node can be part of such a kernel."""
    node = graph.nodes[index]
    if node.call is None or node.call.returns_tuple:
        return False
    op, kinds = node.call.op, [node.kind, *(graph.nodes[it].kind for it in node.operands)]
    arrays = [it for it in kinds if isinstance(it, ArraySpec)]
    if not arrays[1:] or complex in kinds or any(it.dtype.kind == "c" or not it.size for it in arrays):
        return False
    return (
        op in _VIEWS or (op in _JOINS and len(arrays) <= MAX_PARTS + 1) or bool(op.formula and not op.layout)
    )


def with_joins_fused(graph: ArrayGraph, device: DeviceInfo) -> ArrayGraph:
    """The graph itself, if it has nothing for this pass."""
    nodes, roots = graph.nodes, (*graph.results, *graph.escaped)
    if not any(it.call and it.call.op in _JOINS for it in nodes):
        return graph
    live, users = graph.needed_by(roots), defaultdict[int, set[int]](set)
    for index in live:
        for operand in nodes[index].operands:
            users[operand].add(index)
    able = {it for it in live if _can_take(graph, it)}
    stored = {graph.base(it)[0] for it in live if it in roots or not able.issuperset(users[it])}
    inside: set[int] = set()  # the nodes that are worked out where they are used, and that follow from a join
    changed = list(nodes)
    for index in (it for it in live if it in able):
        node = nodes[index]
        assert node.call
        follows = not inside.isdisjoint(node.operands)
        # Work that is read at several places is stored, and not done again at each.
        is_shifted = any(nodes[it].is_view or nodes[it].call.op in _JOINS for it in users[index])  # type: ignore[union-attr]
        if index not in stored and (node.call.op in _JOINS or (follows and (node.is_view or not is_shifted))):
            inside.add(index)
        elif follows:
            own = _gathered(graph, index, inside, able - stored, users)
            with contextlib.suppress(CannotRoll):
                changed[index] = _as_one(graph, own, device) or node
    return graph if changed == nodes else replace(graph, nodes=changed)


def _gathered(
    graph: ArrayGraph, last: int, inside: set[int], free: set[int], users: dict[int, set[int]]
) -> list[int]:
    """The nodes of one kernel, with the elementwise work that only they take."""
    own = [last]
    for index in own:
        is_plain = bool((call := graph.nodes[index].call) and call.op.formula)
        for it in graph.nodes[index].operands:
            if it not in own and (
                it in inside
                or (is_plain and it in free and len(users[it]) == 1 and graph.nodes[it].is_computed)
            ):
                own.append(it)
    return sorted(own)


def _as_one(graph: ArrayGraph, own: list[int], device: DeviceInfo) -> Node | None:
    """One node that does the work of these, if a kernel can. A trial plan may raise CannotRoll."""
    recipe, node = _Recipe(graph, own), graph.nodes[own[-1]]
    assert node.call
    if len(recipe.operands) > MAX_OPERANDS or len({graph.nodes[it].call.options for it in own}) > 1:  # type: ignore[union-attr]
        return None
    kinds = [graph.nodes[it].kind for it in recipe.operands]
    specs = [
        it if isinstance(it, ArraySpec) else array_spec((), as_dtype(it), device=device.index)
        for it in kinds
        if it not in (int, float)
    ]
    trial = PlanBuilder(device, node.call.options, specs)
    recipe.plan(trial, trial.operands)
    return node._replace(
        call=Call(JOINED, (recipe,), node.call.options, (node.spec,)), operands=tuple(recipe.operands)
    )
