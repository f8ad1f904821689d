"""Two faster ways for a warp to apply a mask to its 16 x N logits. See attention/params for the layouts.

A mask with one row for all of a head's queries, as for padding, comes with a Range. Then most tiles never
read it. Any other mask in aligned rows is staged: a warp copies its part of the next tile while it works on
this one.
"""

import math
from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.attention.params import AttentionParams
from rawkern.numba_src.attention.warpgroup_products import clear_16_bytes
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    boolean,
    device,
    float32,
    int32,
    load,
    read,
    registers,
    reused,
    select,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import copy_async, copy_commit, copy_wait
from rawkern.numba_src.lib.pipeline import sync_at
from rawkern.numba_src.lib.tiles import split
from rawkern.numba_src.lib.tma import SWIZZLE_BYTES, fence_async_proxy, swizzled
from rawkern.numba_src.lib.wgmma import WARPGROUP

# ---- One row ----


class Range(NamedTuple):
    """The row hides every key outside [first, stop), and changes no other score in the plain range."""

    first: int
    stop: int
    plain_first: int
    plain_stop: int


@device
def range_of(ranges: Pointer, steps: Group, batch: int, head: int) -> Range:
    ranges = advance(ranges, batch * steps.batch + head * steps.head)
    return Range(ranges[0], ranges[steps.field], ranges[2 * steps.field], ranges[3 * steps.field])


@device
def from_key(span: tuple[int, int], first: int) -> tuple[int, int]:
    """A span of columns, without those before `first`."""
    start = max(span[0], first)
    return start, max(int32(span[0] + span[1] - start), int32(0))


@device
def is_plain(shown: Range, left: int, count: int) -> bool:
    return int32(left) >= shown.plain_first and int32(left + count) <= shown.plain_stop


@reused
def make_row_mask(Mask: Type, N: int, COLUMNS: int) -> tuple[Function, Function]:
    """Build `apply_row` and `clear_hidden`."""
    ADDS, PARTS = Mask != boolean, N // 32

    @device
    def addend_of(params: AttentionParams, mask_at: int, key: int) -> float:
        """What the mask's row at `mask_at` adds to a key's logits. Places past the last key repeat it."""
        at = mask_at + min(int32(key), int32(params.sizes.keys - 1)) * params.masking.mask_key_stride
        entry = read(params.arrays.mask, at)
        return float32(entry) if ADDS else select(entry, float32(0), -math.inf)

    @device
    def apply_row(params: AttentionParams, mask_at: int, logits: Pointer, left: int) -> None:
        """Apply the row to the columns from `left` on. A hidden key's logit becomes -inf, even from NaN."""
        lane, addends = cuda.threadIdx.x & 31, registers(float32, PARTS)
        for part in unrolled(PARTS):
            addends[part] = addend_of(params, mask_at, left + 32 * part + lane)
        for i in unrolled(N // 4):
            addend = cuda.shfl_sync(-1, addends[i // 8], int32(i // 2 % 4 * 8 + (lane & 3) * 2 + i % 2))
            for h in unrolled(2):
                e = i // 2 * 4 + 2 * h + i % 2
                logits[e] = select(
                    addend == float32(-math.inf), addend, logits[e] + addend if ADDS else logits[e]
                )

    @device
    def clear_hidden(params: AttentionParams, mask_at: int, tile: int, left: int, barrier: int) -> None:
        """Clear the values of the hidden keys in a tile, as 0 * NaN is NaN.

        A whole warpgroup calls this, and meets at `barrier`. Each clears them for itself, so that none waits
        for another.
        """
        row = cuda.threadIdx.x & WARPGROUP - 1
        if row < N and addend_of(params, mask_at, left + row) == float32(-math.inf):
            for i in unrolled(COLUMNS // 8):
                clear_16_bytes(tile + i // 8 * N * SWIZZLE_BYTES + swizzled(row, i % 8))
        fence_async_proxy()
        sync_at(barrier, WARPGROUP)

    return apply_row, clear_hidden


# ---- Staged ----


def mask_pitch(Mask: Type, N: int) -> int:
    """The bytes from row to row of a warp's buffer. The padding spreads eight rows over the banks."""
    return N * size_of(Mask) + (16 if size_of(Mask) < 4 else 32)


@reused
def make_staged_mask(Mask: Type, N: int) -> tuple[Function, Function]:
    """Build `fetch_mask` and `apply_staged`."""
    ADDS, SIZE, PITCH = Mask != boolean, size_of(Mask), mask_pitch(Mask, N)
    CHUNK, LANES = 16 // SIZE, N * SIZE // 16

    @device
    def fetch_mask(params: AttentionParams, origin: int, buffer: int, top: int, left: int) -> None:
        """Start to copy the entries from (top, left) on, of the matrix at `origin`.

        Rows past the last query repeat it.
        """
        first, chunk = split(cuda.threadIdx.x & 31, LANES)
        column = int32(left + chunk * CHUNK)
        count = int32(max(min(int32(params.sizes.keys - column), int32(CHUNK)), int32(0)) * SIZE)
        source = advance(params.arrays.mask, origin + select(count > 0, column, 0))
        own = int32(buffer + first * PITCH + chunk * 16)  # so that the turns' addresses share a register
        for turn in unrolled(LANES // 2):
            down = turn * (32 // LANES)
            query = min(int32(top + first + down), int32(params.sizes.queries - 1))
            target = int32(own + down * PITCH)
            copy_async(target, advance(source, query * params.masking.mask_query_stride), count)
        copy_commit()

    @device
    def apply_staged(buffer: Pointer, logits: Pointer) -> None:
        """Wait for the entries, and apply them. The buffer is free afterwards."""
        lane = cuda.threadIdx.x & 31
        own = advance(buffer, int32((lane >> 2) * (PITCH // SIZE) + (lane & 3) * 2))
        copy_wait(0)
        cuda.syncwarp()
        for pair in unrolled(N // 4):
            entries = load(own, pair % 2 * 8 * PITCH // SIZE + pair // 2 * 8, 2)
            for i in unrolled(2):
                if ADDS:
                    logits[2 * pair + i] += float32(entries[i])
                else:
                    logits[2 * pair + i] = select(boolean(entries[i]), logits[2 * pair + i], -math.inf)
        cuda.syncwarp()

    return fetch_mask, apply_staged
