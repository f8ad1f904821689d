"""How a transform is cut up: into steps that fit a block, passes that fit registers, and threads."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rawkern._core.device import SM_REGISTERS, WARP
from rawkern._plan.builder import cdiv

FACTORS = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)  # the primes that may be one pass of many
PRIMES = (*FACTORS, 37, 41, 43, 47)  # that have a butterfly. It has half of Bluestein's error.
MAX_THREADS = 1024
BANK_BYTES, SECTOR_BYTES = 128, 32
MAX_BLOCK_BYTES = 128 * 1024  # half of an SM's registers
SEGMENT_BYTES = 256  # of neighbouring lines along a strided axis. DRAM serves shorter ones more slowly.
THREADS, HELD = 128, 16  # what a block and a thread should have, other things being equal


class Tiling(NamedTuple):
    """A block's share of one launch."""

    radices: tuple[int, ...]
    lines: int
    threads: int
    blocks: int  # that should fit an SM together


def is_smooth(length: int) -> bool:
    """Whether butterflies alone can transform this length."""
    rest = length
    for prime in FACTORS:
        while rest % prime == 0:
            rest //= prime
    return rest == 1 or length in PRIMES


def smooth_lengths(low: int, high: int, primes: tuple[int, ...] = PRIMES[:4]) -> list[int]:
    """The products of these primes from `low` to `high`, in order."""
    found = [1]
    for prime in primes:
        found = [it * prime**power for it in found for power in range((high // it).bit_length())]
        found = [it for it in found if it <= high]
    return sorted(it for it in found if it >= low)


def _products(length: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    """The ways to make `length` of `count` factors, each in falling order."""
    if count == 1:
        yield from [(length,)] * (length <= largest)
        return
    for factor in range(min(largest, length), 1, -1):
        if factor**count < length:
            break
        if length % factor == 0:
            yield from ((factor, *rest) for rest in _products(length // factor, count - 1, factor))


def _most_even(length: int, count: int, largest: int) -> tuple[int, ...] | None:
    return min(_products(length, count, largest), default=None)


def block_capacity(itemsize: int, shared_bytes: int) -> int:
    """The most complex numbers that a block holds, with room for padding."""
    return min(MAX_BLOCK_BYTES, shared_bytes * 3 // 4) // itemsize


@functools.lru_cache(maxsize=1024)
def steps_for(length: int, itemsize: int, shared_bytes: int, across: bool) -> tuple[int, ...]:
    """The lengths of the launches that make up a smooth length. `across` says that its axis is strided."""
    capacity = block_capacity(itemsize, shared_bytes)
    strided = capacity * itemsize // SECTOR_BYTES
    if length <= (strided if across else capacity):
        return (length,)
    return next(filter(None, (_most_even(length, count, strided // 2) for count in range(2, 64))))


def radices_for(length: int, itemsize: int, is_round_trip: bool) -> tuple[int, ...]:
    """The fewest passes, of radices that are as even as they can be.

    A radix over 16 takes many registers. That pays only where the passes would outlast the loads.
    """
    largest = (32 if itemsize == 8 else 28) if length > 2048 else 24 if is_round_trip else 16
    largest = max([largest, *(prime for prime in PRIMES if length % prime == 0)])
    return next(filter(None, (_most_even(length, count, largest) for count in range(1, 16))))


def _blocks_for(threads: int, words: int, is_crowded: bool) -> int:
    """How many blocks share an SM, if a thread's values take `words` registers. A crowded one holds more."""

    def registers(blocks: int) -> int:
        return SM_REGISTERS // (4 * WARP * cdiv(blocks * threads, 4 * WARP)) // 8 * 8

    wanted = words * (4 if is_crowded else 3) // 2 + 16
    # Nothing hides a lone block's loads, so a second is worth a squeeze.
    fits = (n for n in range(2, 17) if registers(n) >= (wanted if n > 2 else words + 24))
    return max((n for n in fits if n * threads <= 2 * MAX_THREADS), default=1)


def lines_across(length: int, itemsize: int, shared_bytes: int) -> int:
    """The most neighbouring lines that a block should take along a strided axis."""
    lines, capacity = SEGMENT_BYTES // itemsize, block_capacity(itemsize, shared_bytes)
    if 2 * lines * length > capacity:  # for the last doubling, two blocks on an SM are worth more
        lines //= 2
    while lines > 1 and lines * length > capacity:
        lines //= 2
    return lines


@functools.lru_cache(maxsize=1024)
def tiling_for(length: int, itemsize: int, across: int, is_round_trip: bool, is_crowded: bool) -> Tiling:
    """`across` is a block's lines along a strided axis, or else 0. Crowded threads have more operands."""
    radices = radices_for(length, itemsize, is_round_trip)
    usual = max(HELD, *radices)
    is_crowded |= any(radix > 13 for radix in radices if radix in PRIMES)  # whose butterfly is not in place
    while 0 < 2 * across * length <= THREADS * max(radices):
        across *= 2

    def rated(lines: int, threads: int) -> tuple[float, Tiling]:
        """The weights follow times on an H100. Above all, threads should not stand idle."""
        shares = [cdiv(lines * length // radix, threads) * radix for radix in radices]
        held = max(shares)
        blocks = _blocks_for(threads, held * itemsize // 4, is_crowded)
        cost = sum(shares) * threads / lines * (held / usual) ** (0.7 if held > usual else -0.15)
        cost *= 1 + 0.1 * abs(math.log2(threads / THREADS)) * (threads < THREADS or lines > 1)
        return cost * (1.3 if blocks == 1 else 1), Tiling(radices, lines, threads, blocks)

    choices = [across] if across else range(1, max(2 * THREADS * usual // length, 1) + 1)
    shapes = {
        (lines, cdiv(lines * length // radix, each * WARP) * WARP)
        for lines in choices
        for radix in radices
        for each in range(1, 2 * usual // radix + 2)
    }
    return min(rated(lines, threads) for lines, threads in shapes if threads <= MAX_THREADS)[1]


@functools.lru_cache(maxsize=1024)
def padding_for(
    length: int, lines: int, itemsize: int, span: int, radices: tuple[int, int], across: tuple[bool, bool]
) -> tuple[int, int]:
    """The padded sizes of a group and of a line between two passes, with the fewest bank conflicts."""
    banks, group = BANK_BYTES // itemsize, span * radices[0]
    groups = group + np.arange(min(banks, group // 4 + 1))[:, None, None]
    pitches = length // group * groups + np.arange(min(banks, length // 8 + 2))[:, None]
    turns = np.zeros(pitches.shape[:2], int)
    for side, radix in enumerate(radices):
        per_line, ids = length // radix, np.arange(4 * WARP)
        line, j = (ids % lines, ids // lines) if across[side] else divmod(ids, per_line)
        outer, inner = divmod(j, group if side else span)
        bank = (line * pitches + outer * groups + inner) % banks
        hits = (bank[..., None] == np.arange(banks)) & (ids < lines * per_line)[:, None]
        turns += hits.reshape(*turns.shape, -1, banks, banks).sum(-2).max(-1).sum(-1)
    best = np.unravel_index(np.argmin(turns * 2**20 + pitches[..., 0]), turns.shape)
    return int(groups[best[0], 0, 0]), int(pitches[(*best, 0)])
