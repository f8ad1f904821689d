"""Op: all that the library knows about one array operation."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import DType
from rawkern._core.options import Options
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape, array_spec, broadcast_strides, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.layout import memory_order
from rawkern._scalar.program import stand_in
from rawkern._scalar.trace import Trace

# What is known of an operand before a call: an array's spec, a number's type, or None for one left out.
Kind: TypeAlias = ArraySpec | type | None
Settings: TypeAlias = tuple[Hashable, ...]


class Layout(NamedTuple):
    """How a view shows its operand's memory."""

    shape: Shape
    strides: Shape
    offset: int = 0  # in bytes
    dtype: DType | None = None  # by default the operand's
    writeable: bool = True

    def spec(self, source: ArraySpec, address: int) -> ArraySpec:
        """The spec of this view of `source`, if the view's first element is at `address`."""
        dtype, writeable = self.dtype or source.dtype, self.writeable and source.writeable
        return array_spec(
            self.shape, dtype, self.strides, address=address, device=source.device, writeable=writeable
        )


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operation. It takes operands, which are arrays and numbers, and then hashable settings.

    One of `planner`, `formula` and `layout` defines it. Inside a fused function, a formula or a
    decomposition takes the place of a planner.
    """

    name: str
    # `planner(plan, *views, *settings)` adds its launches to a plan, and returns its results.
    planner: Callable[..., View | tuple[View, ...] | None] | None = None
    # `formula(*tracers, *settings)` computes one element of an elementwise operation.
    formula: Callable[..., Any] | None = None
    # `layout(spec, *settings)` describes a view.
    layout: Callable[..., Layout] | None = None
    # `decomposition(apply, *operands, *settings)` does the work by `apply(op, operands, *settings)`.
    decomposition: Callable[..., Any] | None = None
    # `results(*kinds, *settings)` gives its one result's spec, where asking the planner or formula won't do.
    results: Callable[..., ArraySpec] | None = None
    # `words(*settings)` says whether its planner takes each number as an int or a float, if not as it is.
    words: Callable[..., Iterable[type]] | None = None
    writes: tuple[int, ...] = ()  # the operands that it changes
    jumps_with: tuple[int, ...] = ()  # the operands whose last bit can make a float result jump, as in floor
    is_reduction: bool = False  # its one setting is a Reduction, and it can take in elementwise work
    takes_epilogue: bool = False  # its planner has the keyword `then`
    takes_complex: bool = False  # said of its planner
    spells_out: bool = False  # its formula is written in array ops, through which its gradient is taken

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def plan(self, builder: PlanBuilder, settings: Settings) -> tuple[tuple[View, ...], bool]:
        """Run the planner on the builder's operands. Returns its results, and whether they are a tuple."""
        assert self.planner
        if not self.takes_complex:
            dtypes.refuse_complex("this function", (view.dtype for view in builder.operands))
        planned = self.planner(builder, *builder.operands, *settings)
        if isinstance(planned, tuple):
            return planned, True
        return () if planned is None else (planned,), False


@dataclass(frozen=True, eq=False)
class Call:
    """An op for certain kinds of operands, with the results that it has when it runs on its own."""

    op: Op
    settings: Settings
    options: Options
    results: tuple[ArraySpec, ...]
    returns_tuple: bool = False
    offset: int = 0  # of a view, in bytes


def infer(op: Op, kinds: Sequence[Kind], settings: Settings, options: Options, device: DeviceInfo) -> Call:
    """Check a call, and work out the shapes, dtypes and strides of its results."""
    arrays = [kind for kind in kinds if isinstance(kind, ArraySpec)]
    if op.layout:
        layout = op.layout(arrays[0], *settings)
        spec = layout.spec(arrays[0], math.gcd(arrays[0].align, layout.offset))
        return Call(op, settings, options, (spec,), offset=layout.offset)
    if op.results:
        return Call(op, settings, options, (op.results(*kinds, *settings),))
    if op.planner:
        views, returns_tuple = op.plan(PlanBuilder(device, options, arrays), settings)
        return Call(op, settings, options, tuple(view.spec for view in views), returns_tuple)
    assert op.formula
    trace = Trace()
    found = op.formula(*(kind and stand_in(trace, kind, at) for at, kind in enumerate(kinds)), *settings)
    results = found if isinstance(found, tuple) else (found,)
    specs = tuple(dense_like(arrays, it.shape, it.dtype, device.index) for it in results)
    return Call(op, settings, options, specs, isinstance(found, tuple))


def dense_like(arrays: Sequence[ArraySpec], shape: Shape, dtype: DType, device: int) -> ArraySpec:
    """A new array in the memory order of some that broadcast to its shape, as in NumPy's order "K"."""
    order = memory_order(shape, [broadcast_strides(spec, shape) for spec in arrays])
    return array_spec(shape, dtype, dense_strides(shape, order), device=device)
