"""Which keys a query sees, how scores become logits, and which probabilities dropout keeps.

A warp holds 16 rows of scores as the tensor cores lay out their sums: element e of lane l is in row
8 (e // 2 % 2) + l // 4 and column 8 (e // 4) + 2 (l % 4) + e % 2. Rows are queries and columns keys or,
if flipped, the other way round.
"""

import math
from typing import NamedTuple

from numba import cuda
from numba.cuda import libdevice

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    boolean,
    device,
    float32,
    int32,
    int64,
    read,
    reused,
    select,
    uint32,
    uint64,
    unrolled,
)
from rawkern.numba_src.lib.philox import philox


class Rules(NamedTuple):
    """The arguments that every attention kernel ends with, in the order of `_plan/attention_rules.py`."""

    arrays: Group  # the optional ones
    sizes: Group
    reach: Group
    factors: Group
    seed: int


class Band(NamedTuple):
    """Query i sees key j if low <= j - i <= high, and j < keys."""

    keys: int
    low: int
    high: int


class Line(NamedTuple):
    """One row: the columns that it sees, and where its mask starts."""

    first: int
    width: int
    mask_at: int


class Dice(NamedTuple):
    """The key of the dropout mask, and which (batch, head) it is for."""

    seed: int
    matrix: int


@device
def divide(count: int, step: int) -> tuple[int, int]:
    """`divmod` for what is not negative, in 32 bits."""
    return int32(uint32(count) // uint32(step)), int32(uint32(count) % uint32(step))


@device
def clamp(value: int, least: int, most: int) -> int:
    return int32(min(max(int64(value), int64(least)), int64(most)))


@device
def band_of(rules: Rules, batch: int) -> Band:
    queries, keys = rules.sizes.queries, rules.sizes.keys
    if rules.sizes.has_lengths:
        keys = clamp(read(rules.arrays.kv_lengths, batch * rules.reach.length_stride), 0, keys)
    offset = keys - queries if rules.sizes.follows_keys else rules.reach.offset
    if rules.sizes.has_offsets:
        offset = int64(
            clamp(read(rules.arrays.query_offset, batch * rules.reach.offset_stride), 1 - 2**31, 2**31 - 1)
        )
    low, high = offset - rules.reach.left, clamp(offset + rules.reach.right, -queries, keys)
    return Band(clamp(queries + high, 0, keys), clamp(low, -queries, keys), high)


@device
def span_of(rules: Rules, band: Band, top: int, bottom: int, flipped: bool) -> tuple[int, int]:
    """The columns that some row in range(top, bottom) sees: the first, and their count."""
    rows, columns = select(flipped, (band.keys, rules.sizes.queries), (rules.sizes.queries, band.keys))
    last = min(int32(bottom), rows)
    first = max(int32(top + (-band.high if flipped else band.low)), int32(0))
    stop = min(int32(last + (-band.low if flipped else band.high)), columns)
    return first, select(int32(top) < last, max(int32(stop - first), int32(0)), 0)


@device
def tiles_of(span: tuple[int, int], tile: int) -> tuple[int, int]:
    """The first tile that a span meets, and how many it meets."""
    first = divide(span[0], tile)[0]
    return first, select(span[1] != 0, int32(divide(span[0] + span[1] - 1, tile)[0] - first + 1), 0)


@device
def line_of(rules: Rules, band: Band, batch: int, head: int, row: int, flipped: bool) -> Line:
    """A query past the last is never stored. It takes the last one's line, which keeps its tile fast."""
    row = int32(row) if flipped else min(int32(row), int32(rules.sizes.queries - 1))
    first, width = span_of(rules, band, row, row + 1, flipped)
    step = rules.reach.mask_key_stride if flipped else rules.reach.mask_query_stride
    return Line(
        first, width, batch * rules.reach.mask_batch_stride + head * rules.reach.mask_head_stride + row * step
    )


def product_of(Real: Type) -> Function:
    """Never fused with the subtraction that follows, so that the largest logit gives exactly 0 there."""
    return libdevice.fmul_rn if Real == float32 else libdevice.dmul_rn


@reused
def make_logits_of(Real: Type, N: int, CAPPED: bool) -> Function:
    product = product_of(Real)

    @device
    def make_logits(rules: Rules, scores: Pointer, slopes: Pointer) -> None:
        """Scale and cap the scores. With a cap, `slopes` gets its derivative."""
        for e in unrolled(N // 2):
            if CAPPED:
                bent = math.tanh(scores[e] * rules.factors.scale_over_cap)
                slopes[e] = Real(1) - bent * bent
                scores[e] = product(bent, rules.factors.cap)
            else:
                scores[e] = product(scores[e], rules.factors.scale)

    return make_logits


@reused
def make_hide(Real: Type, Mask: Type, N: int, FLIPPED: bool, MASKED: bool) -> Function:
    ADDS = Mask != boolean

    @device
    def hide(rules: Rules, lines: Group, logits: Pointer, left: int) -> None:
        """Apply the band and the mask from column `left` on. A tile inside the band costs two tests."""
        upper, lower = lines
        before = min(int32(left - upper.first), int32(left - lower.first))
        after = int32(min(int32(upper.first + upper.width), int32(lower.first + lower.width)) - left - N)
        if not MASKED and min(before, after) >= 0:
            return
        step = rules.reach.mask_query_stride if FLIPPED else rules.reach.mask_key_stride
        for e in unrolled(N // 2):
            line = select(e & 2, lower, upper)
            column = int32(left + (cuda.threadIdx.x & 3) * 2 + e // 4 * 8 + e % 2)
            seen = uint32(column - line.first) < uint32(line.width)
            if MASKED and seen:
                entry = read(rules.arrays.mask, line.mask_at + column * step)
                if ADDS:
                    logits[e] += Real(entry)
                else:
                    seen = boolean(entry)
            logits[e] = select(seen, logits[e], -math.inf)

    return hide


@device
def dice_of(rules: Rules, batch: int, head: int, dropout: bool) -> Dice:
    seed = int64(read(rules.arrays.seed, 0)) if dropout and rules.sizes.has_seed else rules.seed
    return Dice(seed, int64(uint32(batch * rules.sizes.heads + head)))


@device
def roll(rules: Rules, dice: Dice, top: int, left: int, kept: Pointer, flipped: bool) -> None:
    """Whether to keep each of a lane's 8 elements of the 16 x 16 block at (top, left).

    One draw serves a lane of an unflipped block, 16 bits to an element. A flipped lane takes half of two.
    """
    lane, threshold = cuda.threadIdx.x & 31, uint32(rules.sizes.threshold << 16)
    query, key = uint32(left if flipped else top), uint32(top if flipped else left)
    block = uint64(query >> 4) | uint64(key >> 4) << uint64(32)
    for i in unrolled(1 + flipped):
        owner = ((lane & 3) * 2 + i) * 4 + (lane >> 3) if flipped else lane
        draw = philox(block, owner | dice.matrix << 32, dice.seed, 7)
        for w in unrolled(4):
            if flipped:
                kept[w % 2 * 4 + w // 2 * 2 + i] = uint32(draw[w] << select(lane & 4, 0, 16)) >= threshold
            else:
                kept[2 * w], kept[2 * w + 1] = uint32(draw[w] << 16) >= threshold, draw[w] >= threshold
