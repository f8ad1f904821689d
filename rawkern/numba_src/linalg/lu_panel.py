"""For each panel of a batch, which is up to WIDTH wide and no wider than tall: p @ a = l @ u, in place.

Algorithm: the right-looking LU factorisation with partial pivoting.

A block owns a slab (see slab.py), and a thread owns some of its rows. ON_CHIP, it holds up to ROWS of them in
registers, and shifts them left at each column, so that the loop needs no unrolling. No row moves until it is
stored: one more column of the slab has the place that the swaps so far would give it. For each column, every
warp bids with its best row, every block offers the best of those, and all choose the same one.

The panel is read once and written once. It starts at row `first` of a matrix with `steps` pivots, and
`pivots` and `info` are as in lu_team for that whole matrix.
"""

from typing import NamedTuple

from numba import cuda
from numba.cuda import types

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
    load,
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
from rawkern.numba_src.linalg.divisor import make_division
from rawkern.numba_src.linalg.slab import LOADS, Slab, make_slabs

BID_BYTES = 16  # an offer is a bid, and then its row


class Bid(NamedTuple):
    """A row's bid to be the pivot. Magnitudes are in the order of their bits, in which NaN is the largest.

    `precedence` is the complement of the row's place, so that the first of equal rows wins. All zeros is no
    bid.
    """

    high: int
    low: int
    precedence: int
    bidder: int


BidType = types.NamedUniTuple(uint32, 4, Bid)


@device
def better(a: Bid, b: Bid) -> Bid:
    left, right = int64(a.high) << 32 | a.low, int64(b.high) << 32 | b.low
    return select((left > right) | ((left == right) & (a.precedence > b.precedence)), a, b)


