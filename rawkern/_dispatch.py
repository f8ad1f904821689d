"""Binding a Plan to a device, and the cache that makes a repeated call one lookup."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from rawkern._array import Array, make_array, may_overlap
from rawkern._backends import parallel
from rawkern._core import dtypes
from rawkern._core.device import Device
from rawkern._core.memo import Memo, clear
from rawkern._core.options import current_options
from rawkern._core.plan import Plan, Word
from rawkern._core.spec import VECTOR_BYTES, ArraySpec, check_out_shape, same_strides
from rawkern._graph.trace import GraphTrace
from rawkern._ops.elementwise import COPY_INTO
from rawkern._ops.op import Op
from rawkern._plan.builder import PlanBuilder
from rawkern._runtime import ordering, profile
from rawkern._runtime.devices import get_device
from rawkern._runtime.launcher import Launcher
from rawkern._runtime.shared import shared_by
from rawkern._scalar.program import active_trace

__all__ = ["bind", "call", "clear", "device_of", "start_plan", "view"]

_calls, _views = Memo(4096), Memo(4096)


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
    if type(trace) is GraphTrace:
        return trace.apply(op, (x,), settings)
    key = (op, x._spec, x._address % VECTOR_BYTES, settings)
    spec, offset = _views.get(key) or _views.keep(key, _lay_out(op, x, settings))
    return make_array(spec, x._buffer, x._address + offset)


def _lay_out(op: Op, x: Array, settings: tuple[Hashable, ...]) -> tuple[ArraySpec, int]:
    assert op.layout
    layout = op.layout(x._spec, *settings)
    return layout.spec(x._spec, x._address + layout.offset), layout.offset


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
    specs = [operand._spec for operand in operands]
    key = (op, current_options(), out is not None and out._spec, *specs, *settings)
    run, fits = _calls.get(key) or _calls.keep(key, _prepare(op, specs, settings, out))
    if out is None:
        return run(*operands, words)
    if fits and not any(may_overlap(out, operand) for operand in operands):
        return run(*operands, words, out)
    call(COPY_INTO, (out, run(*operands, words)))
    return out


def _prepare(
    op: Op, specs: Sequence[ArraySpec], settings: tuple[Hashable, ...], out: Array | None
) -> tuple[Callable[..., Any], bool]:
    """The bound plan, and whether it can store straight into an `out` of this layout."""
    builder = start_plan(specs)
    results, returns_tuple = op.plan(builder, settings)
    fits = False
    if out is not None:
        device_of([*specs, out._spec])  # refuses an out on another GPU
        wanted, given = results[0].spec, out._spec
        check_out_shape(given.shape, wanted.shape)
        dtypes.check_same_kind(wanted.dtype, given.dtype)
        alike = (given.dtype, given.align) == (wanted.dtype, wanted.align)
        fits = alike and same_strides(given.shape, given.strides, wanted.strides)
    return bind(device_of(specs), builder.finish(results), returns_tuple, takes_out=fits), fits


def bind(device: Device, plan: Plan, returns_tuple: bool, takes_out: bool = False) -> Callable[..., Any]:
    """`run(*operands, words=())`, which allocates, orders and launches in straight-line code.

    A loop over the plan would cost more host time than the launch itself.
    """
    kernels = [(launch.kernel, launch.backend) for launch in plan.launches]
    parallel.compile_together(kernels, device.info.arch, "ptx" if device.simulated else "cubin")
    names: dict[str, Any] = {
        "device": device,
        "current_stream": device.current_stream,
        "current_state": ordering.current_state,
        "thread": ordering.thread,
        "lock": shared_by(device).lock,
        "open_profiles": profile.open_profiles,
        "observe": profile.observe,
        "new": object.__new__,
        "Array": Array,
    }
    operands = "".join(f"array{slot}, " for slot in range(plan.operand_count))
    lines = [
        f"def run({operands}words=(), out=None):",
        "    stream = current_stream()",
        "    if stream is None:",
        "        with device.activate():",
        f"            return run({operands}words, out)",
        f"    state = stream.__dict__.get({ordering.state_attribute(device)!r})",
        "    if state is None or thread.capture is not None:",
        "        state = current_state(device)",
        *("    " + line for line in _allocating(plan, names, takes_out)),
        "    with lock:",
        *("        " + line for line in (*_ordering(plan), *_launching(plan, names, device), "pass")),
    ]
    results = [f"array{slot}" for slot in plan.results]
    lines.append(f"    return {', '.join(results) + ',' * returns_tuple if results else '()'}")
    exec(_compiled("\n".join(lines)), names)
    return names["run"]


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> Any:
    return compile(source, "<rawkern launch>", "exec")


def _allocating(plan: Plan, names: dict[str, Any], takes_out: bool) -> list[str]:
    lines = []
    for slot, spec in enumerate(plan.arrays):
        names[f"spec{slot}"], names[f"nbytes{slot}"] = spec, spec.high
        given = [f"buffer{slot} = array{slot}._buffer", f"address{slot} = array{slot}._address"]
        made = [f"buffer{slot} = state.allocate(nbytes{slot})", f"address{slot} = buffer{slot}.memory.ptr"]
        if slot in plan.results:
            made += [f"array{slot} = new(Array)", f"array{slot}._spec = spec{slot}"]
            made += [f"array{slot}._buffer = buffer{slot}", f"array{slot}._address = address{slot}"]
        if slot < plan.operand_count:
            lines += given
        elif takes_out and slot == plan.results[0]:
            lines += ["if out is None:", *("    " + line for line in made), "else:", f"    array{slot} = out"]
            lines += ["    " + line for line in given]
        else:
            lines += made
    return lines


def _ordering(plan: Plan) -> list[str]:
    """Declare each array's use once, from the arguments that the launches mark as read or written."""
    written: dict[int, bool] = {}
    for launch in plan.launches:
        for access in launch.accesses():
            written[access.view.slot] = access.writes or written.get(access.view.slot, False)
    lines = []
    for slot, writes in written.items():
        if slot < plan.operand_count or slot in plan.results:
            lines.append(
                f"if buffer{slot}.sole is not state: state.{'write' if writes else 'read'}(buffer{slot})"
            )
            if writes:
                lines.append(f"else: buffer{slot}.epoch = state.epoch")
    return lines


