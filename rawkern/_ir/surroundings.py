"""What a traced function takes from outside itself, so that a change makes it trace again."""

import contextlib
import functools
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

MAX_SNAPSHOTS = 1024
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Snapshot:
    """A function as it is now: its code, and what it can name outside itself or in some of its arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any] = ()) -> None:
        self._function, self._held = function, _surroundings(function, arguments)  # so that no id is reused
        self._key = tuple(map(identify, self._held))

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key


class Watch:
    """Tells when a function's traces may be out of date."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._snapshots: dict[tuple[int, ...], Snapshot] = {}

    def has_changed(self, arguments: Sequence[Any]) -> bool:
        """Since the last call with these objects and functions among its arguments."""
        objects = [it for it in arguments if _is_open(type(it))]
        return self._differs(()) | bool(objects and self._differs(objects))

    def _differs(self, objects: Sequence[Any]) -> bool:
        key, found = tuple(map(id, objects)), Snapshot(self._function, objects)
        if self._snapshots.setdefault(key, found) == found and len(self._snapshots) <= MAX_SNAPSHOTS:
            return False
        self._snapshots = {(): Snapshot(self._function), key: found}
        return True


def identify(value: Any) -> Any:
    """A number or a string counts by its value, and anything else by its identity."""
    if isinstance(value, float | str) or type(value) is int:
        return type(value), value if type(value) is int else repr(value)
    return MethodType if type(value) is MethodType else id(value)  # a method is followed by its parts


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that some code looks up."""
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant)
    )
    return tuple(dict.fromkeys((*code.co_names, *inner)))


@functools.lru_cache(maxsize=1024)
def _is_users(module: str | None) -> bool:
    """Whether a module may change while a program runs, which installed libraries are taken not to."""
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package not in ("rawkern", *sys.stdlib_module_names) and not file.startswith(_INSTALLED)


def _may_be_open(kind: Any) -> bool:
    """Whether there may be more to see in a value of this type."""
    is_wrapper = kind in (FunctionType, MethodType, ModuleType, functools.partial, property, type)
    return is_wrapper or hasattr(kind, "_traces_again") or _is_users(kind.__module__)


_is_open: Callable[[Any], bool] = functools.lru_cache(maxsize=1024)(_may_be_open)


def _named_by(function: FunctionType) -> Iterator[Any]:
    yield from (function.__code__, *map(function.__globals__.get, names_in(function.__code__)))
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _surroundings(function: Any, arguments: Sequence[Any]) -> list[Any]:
    """It follows the user's functions, and those attributes of objects that any of the functions names."""
    found, seen, names = [function, *arguments], set(), {"__call__": None}
    objects: list[Any] = []
    home = getattr(function, "__module__", None)

    def attributes(owners: Sequence[Any], wanted: Any) -> list[Any]:
        return [
            getattr(it, "__dict__", {}).get(name, getattr(type(it), name, None))
            for it in owners
            for name in wanted
        ]

    for value in found:
        kind = type(value)
        if not _is_open(kind) or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            if value.__module__ == home or _is_users(value.__module__):
                added = dict.fromkeys(name for name in names_in(value.__code__) if name not in names)
                found += [*_named_by(value), *attributes(objects, added)]
                names |= added
        elif kind is MethodType:
            found += (value.__func__, value.__self__)
        elif kind is functools.partial:
            found += (value.func, *value.args, *value.keywords.values())
        elif kind is property or hasattr(kind, "_traces_again"):
            found.append(value.fget if kind is property else value.__wrapped__)
        elif _is_users(value.__name__ if kind is ModuleType else value.__module__):
            objects.append(value)
            found += attributes([value], names)
    return found[1:] if type(function) in (FunctionType, MethodType, functools.partial) else found
