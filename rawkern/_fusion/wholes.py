"""Calling a planner that takes complex arrays from a fused function, whose stages only know real ones."""

from collections.abc import Sequence
from typing import Any

from rawkern._core.dtypes import COMPLEX64, result_type
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec
from rawkern._graph.graph import ArrayGraph
from rawkern._ops.fft import FFT
from rawkern._ops.op import Op
from rawkern._plan.builder import PlanBuilder


def read_whole(graph: ArrayGraph, live: Sequence[int]) -> set[int]:
    """The nodes whose complex numbers a kernel reads from memory. A transform takes any two parts."""
    found = set[int]()
    for node in map(graph.nodes.__getitem__, live):
        op = node.call and node.call.op
        if op and op.takes_complex and op is not FFT and not node.is_computed:
            kinds = ((at, graph.nodes[at].kind) for at in node.operands)
            found.update(at for at, it in kinds if isinstance(it, ArraySpec) and it.dtype.kind == "c")
    return {graph.base(it)[0] for it in found}


def whole_of(real: View) -> View:
    """The complex numbers whose real parts these are."""
    strides = tuple(it // 2 for it in real.strides)
    return real.restride(real.shape, strides, dtype=result_type(real.dtype, COMPLEX64))


def _plan_on_wholes(plan: PlanBuilder, *rest: Any) -> Any:
    """`rest` is the operands' parts, and then the op, which of its operands are complex, and its settings."""
    *parts, op, are_complex, settings = rest
    given, operands = iter(parts), []
    for is_complex in are_complex:
        operand = next(given)
        if is_complex:
            imag = next(given)
            assert (imag.slot, imag.offset) == (operand.slot, operand.offset + operand.dtype.itemsize)
        operands.append(whole_of(operand) if is_complex else operand)
    return op.planner(plan, *operands, *settings)


ON_WHOLES = Op("on_wholes", _plan_on_wholes)
