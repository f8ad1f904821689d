"""Calls of library functions and methods in a rolled loop, and the attributes of its arrays."""

import builtins
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rawkern._array import Array
from rawkern._loops import elementwise, functions, indexing, python_numbers
from rawkern._loops.elementwise import as_array, operate
from rawkern._loops.expressions import Expr, product, select
from rawkern._loops.functions import CREATING, FUNCTIONS
from rawkern._loops.host import CannotRoll
from rawkern._loops.merges import as_type, is_number, joined, type_of
from rawkern._loops.reductions import REDUCTIONS, count
from rawkern._loops.values import Builder, ShortList, Value, as_value, number
from rawkern._ops.elementwise import UFUNCS

_METHODS = {
    *REDUCTIONS,
    "astype",
    "clip",
    "copy",
    "diagonal",
    "flatten",
    "ravel",
    "round",
    "swapaxes",
    "trace",
}
_METHODS -= {"amax", "amin", "count_nonzero", "matmul", "norm"}


@dataclass(frozen=True)
class Method:
    owner: Any  # a Value or a ufunc
    name: str


@dataclass(frozen=True)
class Items:
    """What a `for` loop runs over. The count may be less than zero."""

    size: Expr
    item: Callable[[Expr], Any]


def integer(index: Expr) -> Any:
    """As the Python int that it stands for."""
    return number(int, index) if index.number is None else index.number


def items_of(builder: Builder, iterable: Any) -> Items:
    if isinstance(iterable, Items):
        return iterable
    if not isinstance(iterable, Value) or not as_array(iterable).shape:
        raise CannotRoll("it runs over something other than a range or an array")
    builder.held.append(x := builder.named(iterable))
    return Items(x.shape[0], lambda turn: indexing.getitem(builder, x, number(int, turn)))


def attribute(builder: Builder, x: Value, name: str) -> Any:
    if name in ("real", "imag"):
        return functions.part(builder, x, int(name == "imag"))
    if x.is_weak:
        raise CannotRoll(f"it reads .{name} of a Python number")
    if name == "size":
        return count(builder, x) if x.mask else integer(product(x.shape))
    readers = {
        "dtype": lambda: x.dtype,
        "shape": lambda: tuple(map(integer, as_array(x).shape)),
        "ndim": lambda: len(as_array(x).shape),
        "T": lambda: functions.transpose(builder, x),
    }
    return readers[name]() if name in readers else Method(x, name)


def _call_method(builder: Builder, x: Value, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    if name in ("reshape", "transpose"):
        return FUNCTIONS[name](builder, x, *(args if len(args) < 2 else [tuple(args)]), **keywords)
    if name in _METHODS:
        return FUNCTIONS[name](builder, x, *args, **keywords)
    if keywords or len(args) != (name == "fill"):
        name = ""
    if name in ("conj", "conjugate") and x.dtype.kind == "c":
        return elementwise.ufunc(builder, "conjugate", x)
    if name == "item" and not x.shape:
        kind = {"b": bool, "i": int, "u": int, "c": complex}.get(x.dtype.kind, float)
        return python_numbers.to_python(builder, kind, x)
    if name == "fill" and is_number(args[0]):
        return indexing.store(builder, x, args[0])
    raise CannotRoll(f"it calls the method {name or 'of an array'} in a way that a loop's kernel lacks")


def _extreme(builder: Builder, name: str, operands: list[Any]) -> Any:
    """Python's `max` or `min`, which keep the earlier of two numbers unless the later is better."""
    best, *others = operands[0] if len(operands) == 1 and isinstance(operands[0], tuple) else operands
    if not others or not all(map(is_number, (best, *others))):
        raise CannotRoll(f"it calls Python's {name} on an array")
    for other in others:
        kind, is_on_device, _ = both = joined(f"the result of {name}", type_of(best), type_of(other))
        a, b = (as_type(builder, f"the result of {name}", builder.named(it), kind) for it in (best, other))
        if kind is int:
            bound = builder.prover.most if name == "max" else builder.prover.least
            best = integer(bound(a.at(())[0], b.at(())[0]))
        elif a.dtype.kind in "iu":
            best = elementwise.ufunc(builder, f"{name}imum", a, b)
        else:
            truth = as_value(operate(builder, "gt" if name == "max" else "lt", other, best))
            parts = (select(builder.element(truth)[0], *it) for it in zip(b.at(()), a.at(()), strict=True))
            best = builder.computed(kind, (), lambda _, parts=tuple(parts): parts, truth, a, b)  # type: ignore[misc]
        best = replace(best, is_on_device=is_on_device, mixed=both.mixed) if isinstance(best, Value) else best
    return best


def _range(builder: Builder, first: Any, second: Any = None, step: Any = 1, /) -> Items:
    start, stop = (
        indexing.as_integer(builder, it, is_count=True)
        for it in ((0, first) if second is None else (first, second))
    )
    stride = builder.fixed(indexing.as_integer(builder, step))
    return Items(indexing.turns(builder, start, stop, stride), lambda turn: integer(start + turn * stride))


def _zip(builder: Builder, *iterables: Any, strict: Any = False) -> Any:
    if all(type(it) in (tuple, ShortList) for it in iterables):
        return tuple(zip(*iterables, strict=strict))
    first, *others = each = [items_of(builder, it) for it in iterables]
    size = first.size
    for it in others:
        if strict:
            elementwise.match_extents(builder, size, it.size)
        size = builder.prover.least(size, it.size)
    return Items(size, lambda turn: tuple(it.item(turn) for it in each))


def _enumerate(builder: Builder, iterable: Any, start: Any = 0) -> Any:
    if type(iterable) in (tuple, ShortList):
        return tuple((operate(builder, "add", start, at), it) for at, it in enumerate(iterable))
    items, first = items_of(builder, iterable), indexing.as_integer(builder, start)
    return Items(items.size, lambda turn: (integer(first + turn), items.item(turn)))


def _reversed(builder: Builder, iterable: Any) -> Any:
    if type(iterable) in (tuple, ShortList):
        return iterable[::-1]
    items = items_of(builder, iterable)
    return Items(items.size, lambda turn: items.item(items.size - 1 - turn))


def _len(builder: Builder, sized: Any) -> Any:
    if type(sized) in (tuple, ShortList):
        return len(sized)
    return count(builder, sized) if as_value(sized).mask else integer(as_value(sized).shape[0])


_BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    len: _len,
    abs: lambda builder, x, /: operate(builder, "abs", x),
    pow: lambda builder, x, y, /: operate(builder, "pow", x, y),
    divmod: lambda builder, x, y, /: (operate(builder, "floordiv", x, y), operate(builder, "mod", x, y)),
    max: lambda builder, *operands: _extreme(builder, "max", list(operands)),
    min: lambda builder, *operands: _extreme(builder, "min", list(operands)),
    slice: lambda builder, *bounds: slice(*map(builder.named, bounds)),
    **{
        kind: lambda builder, x, /, kind=kind: python_numbers.to_python(builder, kind, x)
        for kind in (int, float, bool)
    },
}


