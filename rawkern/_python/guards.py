"""When a function's Python may be skipped, and an earlier trace of it used.

Only when the function is closed: every outside name that it loads, through the functions that it calls,
is bound to an array, an immutable value or a pure library function. Guards check on each call that the
names are still bound to the same objects. Whatever this module does not know makes a function open.
"""

import dataclasses
import enum
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    CellType,
    EllipsisType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    NoneType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from rawkern._core import tree
from rawkern._python.bytecode import Load, reaches_inside, summarise
from rawkern._python.purity import is_pure

IMMUTABLE = frozenset({NoneType, EllipsisType, bool, int, float, complex, str, bytes, range})
MAX_GUARDED_ITEMS = 256
_MISSING = object()
_CACHED = type(functools.cache(len))


class Wrapper:
    """A base for callable objects that do what their `__wrapped__` function does, and no more."""

    __wrapped__: Callable[..., Any]


class Contents:
    """What a list, a dict or a NumPy array held when this was made."""

    def __init__(self, container: Any, name: str) -> None:
        self.name, self._container, self._copy = name, container, container.copy()
        self.parts = self._parts()

    @staticmethod
    def can_hold(value: Any) -> bool:
        if type(value) is np.ndarray:
            return value.size <= MAX_GUARDED_ITEMS and not value.dtype.hasobject
        return type(value) in (list, dict) and len(value) <= MAX_GUARDED_ITEMS

    def _parts(self) -> list[Any]:
        held = self._container
        return (
            [] if type(held) is np.ndarray else [*held, *held.values()] if type(held) is dict else list(held)
        )

    def is_unchanged(self) -> bool:
        if type(self._copy) is np.ndarray:
            return (self._container.shape, self._container.tobytes()) == (
                self._copy.shape,
                self._copy.tobytes(),
            )
        now = self._parts()
        return len(now) == len(self.parts) and all(map(operator.is_, now, self.parts))

    def restore(self) -> None:
        if type(self._copy) is dict:
            self._container.clear()
            self._container.update(self._copy)
        elif not self.is_unchanged():
            self._container[... if type(self._copy) is np.ndarray else slice(None)] = self._copy


class _Open(Exception):
    """Raised, with the reason, on finding that a function is open."""


