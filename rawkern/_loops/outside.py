"""Reading what lies outside a loop: its function's variables, globals, and whatever those hold."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rawkern._array import Array, may_overlap
from rawkern._core.dtypes import as_dtype, part_of
from rawkern._core.spec import ArraySpec
from rawkern._graph.numbers import HostNumber, peek
from rawkern._graph.trace import is_scalar
from rawkern._loops.expressions import Expr, Param, as_index, converted
from rawkern._loops.host import CannotRoll, Table
from rawkern._loops.statements import Memory
from rawkern._loops.values import MAX_INT, WEAK, Builder, ShortList, number, whole
from rawkern._python.guards import Wrapper, is_stored
from rawkern._python.purity import is_pure

MAX_ITEMS = 64  # of a tuple or a list
MISSING = object()
_LIBRARIES = ("numpy", "rawkern", "math", "builtins")


@dataclass(frozen=True)
class Opaque:
    """An object of which only the type is taken for granted. Each read from it is a step of the host's."""

    slot: int
    name: str
    kind: type


class Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def _layout(x: Any) -> Hashable:
    return isinstance(x, Array) and (
        x._spec.dtype,
        x._spec.shape,
        x._spec.strides,
        x._spec.writeable,
        x._spec.device,
        is_scalar(x),
    )


def _layout_class(x: Any) -> Hashable:
    """What is compiled in of an array whose layout varies."""
    spec = x._spec
    pattern = [
        (min(extent, 2), stride if stride in (0, 1) else None)
        for extent, stride in zip(spec.shape, spec.strides, strict=True)
    ]
    return (
        spec.dtype,
        _is_safe_to_write(spec),
        spec.contiguous,
        spec.device,
        spec.size.bit_length() // 3,
        *pattern,
    )


def _is_safe_to_write(spec: ArraySpec) -> bool:
    """Whether it may be written, and each index has an element of its own."""
    reach = 0
    for stride, extent in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if extent > 1 and stride <= reach:
            return False
        reach += stride * (extent - 1)
    return spec.writeable


def _relation(a: Array, b: Array) -> int:
    """2 for the same view, 1 for arrays that may overlap, and else 0."""
    if a is b or type(a) is not Array or type(b) is not Array:  # a tracer has no address
        return 2 * (a is b)
    return may_overlap(a, b) and 1 + (a._address == b._address and _layout(a) == _layout(b))


class Outside:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._table = builder, builder.table
        self.memories: list[Memory] = []
        self._found: dict[Hashable, Any] = {}

    def read(self, name: str, slot: int, function: Callable[..., Any], *arguments: Hashable) -> Any:
        """`function(table[slot], *arguments)`, as the reader holds it. `name` says where it is from."""
        if (key := (slot, function, arguments)) not in self._found:

            def read(table: Table) -> Any:
                value = function(table[slot], *arguments)
                return peek(value) if type(value) is HostNumber else value

            self._found[key] = self._adopted(self._builder.steps.add(self._table, read, type), name)
        return self._found[key]

    def _adopted(self, slot: int, name: str) -> Any:
        builder, value = self._builder, self._table[slot]
        kind, expect = type(value), functools.partial(builder.steps.expect, self._table)
        if isinstance(value, Array):
            return self._array(slot, name)
        if kind in (bool, str, type(None), type(...)) or isinstance(value, np.dtype):
            expect(lambda it: (type(it), it if type(it) is kind else None))
            return value
        if kind in WEAK:
            return builder.from_host(slot, name)
        if isinstance(value, np.number | np.bool_):
            return self._scalar(slot, name)
        if kind in (tuple, list) and len(value) <= MAX_ITEMS:
            expect(lambda it: (type(it), len(it)))
            items = [self.read(f"{name}[{at}]", slot, operator.getitem, at) for at in range(len(value))]
            return (tuple if kind is tuple else ShortList)(items)
        if kind is slice:
            return slice(*(self.read(name, slot, getattr, it) for it in ("start", "stop", "step")))
        if value is MISSING or is_library(value):
            expect(Identity)
            return value
        return Opaque(slot, name, kind)

    def _scalar(self, slot: int, name: str) -> Any:
        builder, dtype = self._builder, as_dtype(self._table[slot].dtype)
        if dtype.kind in "iu" and abs(int(self._table[slot])) < MAX_INT:
            own = builder.from_host(builder.steps.add(self._table, lambda table: int(table[slot])), name)
            return number(dtype, converted(own.at(())[0], dtype))
        slots = [builder.steps.add(self._table, lambda table: table[slot].real)]
        if dtype.kind == "c":
            slots.append(builder.steps.add(self._table, lambda table: table[slot].imag))
        params = [Param(part_of(dtype), it) for it in slots]
        for param in params:
            param.is_on_host = False
        return number(dtype, *params)

    def _array(self, slot: int, name: str) -> Any:
        builder, x = self._builder, self._table[slot]
        spec = x._spec
        varies = bool(spec.shape) and builder.changes.varies(name, (spec.shape, spec.strides))
        builder.steps.expect(self._table, _layout_class if varies else _layout)
        slots = [it.slot for it in self.memories if it.slot is not None]
        related = builder.steps.add(
            self._table, lambda table: [_relation(table[slot], table[at]) for at in slots], tuple
        )
        relations = self._table[related]
        if self.memories and spec.device != self._table[slots[0]]._spec.device:
            raise CannotRoll("its arrays are on different GPUs")

        def size(field: str, axis: int) -> Expr:
            if not varies or getattr(spec, field)[axis] in (0, 1):
                return as_index(getattr(spec, field)[axis])
            return builder.extent(lambda table: getattr(table[slot]._spec, field)[axis])

        if 2 in relations:
            memory = self.memories[relations.index(2)]
        else:
            shape, strides = (
                tuple(size(it, axis) for axis in range(spec.ndim)) for it in ("shape", "strides")
            )
            roots = frozenset(itertools.compress(self.memories, relations))
            self.memories.append(
                memory := Memory(spec.dtype, shape, strides, slot, roots, is_dense=spec.contiguous)
            )
        value = whole(memory, memory.shape, writeable=_is_safe_to_write(spec))
        if not is_scalar(x):
            return value
        return builder.at_start(value)

    def attribute(self, owner: Opaque, name: str) -> Any:
        """A stored attribute, or a method."""
        value = self._table[owner.slot]
        is_method = isinstance(
            getattr(type(value), name, None), FunctionType
        ) and "__getattribute__" not in vars(type(value))
        if not (is_stored(value, name) or is_method or name in getattr(value, "_fields", ())):
            raise CannotRoll(f"reading {owner.name}.{name} runs code")
        return self.read(f"{owner.name}.{name}", owner.slot, getattr, name)

    def item(self, owner: Opaque, key: Any) -> Any:
        if owner.kind not in (dict, list, tuple) and not hasattr(owner.kind, "_fields"):
            raise CannotRoll(f"it indexes {owner.name}, which is a {owner.kind.__name__}")
        return self.read(f"{owner.name}[{key!r}]", owner.slot, operator.getitem, key)


def is_library(value: Any) -> bool:
    """Whether it is one of Python's, NumPy's or rawkern's own modules, functions or classes."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    return not isinstance(value, Wrapper | MethodType) and is_pure(value)
