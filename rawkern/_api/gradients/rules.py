"""How an op is differentiated. The other modules here fill these tables, one family each.

A rule is written in array ops, so that a backward pass fuses, and can itself be differentiated.
"""

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rawkern._api.numpy.creation import zeros
from rawkern._core.dtypes import compute_dtype
from rawkern._core.spec import ArraySpec
from rawkern._graph.trace import tracing
from rawkern._ops.op import Op
from rawkern._scalar.trace import TraceError

RESULT, SECOND_RESULT = -1, -2  # among the operands that a rule reads: all of its op's results, or that one

_Function = TypeVar("_Function", bound=Callable[..., Any])
Reads: TypeAlias = Callable[[Sequence[bool]], Iterable[int]]


class Step(NamedTuple):
    """One call, as its rule sees it. An array that the rule does not read is there as its spec."""

    op: Any
    operands: Sequence[Any]
    settings: tuple[Any, ...]
    result: Any  # a tuple if there are several
    wanted: Sequence[bool]  # for each operand, whether it needs a gradient
    sources: Sequence[Any]  # for each operand, the Place where its gradient adds up, or None


class Rule(NamedTuple):
    """`backward(step, g)` gives a gradient, or None, for each of the first operands.

    `g` is the result's or, for several results, a tuple with None for those that have none. A gradient may be
    in the result's shape and dtype: the tape sums over what was broadcast, and converts. An op that writes
    has the new value of its first operand as its result.
    """

    backward: Callable[[Step, Any], Sequence[Any]]
    reads: Reads  # which values to keep, given the operands that need a gradient


# By op, or by a function that is differentiated as a whole.
RULES: dict[Any, Rule] = {}
# `expand(*operands, *settings)` does an op's work by other ops. NotImplemented leaves it to a rule.
EXPANSIONS: dict[Op, Callable[..., Any]] = {}
# The ops whose results count as constants, as the rule of what uses them has their share too.
CONSTANT: set[Op] = set()


@functools.cache
def load_rules() -> None:
    """Fill the tables. A program that takes no gradient is spared the time."""
    for family in ("arrays", "elementwise", "images", "layers", "linalg", "norms", "products", "reductions"):
        importlib.import_module(f"{__package__}.{family}")


def rule(*ops: Any, reads: Iterable[int] | Reads = ()) -> Callable[[_Function], _Function]:
    def register(backward: _Function) -> _Function:
        RULES.update(dict.fromkeys(ops, Rule(backward, reads if callable(reads) else lambda wanted: reads)))
        return backward

    return register


def expansion(*ops: Op) -> Callable[[_Function], _Function]:
    def register(expand: _Function) -> _Function:
        EXPANSIONS.update(dict.fromkeys(ops, expand))
        return expand

    return register


def all_operands(wanted: Sequence[bool]) -> Iterable[int]:
    return range(len(wanted))


def later_operands(wanted: Sequence[bool]) -> Iterable[int]:
    return range(1, len(wanted))


def the_other_factor(wanted: Sequence[bool]) -> Iterable[int]:
    return [1 - at for at in range(2) if wanted[at]]


def apply(op: Op, operands: Sequence[Any], *settings: Any) -> Any:
    trace = tracing()
    assert trace
    return trace.apply(op, operands, settings)


def spec_of(x: Any) -> ArraySpec:
    """Of an operand, whether or not its rule reads it."""
    return getattr(x, "_spec", x)


def wide(x: Any) -> Any:
    """In the working precision."""
    return x.astype(compute_dtype(x.dtype), copy=False)


def conj(x: Any) -> Any:
    return x.conj() if getattr(x, "dtype", None) is not None and x.dtype.kind == "c" else x


def or_zeros(g: Any, like: Any) -> Any:
    """The gradient of one of several results, which is None if nothing depends on it."""
    return zeros(like.shape, like.dtype) if g is None else g


def no_gradient(what: str) -> TraceError:
    return TraceError(
        f"{what} has no gradient: define one by rk.custom_vjp, or cut it off by rk.stop_gradient"
    )
