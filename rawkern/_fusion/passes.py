"""From an array graph to a plan: the passes, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rawkern._core.device import DeviceInfo
from rawkern._core.options import Options
from rawkern._core.plan import Plan
from rawkern._fusion.costs import cost_of, least_unfused_cost
from rawkern._fusion.joins import with_joins_fused
from rawkern._fusion.lowering import Lowering
from rawkern._fusion.planner import FusedPlanner, Step
from rawkern._graph.graph import ArrayGraph
from rawkern._graph.outputs import Output, Placement, place_outputs
from rawkern._graph.storage import Fusing
from rawkern._plan.builder import PlanBuilder


@dataclass(frozen=True)
class FusedPlan:
    """`plan`'s operands are the graph's inputs, and then the outputs that the caller gives."""

    plan: Plan
    steps: list[Step]
    outputs: list[Output]
    placements: list[Placement]
    words: Callable[[Sequence[Any]], list[int]]  # the run-time scalars, from the graph's numbers
    # For each input and given output: whether they may be one view, as no load follows a store.
    in_place: list[tuple[int, int, bool]]


def plan_graph(graph: ArrayGraph, device: DeviceInfo, options: Options) -> FusedPlan:
    """The most fused plan that takes no more launches and no more bytes than the ops do one by one.

    Fusing can lose where many kernels each compute a value again from many arrays.
    """
    fused = _plan_at(Fusing.ALL, graph, device, options)
    if (joined := with_joins_fused(graph, device)) is not graph:
        other = _plan_at(Fusing.ALL, joined, device, options)
        fused = other if cost_of(other.plan).within(cost_of(fused.plan)) else fused
    ops = [node.call.op for node in graph.nodes if node.call]
    if (len(ops) == 1 and ops[0].formula) or cost_of(fused.plan).within(least_unfused_cost(graph)):
        return fused
    try:
        unfused = _plan_at(Fusing.NOTHING, graph, device, options)
    except ValueError:  # a temporary is too large for any kernel, so only the fused plan can run
        return fused
    if cost_of(fused.plan).within(cost_of(unfused.plan)):
        return fused
    chains = _plan_at(Fusing.CHAINS, graph, device, options)
    return chains if cost_of(chains.plan).within(cost_of(unfused.plan)) else unfused


def _plan_at(level: Fusing, graph: ArrayGraph, device: DeviceInfo, options: Options) -> FusedPlan:
    outputs, placements = place_outputs(graph, level)
    lowering = Lowering(graph, outputs, level, device, options)
    builder = PlanBuilder(device, options, [*graph.inputs, *(it.out for it in outputs if it.out)])
    targets = iter(builder.operands[len(lowering.inputs) :])
    planner = FusedPlanner(builder, lowering, [next(targets) if it.out else None for it in outputs])
    given = [position for position, output in enumerate(outputs) if output.out]
    in_place = [
        (k, at, planner.is_safe_in_place(source, position))
        for k, source in enumerate(lowering.inputs)
        for at, position in enumerate(given)
    ]
    plan = builder.finish(planner.allocated)
    return FusedPlan(plan, planner.steps, outputs, placements, lowering.words, in_place)
