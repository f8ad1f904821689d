"""What a traced function takes from outside itself, so that a change makes it trace again."""

import contextlib
import functools
import itertools
import operator
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

MAX_SNAPSHOTS = 1024
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Snapshot:
    """A function as it is now: its code, and what it can name outside itself or in some of its arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any] = ()) -> None:
        self._function, self._reads = function, list[Callable[[], Any]]()
        self._held = _surroundings(function, arguments, self._reads)  # so that no id is reused
        self._key, self._values = tuple(map(identify, self._held)), [read() for read in self._reads]

    def is_untouched(self) -> bool:
        """A quick test that every name is bound to the very same object."""
        return all(map(operator.is_, map(operator.call, self._reads), self._values))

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
        key = tuple(map(id, objects))
        last = self._snapshots.get(key)
        if last and last.is_untouched():
            return False
        found = self._snapshots[key] = Snapshot(self._function, objects)
        if last in (None, found) and len(self._snapshots) <= MAX_SNAPSHOTS:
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


def _contents(cell: Any) -> Any:
    with contextlib.suppress(ValueError):  # not assigned yet
        return cell.cell_contents


def _attribute(owner: Any, name: str) -> Any:
    """Without running any property."""
    return getattr(owner, "__dict__", {}).get(name, getattr(type(owner), name, None))


def _surroundings(function: Any, arguments: Sequence[Any], reads: list[Callable[[], Any]]) -> list[Any]:
    """It follows the user's functions, and those attributes of objects that any of the functions names.

    `reads` gets a function that reads each name again.
    """
    found, seen, names = [function, *arguments], set(), {"__call__": None}
    objects: list[Any] = []
    home = getattr(function, "__module__", None)

    def follow(read: Callable[..., Any], *choices: Iterable[Any]) -> None:
        for given in itertools.product(*choices):
            reads.append(functools.partial(read, *given))
            found.append(reads[-1]())

    for value in found:
        kind = type(value)
        if not _is_open(kind) or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            if value.__module__ == home or _is_users(value.__module__):
                added = dict.fromkeys(name for name in names_in(value.__code__) if name not in names)
                found += (value.__code__, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
                follow(
                    value.__globals__.get, filter(value.__globals__.__contains__, names_in(value.__code__))
                )
                follow(_contents, value.__closure__ or ())
                follow(_attribute, objects, added)
                names |= added
        elif kind is MethodType:
            found += (value.__func__, value.__self__)
        elif kind is functools.partial:
            found += (value.func, *value.args, *value.keywords.values())
        elif kind is property or hasattr(kind, "_traces_again"):
            found.append(value.fget if kind is property else value.__wrapped__)
        elif _is_users(value.__name__ if kind is ModuleType else value.__module__):
            objects.append(value)
            follow(_attribute, [value], names)
    return found[1:] if type(function) in (FunctionType, MethodType, functools.partial) else found
