"""What a traced function takes from outside itself, so that a change makes it trace again."""

import contextlib
import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


class Snapshot:
    """A function as it is now. Two are equal if their code and the values of their outside names are."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._held = function, _surroundings(function, set())  # held, so that no id is reused
        self._key = tuple(map(identify, self._held))

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key


def identify(value: Any) -> Any:
    """A number or a string counts by its value, and anything else by its identity."""
    return (
        (type(value), repr(value))
        if isinstance(value, float | str)
        else (value,)
        if type(value) is int
        else id(value)
    )


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that some code looks up."""
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant)
    )
    return tuple(dict.fromkeys((*code.co_names, *inner)))


def _unwrapped(value: Any) -> Any:
    """The function inside a fused function or a block program."""
    return value.__wrapped__ if getattr(type(value), "_traces_again", False) else value


def _surroundings(function: Any, visited: set[Any]) -> list[Any]:
    """Its code and what its outside names stand for, and the same of its module's functions among those."""
    function = _unwrapped(function)
    if not isinstance(function, FunctionType) or function in visited:
        return [function]
    visited.add(function)
    found = [function.__code__, *map(function.__globals__.get, names_in(function.__code__))]
    found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            found.append(cell.cell_contents)
    for value in tuple(found):
        is_near = type(value) is FunctionType and value.__globals__ is function.__globals__
        if is_near or _unwrapped(value) is not value:
            found += _surroundings(value, visited)
    return found
