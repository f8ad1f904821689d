"""Running an op: a repeated call is one lookup, and a new shape reuses the plan of its class."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

from rawkern._array import Array, make_array, may_overlap
from rawkern._binding import Run, Specialiser, bind, bind_class
from rawkern._core import dtypes
from rawkern._core.device import Device
from rawkern._core.memo import Memo, clear
from rawkern._core.options import Options, current_options, current_scope
from rawkern._core.plan import Launch, View
from rawkern._core.sizes import Record
from rawkern._core.spec import (
    VECTOR_BYTES,
    ArraySpec,
    check_out_shape,
    interned_spec,
    same_strides,
    symbolic_spec,
)
from rawkern._graph.trace import GraphTrace
from rawkern._ops.elementwise import COPY_INTO
from rawkern._ops.op import Op, Settings
from rawkern._plan.builder import PlanBuilder
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace

__all__ = ["Plans", "bind", "call", "clear", "device_of", "start_plan", "view"]

_scope = current_scope.get
MAX_PLANS = 64  # in one class's list
_calls, _classes, _views = Memo(4096), Memo(2048), Memo(4096)


def device_of(arrays: Sequence[ArraySpec]) -> Device:
    """The device that some arrays are all on, or the current one if there are none."""
    indices = sorted({spec.device for spec in arrays})
    if len(indices) > 1:
        raise ValueError(f"the arrays are on different GPUs: {' and '.join(map(str, indices))}")
    return get_device(*indices)


def start_plan(operands: Sequence[ArraySpec]) -> PlanBuilder:
    """A builder for the operands' device, or for the current one if there are none."""
    return PlanBuilder(device_of(operands).info, current_options(), operands)


def view(op: Op, x: Array, *settings: Hashable) -> Array:
    """The view of `x` that an op describes."""
    trace = active_trace.get()
    # Once a call runs in pieces, a view of memory is no node, so that a piece serves for every offset.
    if type(trace) is GraphTrace and not (trace.flushes and type(x) is Array and not trace.tape):
        return trace.apply(op, (x,), settings)
    key = (op, x._spec, x._address % VECTOR_BYTES, settings)
    spec, offset = _views.get(key) or _views.keep(key, _lay_out(op, x, settings))
    return make_array(spec, x._buffer, x._address + offset)


def _lay_out(op: Op, x: Array, settings: tuple[Hashable, ...]) -> tuple[ArraySpec, int]:
    assert op.layout
    spec = x._spec
    shape, strides, offset, dtype, writeable = op.layout(spec, *settings)
    align, writeable = math.gcd(x._address + offset, VECTOR_BYTES), writeable and spec.writeable
    return interned_spec(dtype or spec.dtype, align, spec.device, writeable, shape, strides), offset


def call(
    op: Op,
    operands: Sequence[Array],
    *settings: Hashable,
    out: Array | None = None,
    words: Sequence[int] = (),
) -> Any:
    """Run an op that has a planner, which is asked only the first time. A fused function records it.

    Settings that are equal must mean the same: 1, 1.0 and True are one key. A result goes straight
    into an `out` that is laid out as planned and overlaps no operand, and into any other by a copy.
    A setting that is a spec, such as that of an array to make, has symbolic sizes like an operand.
    `words` are the values of the plan's run-time scalars.
    """
    trace = active_trace.get()
    if type(trace) is GraphTrace:
        result = trace.apply(op, (*operands, *words), settings)
        if out is None:
            return result
        check_out_shape(out.shape, result.shape)
        dtypes.check_same_kind(result.dtype, out.dtype)
        trace.store(out, result)
        return out
    specs, options = [operand._spec for operand in operands], _scope().options
    target = None if out is None else out._spec
    key = (op, options, target, *specs, *settings)
    run, fits = _calls.get(key) or _calls.keep(key, _prepare(op, options, specs, settings, target))
    if out is None:
        return run(*operands, words)
    if fits and not any(may_overlap(out, operand) for operand in operands):
        return run(*operands, words, out)
    call(COPY_INTO, (out, run(*operands, words)))
    return out


def _prepare(
    op: Op, options: Options, specs: list[ArraySpec], settings: Settings, out: ArraySpec | None
) -> tuple[Run, bool]:
    given, family = specs.copy(), [op, options, len(specs), out is None]
    for setting in settings:
        if type(setting) is ArraySpec:
            given.append(setting)
            setting = ArraySpec
        family.append(setting)
    if out is not None:
        given.append(out)
    for spec in given:
        family += spec.dtype, len(spec.shape), spec.align, spec.device
    key = tuple(family)
    plans = _classes.get(key) or _classes.keep(key, Plans(op, options, settings, out is not None))
    return plans.find(given)


class Plans:
    """An op's plans for specs that differ only in extents and strides. Each has guards on those."""

    def __init__(self, op: Op, options: Options, settings: Settings, has_out: bool = False) -> None:
        self._plan = functools.partial(_plan_class, op, options, settings, has_out)
        self._bound: list[tuple[Specialiser, bool]] = []

    def find(self, specs: list[ArraySpec]) -> tuple[Run, bool]:
        """The Run for these specs, and whether it can store straight into an out, the last of them."""
        bound = self._bound
        for at, found in enumerate(bound):
            if run := found[0](specs):
                bound[at], bound[0] = bound[0], found  # the next shape is likely to be like this one
                return run, found[1]
        found = self._plan(specs)
        self._bound = [found, *bound[: MAX_PLANS - 1]]
        return found[0](specs), found[1]


def _plan_class(
    op: Op, options: Options, settings: Settings, has_out: bool, specs: list[ArraySpec]
) -> tuple[Specialiser, bool]:
    """Run the planner on symbolic sizes. `specs` are those of the operands, the settings and any out."""
    device, record = device_of(specs), Record()
    operand_count = len(specs) - has_out - sum(type(it) is ArraySpec for it in settings)

    def plan_for(given: Sequence[ArraySpec]) -> tuple[PlanBuilder, tuple[View, ...], bool]:
        builder, rest = PlanBuilder(device.info, options, given[:operand_count]), iter(given[operand_count:])
        return builder, *op.plan(
            builder, tuple(next(rest) if type(it) is ArraySpec else it for it in settings)
        )

    @functools.lru_cache(maxsize=64)
    def launches_for(*exact: ArraySpec) -> Sequence[Launch]:
        builder, results, _ = plan_for(exact)
        return builder.finish(results).launches

    symbolic = [symbolic_spec(record, spec, f"specs[{at}]") for at, spec in enumerate(specs)]
    builder, results, returns_tuple = plan_for(symbolic)
    fits = False
    if has_out:
        wanted, given = results[0].spec, symbolic[-1]
        check_out_shape(given.shape, wanted.shape)
        dtypes.check_same_kind(wanted.dtype, given.dtype)
        alike = (given.dtype, given.align) == (wanted.dtype, wanted.align)
        fits = alike and same_strides(given.shape, given.strides, wanted.strides)
    return bind_class(device, builder.finish(results), record, launches_for, returns_tuple, fits), fits
