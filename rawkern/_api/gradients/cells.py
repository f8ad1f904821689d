"""Where gradients add up. A cell stands for one array's memory, and a place for a view of it.

A gradient for all of a cell is a plain sum, which fuses. One for a part is added in place, so a loop over
slices costs only what it touches.
"""

import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from rawkern._api.gradients.rules import apply, no_gradient
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.creation import arange, zeros, zeros_like
from rawkern._api.numpy.indexing import add_at
from rawkern._array import Array
from rawkern._core.dtypes import DType, is_float, part_of
from rawkern._core.spec import ArraySpec, as_axes, same_strides
from rawkern._graph.outputs import overlap
from rawkern._ops.elementwise import FILL
from rawkern._ops.op import Op, Settings
from rawkern._ops.views import BROADCAST, DIAGONAL, PART, REINTERPRET, RESHAPE, SLICE, TRANSPOSE, WINDOWS


def is_inexact(dtype: DType) -> bool:
    return dtype.kind == "c" or is_float(dtype)


class Kept:
    """A value that the backward pass will read. It is copied before anything overwrites it."""

    def __init__(self, value: Any) -> None:
        self.value = value


class ViewStep(NamedTuple):
    op: Op
    settings: Settings
    source: ArraySpec
    result: ArraySpec

    @property
    def repeats(self) -> bool:
        """Whether it may show an element more than once."""
        return self.op is BROADCAST or self.op is WINDOWS

    @property
    def keeps_order(self) -> bool:
        """Whether it shows all the elements, in the same order."""
        if self.op is SLICE and self.result.size == self.source.size:
            return not any(type(it) is tuple and (it[2] or 1) < 0 for it in self.settings)
        return self.op is RESHAPE

    def shown(self, x: Array) -> Array:
        """The same view of another array, which may be written."""
        return apply(self.op, (x,), *((self.settings[0], True) if self.op is DIAGONAL else self.settings))


class Cell:
    def __init__(self, x: Array, is_outside: bool = False) -> None:
        self.spec, self.whole = x._spec, weakref.ref(x)
        self.outside = x if is_outside else None  # the array, if it was made where the tape could not see
        self.is_active = False  # whether it depends on what is differentiated
        self.stores = 0
        self.kept: list[Kept] = []
        self.region: Any = None  # the checkpoint that made it, and can make it again
        self._total: Any = None
        self._is_own = False  # whether the total is laid out like the cell, and nothing else shows it

    def add(self, g: Array) -> None:
        self._total, self._is_own = g if self._total is None else self._total + g, False

    def take(self) -> Any:
        """The gradient so far, or None. It then starts again."""
        total, self._total, self._is_own = self._total, None, False
        return total

    @property
    def has_gradient(self) -> bool:
        return self._total is not None

    def part(self, path: tuple[ViewStep, ...]) -> Array:
        """A view of the total, to store in."""
        if not self._is_own:
            self._total, self._is_own = (
                apply(FILL, (0 if self._total is None else self._total,), self.spec),
                True,
            )
        view = self._total
        for step in path:
            check_view(step)
            view = step.shown(view)
        return view


class Place(NamedTuple):
    cell: Cell
    path: tuple[ViewStep, ...] = ()

    @property
    def spec(self) -> ArraySpec:
        return self.path[-1].result if self.path else self.cell.spec

    def add(self, g: Array) -> None:
        path, g = self.path, fitted(g, self.spec)
        while any(it.repeats for it in path) or (path and all(map(_has_inverse, path))):
            path, g = path[:-1], _pulled_back(path[-1], g)
        if path:
            part = self.cell.part(path)
            part[...] = part + g
        else:
            self.cell.add(g)

    def take_whole(self) -> Any:
        """The gradient so far, if this is all of the cell, for a kernel to add to. Otherwise None."""
        return None if self.path else self.cell.take()

    @property
    def offset(self) -> int:
        """In bytes, from the cell's first element."""
        return sum(it.op.layout(it.source, *it.settings).offset for it in self.path)  # type: ignore[misc]

    def take(self) -> Any:
        """The gradient of these elements, which a store has set. What they held before has none yet."""
        if not (self.path and self.cell.has_gradient):
            return self.cell.take()
        part = self.cell.part(self.path)
        g = part.copy("K")
        part[...] = 0
        return g


