"""The types of rawkern's ufuncs, by their operands and their methods. `ufunc_names` has the instances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.interop.overrides import is_in_place_operand, is_operand
from rawkern._api.numpy import indexing, ufunc_methods
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.ufunc_options import call_with_options
from rawkern._api.numpy.views import at_least
from rawkern._api.transforms.operation import Operation
from rawkern._array import Array, may_overlap
from rawkern._core import dtypes
from rawkern._core.options import current_scope
from rawkern._graph.trace import is_scalar
from rawkern._ops.elementwise import UFUNCS
from rawkern._scalar.program import active_trace
from rawkern.typing import (
    ArrayLike,
    Axes,
    Casting,
    DeviceArray,
    DTypeLike,
    Index,
    IndexMode,
    Mask,
    Operand,
    OrderOrKeep,
    Scalar,
)

_DOC = """Apply `numpy.{name}` to each element, in one kernel.

Unlike NumPy's, it refuses NumPy arrays and gives no floating-point warnings.{note}

Args:
    {operands}
    {outs}
    where: booleans. Where they are false, `out` keeps its elements.
    casting: the conversions to allow. See `rk.can_cast`.
    order: the memory order of a new result. By default it is that of the operands.
    dtype: the type to compute in, and the result's.
"""

_NOTES = {
    **dict.fromkeys(
        ("floor_divide", "divmod"), "An infinity divided by a finite number is infinite, not NaN."
    ),
    "power": "An integer to a negative power held in an array gives 0, or ±1 for a base of ±1.",
}
_scope, _trace = current_scope.get, active_trace.get

ufuncs: dict[str, Ufunc] = {}  # by NumPy's name


class Ufunc(Operation):
    """One of NumPy's ufuncs, as a kernel."""

    def __init__(self, name: str) -> None:
        self.nin: int = getattr(np, name).nin
        self.nout: int = getattr(np, name).nout
        self.identity: Scalar | None = getattr(np, name).identity
        doc = _DOC.format(
            name=name,
            note=f"\n{_NOTES[name]}" if name in _NOTES else "",
            operands="x: a device array or a number."
            if self.nin == 1
            else "x1, x2: device arrays or numbers, which broadcast.",
            outs="out: an array to store the result in."
            if self.nout == 1
            else "out1, out2: arrays to store the results in.\n    out: the same, as a pair.",
        )
        super().__init__(UFUNCS[name], doc, dtype=None)
        ufuncs[name] = self

    def _forward(self, x: Array, other: Any) -> Any:
        """Run this ufunc's operator, with the array `x` on its left."""
        kind = type(other)
        if type(x) is Array and _trace() is None:  # the fast paths
            if kind is Array:
                key = (_scope().options, x._spec, other._spec)
                return (self._calls.get(key) or self._find(key, 2, {}, ()))[0](x, other)
            if kind is float or kind is int:
                key = (_scope().options, x._spec, kind)
                run, words = self._calls.get(key) or self._find(key, 2, {}, ())
                return run(x, words((x, other)))
        return Operation.__call__(self, x, other) if is_operand(other) else NotImplemented

    def _reflected(self, x: Array, other: Any) -> Any:
        kind = type(other)
        if (kind is float or kind is int) and type(x) is Array and _trace() is None:
            key = (_scope().options, kind, x._spec)
            run, words = self._calls.get(key) or self._find(key, 2, {}, ())
            return run(x, words((other, x)))
        return Operation.__call__(self, other, x) if is_operand(other) else NotImplemented

    def _in_place(self, x: Array, other: Any) -> Any:
        if not x._spec.shape and is_scalar(x):
            return self._forward(x, other)
        if type(x) is type(other) is Array and _trace() is None and not may_overlap(x, other):
            key = (_scope().options, x._spec, other._spec, ..., x._spec)
            (self._calls.get(key) or self._find(key, 2, {}, (x,)))[0](x, other, x)
            return x
        return Operation.__call__(self, x, other, out=x) if is_in_place_operand(other) else NotImplemented

    def _call(
        self, operands: tuple[Any, ...], out: Any, dtype: Any, where: Any, casting: str, order: str
    ) -> Any:
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        if where is not True or casting != "same_kind" or order != "K":
            return call_with_options(self.__name__, self, operands, out, dtype, where, casting, order)
        if dtype is None:
            return Operation.__call__(self, *operands, out=out)
        return Operation.__call__(self, *operands, out=out, dtype=dtype)

    def _both_outs(self, out1: Any, out2: Any, out: Any) -> Any:
        if out1 is None and out2 is None:
            return out
        if out is not None:
            raise TypeError(f"{self.__name__} takes its outputs by position or as out, not both")
        return out1, out2


