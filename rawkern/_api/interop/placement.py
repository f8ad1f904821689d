"""Running a function on the GPU of its operands, whichever is current."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from rawkern._api.interop import exchange
from rawkern._api.operands import is_device_array
from rawkern._array import Array
from rawkern._core import tree
from rawkern._runtime.devices import get_device, has_several

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _first_gpu(values: Iterable[Any], holders: tuple[int, ...] = ()) -> int | None:
    for value in values:
        if isinstance(value, Array):
            return value._spec.device
        if found := tree.contents(value):
            children = () if id(value) in holders else found[1]  # a container may hold itself
            if (index := _first_gpu(children, (*holders, id(value)))) is not None:
                return index
        elif is_device_array(value):
            return exchange.gpu_of(value)
    return None


def on_operands_gpu(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make the GPU of the first device array among the arguments, or in their trees, current for the call.

    A launch goes to its operands' GPU by itself. This is for a function that also makes arrays from
    nothing, uploads or waits.
    """

    @functools.wraps(function)
    def placed(*args: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        index = _first_gpu((*args, *keywords.values())) if has_several() else None
        if index is None:
            return function(*args, **keywords)
        with get_device(index).activate():
            return function(*args, **keywords)

    return placed
