"""The two products of attention for a warp that owns 16 rows, on any GPU.

See attention/params for the layouts.

With MMA they run on the tensor cores, where float32 is widened to float64, and otherwise as multiply-adds. A
tile in shared memory has rows of DEPTH elements and PAD more, which spreads a column over the banks. Assumes
that rows are contiguous and made of whole 16-byte vectors.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.attention.params import divide
from rawkern.numba_src.attention.softmax import make_pack_weights
from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    compute_type,
    device,
    float64,
    int32,
    load,
    make_pack,
    ptx,
    registers,
    reused,
    select,
    shared_address,
    size_of,
    store,
    unrolled,
    write,
)
from rawkern.numba_src.lib.cp_async import copy_async, copy_commit, copy_wait
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.mma import load_matrices, make_mma


class WarpConfig(NamedTuple):
    T: Type
    MMA: bool
    ASYNC: bool
    THREADS: int
    PAD: int

    @property
    def DOUBLES(self) -> bool:
        return self.MMA and size_of(self.T) > 2


class Matrix(NamedTuple):
    """One head's q, k or v in global memory.

    With `pack` heads taken together, row r is number r // pack of head r % pack.
    """

    start: Pointer
    row_stride: int
    head_stride: int
    rows: int
    columns: int
    pack: int


class WarpRows(NamedTuple):
    """A lane's pointers to its warp's rows: staged for the tensor cores, or else where they lie."""

    upper: Pointer
    lower: Pointer
    columns: int


@device
def row_at(matrix: Matrix, row: int) -> Pointer:
    number, head = divide(row, matrix.pack)
    return advance(matrix.start, number * matrix.row_stride + head * matrix.head_stride)


@reused
def make_stage(config: WarpConfig, COUNT: int, DEPTH: int, HIDES: bool = False) -> Function:
    T, _, ASYNC, THREADS, PAD = config
    Real, VECTOR = compute_type(T), 16 // size_of(T)
    ACROSS = DEPTH // VECTOR
    PIECES = COUNT * ACROSS

    @device
    def stage(tile: Pointer, matrix: Matrix, top: int, shown: int) -> None:
        """Start to copy COUNT rows into a tile, with zeros past the matrix. The whole block calls this.

        With HIDES, a row whose bit in `shown` is clear gets zeros too.
        """
        zeros = registers(Real, VECTOR)
        for i in unrolled(VECTOR):
            zeros[i] = 0
        for turn in unrolled((PIECES + THREADS - 1) // THREADS):
            piece = turn * THREADS + cuda.threadIdx.x
            row, vector = divide(piece, ACROSS)
            column = int32(vector * VECTOR)
            place, inside = (
                row * (DEPTH + PAD) + column,
                (int32(top + row) < matrix.rows) & (column < matrix.columns),
            )
            if HIDES:
                inside &= (shown >> (row & 63) & 1) != 0
            source = select(inside, advance(row_at(matrix, int32(top + row)), column), matrix.start)
            if PIECES % THREADS == 0 or piece < PIECES:
                if ASYNC:
                    copy_async(shared_address(tile) + place * (16 // VECTOR), source, select(inside, 16, 0))
                else:
                    store(tile, place, load(source, 0, VECTOR) if inside else make_pack(T, zeros, VECTOR))

    return stage


@reused
def make_wait_for_copies(ASYNC: bool) -> Function:
    @device
    def wait_for_copies() -> None:
        """Wait for all that the block has staged. Every warp is then done with what it read before, too."""
        if ASYNC:
            copy_commit()
            copy_wait(0)
        cuda.syncthreads()

    return wait_for_copies


@reused
def make_load_warp_rows(config: WarpConfig, DEPTH: int) -> Function:
    _, MMA, _, THREADS, PAD = config
    stage, DOUBLES = make_stage(config, THREADS // 2, DEPTH), config.DOUBLES

    @device
    def load_warp_rows(tile: Pointer, matrix: Matrix, top: int) -> WarpRows:
        lane, first, last = cuda.threadIdx.x & 31, (cuda.threadIdx.x >> 5) * 16, matrix.rows - 1
        if MMA:
            stage(tile, matrix, top, 0)
            y, x = (lane >> 2, lane & 3) if DOUBLES else (lane & 15, (lane >> 4) * 8)
            return WarpRows(advance(tile, (first + y) * (DEPTH + PAD) + x), tile, int32(DEPTH))
        row = top + first + (lane >> 2)
        return WarpRows(row_at(matrix, min(row, last)), row_at(matrix, min(row + 8, last)), matrix.columns)

    return load_warp_rows


@reused
def make_score(config: WarpConfig, N: int, DEPTH: int) -> Function:
    """`score(scores, own, tile)` gives own @ tile.T, for a tile of N rows."""
    VECTOR, PITCH, SCORES = 16 // size_of(config.T), DEPTH + config.PAD, N // 2
    mma = make_mma(float64 if config.DOUBLES else config.T)

    @device
    def as_doubles(scores: Pointer, own: WarpRows, tile: Pointer) -> None:
        lane, sums = cuda.threadIdx.x & 31, registers(float64, SCORES)
        a, b = registers(float64, 4), registers(float64, 2)
        tile = advance(tile, (lane >> 2) * PITCH + (lane & 3))
        for e in unrolled(SCORES):
            sums[e] = 0
        for k in unrolled(DEPTH // 8):
            for i in unrolled(4):
                a[i] = own.upper[i % 2 * 8 * PITCH + 8 * k + i // 2 * 4]
            for j in unrolled(N // 8):
                b[0], b[1] = tile[8 * (j * PITCH + k)], tile[8 * (j * PITCH + k) + 4]
                mma(advance(sums, 4 * j), a, b)
        for e in unrolled(SCORES):
            scores[e] = sums[e]

    @device
    def on_tensor_cores(scores: Pointer, own: WarpRows, tile: Pointer) -> None:
        lane, a, b = cuda.threadIdx.x & 31, registers(int32, 4), registers(int32, 4)
        rows = shared_address(advance(tile, ((lane >> 4) * 8 + (lane & 7)) * PITCH + (lane & 8)))
        for e in unrolled(N // 2):
            scores[e] = 0
        for k in unrolled(DEPTH // 16):
            load_matrices(a, shared_address(own.upper) + 32 * k, False)
            for j in unrolled(N // 16):
                load_matrices(b, rows + 32 * (j * PITCH + k), False)
                mma(advance(scores, 8 * j), a, b)
                mma(advance(scores, 8 * j + 4), a, advance(b, 2))

    @device
    def by_multiply_adds(scores: Pointer, own: WarpRows, tile: Pointer) -> None:
        for e in unrolled(N // 2):
            scores[e] = 0
        k = int32(0)
        while k < own.columns:
            upper, lower = load(own.upper, k, VECTOR), load(own.lower, k, VECTOR)
            for e in unrolled(N // 2):
                a = select(e & 2, lower, upper)
                b = load(tile, (e // 4 * 8 + (cuda.threadIdx.x & 3) * 2 + e % 2) * PITCH + k, VECTOR)
                for i in unrolled(VECTOR):
                    scores[e] += a[i] * b[i]
            k = int32(k + VECTOR)

    return as_doubles if config.DOUBLES else on_tensor_cores if config.MMA else by_multiply_adds


# Hides a loop's bound from the compiler, which would else unroll it.
_opaque = ptx("mov.b32 $result, $value;", returns="r", value="r")


@reused
def make_accumulate(config: WarpConfig, N: int, COLUMNS: int, DEPTH: int) -> Function:
    """`accumulate(acc, weights, tile)` adds weights @ the first COLUMNS columns of a tile of N rows."""
    PITCH, WEIGHTS, WORDS, Real = DEPTH + config.PAD, N // 2, N // 4, compute_type(config.T)
    mma, pack_weights = make_mma(float64 if config.DOUBLES else config.T), make_pack_weights(config.T)
    WIDENED = Real != float64

    @device
    def as_doubles(acc: Pointer, weights: Pointer, tile: Pointer) -> None:
        """A lane's weights are for two neighbouring rows of the tile, so those are its two values of k."""
        lane, sums = cuda.threadIdx.x & 31, registers(float64, 4)
        a, b = registers(float64, WEIGHTS), registers(float64, 2)
        tile = advance(tile, (lane & 3) * 2 * PITCH + (lane >> 2))
        for e in unrolled(WEIGHTS):
            a[e] = weights[e // 4 * 4 + e % 2 * 2 + e // 2 % 2]
        for j in unrolled(COLUMNS // 8):
            # float32 accumulators take half the registers, so only one tile's sums are float64.
            for i in unrolled(4):
                sums[i] = 0 if WIDENED else acc[4 * j + i]
            for k in unrolled(N // 8):
                b[0], b[1] = tile[8 * (k * PITCH + j)], tile[8 * (k * PITCH + j) + PITCH]
                mma(sums, advance(a, 4 * k), b)
            for i in unrolled(4):
                acc[4 * j + i] = acc[4 * j + i] + Real(sums[i]) if WIDENED else sums[i]

    @device
    def on_tensor_cores(acc: Pointer, weights: Pointer, tile: Pointer) -> None:
        lane, a, b = cuda.threadIdx.x & 31, registers(int32, WORDS), registers(int32, 4)
        rows = shared_address(advance(tile, (lane & 15) * PITCH + (lane >> 4) * 8))
        pack_weights(a, weights, N)
        for k in unrolled(N // 16):
            for j in unrolled(COLUMNS // 16):
                load_matrices(b, rows + 32 * (k * PITCH + j), True)
                mma(advance(acc, 8 * j), advance(a, 4 * k), b)
                mma(advance(acc, 8 * j + 4), advance(a, 4 * k), advance(b, 2))

    @device
    def by_multiply_adds(acc: Pointer, weights: Pointer, tile: Pointer) -> None:
        """The four lanes of a row exchange their weights by shuffles."""
        place, distance, lanes = cuda.threadIdx.x & 3, int32(0), _opaque(4)
        while distance < lanes:
            for n in unrolled(WORDS):
                e, row = n // 2 * 4 + n % 2, n // 2 * 8 + (place ^ distance) * 2 + n % 2
                upper, lower = shuffle_xor(weights[e], distance), shuffle_xor(weights[e + 2], distance)
                for j in unrolled(COLUMNS // 8):
                    pair = load(tile, row * PITCH + 8 * j + place * 2, 2)
                    for i in unrolled(2):
                        acc[4 * j + i] += upper * pair[i]
                        acc[4 * j + 2 + i] += lower * pair[i]
            distance = int32(distance + 1)

    return as_doubles if config.DOUBLES else on_tensor_cores if config.MMA else by_multiply_adds


@reused
def make_store_row(Output: Type, COLUMNS: int, PAIRS: bool) -> Function:
    Real = compute_type(Output)

    @device
    def store_row(row: Pointer, acc: Pointer, h: int, factor: float, count: int) -> None:
        """Store a lane's part of its row `h`, of which `count` columns exist. They go in pairs if PAIRS."""
        pair = registers(Real, 2)
        for j in unrolled(COLUMNS // 8):
            column = 8 * j + (cuda.threadIdx.x & 3) * 2
            pair[0], pair[1] = acc[4 * j + 2 * h] * factor, acc[4 * j + 2 * h + 1] * factor
            if PAIRS:
                if column < count:
                    store(row, column, make_pack(Output, pair, 2))
            else:
                for i in unrolled(2):
                    if column + i < count:
                        write(row, column + i, pair[i])

    return store_row
