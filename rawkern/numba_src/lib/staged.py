"""EDGE x 128 bytes of a product's operand, on their way by cp.async to shared memory and on to fragments.

The edge is m for a and n for b. A stage keeps the operand's own layout, in lines that run along k or
along the edge. Each line's 16-byte chunks are permuted, so that no read meets a bank twice. Fragments
come by ldmatrix where it can deliver them, and else one by one. Assumes lines aligned to COPY bytes, which
for a product of 8-bit integers run along k.

With COMPLEX, the two parts of a number are neighbours along the edge: a line that runs along k holds both, in
turn.

If Wide is not T, b holds 8-bit integers that meet halves. A stage then has 64 values of k, which are widened
in registers. Where lines run along the edge, one mma gets the even of 16 columns and the next the odd.
"""

from typing import NamedTuple

from numba import cuda
from numba.cuda.types import int8, uint16

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    carve,
    device,
    float16,
    int32,
    ptx,
    registers,
    reused,
    select,
    shared_address,
    size_of,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import make_copy_async
from rawkern.numba_src.lib.mma import fragment_type, load_matrices
from rawkern.numba_src.lib.tiles import split


class Staged(NamedTuple):
    fetch: Function
    start: Function
    gather: Function
    BYTES: int
    offset_of: Function


_permute_bytes = ptx("prmt.b32 $result, $a, $b, $order;", returns="r", pure=True, a="r", b="r", order="r")
# word & mask | bits. The compiler would make two instructions of two constants.
_set_in = ptx(
    "lop3.b32 $result, $word, $mask, $bits, 0xEA;", returns="r", pure=True, word="r", mask="r", bits="r"
)


def make_widen_bytes(T: Type, Wide: Type) -> Function:
    BOTH, SIGNED = 0x10001, int8 == T
    # P is 1024 or 128.
    NAME, *pairs = ("f16", 0x3C00, 0x6400, 0x6800) if Wide == float16 else ("bf16", 0x3F80, 0x4300, 0x4380)
    ONE, P, TWICE_P, SIGNS = (it * BOTH for it in (*pairs, 0x8000))
    # It multiplies one by 1, as sm_80 has no plain sum of bfloat16.
    add_halves = ptx(f"fma.rn.{NAME}x2 $result, $a, $one, $b;", returns="r", pure=True, a="r", one="r", b="r")

    @device
    def widen_bytes(word: int) -> int:
        """Bytes 0 and 2 of a word, as a pair of halves.

        Set in the last bits of a power of two P, a byte's low seven bits add their value to it, and its top
        bit adds 128. The byte is the difference of the two if it is signed, and else their sum less 2 P.
        """
        low = _set_in(word, 0x7F * BOTH, P)
        if SIGNED:
            return add_halves(low, ONE, _set_in(word, 0x80 * BOTH, P | SIGNS))
        return add_halves(add_halves(low, ONE, TWICE_P | SIGNS), ONE, _set_in(word, 0x80 * BOTH, P))

    return widen_bytes


@reused
def make_staged(
    T: Type,
    Index: Type,
    EDGE: int,
    THREADS: int,
    ALONG_K: bool,
    IS_B: bool,
    ROWS: int,
    COMPLEX: bool = False,
    COPY: int = 16,
    Wide: Type = None,
) -> Staged:
    """The copies and fragment loads for one operand's part of a stage.

    A warp takes ROWS of the edge. b's fragments come in another order than a's.
    """
    Wide = Wide or T
    SIZE, DEPTH, Fragment, WIDENS = size_of(T), 128 // size_of(Wide), fragment_type(T), Wide != T
    CHUNK, BYTES = COPY // SIZE, EDGE * DEPTH * SIZE
    SHARERS = 2 if ALONG_K and COMPLEX else 1  # the places along the edge that share a line
    LINE_BYTES = (DEPTH * SHARERS if ALONG_K else EDGE) * SIZE
    LANES, PASSES = LINE_BYTES // COPY, BYTES // (COPY * THREADS)
    LINES_PER_PASS = THREADS // LANES
    BY_MATRICES = not ALONG_K if WIDENS else SIZE == 2 or (SIZE <= 4 and ALONG_K and not COMPLEX)
    assert LINE_BYTES % (64 if WIDENS else 128) == 0 and THREADS % LANES == 0 and PASSES > 0
    if LINE_BYTES == 64:
        SHIFT, MASK, APART = 1, 3, 1
    else:
        SHIFT, MASK, APART = (0, 7, 1) if BY_MATRICES else (0, 1, 4) if SHARERS * SIZE == 16 else (0, 3, 2)
    copy_async, widen_bytes = make_copy_async(COPY), make_widen_bytes(T, Wide)

    @device
    def offset_of(line: int, byte: int) -> int:
        return int32(line * LINE_BYTES + (byte ^ (line >> SHIFT & MASK) * APART * 16))

    @device
    def fetch(stage: int, source: Pointer, pitch: int, edge: int, depth: int) -> None:
        """Start to copy the part at `source`, with zeros past the `edge` and `depth` left.

        It has no branch, so that the assembler can spread the copies among the multiplies.
        """
        first, lane = split(cuda.threadIdx.x, LANES)
        along = int32(lane * CHUNK)
        source = advance(source, Index(first * pitch + along))
        rows, ks = int32(min(edge, Index(EDGE))), int32(min(depth, Index(DEPTH)))
        if SHARERS > 1:
            rows, ks = int32(rows >> 1), int32(2 * ks)
        lines, length = (int32(rows - first), ks) if ALONG_K else (int32(ks - first), rows)
        count = int32(max(int32(0), min(int32(length - along), int32(CHUNK))) * SIZE)
        for turn in unrolled(PASSES):
            skipped = turn * LINES_PER_PASS
            target = offset_of(first + skipped % 8, along * SIZE) + skipped // 8 * 8 * LINE_BYTES
            copy_async(stage + target, source, select(int32(skipped) < lines, count, 0))
            source = advance(source, Index(LINES_PER_PASS * pitch))

    @device
    def start(row: int) -> int:
        """Where this thread starts to read, if its warp starts at `row`."""
        lane = cuda.threadIdx.x & 31
        odd, high = lane >> 3 & 1, lane >> 4
        h, j = (high, odd) if IS_B else (odd, high)
        if not BY_MATRICES:
            row, k = row + (lane >> 2), (lane & 3) * (2 if WIDENS else 1)
        elif ALONG_K:
            row, k = row + 8 * h + (lane & 7), 16 // SIZE * j
        else:
            row, k = row + 16 // SIZE * h, 8 * j + (lane & 7)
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
            at = moved(offset, i // 4 * 16 + 8 * h, k + (8 if WIDENS else 4) * j)
            if WIDENS:
                fragments[i] = widen_bytes(_permute_bytes(int32(carve(memory, at, uint16)[0]), 0, 0x4140))
            else:
                fragments[i] = carve(memory, at, Fragment)[0]

    @device
    def gather_interleaved(fragments: Pointer, memory: Pointer, offset: int, k: int) -> None:
        words = registers(int32, 4)  # each has two neighbouring columns, for one k and then for the next
        for group in unrolled(ROWS // 32):
            row = shared_address(carve(memory, 0, uint8)) + moved(offset, 32 * group, k)
            load_matrices(words, int32(row), True)
            for i in unrolled(8):
                fragments[8 * group + i] = widen_bytes(int32(words[i // 4 * 2 + i % 2] >> i // 2 % 2 * 8))

    gather = gather_singly if not BY_MATRICES else gather_interleaved if WIDENS else gather_matrices
    return Staged(fetch, start, gather, BYTES, offset_of)
