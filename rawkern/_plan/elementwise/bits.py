"""The plan for packing booleans into bytes."""

from rawkern._core.dtypes import BOOL, INT64, UINT8, UINT64
from rawkern._core.plan import View
from rawkern._core.spec import dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv
from rawkern._plan.elementwise.maps import Positions, plan_copy, plan_map
from rawkern._scalar.term import Term, scalar_graph

_LOW_BITS, _SEVEN_BITS = 0x0101010101010101, 0x7F7F7F7F7F7F7F7F
# A product with one of these gathers the lowest bit of each byte into the top byte.
_GATHERERS = {"big": 0x8040201008040201, "little": 0x0102040810204080}


def plan_pack_bits(plan: PlanBuilder, x: View, bitorder: str) -> View:
    """Pack along the last axis, whose length is the call's word. Eight elements are read as one word."""
    shape = (*x.shape[:-1], cdiv(x.shape[-1], 8))
    if not (x.dtype.itemsize == 1 and x.spec.contiguous and x.spec.align >= 8 and x.shape[-1] % 8 == 0):
        padded = plan.allocate((*shape[:-1], 8 * shape[-1]), BOOL)
        plan_copy(plan, padded.restride(x.shape, padded.strides), x)
        x = padded

    def pack(values: list[Term]) -> list[Term]:
        word, first = values
        left = first.builder.add("scalar", INT64) - first
        ones = (((word & _SEVEN_BITS) + _SEVEN_BITS) | word).apply("shift_right", 7) & _LOW_BITS
        padding = (left < 8).select(left * -8 + 64, 0).to(UINT64)  # in bits
        kept = ones.apply("shift_left", padding).apply("shift_right", padding)
        return [(kept * _GATHERERS[bitorder]).apply("shift_right", 56).astype(UINT8)]

    inputs = x.restride(shape, dense_strides(shape), dtype=UINT64), Positions(shape[-1:], (8,))
    plan_map(plan, scalar_graph(pack, [UINT64, INT64]), inputs, [packed := plan.allocate(shape, UINT8)], [0])
    return packed
