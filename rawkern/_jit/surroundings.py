"""The globals and closure variables that a traced function has taken as constants."""

import contextlib
import functools
from types import CodeType, FunctionType
from typing import Any


def is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b))


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that some code looks up."""
    inner = (name for it in code.co_consts if isinstance(it, CodeType) for name in names_in(it))
    return tuple(dict.fromkeys((*code.co_names, *inner)))


def surroundings(function: Any, wrapper: type) -> list[Any]:
    """Those of `function`, of the functions of its module that it names, and of any in a `wrapper`."""
    functions, found = [function], list[Any]()
    for each in functions:
        values = [*map(each.__globals__.get, names_in(each.__code__))]
        for cell in each.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                values.append(cell.cell_contents)
        for value in values:
            is_near = type(value) is FunctionType and value.__globals__ is each.__globals__
            callee = value if is_near else value.__wrapped__ if type(value) is wrapper else None  # type: ignore[attr-defined]
            if callee and callee not in functions:
                functions.append(callee)
        found += values
    return found
