"""Taking nested containers apart into leaves, and putting them together again."""

import contextlib
import dataclasses
import functools
import gc
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeAlias

# None for a leaf. For a container: its type, its keys or field names, and its children's structures.
Structure: TypeAlias = tuple[type, tuple[Any, ...], tuple["Structure", ...]] | None

_MAPPINGS = (dict, OrderedDict)
_CODE = (type, ModuleType, FunctionType, MethodType, FrameType)  # these lead to all of a program


def contents(value: Any) -> tuple[tuple[Any, ...], Sequence[Any]] | None:
    """A container's keys and children, or None if `value` is a leaf. A sequence has no keys."""
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return (), value
    if kind in _MAPPINGS:
        return tuple(value), list(value.values())
    if issubclass(kind, tuple):
        return ((), value) if hasattr(kind, "_fields") and not getattr(value, "__dict__", None) else None
    if hasattr(kind, "__dataclass_fields__") and not issubclass(kind, list | dict):
        # `__post_init__` may have set more attributes than there are fields.
        names = tuple(dict.fromkeys((*_declared(kind), *getattr(value, "__dict__", ()))))
        with contextlib.suppress(AttributeError):  # one that lacks a value could not be rebuilt
            return names, [getattr(value, name) for name in names]
    return None


@functools.lru_cache(maxsize=256)
def _declared(kind: Any) -> tuple[str, ...]:
    """The names of a dataclass's fields and slots."""
    slots = (
        name for base in kind.__mro__ for name, it in vars(base).items() if type(it) is MemberDescriptorType
    )
    return (*(field.name for field in dataclasses.fields(kind)), *slots)


def flatten(value: Any, leaves: list[Any], leaf_type: type | None = None) -> Structure:
    """Append the leaves of `value` to `leaves`, and return its structure. `leaf_type` is the usual leaf."""
    found = contents(value)
    if found is None:
        leaves.append(value)
        return None
    children: list[Structure] = []
    for child in found[1]:
        if type(child) is leaf_type:
            leaves.append(child)
            children.append(None)
        else:
            children.append(flatten(child, leaves, leaf_type))
    return type(value), found[0], tuple(children)


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """A tree of this structure, with the next of `leaves` in it."""
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    values = [next(leaves) if child is None else unflatten(child, leaves) for child in children]
    if kind is list:
        return values
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values)
    if kind in _MAPPINGS:
        return kind(zip(keys, values, strict=True))
    record: Any = object.__new__(kind)  # its `__init__` has run once, and may check or convert its fields
    for name, value in zip(keys, values, strict=True):
        object.__setattr__(record, name, value)
    return record


def hidden_in(leaves: Iterable[Any], kind: type) -> Iterator[Any]:
    """The objects of `kind` inside leaves, such as the user's own containers. Code is not searched."""
    seen, waiting = set(), [it for it in leaves if not isinstance(it, kind)]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, _CODE):
            continue
        seen.add(id(value))
        if isinstance(value, kind):
            yield value
        elif not type(value).__module__.startswith("rawkern"):
            waiting += gc.get_referents(value)


def containers(structure: Structure) -> Iterator[tuple[type, tuple[Any, ...]]]:
    """The type and the keys of every container in a structure."""
    if structure is not None:
        yield structure[:2]
        for child in structure[2]:
            yield from containers(child)


def flatten_like(structure: Structure, value: Any, path: str, *, spread_none: bool = False) -> Iterator[Any]:
    """The parts of `value` that stand where `structure` has leaves. Dicts may list their keys in any order.

    With `spread_none`, a None stands for every leaf below it. `path` names `value` in an error.
    """
    if structure is None:
        yield value
        return
    kind, keys, children = structure
    found = (keys, [None] * len(children)) if value is None and spread_none else contents(value)
    if found is None or len(found[1]) != len(children) or set(found[0]) != set(keys):
        wanted = f"the keys {list(keys)}" if keys else f"{len(children)} items"
        given = "" if found is None else f" with {list(found[0]) or len(found[1])}"
        raise ValueError(f"{path} must be a {kind.__name__} with {wanted}, not {type(value).__name__}{given}")
    by_key = dict(zip(found[0] or range(len(children)), found[1], strict=True))
    for key, child in zip(keys or range(len(children)), children, strict=True):
        yield from flatten_like(child, by_key[key], f"{path}[{key!r}]", spread_none=spread_none)
