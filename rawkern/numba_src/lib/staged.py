"""EDGE x 128 bytes of a product's operand, on their way by cp.async to shared memory and on to fragments.

The edge is m for a and n for b. A stage keeps the operand's own layout, in lines that run along k or
along the edge. Each line's 16-byte chunks are permuted, so that no read meets a bank twice. Fragments
come by ldmatrix where it can deliver them, and else one by one. Assumes lines aligned to 16 bytes, which
for 8-bit integers run along k.

With COMPLEX, for float64, the two parts of a number are neighbours along the edge: a line that runs along k
holds both, in turn.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    reused,
    select,
    shared_address,
    size_of,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import copy_async
from rawkern.numba_src.lib.mma import fragment_type, load_matrices
from rawkern.numba_src.lib.tiles import split


class Staged(NamedTuple):
    fetch: Function
    start: Function
    gather: Function
    BYTES: int


def _by_matrices(T: Type, ALONG_K: bool) -> bool:
    return size_of(T) == 2 or (size_of(T) <= 4 and ALONG_K)


@reused
def make_offset_of(T: Type, EDGE: int, ALONG_K: bool, SHARERS: int = 1) -> Function:
    LINE_BYTES = 128 * SHARERS if ALONG_K else EDGE * size_of(T)
    MASK, APART = (7, 1) if _by_matrices(T, ALONG_K) else (1, 4) if SHARERS > 1 else (3, 2)

    @device
    def offset_of(line: int, byte: int) -> int:
        return int32(line * LINE_BYTES + (byte ^ (line & MASK) * APART * 16))

    return offset_of


@reused
def make_staged(
    T: Type, Index: Type, EDGE: int, THREADS: int, ALONG_K: bool, IS_B: bool, ROWS: int, COMPLEX: bool = False
) -> Staged:
    """The copies and fragment loads for one operand's part of a stage.

    A warp takes ROWS of the edge. b's fragments come in another order than a's.
    """
    SIZE, Fragment = size_of(T), fragment_type(T)
    DEPTH, CHUNK, BYTES = 128 // SIZE, 16 // SIZE, EDGE * 128
    SHARERS = 2 if ALONG_K and COMPLEX else 1  # the places along the edge that share a line
    LINE_BYTES = 128 * SHARERS if ALONG_K else EDGE * SIZE
    LANES, PASSES = LINE_BYTES // 16, BYTES // (16 * THREADS)
    LINES_PER_PASS, BY_MATRICES = THREADS // LANES, _by_matrices(T, ALONG_K)
    assert LINE_BYTES % 128 == 0 and THREADS % LANES == 0 and PASSES > 0

    offset_of = make_offset_of(T, EDGE, ALONG_K, SHARERS)

    @device
    def fetch(stage: int, source: Pointer, pitch: int, edge: int, depth: int) -> None:
        """Start to copy the part at `source`, with zeros past the `edge` and `depth` left."""
        first, lane = split(cuda.threadIdx.x, LANES)
        along = int32(lane * CHUNK)
        source = advance(source, Index(first * pitch + along))
        if edge >= EDGE and depth >= DEPTH:
            for turn in unrolled(PASSES):
                skipped = turn * LINES_PER_PASS
                target = offset_of(first + skipped % 8, along * SIZE) + skipped // 8 * 8 * LINE_BYTES
                copy_async(stage + target, source, 16)
                source = advance(source, Index(LINES_PER_PASS * pitch))
            return
        # This stays a loop, or the assembler would predicate it, and whole parts would pay for it too.
        rows, ks = int32(min(edge, Index(EDGE))), int32(min(depth, Index(DEPTH)))
        if SHARERS > 1:
            rows, ks = int32(rows >> 1), int32(2 * ks)
        line, (lines, length) = first, (rows, ks) if ALONG_K else (ks, rows)
        count = int32(max(int32(0), min(int32(length - along), int32(CHUNK))) * SIZE)
        while line < BYTES // LINE_BYTES:
            copy_async(stage + offset_of(line, along * SIZE), source, select(line < lines, count, 0))
            line, source = int32(line + LINES_PER_PASS), advance(source, Index(LINES_PER_PASS * pitch))

    @device
    def start(row: int) -> int:
        """Where this thread starts to read, if its warp starts at `row`."""
        lane = cuda.threadIdx.x & 31
        odd, high = lane >> 3 & 1, lane >> 4
        h, j = (high, odd) if IS_B else (odd, high)
        if not BY_MATRICES:
            row, k = row + (lane >> 2), lane & 3
        elif ALONG_K:
            row, k = row + 8 * h + (lane & 7), j * CHUNK
        else:
            row, k = row + 8 * h, j * CHUNK + (lane & 7)
        if SHARERS > 1:
            row, k = row >> 1, 2 * k + (row & 1)
        return offset_of(row, k * SIZE) if ALONG_K else offset_of(k, row * SIZE)

    @device
    def moved(offset: int, rows: int, ks: int) -> int:
        """An offset, moved on by whole fragments."""
        line, byte = (rows // SHARERS, ks * SHARERS * SIZE) if ALONG_K else (ks, rows * SIZE)
        return int32(offset ^ byte % 128) + line * LINE_BYTES + byte // 128 * 128

    @device
    def gather_matrices(fragments: Pointer, memory: Pointer, offset: int, k: int) -> None:
        """The fragments for one mma's worth of k: four for each 16 rows of a, or two for each 8 of b."""
        for group in unrolled(ROWS // 16):
            row = shared_address(carve(memory, 0, uint8)) + moved(offset, 16 * group, k)
            load_matrices(advance(fragments, 4 * group), int32(row), not ALONG_K)

    @device
    def gather_singly(fragments: Pointer, memory: Pointer, offset: int, k: int) -> None:
        for i in unrolled(ROWS // 4):
            h, j = (i // 2 % 2, i % 2) if IS_B else (i % 2, i // 2 % 2)
            fragments[i] = carve(memory, moved(offset, i // 4 * 16 + 8 * h, k + 4 * j), Fragment)[0]

    return Staged(fetch, start, gather_matrices if BY_MATRICES else gather_singly, BYTES)
