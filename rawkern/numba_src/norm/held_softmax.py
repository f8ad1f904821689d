"""The softmax of rows that are held in registers: the body of softmax_block and softmax_cluster.

A lane owns VECTORS vectors, a group's width apart, and ENDS single elements of the row's ends. It finds the
normaliser of its own logits, so that the group synchronises only once. Halves stay packed, and are widened
anew on each pass. Assumes that the group can hold the row and, if WIDTH > 1, that x and y are aligned alike.
"""

import math
from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pack,
    Pointer,
    Type,
    advance,
    carve,
    compute_type,
    device,
    int32,
    load,
    make_pack,
    named_registers,
    read,
    registers,
    reused,
    size_of,
    store,
    uint8,
    unrolled,
    write,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_column, make_combine_row, sync_cluster
from rawkern.numba_src.lib.llvm.operands import values_of
from rawkern.numba_src.lib.normaliser import arithmetic_of, make_merge_normalisers
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.row import end_index, keep_packed, make_split_row


class Offsets(NamedTuple):
    """Where a row starts in each array."""

    x: int
    y: int


@reused
def make_held_softmax(
    *,
    CLUSTER: int,
    COLUMNS: bool,
    Element: Type,
    Index: Type,
    RANK: int,
    THREADS: int,
    LANES: int,
    VECTORS: int,
    WIDTH: int,
    ALIGN: int,
    ENDS: int,
    LOG: bool,
) -> Function:
    Real, Held = compute_type(Element), Pack(Element, WIDTH)
    Normaliser = values_of([Real, Real])
    THREADS_PER_ROW, ROWS_PER_BLOCK, END_REGISTERS = LANES * CLUSTER, THREADS // LANES, ENDS + 1
    SLOT_BYTES = (THREADS if COLUMNS else THREADS // WARP * CLUSTER) * 2 * size_of(Real)
    LOWEST, fmax, exponential, exponential_term = arithmetic_of(Real)
    locate, split_row = make_locate(Index, RANK, len(Offsets._fields)), make_split_row(int32, WIDTH, ALIGN)
    merge = make_merge_normalisers(Real)
    combine = make_combine_column(merge, THREADS) if COLUMNS else make_combine_row(merge, CLUSTER)

    @device
    def normalise(logit: float, maximum: float, scale: float) -> float:
        return logit - maximum - scale if LOG else exponential(logit - maximum) * scale

    @device
    def held_softmax(
        x: Pointer, y: Pointer, offset_calc: Group, rows: int, count: int, stride_x: int, stride_y: int
    ) -> None:
        slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, Normaliser)
        thread, block = cuda.threadIdx.x, cuda.blockIdx.x
        lane = int32(thread // ROWS_PER_BLOCK if COLUMNS else block % CLUSTER * LANES + thread % LANES)
        row = Index(
            block // CLUSTER * ROWS_PER_BLOCK + (thread % ROWS_PER_BLOCK if COLUMNS else thread // LANES)
        )
        step_x, step_y = (Index(1), Index(1)) if WIDTH > 1 else (stride_x, stride_y)

        # Find the row. A group past the last row has an empty one.
        offsets = named_registers(Index, Offsets)
        locate(row, offset_calc, offsets)
        count = count if row < rows else int32(0)
        head, body = split_row(offsets.y, count)
        source = advance(x, Index(offsets.x + (head + lane * WIDTH) * step_x))
        target = advance(y, Index(offsets.y + (head + lane * WIDTH) * step_y))
        left = int32(body - lane * WIDTH)

        # Load, with -inf past the row.
        nothing = Real(-math.inf)
        values, ends, packs = registers(Real, WIDTH), registers(Real, END_REGISTERS), registers(Held, VECTORS)
        for i in unrolled(WIDTH):
            values[i] = nothing
        for v in unrolled(VECTORS):
            packs[v] = make_pack(Element, values, WIDTH)
            if v * THREADS_PER_ROW * WIDTH < left:
                packs[v] = load(source, Index(v * THREADS_PER_ROW * WIDTH * step_x), WIDTH)
        for e in unrolled(ENDS):
            at = end_index(int32(lane + e * THREADS_PER_ROW), head, body)
            ends[e] = read(x, Index(offsets.x + at)) if at < count else nothing
        if CLUSTER > 1:
            sync_cluster()

        # The lane's normaliser.
        maximum, total = Real(LOWEST), Real(0)
        for v in unrolled(VECTORS):
            for i in unrolled(WIDTH):
                maximum = fmax(maximum, packs[v][i])
        for e in unrolled(ENDS):
            maximum = fmax(maximum, ends[e])
        for v in unrolled(VECTORS):
            packs[v] = keep_packed(packs[v])
            for i in unrolled(WIDTH):
                total += exponential_term(packs[v][i] - maximum)
        for e in unrolled(ENDS):
            total += exponential_term(ends[e] - maximum)

        # The row's normaliser.
        maximum, total = combine((maximum, total), slots, ROWS_PER_BLOCK if COLUMNS else LANES)
        scale = math.log(total) if LOG else Real(1) / total

        # Normalise and store.
        for v in unrolled(VECTORS):
            packs[v] = keep_packed(packs[v])
            for i in unrolled(WIDTH):
                values[i] = normalise(packs[v][i], maximum, scale)
            if v * THREADS_PER_ROW * WIDTH < left:
                store(target, Index(v * THREADS_PER_ROW * WIDTH * step_y), make_pack(Element, values, WIDTH))
        for e in unrolled(ENDS):
            at = end_index(int32(lane + e * THREADS_PER_ROW), head, body)
            if at < count:
                write(y, Index(offsets.y + at), normalise(ends[e], maximum, scale))

    return held_softmax