def _launching(plan: Plan, names: dict[str, Any], device: Device) -> list[str]:
    lines = []
    for at, launch in enumerate(plan.launches):
        launcher = Launcher(device, launch, launch.backend)
        start = device.launch_with_pdl if launch.pdl else device.launch_kernel
        block = launch.block or (launch.threads, 1, 1)
        fixed = (launcher.handle, *launch.grid, *block, launch.shared_bytes)
        names |= {
            f"launcher{at}": launcher,  # which keeps the kernel and its parameters alive
            f"launch{at}": launch,
            f"pack{at}": launcher.pack,
            f"start{at}": functools.partial(start, *fixed),
            f"params{at}": launcher.parameters,
        }
        values = []
        for position, argument in enumerate(launcher.varying):
            if isinstance(argument, Word):
                values.append(f"words[{argument.index}]")
                continue
            value = f"address{argument.view.slot}"
            if argument.view.offset:
                names[f"offset{at}_{position}"] = argument.view.offset
                value += f" + offset{at}_{position}"
            if argument.layout:
                encode = functools.partial(device.encode_tensor_map, argument.layout)
                names[f"encode{at}_{position}"] = functools.lru_cache(maxsize=256)(encode)
                value = f"encode{at}_{position}({value})"
            values.append(value)
        lines += [
            f"pack{at}({', '.join(values)})",
            f"if open_profiles: observe(state, launch{at}, start{at}, state.handle, params{at}, 0)",
            f"else: start{at}(state.handle, params{at}, 0)",
        ]
    return lines
