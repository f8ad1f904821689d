"""For each panel of a batch, which is up to WIDTH wide and no wider than tall: p @ a = l @ u, in place.

Algorithm: the right-looking LU factorisation with partial pivoting.

A block owns a slab (see slab.py), and a thread owns some of its rows. ON_CHIP, it holds up to ROWS of them in
registers, and shifts them left at each column, so that the loop needs no unrolling. No row moves until it is
stored: one more column of the slab has the place that the swaps so far would give it. For each column, every
warp offers its best row, every block passes on the best of those, and all choose the same one.

The panel is read once and written once. It starts at row `first` of a matrix with `steps` pivots, and
`pivots` and `info` are as in lu_team for that whole matrix.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.ballot import largest_in_warp
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    int64,
    registers,
    select,
    strided,
    uint8,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.llvm.elements import to_bits
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.linalg.slab import Slab, make_slabs

GROUP = 8  # the columns between two checks for the panel's end
NOWHERE = 0x7FFFFFFF
BID_BYTES = 16  # an offer is a bid's bits and place, and then its row


class Bid(NamedTuple):
    """A row's bid to be the pivot. Magnitudes are in the order of their bits, in which NaN is the largest."""

    bits: int
    place: int
    bidder: int


@device
def beats(a: Bid, b: Bid) -> bool:
    return (a.bits > b.bits) | ((a.bits == b.bits) & (a.place < b.place))


@device
def bid_in(offer: Pointer, bidder: int) -> Bid:
    return Bid(carve(offer, 0, int64)[0], carve(offer, 8, int32)[0], int32(bidder))


