"""What `rk.kernel` and `rk.jit` share: geometry, array arguments, and binding one launch."""

import dataclasses
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._api.operands import as_operand, check_writeable
from rawkern._array import Array
from rawkern._core.kernel import Source
from rawkern._core.plan import Access, Argument
from rawkern._dispatch import bind
from rawkern._graph.trace import refuse_gradient, tracing, unchecked
from rawkern._plan.builder import MAX_GRID, PlanBuilder
from rawkern._runtime.devices import get_device
from rawkern._scalar.trace import TraceError

Extents = tuple[int, int, int]

# The wrappers of live CuPy arrays, by id. Wrapping one costs more than a launch.
_wrappers: dict[int, Array] = {}


def launch_untraced(launch: Callable[..., None], *args: Any, **keywords: Any) -> None:
    """Launch a kernel from a fused function, after the work that has been recorded."""
    trace = tracing()
    if trace is None:
        raise TraceError("a kernel cannot be launched from a traced function: launch it outside")
    if trace.save:  # `explain` could not take back what the kernel writes
        raise TraceError("explain cannot follow a function that launches a kernel of its own")
    refuse_gradient("a kernel of your own", (args, keywords), may_write=True)
    unchecked(launch, *args, **keywords)


def as_extents(given: Any, what: str) -> Extents:
    if type(given) is int:
        return given, 1, 1
    try:
        extents = (*map(operator.index, given if isinstance(given, tuple | list) else (given,)), 1, 1)
    except TypeError:
        extents = ()
    if not 3 <= len(extents) <= 5:
        raise TypeError(f"the {what} must be one to three integers, not {given!r}")
    return extents[:3]  # type: ignore[return-value]


def as_array(value: Any) -> Array | None:
    """A device array as an Array, and None for what is no array. Host arrays are refused."""
    known = _wrappers.get(id(value))
    if known is not None and known._spec.shape == value.shape:  # CuPy lets a shape be assigned
        return known
    if exchange.is_cupy(value):
        import cupy

        # An alias keeps the memory alive, but not the array whose death drops the wrapper.
        alias = cupy.ndarray(value.shape, value.dtype, value.data, value.strides)
        _wrappers[id(value)] = known = exchange.wrap(alias)
        weakref.finalize(value, _wrappers.pop, id(value), None).atexit = False
        return known
    if isinstance(value, list):  # a kernel may store in it, and so would change only an upload
        raise TypeError("a kernel's array must be on the device, not a list: upload it with rk.asarray")
    if isinstance(value, Array | np.ndarray):
        return as_operand(value)
    is_foreign = not isinstance(value, np.generic | type) and exchange.is_on_device(value)
    return as_operand(value) if is_foreign else None


def bind_launch(
    builder: PlanBuilder,
    name: str,
    source: Source,
    arguments: Sequence[Argument | Sequence[Argument]],
    grid: Extents,
    block: Extents,
    *,
    work: int,
    shared_bytes: int = 0,
) -> Callable[..., Any]:
    """Bind a user's kernel as `run(*arrays, words)`. `work` is the elements that one block handles."""
    if not all(0 <= blocks <= limit for blocks, limit in zip(grid, MAX_GRID, strict=True)):
        raise ValueError(f"a grid has from 0 to {MAX_GRID} blocks along its axes, not {grid}")
    for argument in arguments:
        if isinstance(argument, Access) and argument.writes:
            check_writeable(argument.view.spec)
    builder.launch(
        name,
        {},
        {str(at): argument for at, argument in enumerate(arguments)},
        grid=grid,
        threads=block[0] * block[1] * block[2],
        work=work * grid[0] * grid[1] * grid[2],
        shared_bytes=shared_bytes,
        source=source,
    )
    plan = builder.finish(())
    launches = tuple(dataclasses.replace(it, block=block) for it in plan.launches)
    return bind(get_device(builder.device.index), dataclasses.replace(plan, launches=launches), False)
