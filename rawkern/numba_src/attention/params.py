"""The parameters of attention, and what they do to the scores: masks, scaling, soft-capping and dropout.

A warp holds 16 rows of scores as the tensor cores lay out their accumulators: element e of lane l is in
row 8 (e // 2 % 2) + l // 4 and column 8 (e // 4) + 2 (l % 4) + e % 2. Rows are queries and columns keys or,
if transposed, the other way round.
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


class AttentionParams(NamedTuple):
    """The arguments that every attention kernel ends with, as `_plan/attention/rules.py` declares them."""

    arrays: Group  # the optional ones
    sizes: Group
    masking: Group
    factors: Group
    seed: int


class Band(NamedTuple):
    """The causal or sliding-window mask.

    Query i sees key j if low <= j - i <= high, and j < keys.
    """

    keys: int
    low: int
    high: int


class RowBounds(NamedTuple):
    """The columns that one row of scores sees, and where its row of the mask starts."""

    first: int
    width: int
    mask_at: int


class DropoutRng(NamedTuple):
    """The dropout generator: Philox's key, and the (batch, head) that it draws for."""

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
def band_of(params: AttentionParams, batch: int) -> Band:
    queries, keys = params.sizes.queries, params.sizes.keys
    if params.sizes.has_lengths:
        keys = clamp(read(params.arrays.kv_lengths, batch * params.masking.length_stride), 0, keys)
    offset = keys - queries if params.sizes.follows_keys else params.masking.offset
    if params.sizes.has_offsets:
        offset = int64(
            clamp(
                read(params.arrays.query_offset, batch * params.masking.offset_stride), 1 - 2**31, 2**31 - 1
            )
        )
    low, high = offset - params.masking.left, clamp(offset + params.masking.right, -queries, keys)
    return Band(clamp(queries + high, 0, keys), clamp(low, -queries, keys), high)


@device
def span_of(params: AttentionParams, band: Band, top: int, bottom: int, transposed: bool) -> tuple[int, int]:
    """The columns that some row in range(top, bottom) sees: the first, and their count."""
    rows, columns = select(transposed, (band.keys, params.sizes.queries), (params.sizes.queries, band.keys))
    last = min(int32(bottom), rows)
    first = max(int32(top + (-band.high if transposed else band.low)), int32(0))
    stop = min(int32(last + (-band.low if transposed else band.high)), columns)
    return first, select(int32(top) < last, max(int32(stop - first), int32(0)), 0)


@device
def tiles_of(span: tuple[int, int], tile: int) -> tuple[int, int]:
    """The first tile that a span meets, and how many it meets."""
    first = divide(span[0], tile)[0]
    return first, select(span[1] != 0, int32(divide(span[0] + span[1] - 1, tile)[0] - first + 1), 0)


@device
def bounds_of(
    params: AttentionParams, band: Band, batch: int, head: int, row: int, transposed: bool
) -> RowBounds:
    """The bounds of one row.

    A query past the last is never stored. It takes the last one's bounds, which keeps its tile fast.
    """
    row = int32(row) if transposed else min(int32(row), int32(params.sizes.queries - 1))
    first, width = span_of(params, band, row, row + 1, transposed)
    step = params.masking.mask_key_stride if transposed else params.masking.mask_query_stride
    return RowBounds(
        first,
        width,
        batch * params.masking.mask_batch_stride + head * params.masking.mask_head_stride + row * step,
    )


def product_of(Real: Type) -> Function:
    """A multiplication that is never fused into an FMA.

    So the largest logit gives exactly 0 in the subtraction that follows.
    """
    return libdevice.fmul_rn if Real == float32 else libdevice.dmul_rn


@reused
def make_logits_of(Real: Type, N: int, CAPPED: bool) -> Function:
    product = product_of(Real)

    @device
    def make_logits(params: AttentionParams, scores: Pointer, slopes: Pointer) -> None:
        """Scale and cap the scores. With a cap, `slopes` gets its derivative."""
        for e in unrolled(N // 2):
            if CAPPED:
                bent = math.tanh(scores[e] * params.factors.scale_over_cap)
                slopes[e] = Real(1) - bent * bent
                scores[e] = product(bent, params.factors.cap)
            else:
                scores[e] = product(scores[e], params.factors.scale)

    return make_logits


@reused
def make_apply_mask(Real: Type, Mask: Type, N: int, TRANSPOSED: bool, MASKED: bool) -> Function:
    ADDS = Mask != boolean

    @device
    def apply_mask(params: AttentionParams, bounds: Group, logits: Pointer, left: int) -> None:
        """Apply the band and the mask from column `left` on. A tile inside the band costs two tests."""
        upper, lower = bounds
        before = min(int32(left - upper.first), int32(left - lower.first))
        after = int32(min(int32(upper.first + upper.width), int32(lower.first + lower.width)) - left - N)
        if not MASKED and min(before, after) >= 0:
            return
        step = params.masking.mask_query_stride if TRANSPOSED else params.masking.mask_key_stride
        for e in unrolled(N // 2):
            row_bounds = select(e & 2, lower, upper)
            column = int32(left + (cuda.threadIdx.x & 3) * 2 + e // 4 * 8 + e % 2)
            seen = uint32(column - row_bounds.first) < uint32(row_bounds.width)
            if MASKED and seen:
                entry = read(params.arrays.mask, row_bounds.mask_at + column * step)
                if ADDS:
                    logits[e] += Real(entry)
                else:
                    seen = boolean(entry)
            logits[e] = select(seen, logits[e], -math.inf)

    return apply_mask


@device
def dropout_rng(params: AttentionParams, batch: int, head: int, dropout: bool) -> DropoutRng:
    seed = int64(read(params.arrays.seed, 0)) if dropout and params.sizes.has_seed else params.seed
    return DropoutRng(seed, int64(uint32(batch * params.sizes.heads + head)))


@device
def dropout_mask(
    params: AttentionParams, rng: DropoutRng, top: int, left: int, kept: Pointer, transposed: bool
) -> None:
    """Draw whether dropout keeps each of a lane's 8 elements of the 16 x 16 block at (top, left).

    One draw serves a lane of a block that is not transposed, 16 bits to an element. If it is, a lane takes
    half of each of two draws.
    """
    lane, threshold = cuda.threadIdx.x & 31, uint32(params.sizes.threshold << 16)
    query, key = uint32(left if transposed else top), uint32(top if transposed else left)
    block = uint64(query >> 4) | uint64(key >> 4) << uint64(32)
    for i in unrolled(1 + transposed):
        owner = ((lane & 3) * 2 + i) * 4 + (lane >> 3) if transposed else lane
        draw = philox(block, owner | rng.matrix << 32, rng.seed, 7)
        for w in unrolled(4):
            if transposed:
                kept[w % 2 * 4 + w // 2 * 2 + i] = uint32(draw[w] << select(lane & 4, 0, 16)) >= threshold
            else:
                kept[2 * w], kept[2 * w + 1] = uint32(draw[w] << 16) >= threshold, draw[w] >= threshold
