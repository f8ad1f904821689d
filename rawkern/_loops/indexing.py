"""Reading and storing by index. An index that is not proved to be in range is checked as the loop runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rawkern._core.dtypes import BOOL, INT64, UINT64
from rawkern._loops import elementwise
from rawkern._loops.elementwise import as_array, broadcast_index, joint_shape, match_extents
from rawkern._loops.expressions import (
    ONE,
    ZERO,
    Expr,
    as_index,
    at_least_zero,
    both,
    constant,
    converted,
    select,
)
from rawkern._loops.formulas import ufunc
from rawkern._loops.host import CannotRoll
from rawkern._loops.statements import Store
from rawkern._loops.values import MAX_INT, Builder, Indices, Value
from rawkern._ops.elementwise import WHERE


def _widened(builder: Builder, part: Expr) -> Expr:
    """An integer of any type as an int64, with room left for sums. Past that it is out of range anyway."""
    if part.op == "convert" and part.args[0].is_on_host:
        return part.args[0]
    if part.dtype.itemsize == 8 and not part.is_on_host:
        part = ufunc("minimum", part, constant(MAX_INT // 4, part.dtype))
        part = part if part.dtype == UINT64 else ufunc("maximum", part, as_index(-MAX_INT // 4))
    return builder.let(converted(part, INT64))


def as_integer(builder: Builder, operand: Any, *, is_count: bool = False) -> Expr:
    """A number that serves as an index, an extent or a count."""
    value = as_array(operand)
    if value.shape or value.dtype.kind not in "iu":
        raise CannotRoll(f"it takes {'an array' if value.shape else value.dtype} for an integer")
    (part,) = builder.element(value)
    return builder.pinned(builder.let(part) if value.is_weak else _widened(builder, part), is_count=is_count)


def _wrapped(builder: Builder, index: Expr, extent: Expr) -> Expr:
    """A negative index counts from the end."""
    if builder.prover.proves(index):
        return index
    if builder.prover.proves(-1 - index):
        return index + extent
    return select(at_least_zero(index), index, index + extent)


def checked(builder: Builder, index: Expr, extent: Expr, axis: int) -> Expr:
    unproved = [it for it in (index + extent, extent - 1 - index) if not builder.prover.proves(it)]
    if unproved:
        size = "" if extent.number is None else f" with size {extent.number}"
        truth = both(at_least_zero(unproved[0]), at_least_zero(unproved[-1]))
        builder.check(truth, IndexError, f"index {{}} is out of bounds for axis {axis}{size}", index)
    return _wrapped(builder, index, extent)


def turns(builder: Builder, start: Expr, stop: Expr, step: int) -> Expr:
    """The length of a range, or less than zero."""
    return ((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step)


def _sliced(builder: Builder, entry: slice, extent: Expr) -> tuple[Expr, int, Expr]:
    """The start, the step and the count."""
    step, prover = 1 if entry.step is None else builder.fixed(as_integer(builder, entry.step)), builder.prover
    if not step:
        raise CannotRoll("a slice has a step of zero")
    low, high = (ZERO, extent) if step > 0 else (-ONE, extent - 1)

    def end(given: Any, default: Expr) -> Expr:
        if given is None:
            return default
        return prover.least(prover.most(_wrapped(builder, as_integer(builder, given), extent), low), high)

    start, stop = end(entry.start, low if step > 0 else high), end(entry.stop, high if step > 0 else low)
    return start, step, prover.most(turns(builder, start, stop, step), 0)


def _entries(key: Any) -> list[Any]:
    return list(key) if type(key) is tuple else [key]


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Value) and bool(entry.shape)


def _basic(builder: Builder, x: Value, entries: list[Any]) -> Value:
    """The view by integers, slices, None and an ellipsis."""
    spare = len(x.shape) - sum(it is not None and it is not ... for it in entries)
    dots = [at for at, it in enumerate(entries) if it is ...] or [len(entries)]
    if spare < 0 or dots[1:]:
        raise CannotRoll("an index has too many entries")
    shape, axes = list[Expr](), list[tuple[Expr, int, int]]()  # for each of x: start, step, the view's axis
    for entry in (*entries[: dots[0]], *[slice(None)] * spare, *entries[dots[0] + 1 :]):
        if entry is None:
            shape.append(ONE)
        elif type(entry) is slice:
            start, step, count = _sliced(builder, entry, x.shape[len(axes)])
            axes.append((start, step, len(shape)))
            shape.append(count)
        else:
            axes.append((checked(builder, as_integer(builder, entry), x.shape[len(axes)], len(axes)), 0, 0))
    return builder.viewed(
        x,
        tuple(shape),
        lambda index: tuple(start + index[at] * step if step else start for start, step, at in axes),
    )


def _picked(
    builder: Builder, x: Value, entries: list[Any]
) -> tuple[Value, Indices, Callable[[Indices], Indices]]:
    """Index by neighbouring arrays of integers.

    Returns a view, the selection's shape, and what adds the statements that find an element in the view.
    """
    places = [
        at for at, it in enumerate(entries) if it is not None and it is not ... and type(it) is not slice
    ]
    if places != list(range(places[0], places[-1] + 1)) or not all(
        type(it) is slice for it in entries[: places[0]]
    ):
        raise CannotRoll("its arrays of indices are not side by side")
    arrays = [as_array(entries[at]) for at in places]
    if any(it.dtype.kind not in "iu" for it in arrays):
        raise CannotRoll("it indexes by a mask over some of the axes")
    view = _basic(builder, x, [slice(None) if at in places else it for at, it in enumerate(entries)])
    first, joint = places[0], joint_shape(builder, [it.shape for it in arrays])

    def find(index: Indices) -> Indices:
        inner, found = index[first : first + len(joint)], list[Expr]()
        for axis, it in enumerate(arrays, first):
            chosen = _widened(builder, builder.element(it, broadcast_index(it.shape, inner))[0])
            found.append(checked(builder, chosen, view.shape[axis], axis))
        return *index[:first], *found, *index[first + len(joint) :]

    return view, (*view.shape[:first], *joint, *view.shape[first + len(arrays) :]), find


def _as_mask(builder: Builder, x: Value, key: Any) -> Value | None:
    if not (_is_array(key) and key.dtype == BOOL and len(key.shape) == len(x.shape)):
        return None
    for own, other in zip(x.shape, as_array(key).shape, strict=True):
        match_extents(builder, own, other)
    return key


def getitem(builder: Builder, x: Value, key: Any) -> Value:
    x, entries = as_array(x), _entries(key)
    if mask := _as_mask(builder, x, key):
        return builder.computed(x.kind, x.shape, x.at, x, mask, mask=builder.mask(mask))
    if any(map(_is_array, entries)):
        view, shape, find = _picked(builder, x, entries)
        items = builder.temporary(x.dtype, shape)
        builder.write(items, lambda index: builder.element(view, find(index)))
        return items
    view = _basic(builder, x, entries)
    if view.shape or any(it is ... for it in entries):
        return view
    return builder.computed(x.kind, (), view.at, view)  # one element is a copy, as in NumPy


def setitem(builder: Builder, x: Value, key: Any, operand: Any) -> None:
    x, entries = as_array(x), _entries(key)
    if mask := _as_mask(builder, x, key):
        value = elementwise.converted(builder, operand, x.dtype)
        if value.shape and not (value.mask and value.mask.key == builder.mask(mask).key):
            raise CannotRoll("it needs the length of what a mask selects")
        store(builder, x, elementwise.apply(builder, WHERE, [mask, replace(value, mask=None), x]))
    elif any(map(_is_array, entries)):
        _scatter(builder, x, entries, operand)
    else:
        store(builder, _basic(builder, x, entries), operand)


def _prepared(builder: Builder, target: Value, shape: Indices, operand: Any) -> Value:
    """A value for a store of this shape in `target`, which that store leaves as it is."""
    if target.memory is None or not target.writeable or target.mask:
        raise CannotRoll("it stores in an array that has no name, or is read-only")
    value = as_array(elementwise.converted(builder, operand, target.dtype))
    while len(value.shape) > len(shape) and value.shape[0] is ONE:
        value = _basic(builder, value, [0])
    if len(value.shape) > len(shape):
        raise CannotRoll("two shapes are not known to match")
    for own, other in zip(reversed(value.shape), reversed(shape), strict=False):
        if own is not ONE:
            match_extents(builder, own, other)
    builder.written |= target.memory.roots
    if not shape or value.reads.isdisjoint(target.memory.roots):
        return value
    return (
        builder.copied(value)
        if value.shape
        else builder.named(builder.computed(value.kind, (), value.at, value))
    )


def store(builder: Builder, target: Value, operand: Any) -> None:
    """`target[...] = operand`."""
    value = _prepared(builder, target, target.shape, operand)
    builder.write(target, lambda index: builder.element(value, broadcast_index(value.shape, index)))


def store_result(builder: Builder, target: Any, result: Value) -> Value:
    """`out=target`."""
    target = as_array(target)
    elementwise.check_fits(result, target)
    store(builder, target, result)
    return target


def _scatter(builder: Builder, x: Value, entries: Sequence[Any], operand: Any) -> None:
    """Of several values for one place any may win, as in the plain call. All indices are checked first."""
    if x.dtype.kind == "c":
        raise CannotRoll("it stores complex numbers by an array of indices")
    view, shape, find = _picked(builder, x, list(entries))
    value = _prepared(builder, view, shape, operand)
    places = [builder.temporary(INT64, shape) for _ in view.shape]
    with builder.each(shape) as index:
        for place, found in zip(places, find(index), strict=True):
            builder.emit(Store(place.memory, index, (found,)))  # type: ignore[arg-type]
    assert view.memory
    with builder.each(shape) as index:
        found_at = view.place(tuple(builder.let(it.at(index)[0]) for it in places))
        builder.emit(
            Store(view.memory, found_at, builder.element(value, broadcast_index(value.shape, index)))
        )
    builder.note_store(view.memory)