def build(*, Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int, WIDTH: int, ROWS: int) -> Kernel:
    own, (divisor_of, over) = arithmetic_of(Real, COMPLEX), make_division(Real, COMPLEX)
    Number, magnitude, IS_WIDE, SHIFT = own.Number, own.magnitude, Real.bitwidth == 64, int(ON_CHIP)
    take_slab, row_of, load_slab, all_gather = make_slabs(Real, COMPLEX, ON_CHIP, THREADS)
    WARPS, OFFER_BYTES = THREADS // WARP, BID_BYTES + WIDTH * Number.bitwidth // 8
    OFFER_WORDS, BIDS_BYTES, HELD, HALF = OFFER_BYTES // 4, WARPS * BID_BYTES, ROWS * WIDTH, WIDTH // 2

    @device
    def best_precedence(bid: Bid) -> int:
        """That of the warp's best bid."""
        leads = bid.high == largest_in_warp(bid.high)
        if IS_WIDE:
            leads &= bid.low == largest_in_warp(select(leads, bid.low, 0))
        return largest_in_warp(select(leads, bid.precedence, 0))

    @device
    def bid_in(offers: Pointer, at: int) -> Bid:
        words = load(carve(offers, int32(at * OFFER_BYTES), uint32), 0, 4)
        return Bid(words[0], words[1], words[2], uint32(at))

    @device
    def best_of(offers: Pointer, count: int) -> Pointer:
        lane, last = int32(cuda.threadIdx.x & (WARP - 1)), int32(count - 1)
        best = bid_in(offers, min(lane, last))
        for first in strided(WARP, count, WARP):
            best = better(best, bid_in(offers, min(int32(first + lane), last)))
        return advance(
            offers,
            int32(
                int32(largest_in_warp(select(best.precedence == best_precedence(best), best.bidder, 0)))
                * OFFER_BYTES
            ),
        )

    @device
    def kept_place(slab: Slab, row: int, width: int) -> Pointer:
        return carve(advance(row_of(slab, row), width), 0, int32)

    @device
    def own_row(slab: Slab, held: Pointer, places: Pointer, r: int, k: int, width: int) -> Group:
        """Pointers to a row from column k on, and to its place."""
        if ON_CHIP:
            return advance(held, r * WIDTH), advance(places, r)
        row = int32(r * THREADS + cuda.threadIdx.x)
        return advance(row_of(slab, row), k), kept_place(slab, row, width)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def lu_panel(
        a: Pointer, spill: Pointer, posts: Pointer, panel: Group, pivots: Pointer, info: Pointer
    ) -> None:
        gathered = carve(cuda.shared.array(0, uint8, alignment=16), 0, uint8)
        bids = carve(cuda.shared.array(BIDS_BYTES, uint8, alignment=16), 0, BidType)
        offer = carve(cuda.shared.array(OFFER_BYTES, uint8, alignment=16), 0, uint8)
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

        # Take this thread's rows. Those past the end have the place -1.
        rows, last = (
            ROWS if ON_CHIP else (slab.height - thread + THREADS - 1) // THREADS,
            int32(slab.height - 1),
        )
        held, upper, places = registers(Number, HELD), registers(Number, WIDTH), registers(int32, ROWS)
        for r in unrolled(rows):
            row = int32(r * THREADS + thread)
            own_row(slab, held, places, r, 0, width)[1][0] = int32(select(row <= last, slab.top + row, -1))
            for j in unrolled(WIDTH * SHIFT):
                held[r * WIDTH + j] = row_of(slab, min(row, last))[min(j, int32(width - 1))]
        cuda.syncthreads()

        # Every branch in this loop would add to the time of a column, so there are few.
        diagonal, failed, own_pivot, nothing = advance(slab.home, thread), int32(0), int32(0), uint32(0)
        for k in strided(0, width, 1):
            # Bid with the warp's best row.
            left, mine = int32(width - k), Bid(nothing, nothing, nothing, nothing)
            for r in unrolled(rows):
                rest, place = own_row(slab, held, places, r, k, width)
                bits, mask = to_bits(magnitude(rest[0])), select(place[0] >= k, -1, 0)
                high, low = (bits >> 32, bits) if IS_WIDE else (bits, int64(0))
                mine = better(
                    mine,
                    Bid(
                        uint32(high & 0x7FFFFFFF & mask),
                        uint32(low & mask),
                        uint32(~place[0] & mask),
                        uint32(r),
                    ),
                )
            has_row = mine.precedence != nothing
            if (mine.precedence == best_precedence(mine)) & (has_row | (thread & (WARP - 1) == 0)):
                bids[thread >> WARP_BITS] = mine
            cuda.syncthreads()

            # Offer the block's. Moving rows through shared memory takes much of the time, so a spent half
            # stays out.
            if (mine.precedence == best_precedence(bids[thread & (WARPS - 1)])) & (has_row | (thread == 0)):
                carve(offer, 0, BidType)[0] = mine
                for r in unrolled(rows):
                    rest, _ = own_row(slab, held, places, r, k, width)
                    if uint32(r) == mine.bidder:
                        for j in unrolled(WIDTH):
                            if (j < HALF or left > HALF) if ON_CHIP else j < left:
                                carve(offer, BID_BYTES, Number)[j] = rest[j]
            cuda.syncthreads()

            # Choose among the blocks. That is row k of u.
            best = offer
            if blocks > 1:
                start, total = cuda.blockIdx.x * OFFER_WORDS, blocks * OFFER_WORDS
                all_gather(slab, posts, panel.first + k + 1, best, start, OFFER_WORDS, gathered, total)
                best = best_of(gathered, blocks)
            chosen, entries = int32(~bid_in(best, 0).precedence), carve(best, BID_BYTES, Number)
            shared = entries[thread & (WIDTH - 1)]
            for j in unrolled(HALF):
                upper[j], upper[HALF + j] = entries[j], Number(0)
            if left > HALF:
                for j in unrolled(HALF):
                    upper[HALF + j] = entries[HALF + j]
            is_zero = magnitude(upper[0]) == Real(0)
            pivot = divisor_of(select(is_zero, Number(1), upper[0]))
            failed = select(is_zero & (failed == 0), int32(panel.first + k + 1), failed)
            if is_first & (thread < left):
                diagonal[0] = shared
            diagonal, own_pivot = advance(diagonal, panel.pitch + 1), select(thread == k, chosen, own_pivot)

            # Swap the places, and eliminate. What a row holds in registers after it was chosen does not
            # matter.
            for r in unrolled(rows):
                rest, place = own_row(slab, held, places, r, k, width)
                place[0] = select(place[0] == chosen, k, select(place[0] == k, chosen, place[0]))
                factor = over(rest[0], pivot)
                if place[0] > k:
                    row_of(slab, int32(r * THREADS + thread))[k] = factor
                for j in unrolled(WIDTH - 1):
                    if ON_CHIP or j + 1 < left:
                        rest[j + 1 - SHIFT] = rest[j + 1] - factor * upper[j + 1]
        if is_first and thread < width:
            pivots[slab.matrix * panel.steps + panel.first + thread] = int32(panel.first + own_pivot)

        # Store each row of l at its place.
        for r in unrolled(ROWS * SHIFT):
            if places[r] >= 0:
                kept_place(slab, int32(r * THREADS + thread), width)[0] = places[r]
        cuda.syncthreads()
        column, down = (
            min(int32(thread & ((1 << panel.across_bits) - 1)), width),
            int32(THREADS >> panel.across_bits),
        )
        values, targets = registers(Number, LOADS), registers(int32, LOADS)
        for first in strided(thread >> panel.across_bits, slab.height, LOADS * down):
            for i in unrolled(LOADS):
                row = min(int32(first + i * down), last)
                values[i], targets[i] = row_of(slab, row)[column], kept_place(slab, row, width)[0]
            for i in unrolled(LOADS):
                if column < min(width, targets[i]):
                    slab.home[(targets[i] - slab.top) * panel.pitch + column] = values[i]
        if is_first and thread == 0 and (panel.first == 0 or info[slab.matrix] == 0):
            info[slab.matrix] = failed

    return lu_panel