class Guards:
    """Checks that all which a function and its settings can read is as it was. `reason` says why it is open.

    `is_traced` recognises the values whose every use the trace records, such as a fused function's arrays.
    `is_foreign` recognises another library's arrays, which make a function open, though it may only read.
    With `guards_contents`, short lists, dicts and NumPy arrays count as closed, and are guarded item by item.
    The caller must then check after the trace that it has changed none.
    """

    def __init__(
        self,
        function: Any,
        settings: Iterable[Any] = (),
        *,
        is_traced: Callable[[Any], bool] = lambda value: False,
        is_foreign: Callable[[Any], bool] = lambda value: False,
        guards_contents: bool = False,
    ) -> None:
        self.reason = ""
        self.compares_identity = False  # whether it uses `is` on anything but None
        self.compares_none = False
        self.values: list[Any] = []  # what the reads gave
        self.contents: list[Contents] = []
        self._reads: list[Callable[[], Any]] = []
        self._is_traced, self._is_foreign, self._guards_contents = is_traced, is_foreign, guards_contents
        self._seen: dict[int, Any] = {}
        self._may_store = False
        try:
            self._visit(function, "the function")
            for setting in settings:
                self._visit(setting, "an argument")
        except _Open as error:
            self.reason, self._may_store = error.args[0], True
        del self._seen

    @property
    def only_reads(self) -> bool:
        """Whether it is sure to leave other libraries' arrays as they are, while the guards hold."""
        return not self._may_store

    def hold(self) -> bool:
        """Whether every name is still bound to the very same object."""
        return all(map(operator.is_, map(operator.call, self._reads), self.values))

    def _read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Add a guard, and return what it sees now."""
        self._reads.append(functools.partial(function, *arguments))
        self.values.append(self._reads[-1]())
        return self.values[-1]

    def _visit(self, value: Any, name: str) -> None:
        kind = type(value)
        if kind in IMMUTABLE or id(value) in self._seen or value is _MISSING or self._is_traced(value):
            return
        self._seen[id(value)] = value
        if (
            isinstance(value, np.dtype)
            or is_pure(value)
            or (is_pure(kind) and isinstance(value, np.generic) and kind is not np.void)
        ):
            return
        if kind is FunctionType:
            self._visit_function(value)
        elif isinstance(value, Wrapper):
            self._visit(value.__wrapped__, name)
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            for part in self._parts(value, name):
                self._visit(part, f"a part of {name}")

    def _parts(self, value: Any, name: str) -> list[Any]:
        """What an immutable container or a record holds."""
        kind = type(value)
        if kind in (tuple, frozenset):
            return list(value)
        if kind is slice:
            return [value.start, value.stop, value.step]
        if kind is functools.partial:
            return [value.func, *value.args, *self._entries(value.keywords), *self._entries(vars(value))]
        if self._guards_contents and Contents.can_hold(value):
            self.contents.append(Contents(value, name))
            self._read(self.contents[-1].is_unchanged)
            return self.contents[-1].parts
        if isinstance(value, enum.Enum):
            attributes = [it for it in vars(value) if not it.startswith("_")]
            return [kind, value.value, *(self._read(getattr, value, it, _MISSING) for it in attributes)]
        if not isinstance(value, list | dict) and (found := tree.contents(value)):
            fields = [self._read(getattr, value, field, _MISSING) for field in found[0]]
            return [
                self._read(type, value),
                *(fields or found[1]),
                *self._entries(getattr(value, "__dict__", {})),
            ]
        if not self._is_foreign(value):
            raise _Open(f"{name} is {_described(value)}, which is not known to be immutable or pure")
        self.reason = f"{name} is another library's array, whose own operations cannot be recorded"
        return []

    def _entries(self, mapping: dict[str, Any]) -> list[Any]:
        self._read(len, mapping)
        return [self._read(mapping.get, key, _MISSING) for key in list(mapping)]

    def _visit_function(self, function: Any) -> None:
        code = self._read(getattr, function, "__code__")
        summary, own = summarise(code), function.__name__
        if summary.obstacle:
            raise _Open(f"{own} {summary.obstacle}")
        for name in summary.closure_stores:
            self._visit_store(function, name)
        self.compares_none |= summary.compares_none
        self.compares_identity |= summary.compares_identity
        self._may_store |= summary.may_store
        defaults = self._read(getattr, function, "__defaults__")
        by_keyword = self._read(getattr, function, "__kwdefaults__")
        for value in (defaults, *(self._entries(by_keyword) if by_keyword else ())):
            self._visit(value, f"a default of {own}")
        for value in self._entries(vars(function)):
            self._visit(value, f"an attribute of {own}")
        roots: dict[tuple[str, bool], Any] = {}
        for load in summary.loads:
            if load[:2] not in roots:
                roots[load[:2]] = self._root(function, load)
            self._follow(roots[load[:2]], load)

    def _visit_store(self, function: Any, name: str) -> None:
        raise _Open(f"{function.__name__} sets the variable {name} of its closure")

    def _root(self, function: Any, load: Load) -> Any:
        if not load.is_global:
            return self._read(
                cell_value, function.__closure__[function.__code__.co_freevars.index(load.name)]
            )
        value = self._read(function.__globals__.get, load.name, _MISSING)
        return self._read(function.__builtins__.get, load.name, _MISSING) if value is _MISSING else value

    def _follow(self, value: Any, load: Load) -> None:
        """Guard attributes for as long as they are stored values. All of what is left must be closed."""
        name, attributes = load.name, list(load.attributes)
        while attributes and (is_stored(value, attributes[0]) or _is_absent(value, attributes[0])):
            name = f"{name}.{attributes[0]}"
            value = self._read(getattr, value, attributes.pop(0), _MISSING)
        for attribute in filter(reaches_inside, attributes):
            raise _Open(f"it reads {name}.{attribute}")
        self._visit(value, name)

    def _visit_class(self, cls: type) -> None:
        if type(cls) not in (type, enum.EnumType) or _is_standard(cls.__module__):
            raise _Open(f"{cls.__name__} is not known to be pure")
        members = getattr(cls, "__members__", {})
        found = list(members.values())
        if dataclasses.is_dataclass(cls):
            factories = (field.default_factory for field in dataclasses.fields(cls))
            found += (it for it in factories if it is not dataclasses.MISSING)
        for base in (it for it in cls.__mro__ if not _is_standard(it.__module__)):
            namespace = vars(base)
            self._read(len, namespace)
            for name, value in namespace.items():
                if (
                    name not in members
                    and name not in getattr(cls, "_fields", ())
                    and _can_be_used(name, value)
                ):
                    self._read(namespace.get, name)
                    found += (it for it in _unwrapped(value) if not _is_generated(it))
        for value in found:
            self._visit(value, f"an attribute of {cls.__name__}")


class BodyGuards(Guards):
    """For the body of a loop. These hold for one trace only, so they can watch more than a call's guards do.

    With `carries_cells`, a function may set the variables of its closure, which are then in `cells`.
    """

    def __init__(
        self, function: Any, settings: Iterable[Any], is_traced: Callable[[Any], bool], *, carries_cells: bool
    ) -> None:
        self.cells: list[tuple[str, CellType]] = []
        self.calls_type, self._carries_cells = False, carries_cells
        super().__init__(function, settings, is_traced=is_traced)

    def _visit(self, value: Any, name: str) -> None:
        self.calls_type |= value is type
        if type(value) is _CACHED:
            super()._visit(value.__wrapped__, name)
        elif not any(value is it for it in (print, type, hasattr)):
            super()._visit(value, name)

    def _visit_store(self, function: Any, name: str) -> None:
        if not self._carries_cells:
            super()._visit_store(function, name)
        self.cells.append((name, function.__closure__[function.__code__.co_freevars.index(name)]))

    def _parts(self, value: Any, name: str) -> list[Any]:
        kind = type(value)
        if kind in (list, dict) or (kind is np.ndarray and not value.dtype.hasobject):
            self.contents.append(Contents(value, name))
            return self.contents[-1].parts
        bases = [it for it in kind.__mro__ if it not in (object, SimpleNamespace)]
        # A user's class with no slots keeps all of an object's state in its dict.
        is_plain = all("__module__" in vars(it) and not _is_standard(it.__module__) for it in bases)
        if (
            is_plain
            and hasattr(value, "__dict__")
            and not hasattr(kind, "__slots__")
            and not tree.contents(value)
        ):
            members = [
                it for base in bases for it in vars(base).items() if it[0] != "__init__" and _can_be_used(*it)
            ]
            methods = [it for _, member in members for it in _unwrapped(member) if not _is_generated(it)]
            return [vars(value), *methods]
        return super()._parts(value, name)


def cell_value(cell: CellType, default: Any = _MISSING) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value
        return default


def _is_standard(module: str | None) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def is_stored(owner: Any, attribute: str) -> bool:
    """Whether reading an attribute only fetches an object, and runs no code."""
    found = inspect.getattr_static(owner, attribute, _MISSING)
    if found is _MISSING or isinstance(inspect.getattr_static(type(owner), "__getattribute__"), FunctionType):
        return False
    if isinstance(owner, type):
        return isinstance(found, FunctionType | staticmethod) or not hasattr(type(found), "__get__")
    is_own = found is getattr(owner, "__dict__", {}).get(attribute)
    return is_own or type(found) is MemberDescriptorType or not hasattr(type(found), "__get__")


def _is_absent(owner: Any, attribute: str) -> bool:
    """Whether a module lacks a name, as it may where a branch is never taken."""
    return inspect.ismodule(owner) and not hasattr(owner, "__getattr__") and not hasattr(owner, attribute)


def _can_be_used(name: str, member: Any) -> bool:
    """Whether closed code can reach a class's member: no private one, but for such as `__call__`."""
    if isinstance(
        member, MemberDescriptorType | GetSetDescriptorType | WrapperDescriptorType | BuiltinFunctionType
    ):
        return False
    is_special = name.startswith("__") or name == "_missing_"
    return not name.startswith("_") or (is_special and (callable(member) or hasattr(type(member), "__get__")))


def _unwrapped(member: Any) -> list[Any]:
    """What a method or a property calls. Any other member stands for itself."""
    if type(member) is property:
        return [member.fget]
    return [member.__func__ if type(member) in (staticmethod, classmethod) else member]


def _is_generated(function: Any) -> bool:
    """Whether a method is one that a dataclass, a named tuple or an enum gets from the standard library."""
    if not isinstance(function, FunctionType):
        return False
    home = str(function.__globals__.get("__name__"))
    by_dataclass = function.__code__.co_qualname.startswith("__create_fn__")
    return (
        by_dataclass
        or home.startswith("namedtuple_")
        or home in ("collections", "dataclasses", "enum", "reprlib")
    )


def _described(value: Any) -> str:
    name = getattr(value, "__name__", None) if callable(value) or inspect.ismodule(value) else None
    return name if isinstance(name, str) else f"a {type(value).__name__}"
