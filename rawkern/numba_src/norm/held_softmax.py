"""The softmax of rows in registers: the body of softmax_block, softmax_cluster and cross_entropy_gradient.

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

NO_CLASS, IGNORED = -1, -2  # in place of a label's place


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
    LABELLED: bool = False,
) -> Function:
    """If LABELLED, a row is the gradient of a cross-entropy, and `label` has its place, weight and loss."""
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
        if LABELLED:
            return exponential_term(logit - maximum) * scale
        return logit - maximum - scale if LOG else exponential(logit - maximum) * scale

    @device
    def held_softmax(
        x: Pointer,
        y: Pointer,
        offset_calc: Group,
        rows: int,
        count: int,
        stride_x: int,
        stride_y: int,
        label: Group,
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
        weight, is_ignored = Real(1), False
        if LABELLED:
            # The lane that holds the label's logit. Lane 0 stands in if there is none.
            place, weight, loss = label
            in_body = int32(place - head)
            in_ends = place if in_body < 0 else int32(place - body)
            holder = int32(0 if place < 0 else in_body // WIDTH if 0 <= in_body < body else in_ends)
            has_label = row < rows and holder & (THREADS_PER_ROW - 1) == lane
            picked = read(x, Index(offsets.x + place * step_x)) if has_label and place >= 0 else Real(0)
            weight, is_ignored = Real(math.nan) if place == NO_CLASS else weight, place == IGNORED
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
        if LABELLED and is_ignored:  # whatever its logits are
            maximum, total, weight = Real(0), Real(1), Real(0)
            for v in unrolled(VECTORS):
                packs[v] = make_pack(Element, values, WIDTH)
            for e in unrolled(ENDS):
                ends[e] = nothing
        scale = math.log(total) if LOG else weight / total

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
        if LABELLED:
            if has_label and place >= 0:
                loss[0] = maximum - picked + math.log(total)
                write(
                    y,
                    Index(offsets.y + place * step_y),
                    (exponential(picked - maximum) / total - Real(1)) * weight,
                )
            elif has_label:
                loss[0] = Real(0) if is_ignored else Real(math.nan)

    return held_softmax
