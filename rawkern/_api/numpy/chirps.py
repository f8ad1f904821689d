"""The cache of Bluestein's tables, which a transform needs if its length has a large prime factor."""

from collections import OrderedDict
from typing import Any

from rawkern._array import Array
from rawkern._core.dtypes import DType
from rawkern._core.memo import lock
from rawkern._core.options import current_options
from rawkern._core.spec import array_spec
from rawkern._dispatch import call
from rawkern._ops.fft import CHIRP
from rawkern._plan.fft.bluestein import padded_length
from rawkern._runtime.devices import get_device
from rawkern._runtime.graphs import outside_capture
from rawkern._scalar.program import run_traced

MAX_BYTES = 2**27  # for each device; the tables that were used longest ago go first


def chirp_for(length: int, dtype: DType, index: int) -> Array:
    """The tables on one device. They are made at once, even inside a trace or a capture."""
    device = get_device(index)
    key = (length, dtype, device.info.shared_bytes, current_options().backend)
    with lock:
        tables: OrderedDict[Any, Array] = vars(device).setdefault("_chirps", OrderedDict())
        if key in tables:
            tables.move_to_end(key)
            return tables[key]
    words = (length, padded_length(length))
    with outside_capture():
        table = run_traced(
            None, call, (CHIRP, (), array_spec((), dtype, device=index), length), {"words": words}
        )
    if table.nbytes <= MAX_BYTES:
        with lock:
            tables[key] = table
            while sum(it.nbytes for it in tables.values()) > MAX_BYTES:
                tables.popitem(last=False)
    return table
