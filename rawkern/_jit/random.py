"""The random numbers of `rawkern.language`: Philox 4x32-10, with a seed as key and each offset as counter."""

from typing import Any

from rawkern._core.dtypes import FLOAT32, INT32, UINT32, UINT64
from rawkern._jit.operations import Value
from rawkern._jit.values import Block, current_trace, is_integer, shape_of
from rawkern._scalar.term import Term
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Tracer, as_term, on_host


def _word(seed: Any, offset: Any, which: int) -> Term:
    if not (is_integer(seed) and is_integer(offset)):
        raise TraceError("a random number takes an integer seed, and integer offsets")
    trace = current_trace()
    numbers = (it if isinstance(it, Tracer) else on_host(_wrapped, int, it) for it in (offset, seed))
    return trace.add("philox_word", UINT32, tuple(as_term(trace, it, UINT64).index for it in numbers), which)


def _wrapped(number: int) -> int:
    return int(number) % 2**64


def _uniform(word: Term) -> Term:
    return word.apply("shift_right", 8).to(FLOAT32) * 2.0**-24


def randint(seed: Value, offset: Value) -> Block:
    """A random int32 for each `offset`. The same `seed` and offset always give the same number."""
    return Block(current_trace(), _word(seed, offset, 0).to(INT32), shape_of(seed, offset))


def rand(seed: Value, offset: Value) -> Block:
    """A float32 that is uniform in [0, 1) for each `offset`, and depends only on that and `seed`."""
    return Block(current_trace(), _uniform(_word(seed, offset, 0)), shape_of(seed, offset))


def randn(seed: Value, offset: Value) -> Block:
    """A standard normal float32 for each `offset`, by Box-Muller. It depends only on that and `seed`."""
    first, second = (_uniform(_word(seed, offset, which)) for which in (0, 1))
    radius = ((first.like(1) - first).apply("log") * -2).apply("sqrt")
    return Block(current_trace(), radius * (second * 2).apply("cospi"), shape_of(seed, offset))
