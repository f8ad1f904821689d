"""Rolling and padding, as a change of index. An element of a constant border is loaded too, from the edge."""

from collections.abc import Mapping, Sequence

from rawkern._core.dtypes import INT64
from rawkern._loops.expressions import ZERO, Expr, at_least_zero, make, select
from rawkern._loops.formulas import Parts
from rawkern._loops.host import CannotRoll
from rawkern._loops.values import Builder, Indices, Value

MODES = ("constant", "edge", "wrap", "reflect", "symmetric")


def clamped(index: Expr, extent: Expr) -> Expr:
    return make("max", INT64, (make("min", INT64, (index, extent - 1)), ZERO))


def chosen(truth: Expr, a: Parts, b: Parts) -> Parts:
    return tuple(select(truth, *pair) for pair in zip(a, b, strict=True))


def _source(place: Expr, extent: Expr, mode: str) -> Expr:
    """The index that a place stands for, which is less than the extent outside the array."""
    if mode in ("constant", "edge"):
        return clamped(place, extent)
    before, after = {
        "wrap": (place + extent, place - extent),
        "reflect": (-place, extent * 2 - 2 - place),
        "symmetric": (-place - 1, extent * 2 - 1 - place),
    }[mode]
    return select(at_least_zero(place), select(at_least_zero(place - extent), after, place), before)


def shifted(
    builder: Builder,
    x: Value,
    shape: Indices,
    moves: Mapping[int, Expr],
    mode: str,
    fills: Sequence[Parts] = (),
) -> Value:
    """`x`, moved along some axes in an array of this shape. A move is less than the extent, unless it pads.

    `fills` has what goes before and after it along each of those axes. A later axis gets the corners.
    """
    least = [x.shape[it] - 1 if mode in MODES[:2] else x.shape[it] * 2 - 1 - shape[it] for it in moves]
    if mode not in MODES or not all(map(builder.prover.proves, least)):
        raise CannotRoll("it rolls or pads in a way that a loop's kernel lacks")

    def at(index: Indices) -> Parts:
        places = {axis: index[axis] - move for axis, move in moves.items()}
        found = x.at(
            tuple(
                _source(places[axis], x.shape[axis], mode) if axis in places else it
                for axis, it in enumerate(index)
            )
        )
        for (axis, place), before, after in zip(places.items(), fills[::2], fills[1::2], strict=False):
            found = chosen(
                at_least_zero(place), chosen(at_least_zero(place - x.shape[axis]), after, found), before
            )
        return found

    return builder.computed(x.dtype, shape, at, x)
