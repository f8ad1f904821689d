"""From a draw's four random words to a distribution's values. These formulas define `rk.random`'s streams."""

import functools
import math
from collections.abc import Callable, Sequence

import ml_dtypes

from rawkern._core.dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType, compute_dtype
from rawkern._scalar.graph import Graph, Node
from rawkern._scalar.term import Builder, Term

Formula = Callable[[Sequence[Term], Sequence[Term], DType], list[Term]]


def _pairs(words: Sequence[Term]) -> list[Term]:
    """Two 64-bit words."""
    return [words[at].to(UINT64) | words[at + 1].to(UINT64).apply("shift_left", 32) for at in (0, 2)]


def _fractions(words: Sequence[Term], dtype: DType) -> list[Term]:
    """Values in [0, 1) with as many bits as `dtype` holds, so that none rounds up to 1."""
    bits = ml_dtypes.finfo(dtype).nmant + 1
    sources = _pairs(words) if dtype == FLOAT64 else words
    return [
        it.apply("shift_right", 8 * it.dtype.itemsize - bits).to(compute_dtype(dtype)) * 2.0**-bits
        for it in sources
    ]


def uniform(words: Sequence[Term], scalars: Sequence[Term], dtype: DType) -> list[Term]:
    """The scalars are the low end, the width, and the last value below the high end."""
    low, width, last = scalars
    values = [low + width * fraction for fraction in _fractions(words, dtype)]
    return [(value > last).select(last, value) for value in values]


def normal(words: Sequence[Term], scalars: Sequence[Term], dtype: DType) -> list[Term]:
    """Box and Muller's transform. The scalars are the mean and the standard deviation."""
    mean, deviation = scalars
    if dtype == FLOAT64:
        size, turn = _fractions(words, dtype)
        sizes, turns = [size + 2.0**-53], [turn]
        log, *waves = "log", "cos", "sin"
    else:  # the size keeps all 32 bits near 0, which gives the tails out to 6.7 deviations
        sizes = [(word.to(FLOAT32) + 0.5) * 2.0**-32 for word in words[::2]]
        turns = _fractions(words[1::2], FLOAT32)
        log, *waves = "fast_log", "fast_cos", "fast_sin"
    values = []
    for size, turn in zip(sizes, turns, strict=True):
        # A reciprocal root takes half the instructions of a rounded one. The tiny term keeps it finite at 0.
        squared, angle = abs(size.apply(log)) * 2, turn * math.tau - math.pi
        radius = squared * (squared + 1e-30).apply("rsqrt") * deviation
        values += [mean + radius * angle.apply(wave) for wave in waves]
    return values


def bits(words: Sequence[Term], scalars: Sequence[Term], dtype: DType) -> list[Term]:
    """The words as they are, in pairs."""
    return _pairs(words)


def _scaled(words: Sequence[Term], count: Term) -> Term:
    """floor(count * fraction) for count <= 2**32. The fraction's 32-bit digits are `words`, least first."""
    carry = count.like(0)
    for word in words:
        carry = (word.to(UINT64) * count + carry).apply("shift_right", 32)
    return carry


def narrow_integers(words: Sequence[Term], scalars: Sequence[Term], dtype: DType) -> list[Term]:
    """Up to 2**32 choices, from 64 bits each. The scalars are the lowest and their count."""
    low, count = scalars
    return [(low + _scaled(words[at : at + 2], count)).to(dtype) for at in (0, 2)]


def wide_integers(words: Sequence[Term], scalars: Sequence[Term], dtype: DType) -> list[Term]:
    """Up to 2**64 choices, from all 128 bits. The scalars are the lowest, and the count's two digits."""
    low, *count = scalars
    digits = [low.like(0)] * 6
    for place, factor in enumerate(count):  # long multiplication, in base 2**32
        carry = low.like(0)
        for at, word in enumerate(words, place):
            total = word.to(UINT64) * factor + digits[at] + carry
            digits[at], carry = total & 0xFFFFFFFF, total.apply("shift_right", 32)
        digits[place + 4] = carry
    return [(low + (digits[4] | digits[5].apply("shift_left", 32))).to(dtype)]


@functools.cache
def draw_graph(formula: Formula, dtype: DType, scalar_dtype: DType, scalar_count: int) -> Graph:
    builder = Builder()
    words = [builder.add("input", UINT32, value=at) for at in range(4)]
    scalars = [builder.add("scalar", scalar_dtype, value=at) for at in range(scalar_count)]
    outputs = tuple(value.index for value in formula(words, scalars, dtype))
    nodes: tuple[Node, ...] = tuple(builder.nodes)
    return Graph((UINT32,) * 4, nodes, outputs)


def philox_word(counter: Term, key: Term) -> Term:
    """The first word of Philox 4x32-7, as in the kernels' `lib/philox`, for a 64-bit counter and key."""

    def halves(wide: Term) -> tuple[Term, Term]:
        return wide.to(UINT32), wide.apply("shift_right", 32).to(UINT32)

    (a, b), (key_low, key_high) = halves(counter), halves(key)
    c = d = a.like(0)
    for _ in range(7):
        first, second = halves(a.to(UINT64) * 0xD2511F53), halves(c.to(UINT64) * 0xCD9E8D57)
        a, b, c, d = second[1] ^ b ^ key_low, second[0], first[1] ^ d ^ key_high, first[0]
        key_low, key_high = key_low + 0x9E3779B9, key_high + 0xBB67AE85
    return a
