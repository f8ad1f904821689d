"""Triton's hints and compile-time checks. The compiler proves alignment for itself, and trusts no hint."""

from collections.abc import Iterable
from typing import Any, TypeVar

from rawkern._jit.loops import MOST_STAGES, block_range
from rawkern._jit.operations import known
from rawkern._jit.values import Block, Unfit
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced
from rawkern.typing import Integers

_Hinted = TypeVar("_Hinted")


def range(
    start: Block | int,
    stop: Block | int | None = None,
    step: Block | int = 1,
    num_stages: int | None = None,
    warp_specialize: bool = False,
) -> Iterable[Any]:
    """Python's range of `start`, `stop` and `step`, for a loop that pipelines its loads in `num_stages`.

    The hint `warp_specialize` is not used.
    """
    bounds = (0, start, step) if stop is None else (start, stop, step)
    stages = 0 if num_stages is None else known(num_stages, "num_stages")
    if not 0 <= stages <= MOST_STAGES:
        raise TraceError(f"num_stages must be from 1 to {MOST_STAGES}, not {stages}")
    return block_range(*bounds, stages=stages)


def multiple_of(input: _Hinted, values: Integers) -> _Hinted:
    """Return `input`. The hint that it is a multiple of `values` is not used."""
    return input


def max_contiguous(input: _Hinted, values: Integers) -> _Hinted:
    """Return `input`. The hint that it has runs of `values` consecutive numbers is not used."""
    return input


def assume(cond: Block | bool) -> None:
    """Do nothing. The hint that `cond` holds is not used."""


def static_assert(cond: bool, msg: str = "") -> None:
    """Raise `rk.TraceError` with `msg` unless `cond`, which must be known when compiling, holds."""
    if isinstance(cond, Traced):
        raise TraceError("rl.static_assert takes a condition that is known when compiling")
    if not cond:
        raise Unfit(f"a static assertion failed{': ' * bool(msg)}{msg}")
