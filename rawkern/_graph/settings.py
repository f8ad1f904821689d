"""Settings: the arguments that are part of a compiled program, such as a string, a dtype or an axis tuple."""

import enum
import functools
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from rawkern._core import tree
from rawkern._graph.numbers import exact_value
from rawkern._python.guards import IMMUTABLE, Wrapper
from rawkern._python.purity import is_pure

_BY_IDENTITY = (FunctionType, type, enum.Enum, functools.partial, Wrapper)


class NoKey(Exception):
    """A value can change unseen, so that no earlier trace is known to hold for it."""


def setting_key(value: Any, to_guard: list[Any]) -> Hashable:
    """A key that two settings share only if no function can tell them apart, while `to_guard` stays closed.

    So 1, 1.0 and True differ. The functions and classes in `value` are appended to `to_guard`.
    """
    kind: Any = type(value)
    if kind is float or kind is complex or (isinstance(value, np.number | np.bool_) and is_pure(kind)):
        return kind, exact_value(value)
    if kind is range:  # empty ones are all equal
        return kind, repr(value)
    if kind in IMMUTABLE or kind is np.str_ or isinstance(value, np.dtype):
        return kind, value
    if found := tree.contents(value):
        return container_key(kind, found[0], to_guard), *[setting_key(it, to_guard) for it in found[1]]
    if kind is frozenset or kind is slice:
        parts = value if kind is frozenset else (value.start, value.stop, value.step)
        return kind, *[setting_key(it, to_guard) for it in parts]
    if isinstance(value, _BY_IDENTITY):
        to_guard.append(value)
    elif not is_pure(value):
        raise NoKey(f"an argument is a {kind.__name__}, which is not known to be immutable")
    return kind, value


def container_key(kind: Any, keys: tuple[Any, ...], to_guard: list[Any]) -> Hashable:
    if kind not in (tuple, list, dict):
        if kind.__eq__ is object.__eq__:  # so a copy of it, or an equal one, cannot stand for it
            raise NoKey(f"an argument holds a {kind.__name__}, which compares by identity")
        to_guard.append(kind)
    return kind, *[key if type(key) is str else setting_key(key, to_guard) for key in keys]
