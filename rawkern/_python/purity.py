"""Which library functions and classes are pure: they give a result that depends on their arguments alone."""

import builtins
import cmath
import collections
import dataclasses
import functools
import inspect
import itertools
import math
import numbers
import operator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np


class Pure:
    """A base for callable objects that are pure."""


def _named(module: ModuleType, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


def _all_but(module: ModuleType, names: str = "") -> list[Any]:
    public = (name for name in vars(module) if not name.startswith("_") and name not in names.split())
    return [value for name in public if callable(value := getattr(module, name))]


# `type`, `id` and `hasattr` are not among these, as they would see through the stand-ins for arguments.
_PURE = {
    id(value): value
    for value in (
        *_named(builtins, "abs all any bool callable complex dict divmod enumerate filter float format"),
        *_named(builtins, "frozenset int isinstance issubclass iter len list map max min next pow"),
        *_named(builtins, "range repr reversed round set slice sorted str sum tuple zip"),
        *itertools.chain(*map(_all_but, (math, cmath, itertools, numbers))),
        *_all_but(operator, "attrgetter methodcaller is_ is_not setitem delitem"),
        *_named(np, "arange array asarray ascontiguousarray broadcast_shapes dtype errstate eye finfo full"),
        *_named(np, "iinfo isdtype isscalar issubdtype ndarray ndindex ones promote_types zeros"),
        *(functools.partial, functools.reduce, dataclasses.replace, collections.OrderedDict),
    )
}
# NumPy's functions of arrays that touch files, print options or uninitialised memory.
_IMPURE_IN_NUMPY = ("save", "array2string", "array_repr", "array_str", "empty")
_PURE_IN_RAWKERN = ("rawkern._api.numpy.", "rawkern._api.nn.", "rawkern._jit.", "rawkern.tree")
_DECORATORS = ("contextlib", "rawkern._api.interop.placement")
_PURE_ELSEWHERE_IN_RAWKERN = (
    "cdiv",
    "fuse",
    "get_options",
    "next_power_of_2",
    "options",
    "checkpoint",
    "grad",
    "stop_gradient",
    "value_and_grad",
    "vjp",
)


def is_pure(value: Any) -> bool:
    if id(value) in _PURE or isinstance(value, Pure):
        return True
    if isinstance(value, np.ufunc):  # one that takes only objects wraps a Python function
        return not all("O" in loop for loop in value.types)
    if isinstance(value, type):
        is_error = issubclass(value, BaseException) and value.__module__ in ("builtins", "rawkern")
        is_scalar = issubclass(value, np.generic) and value.__module__ in ("numpy", "ml_dtypes")
        is_array = (value.__module__, value.__name__) == ("rawkern", "Array")
        return is_error or is_scalar or is_array or value.__module__ == "rawkern.language"
    if type(value) is type(np.sum):
        return not value.__name__.startswith(_IMPURE_IN_NUMPY)
    if isinstance(value, FunctionType) and str(value.__module__).startswith("rawkern"):
        own = inspect.unwrap(value) if value.__globals__.get("__name__") in _DECORATORS else value
        home = own.__globals__.get("__name__", "")
        return home.startswith(_PURE_IN_RAWKERN) or (
            home.startswith("rawkern.") and value.__name__ in _PURE_ELSEWHERE_IN_RAWKERN
        )
    return False
