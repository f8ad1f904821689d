"""loss = log(sum(exp(logits))) - logits[label] for each row.

Algorithm: online softmax, of which only the log-sum-exp is kept.

A group of LANES neighbouring threads streams a row, each lane STEPS vectors at a time, and keeps only a
normaliser. So the logits are read once, and no probability is ever stored. The label `ignored` gives 0, and
any other that is no class gives NaN.
"""

import math
from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    carve,
    compute_type,
    int64,
    load,
    make_pack,
    named_registers,
    read,
    registers,
    select,
    size_of,
    uint8,
    uint64,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row
from rawkern.numba_src.lib.llvm.operands import values_of
from rawkern.numba_src.lib.normaliser import arithmetic_of, make_merge_normalisers
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.row import element_number, end_index, make_split_row


class Offsets(NamedTuple):
    """Where a row's logits start, and where its label lies."""

    logits: int
    label: int


def build(
    *, Element: Type, Label: Type, Index: Type, RANK: int, THREADS: int, LANES: int, STEPS: int, WIDTH: int
) -> Kernel:
    Real, Held = compute_type(Element), Pack(Element, WIDTH)
    Normaliser, SLOT_BYTES = values_of([Real, Real]), THREADS // WARP * 2 * size_of(Real)
    LOWEST, fmax, _, exponential_term = arithmetic_of(Real)
    locate, split_row, merge = (
        make_locate(Index, RANK, len(Offsets._fields)),
        make_split_row(Index, WIDTH, WIDTH),
        make_merge_normalisers(Real),
    )
    combine_row = make_combine_row(merge, 1)

    @cuda.jit(launch_bounds=THREADS)
    def cross_entropy_row(
        logits: Pointer,
        labels: Pointer,
        losses: Pointer,
        offset_calc: Group,
        rows: int,
        count: int,
        stride: int,
        ignored: int,
    ) -> None:
        slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, Normaliser)
        lane, row = (
            cuda.threadIdx.x % LANES,
            Index(cuda.blockIdx.x * (THREADS // LANES) + cuda.threadIdx.x // LANES),
        )
        step = Index(1) if WIDTH > 1 else stride

        # Find the row and its label. A group past the last row has an empty one.
        offsets = named_registers(Index, Offsets)
        locate(row, offset_calc, offsets)
        logits, count = advance(logits, offsets.logits), select(row < rows, count, 0)
        head, body = split_row(Index(element_number(logits)), count)
        label = int64(read(labels, offsets.label)) if row < rows else ignored
        picked = read(logits, label * step) if uint64(label) < uint64(count) else Real(math.nan)

        # Stream the body, with -inf past it.
        nothings, packs = registers(Real, WIDTH), registers(Held, STEPS)
        for i in unrolled(WIDTH):
            nothings[i] = -math.inf
        maximum, total, at = Real(LOWEST), Real(0), Index(lane * WIDTH)
        while at < body:
            source, left = advance(logits, Index((head + at) * step)), Index(body - at)
            largest, part = maximum, Real(0)
            for s in unrolled(STEPS):
                packs[s] = make_pack(Element, nothings, WIDTH)
                if s * LANES * WIDTH < left:
                    packs[s] = load(source, Index(s * LANES * WIDTH * step), WIDTH)
            for e in unrolled(STEPS * WIDTH):
                largest = fmax(largest, packs[e // WIDTH][e % WIDTH])
            for e in unrolled(STEPS * WIDTH):
                part += exponential_term(packs[e // WIDTH][e % WIDTH] - largest)
            total, maximum = total * exponential_term(maximum - largest) + part, largest
            at = Index(at + STEPS * LANES * WIDTH)

        # The ends, and then the whole group.
        whole, k = (maximum, total), Index(lane)
        while k < Index(count - body):
            logit = read(logits, end_index(k, head, body))
            own = fmax(logit, Real(LOWEST))
            whole, k = merge(whole, (own, exponential_term(logit - own))), Index(k + LANES)
        whole = combine_row(whole, slots, LANES)
        if lane == 0 and row < rows:
            losses[row] = select(label != ignored, whole[0] - picked + math.log(whole[1]), 0)

    return cross_entropy_row