def build(*, Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int, WIDTH: int, ROWS: int) -> Kernel:
    own = arithmetic_of(Real, COMPLEX)
    Number, TINY, magnitude, divided = own.Number, own.TINY, own.magnitude, own.divided
    take_slab, row_of, load_slab, all_gather = make_slabs(Real, COMPLEX, ON_CHIP, THREADS)
    WARPS, OFFER_BYTES, IS_WIDE = (
        THREADS // WARP,
        BID_BYTES + WIDTH * Number.bitwidth // 8,
        Real.bitwidth == 64,
    )
    OFFER_WORDS, OFFERS_BYTES, HELD = OFFER_BYTES // 4, 2 * WARPS * OFFER_BYTES, ROWS * WIDTH
    SHIFT, UNSIGNED = int(ON_CHIP), 2 ** (Real.bitwidth - 1) - 1

    @device
    def best_place(bid: Bid) -> int:
        """That of the warp's largest magnitude, and of equal ones the first."""
        bits = int64(largest_in_warp(bid.bits >> 32 if IS_WIDE else bid.bits))
        if IS_WIDE:
            bits = bits << 32 | largest_in_warp(select(bid.bits >> 32 == bits, uint32(bid.bits), 0))
        return int32(~int32(largest_in_warp(select(bid.bits == bits, int32(~bid.place), 0))))

    @device
    def best_of(offers: Pointer, count: int) -> Pointer:
        best = Bid(int64(0), int32(NOWHERE), int32(0))
        for at in strided(cuda.threadIdx.x & (WARP - 1), count, WARP):
            bid = bid_in(advance(offers, int32(at * OFFER_BYTES)), at)
            best = select(beats(bid, best), bid, best)
        return advance(
            offers,
            int32(largest_in_warp(select(best.place == best_place(best), best.bidder, 0)) * OFFER_BYTES),
        )

    @device
    def place_of(slab: Slab, row: int, width: int) -> Pointer:
        return carve(advance(row_of(slab, row), width), 0, int32)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def lu_panel(
        a: Pointer, spill: Pointer, posts: Pointer, panel: Group, pivots: Pointer, info: Pointer
    ) -> None:
        gathered = carve(cuda.shared.array(0, uint8, alignment=16), 0, uint8)
        offers = carve(cuda.shared.array(OFFERS_BYTES, uint8, alignment=16), 0, uint8)
        width, blocks, thread, is_first = (
            int32(panel.width),
            cuda.gridDim.x,
            cuda.threadIdx.x,
            cuda.blockIdx.x == 0,
        )
        slab = take_slab(carve(gathered, blocks * OFFER_BYTES, Number), a, spill, panel, (width + 1) | 1)
        await_earlier_kernels()
        if slab.matrix >= panel.batch:
            return
        load_slab(slab, panel)

        # Take this thread's rows.
        rows = ROWS if ON_CHIP else (slab.height + THREADS - 1) // THREADS
        held, upper = registers(Number, HELD), registers(Number, WIDTH)
        for r in unrolled(rows):
            row = int32(r * THREADS + thread)
            if row < slab.height:
                place_of(slab, row, width)[0] = int32(slab.top + row)
            for j in unrolled(WIDTH * SHIFT):
                held[r * WIDTH + j] = row_of(slab, row)[j] if row < slab.height and j < width else Number(0)

        failed = int32(0)
        for k in strided(0, width, 1):
            # Offer the warp's best row.
            left, mine = int32(width - k), Bid(int64(0), int32(NOWHERE), int32(-1))
            for r in unrolled(rows):
                row = int32(r * THREADS + thread)
                place = place_of(slab, row, width)[0] if row < slab.height else int32(-1)
                if place >= k:
                    entry = held[r * WIDTH] if ON_CHIP else row_of(slab, row)[k]
                    bid = Bid(to_bits(magnitude(entry)) & UNSIGNED, place, r)
                    mine = select(beats(bid, mine), bid, mine)
            turn = advance(offers, int32((k & 1) * WARPS * OFFER_BYTES))
            offer = advance(turn, int32((thread >> WARP_BITS) * OFFER_BYTES))
            if mine.place == best_place(mine):
                if mine.bidder >= 0 or thread & (WARP - 1) == 0:
                    carve(offer, 0, int64)[0], carve(offer, 8, int32)[0] = mine.bits, mine.place
                for r in unrolled(rows):
                    rest = (
                        advance(held, r * WIDTH)
                        if ON_CHIP
                        else advance(row_of(slab, r * THREADS + thread), k)
                    )
                    for j in unrolled(WIDTH):
                        if r != mine.bidder or (j >= left and (j % GROUP == 0 or not ON_CHIP)):
                            break
                        carve(offer, BID_BYTES, Number)[j] = rest[j]
            cuda.syncthreads()

            # Choose among the warps, and then among the blocks. That is row k of u.
            best = best_of(turn, WARPS)
            if blocks > 1:
                start, total = cuda.blockIdx.x * OFFER_WORDS, blocks * OFFER_WORDS
                all_gather(slab, posts, panel.first + k + 1, best, start, OFFER_WORDS, gathered, total)
                best = best_of(gathered, blocks)
            chosen, entries = bid_in(best, 0).place, carve(best, BID_BYTES, Number)
            for j in unrolled(WIDTH):
                upper[j] = entries[j]
            size = magnitude(upper[0])
            if size == Real(0) and not failed:
                failed = int32(panel.first + k + 1)
            if is_first and thread < left:
                slab.home[k * panel.pitch + k + thread] = entries[thread]
            if is_first and thread == 0:
                pivots[slab.matrix * panel.steps + panel.first + k] = int32(panel.first + chosen)

            # Swap the places, and eliminate. A product with the reciprocal, corrected once, is as good as a
            # quotient.
            is_safe, reciprocal = Real(TINY) < size < Real(1 / TINY), divided(Number(1), upper[0])
            for r in unrolled(rows):
                row = int32(r * THREADS + thread)
                place = place_of(slab, row, width)[0] if row < slab.height else int32(-1)
                if (place == chosen) | (place == k):
                    place_of(slab, row, width)[0] = int32(chosen + k - place)
                if place >= k and place != chosen:
                    rest = advance(held, r * WIDTH) if ON_CHIP else advance(row_of(slab, row), k)
                    factor = rest[0] * reciprocal
                    factor += (rest[0] - factor * upper[0]) * reciprocal
                    if not is_safe:
                        factor = Number(0) if size == Real(0) else divided(rest[0], upper[0])
                    row_of(slab, row)[k] = factor
                    for j in unrolled(WIDTH - 1):
                        if j + 1 >= left and ((j + 1) % GROUP == 0 or not ON_CHIP):
                            break
                        rest[j + 1 - SHIFT] = rest[j + 1] - factor * upper[j + 1]

        # Store each row of l at its place.
        cuda.syncthreads()
        column = int32(thread & ((1 << panel.across_bits) - 1))
        for row in strided(thread >> panel.across_bits, slab.height, THREADS >> panel.across_bits):
            place = place_of(slab, row, width)[0]
            if column < min(width, place):
                slab.home[(place - slab.top) * panel.pitch + column] = row_of(slab, row)[column]
        if is_first and thread == 0 and (panel.first == 0 or info[slab.matrix] == 0):
            info[slab.matrix] = failed

    return lu_panel