class UnaryUfunc(Ufunc):
    def __call__(  # type: ignore[override]
        self,
        x: Operand,
        /,
        out: DeviceArray | None = None,
        *,
        where: Mask = True,
        casting: Casting = "same_kind",
        order: OrderOrKeep = "K",
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Apply the function to each element of `x`."""
        is_plain = out is None and dtype is None and where is True and casting == "same_kind" and order == "K"
        if is_plain and type(x) is Array and _trace() is None:  # the fast path
            key = (_scope().options, x._spec)
            return (self._calls.get(key) or self._find(key, 1, {}, ()))[0](x)
        return self._call((x,), out, dtype, where, casting, order)

    def at(self, a: DeviceArray, indices: Index, /) -> None:
        """Apply the function to `a[indices]` in place, as often as a place is named. This waits."""
        ufunc_methods.apply_at(self, a, indices)


class SplittingUfunc(Ufunc):
    def __call__(  # type: ignore[override]
        self,
        x: Operand,
        out1: DeviceArray | None = None,
        out2: DeviceArray | None = None,
        /,
        *,
        out: tuple[DeviceArray | None, DeviceArray | None] | None = None,
        where: Mask = True,
        casting: Casting = "same_kind",
        order: OrderOrKeep = "K",
        dtype: DTypeLike | None = None,
    ) -> tuple[Array, Array]:
        """Give both parts of each element of `x`."""
        return self._call((x,), self._both_outs(out1, out2, out), dtype, where, casting, order)


class TwoResultUfunc(Ufunc):
    def __call__(  # type: ignore[override]
        self,
        x1: Operand,
        x2: Operand,
        out1: DeviceArray | None = None,
        out2: DeviceArray | None = None,
        /,
        *,
        out: tuple[DeviceArray | None, DeviceArray | None] | None = None,
        where: Mask = True,
        casting: Casting = "same_kind",
        order: OrderOrKeep = "K",
        dtype: DTypeLike | None = None,
    ) -> tuple[Array, Array]:
        """Broadcast `x1` and `x2`, and give both results."""
        return self._call((x1, x2), self._both_outs(out1, out2, out), dtype, where, casting, order)


class BinaryUfunc(Ufunc):
    def __call__(  # type: ignore[override]
        self,
        x1: Operand,
        x2: Operand,
        /,
        out: DeviceArray | None = None,
        *,
        where: Mask = True,
        casting: Casting = "same_kind",
        order: OrderOrKeep = "K",
        dtype: DTypeLike | None = None,
    ) -> Array:
        """Apply the function to `x1` and `x2`."""
        is_plain = out is None and dtype is None and where is True and casting == "same_kind" and order == "K"
        if is_plain and type(x1) is Array and type(x2) in (Array, float, int):
            return self._forward(x1, x2)
        return self._call((x1, x2), out, dtype, where, casting, order)

    def reduce(
        self,
        x: DeviceArray,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
        initial: Scalar | None = None,
        where: Mask = True,
    ) -> Array:
        """Combine the elements over some axes. Where the order matters, that takes a launch for each.

        Args:
            x: the array.
            axis: one axis, several, or None for all.
            dtype: the type to compute in.
            out: an array to store the result in.
            keepdims: keep the reduced axes, with extent 1.
            initial: a number that takes part too, first.
            where: a boolean device array. Elements where it is false are left out.
        """
        return self._reduce(x, axis, dtype, out, keepdims, initial, where)

    def _reduce(self, *arguments: Any) -> Array:
        return ufunc_methods.reduce(self, *arguments)

    def accumulate(
        self, x: DeviceArray, axis: int = 0, dtype: DTypeLike | None = None, out: DeviceArray | None = None
    ) -> Array:
        """Compute the running results of `x` along `axis`. `dtype` and `out` are as for `rk.cumsum`."""
        return self._accumulate(x, axis, dtype, out)

    def _accumulate(self, *arguments: Any) -> Array:
        return ufunc_methods.accumulate(self, *arguments)

    def reduceat(
        self,
        x: DeviceArray,
        indices: ArrayLike,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
    ) -> Array:
        """Reduce the runs of `x` along `axis` that start at `indices`, in `dtype`, into `out`. It waits."""
        return ufunc_methods.reduceat(self, x, indices, axis, dtype, out)

    def outer(
        self, a: Operand, b: Operand, /, *, out: DeviceArray | None = None, dtype: DTypeLike | None = None
    ) -> Array:
        """Apply the function to every element of `a` with every one of `b`, in `dtype` and into `out`."""
        x, y = as_arrays([a, b])
        return self(at_least(x, x.ndim + y.ndim, y.ndim), y, out, dtype=dtype)

    def at(self, a: DeviceArray, indices: Index, b: ArrayLike) -> None:
        """Combine `a[indices]` with `b` in place, once for each time that a place is named. This waits."""
        ufunc_methods.apply_at(self, a, indices, b)


class ReducingUfunc(BinaryUfunc):
    """A ufunc whose reduction is one kernel."""

    def __init__(self, name: str, reduction: Callable[..., Array]) -> None:
        super().__init__(name)
        self._reduction = reduction

    def _reduce(self, *arguments: Any) -> Array:
        x, axis, dtype, out, keepdims, initial, where = arguments
        given = {name: it for name, it in (("dtype", dtype), ("initial", initial)) if it is not None}
        if given.keys() <= self._reduction.__annotations__.keys():
            return self._reduction(x, axis, out=out, keepdims=keepdims, where=where, **given)
        return super()._reduce(*arguments)


class AccumulatingUfunc(ReducingUfunc):
    """A ufunc whose scan is a kernel too."""

    def __init__(self, name: str, reduction: Callable[..., Array], scan: Callable[..., Array]) -> None:
        super().__init__(name, reduction)
        self._scan = scan

    def _accumulate(self, *arguments: Any) -> Array:
        return self._scan(*arguments)


class AddUfunc(AccumulatingUfunc):
    def at(self, a: DeviceArray, indices: Index, b: ArrayLike, *, mode: IndexMode = "raise") -> None:
        """Do `a[indices] += b`, so that a place that is named twice gets both values.

        Unlike in NumPy, floats are summed in no fixed order, and a subnormal float32 or bfloat16 counts as 0.

        Args:
            a: the array to change.
            indices: anything that indexes `a`.
            b: a number, or a list or device array that broadcasts to `a[indices]`.
            mode: as for `rk.take`.

        Example:
            >>> totals = rk.zeros(3)
            >>> rk.add.at(totals, [0, 2, 0], 1.0)
            >>> totals
            Array([2., 0., 1.])
        """
        indexing.add_at(a, indices, b, mode=mode)
