"""Which other types get their turn before rawkern's, by NumPy's two protocols."""

import functools
import sys

import numpy as np

from rawkern._api.interop import exchange
from rawkern._array import Array
from rawkern._graph.numbers import HostNumber
from rawkern._scalar.tracer import Traced

_PLAIN = frozenset({Array, bool, int, float, complex})
_OPERANDS = (Array, Traced, int, float, complex, np.generic, np.ndarray, list, tuple, range)


@functools.lru_cache(maxsize=256)
def overrides(kind: type, protocol: str) -> bool:
    """Whether a type that we don't know has its own method `protocol`, or None in its place.

    Such a wrapper may show the memory of an array that it holds, and would then lose its units or labels.
    """
    cupys = getattr(sys.modules.get("cupy"), "ndarray", Array)
    default = getattr(np.ndarray, protocol)
    is_known = issubclass(kind, (Array, Traced, HostNumber, cupys))
    return not is_known and getattr(kind, protocol, default) is not default


def is_operand(other: object) -> bool:
    """Whether an operator handles `other`. Host data counts, so that it gets our error and not Python's."""
    kind: type = type(other)
    if kind in _PLAIN:
        return True
    if overrides(kind, "__array_ufunc__"):
        return False
    if isinstance(other, _OPERANDS):
        priority = getattr(other, "__array_priority__", 0)
        return isinstance(other, np.ndarray) or priority <= Array.__array_priority__
    return exchange.is_on_device(other)


def is_in_place_operand(other: object) -> bool:
    """The same for `+=` and its kin, where a type that refuses ufuncs must not get to rebind the name."""
    if is_operand(other):
        return True
    if getattr(type(other), "__array_ufunc__", ...) is None:
        raise TypeError(f"{type(other).__name__} does not support ufuncs, so it cannot change an array")
    return False
