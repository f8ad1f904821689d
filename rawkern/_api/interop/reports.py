"""Reports: one integer that a kernel writes straight to the host, such as a count or an error flag.

Reading it takes a wait for the stream, and no copy.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from rawkern._array import Array, make_array
from rawkern._core.device import Device
from rawkern._core.dtypes import INT64
from rawkern._core.spec import array_spec
from rawkern._dispatch import call
from rawkern._graph.trace import flush_trace, tracing, unchecked
from rawkern._ops.op import Op
from rawkern._runtime import ordering
from rawkern._runtime.buffers import Buffer
from rawkern._runtime.devices import get_device


def _new_report(device: Device) -> tuple[Array, memoryview]:
    """An int64 in mapped memory, as kernels see it and as the host does."""
    buffer = Buffer()
    buffer.memory, address = device.allocate_mapped(INT64.itemsize)
    spec = array_spec((), INT64, address=address, device=device.info.index)
    return make_array(spec, buffer, address), memoryview(buffer.memory).cast("q")


def call_and_wait(what: str, op: Op, operands: Sequence[Array], *settings: Hashable) -> tuple[Any, int]:
    """Run an op whose last operand is a report that starts as 0. Returns its result, and the report's value.

    `what` names the work, for the error inside a capture or a strict function.
    """
    if tracing():
        flush_trace(f"{what} is not possible in a strict function", waits=True)
        return unchecked(call_and_wait, what, op, operands, *settings)
    device = get_device(operands[0]._spec.device)
    state = ordering.current_state(device)
    state.refuse_in_capture(what)
    spare = state.shared.spare_reports
    try:
        report, seen = spare.pop()
    except IndexError:
        report, seen = _new_report(device)
    seen[0], report._buffer.sole = 0, state  # a spare one has no use in flight to follow
    try:
        result = call(op, (*operands, report), *settings)
    finally:
        state.synchronize()  # if this is interrupted, a kernel may yet write the report, so it is not reused
        value, report._buffer.sole = seen[0], None
        spare.append((report, seen))
    return result, value