def _public_name(function: Any) -> tuple[str, bool]:
    """A function's name in NumPy or rawkern, or "", and whether it is NumPy's."""
    name, rawkern = getattr(function, "__name__", ""), sys.modules["rawkern"]
    for module in (np, np.linalg, rawkern, rawkern.linalg):
        if getattr(module, name, None) is function and (
            name in ("norm", "matmul") or module in (np, rawkern)
        ):
            return "ndarray" if function is Array else name, module in (np, np.linalg)
    return "", False


def _call_elementwise(builder: Builder, function: Any, args: list[Any], keywords: dict[str, Any]) -> Value:
    """A ufunc, or another of rawkern's elementwise functions."""
    if isinstance(function, np.ufunc):
        op, settings = UFUNCS[function.__name__], (None,)
    else:
        op, settings = function._op, function._defaults
    operands, outs = args[: getattr(function, "nin", None)], args[getattr(function, "nin", len(args)) :]
    outs += [it for name, it in keywords.items() if it is not None]
    if keywords.keys() - {"out"} or outs[1:]:
        raise CannotRoll(f"it calls {op.name} with keywords that a loop's kernel lacks")
    result = elementwise.apply(builder, op, operands, *settings)
    result = result if isinstance(function, np.ufunc) else replace(result, is_on_device=True)
    return indexing.store_result(builder, outs[0], result) if outs else result


def call(builder: Builder, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    if isinstance(function, Method) and isinstance(function.owner, Value):
        return _call_method(builder, function.owner, function.name, args, keywords)
    if isinstance(function, Method):
        if function.name == "outer" and _public_name(function.owner)[0] in UFUNCS:
            return functions.outer(builder, function.owner.__name__, *args, **keywords)
        raise CannotRoll(f"it calls {function.owner.__name__}.{function.name}")
    (name, is_numpys), own = _public_name(function), getattr(function, "__name__", "")
    if getattr(builtins, own, None) is function and function in _BUILTINS:
        return _BUILTINS[function](builder, *args, **keywords)
    if getattr(math, own, None) is function:
        return python_numbers.call_math(builder, own, *args, **keywords)
    if (
        isinstance(function, type)
        and issubclass(function, np.generic)
        and len(args) == 1
        and is_number(args[0])
    ):
        return replace(functions.astype(builder, args[0], function), is_on_device=False)
    if name in UFUNCS or hasattr(function, "_op"):
        return _call_elementwise(builder, function, args, keywords)
    is_on_host = not any(
        isinstance(it, Value) and it.is_on_device
        for each in (*args, *keywords.values())
        for it in (each if isinstance(each, tuple) else (each,))
    )
    if name not in FUNCTIONS or (is_numpys and (name in CREATING or is_on_host)):
        raise CannotRoll(f"it calls {own or 'an object'}{' on the host' * (name in FUNCTIONS)}")
    out = keywords.pop("out", None)
    result = FUNCTIONS[name](builder, *args, **keywords)
    builder.makes_0d |= name.removesuffix("_like") in (*CREATING, "where", "copy") and is_number(result)
    return result if out is None else _into(builder, out, result)


def _into(builder: Builder, out: Any, result: Value) -> Value:
    if len(as_array(out).shape) != len(result.shape) or not all(
        map(builder.prover.same, out.shape, result.shape)
    ):
        raise CannotRoll("two shapes are not known to match")
    return indexing.store_result(builder, out, result)
