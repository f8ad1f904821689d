"""Two passes for a loss over a large vocabulary, whose logits are the largest array of a training step."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import HALVES
from rawkern._core.spec import VECTOR_BYTES
from rawkern._graph.graph import ArrayGraph, Node
from rawkern._ops.matmul import MATMUL
from rawkern._ops.norm import CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT
from rawkern._ops.op import Op
from rawkern._plan.matmul.plan import plan_padded_matmul
from rawkern._plan.norm.losses import plan_cross_entropy_gradient

MIN_EXTENT = 64  # of a product that is worth Hopper's tiles

# Their results have gaps, which only lowering can follow: an array graph's views assume dense arrays.
_PADDED_MATMUL = Op("matmul", plan_padded_matmul)
_PADDED_GRADIENT = Op(
    CROSS_ENTROPY_GRADIENT.name, functools.partial(plan_cross_entropy_gradient, keeps_padding=True)
)


def _calls_of(op: Op, graph: ArrayGraph, live: Sequence[int]) -> list[int]:
    nodes = graph.nodes
    return [at for at in live if (call := nodes[at].call) and call.op is op and not nodes[at].position]


def with_shared_losses(graph: ArrayGraph, live: list[int]) -> tuple[list[int], dict[int, int]]:
    """Take each loss from the kernel of its gradient, so that the logits are read only once.

    Returns the nodes in an order that has such a gradient first, and for each loss the node that stands in.
    """
    nodes, stand_ins = graph.nodes, dict[int, int]()
    for gradient in _calls_of(CROSS_ENTROPY_GRADIENT, graph, live):
        needed = graph.needed_by([gradient])
        losses = _calls_of(CROSS_ENTROPY, graph, live)
        for loss in (it for it in losses if it not in needed and it not in stand_ins):
            own, other = nodes[loss], nodes[gradient]
            assert own.call and other.call
            is_alike = (own.call.settings, own.call.options) == (other.call.settings, other.call.options)
            start = live.index(loss)
            # What comes earlier must not include a loss that has been made to wait for its own gradient.
            if (
                is_alike
                and own.operands == other.operands[:2]
                and not stand_ins.keys() & set(live[start:]) & set(needed)
            ):
                live, stand_ins[loss] = (
                    list(dict.fromkeys([*live[:start], *needed, *live[start:]])),
                    gradient + 1,
                )
    return live, stand_ins


def with_padded_logits(
    graph: ArrayGraph, live: list[int], roots: list[int], device: DeviceInfo
) -> dict[int, Node]:
    """Nodes to lower in place of others, so that logits in odd rows, and their gradient, lie in aligned ones.

    The product then stores by TMA, and those of the backward pass need no padded copies.
    """
    nodes, found = graph.nodes, dict[int, Node]()
    gradients = _calls_of(CROSS_ENTROPY_GRADIENT, graph, live) if device.has_wgmma else []
    readers: dict[int, set[Op]] = defaultdict(set)
    for node in (nodes[at] for at in live if gradients and not nodes[at].is_view):
        for operand in node.operands:
            readers[graph.base(operand)[0]].add(node.call.op)  # type: ignore[union-attr]
    for gradient in gradients:
        product = graph.base(nodes[gradient].operands[0])[0]
        is_returned = any(graph.base(it)[0] == product for it in roots)
        if (
            not is_returned
            and readers[product] <= {CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT}
            and _has_odd_rows(graph, product)
        ):
            for at, op in ((product, _PADDED_MATMUL), (gradient, _PADDED_GRADIENT)):
                found[at] = nodes[at]._replace(call=replace(nodes[at].call, op=op))  # type: ignore[type-var]
    return found


def _has_odd_rows(graph: ArrayGraph, product: int) -> bool:
    call = graph.nodes[product].call
    if not call or call.op is not MATMUL or any(call.settings):
        return False
    a, b = (graph.nodes[it].spec for it in graph.nodes[product].operands)
    is_large = a.ndim >= b.ndim == 2 and min(a.size // max(b.shape[0], 1), *b.shape) >= MIN_EXTENT
    return is_large and a.dtype == b.dtype in HALVES and b.shape[1] * b.dtype.itemsize % VECTOR_BYTES != 0