def make_up_cell(places: Sequence[Place | None]) -> bool:
    """Whether some places show each element of one dense cell exactly once."""
    known = [it for it in places if it]
    if len(known) < len(places) or len({it.cell for it in known}) > 1:
        return False
    whole, pairs = known[0].cell.spec, itertools.combinations(known, 2)
    return (
        all(it.spec.dtype == whole.dtype and not any(step.repeats for step in it.path) for it in known)
        and sum(it.spec.size for it in known) == whole.size > 0
        and (whole.low, whole.high) == (0, whole.size * whole.dtype.itemsize)
        and not any(overlap((a.spec, a.offset), (b.spec, b.offset)) for a, b in pairs)
    )


def check_view(step: ViewStep) -> None:
    if step.op is REINTERPRET and part_of(step.source.dtype) != part_of(step.result.dtype):
        raise no_gradient(f"a view of {step.source.dtype} as {step.result.dtype}")


def fitted(g: Any, spec: ArraySpec) -> Array:
    """A gradient in its operand's shape and dtype: summed over what was broadcast, and real if that is."""
    g = g.real if g.dtype.kind == "c" != spec.dtype.kind else g
    if g.shape != spec.shape:
        extra = g.ndim - spec.ndim
        g = g.reshape((1,) * -extra + g.shape) if extra < 0 else g
        wanted = (1,) * extra + spec.shape
        axes = tuple(at for at, extent in enumerate(wanted) if extent == 1 != g.shape[at])
        g = g.sum(axes, keepdims=True) if axes else g
        g = g.reshape(g.shape[max(extra, 0) :]).astype(spec.dtype, copy=False)
        return apply(BROADCAST, (g,), spec.shape)  # a view, which imposes no memory order on what uses it
    return g.astype(spec.dtype, copy=False)


def laid_out(g: Array, spec: ArraySpec) -> Array:
    """A gradient in its argument's memory order, in which an optimizer needs no copy of it."""
    return g if same_strides(spec.shape, spec.strides, g._spec.strides) else apply(FILL, (g,), spec)


def _has_inverse(step: ViewStep) -> bool:
    return step.op is TRANSPOSE or step.op is PART or step.keeps_order


def _pulled_back(step: ViewStep, g: Array) -> Array:
    """The gradient of a view's operand, as a new value."""
    source = step.source
    if step.keeps_order:
        return g.reshape(source.shape)
    if step.op is TRANSPOSE:
        order = step.settings[0] and as_axes(step.settings[0], source.ndim)
        return g.transpose(tuple(map(order.index, range(source.ndim)))) if order else g.T  # type: ignore[attr-defined]
    if step.op is BROADCAST:
        return fitted(g, source)
    if step.op is PART:
        return joined(*(g, zeros_like(g))[:: -1 if step.settings[0] else 1])
    if step.op is WINDOWS:
        return gathered_back(step.shown(positions(source)), g, source)
    check_view(step)
    whole = zeros(source.shape, source.dtype)
    step.shown(whole)[...] = g
    return whole


def positions(spec: ArraySpec) -> Array:
    return arange(math.prod(spec.shape)).reshape(spec.shape)


def gathered_back(picks: Array, g: Array, source: ArraySpec) -> Array:
    """The gradient of an operand whose elements were only moved. `picks` is its `positions`, moved alike."""
    total = zeros(source.size, g.dtype)
    if source.size:
        add_at(total, picks, g, mode="clip")
    return total.reshape(source.shape)
