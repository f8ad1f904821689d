"""How rawkern's functions, and those that it makes of a user's, go into a pickle. No cache goes along."""

import functools
import pkgutil
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any


def reduce_builtin(function: Any) -> tuple[Any, ...]:
    """By its public name."""
    name = function.__name__
    for module in ("rawkern", "rawkern.nn", "rawkern.special"):
        if getattr(sys.modules[module], name, None) is function:
            return pkgutil.resolve_name, (f"{module}:{name}",)
    raise TypeError(f"{function!r} has no public name to be pickled by")


class Made:
    """Goes into a pickle as a call, and comes out as that call's result."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def reduce_decorated(decorated: Any, decorator: Callable[..., Any], *first: Any) -> str | tuple[Any, ...]:
    """By name if another process can import it, and otherwise as the function that it was made of.

    For a lambda, a closure or a function of `__main__`, that takes cloudpickle.
    """
    module, name = vars(decorated).get("__module__", "__main__"), vars(decorated).get("__qualname__", "")
    found = functools.reduce(
        lambda it, part: getattr(it, part, None), name.split("."), sys.modules.get(module)
    )
    return (
        name if found is decorated and module != "__main__" else (decorator, (*first, decorated.__wrapped__))
    )


def publish(namespace: dict[str, Any]) -> None:
    """Make the functions and classes in a public module's `__all__` pickle by that module's name.

    A pickle then names nothing private, so the code behind it is free to move.
    """
    public = namespace["__name__"]
    for name in namespace["__all__"]:
        value = namespace[name]
        if isinstance(value, FunctionType | type) and value.__name__ == name:
            for it in (value, *vars(value).values()) if isinstance(value, type) else (value,):
                if isinstance(it, FunctionType | type) and it.__module__.startswith("rawkern."):
                    it.__module__ = public
