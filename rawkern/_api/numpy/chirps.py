"""The cache of Bluestein's tables, which a transform needs if its length has a large prime factor."""

import functools
from collections import OrderedDict
from typing import Any

from rawkern._array import Array
from rawkern._backends import parallel
from rawkern._backends.binary import Output
from rawkern._core.dtypes import DType
from rawkern._core.memo import lock
from rawkern._core.options import Options, current_options
from rawkern._core.spec import ArraySpec, array_spec
from rawkern._dispatch import call
from rawkern._ops.fft import CHIRP, FFT
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.fft.bluestein import padded_length
from rawkern._plan.fft.plan import Transform
from rawkern._runtime.devices import get_device
from rawkern._runtime.graphs import outside_capture
from rawkern._scalar.program import active_trace, run_traced

MAX_BYTES = 2**27  # for each device; the tables that were used longest ago go first


@functools.lru_cache(maxsize=256)
def _compile_with_tables(x: ArraySpec, transform: Transform, options: Options) -> None:
    """The tables and the transform are two calls, which would otherwise compile one after the other."""
    device = get_device(x.device)
    first = PlanBuilder(device.info, options, ())
    tables, _ = CHIRP.plan(first, (array_spec((), transform.dtype, device=x.device), transform.length))
    second = PlanBuilder(device.info, options, (x, tables[0].spec))
    results, _ = FFT.plan(second, (transform,))
    launches = (*second.finish(results).launches, *first.finish(tables).launches)
    output: Output = "ptx" if device.simulated else "cubin"
    kernels = [(it.kernel, it.backend) for it in launches]
    parallel.compile_together(kernels, device.info.arch, output, per_process=1)  # each takes seconds


def chirp_for(length: int, dtype: DType, index: int, use: tuple[ArraySpec, Transform] | None = None) -> Array:
    """The tables on one device. They are made at once, even inside a trace or a capture.

    `use` is the transform that is about to read them, with its input.
    """
    device = get_device(index)
    key = (length, dtype, device.info.shared_bytes, current_options().backend)
    with lock:
        tables: OrderedDict[Any, Array] = vars(device).setdefault("_chirps", OrderedDict())
        if key in tables:
            tables.move_to_end(key)
            return tables[key]
    if use and active_trace.get() is None:
        _compile_with_tables(*use, current_options())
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
