"""How rawkern's functions, and those that it makes of a user's, go into a pickle. No cache goes along."""

import functools
import pkgutil
import sys
from collections.abc import Callable
from typing import Any


def reduce_builtin(function: Any) -> tuple[Any, ...]:
    """By its public name."""
    name = function.__name__
    for module in ("rawkern", "rawkern.nn"):
        if getattr(sys.modules[module], name, None) is function:
            return pkgutil.resolve_name, (f"{module}:{name}",)
    raise TypeError(f"{function!r} has no public name to be pickled by")


def reduce_decorated(decorated: Any, decorator: Callable[..., Any]) -> str | tuple[Any, ...]:
    """By name if another process can import it, and otherwise as the function that it was made of.

    For a lambda, a closure or a function of `__main__`, that takes cloudpickle.
    """
    module, name = vars(decorated).get("__module__", "__main__"), vars(decorated).get("__qualname__", "")
    found = functools.reduce(
        lambda it, part: getattr(it, part, None), name.split("."), sys.modules.get(module)
    )
    return name if found is decorated and module != "__main__" else (decorator, (decorated.__wrapped__,))
