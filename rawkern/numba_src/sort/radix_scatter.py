"""One pass of a radix sort: each row of `source`, in the order of its keys' digit number `sweep`, stably.

Algorithm: a digit-binning pass of Onesweep, a least-significant-digit radix sort with decoupled look-back.

A block owns a tile of a row, and each warp one stretch of it, in which a lane holds ITEMS elements, a warp's
width apart. The block sorts its tile into shared memory, so that its stores come in runs. Thread d finds
where the run of digit d goes, by looking back over the earlier tiles' status. A status is a number above a
2-bit tag: first the tile's own count (its aggregate), and later where its run ends (its inclusive prefix).
The tags move on with each pass, so all passes share one status array. If INDEXED, each element takes its
first place along: from `origins` after the first pass, to `places` before the last, and then to `indices`.
Each element is read once and written once. Assumes dense rows, and zeros in `status` before pass 0.
"""

from numba import cuda

from rawkern.numba_src.lib.ballot import ballot, count_earlier
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    int64,
    ptx,
    quotient,
    registers,
    reused,
    select,
    shared_address,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.look_back import LOAD_RELAXED, STORE_RELAXED, make_take_ticket
from rawkern.numba_src.sort.digits import (
    DIGIT_BITS,
    RADIX,
    THREADS,
    WARPS,
    digit_of,
    increment,
    make_key_of,
    make_scan_block,
    sync_warp,
)

LOOKS = 4  # the loads of status that a thread has in flight

_and = ptx("and.b32 $result, $a, $b;", returns="r", pure=True, a="r", b="r")
_not = ptx("not.b32 $result, $a;", returns="r", pure=True, a="r")


@device
def peers_of(cursor: Pointer) -> int:
    """The lanes that point at the same one of RADIX cursors. Eight ballots stand in for the slow `match`.

    Left to the compiler, the test of a bit and the choice after it take twice the instructions.
    """
    peers = int32(-1)
    for bit in unrolled(DIGIT_BITS):
        is_set = _and(shared_address(cursor), 4 << bit) != 0
        lanes = ballot(is_set)
        peers = int32(peers & select(is_set, lanes, _not(lanes)))
    return peers


@reused
def make_look_back(Index: Type) -> Function:
    load_relaxed = LOAD_RELAXED[Index]

    @device
    def look_back(status: Pointer, tile: int, counted: int, ended: int) -> int:
        """Look back to find where the previous tile's run ends.

        The first tile publishes only an end, so no search passes it.
        """
        total, words = Index(0), registers(Index, LOOKS)
        while True:
            for k in unrolled(LOOKS):
                words[k] = load_relaxed(advance(status, max(int32(tile - 1 - k), int32(0)) * RADIX))
            for k in unrolled(LOOKS):
                tag = int32(words[k] & 3)
                if tag == ended:
                    return Index(total + (words[k] >> 2))
                if tag != counted:
                    break
                total, tile = Index(total + (words[k] >> 2)), int32(tile - 1)

    return look_back


def build(*, encode: Function, Element: Type, Index: Type, ITEMS: int, BLOCKS: int, INDEXED: bool) -> Kernel:
    PASSES, TILE, CURSORS = size_of(Element), THREADS * ITEMS, WARPS * RADIX
    ORIGINS = TILE if INDEXED else 1
    key_of, store_relaxed, take_ticket = make_key_of(encode), STORE_RELAXED[Index], make_take_ticket(Index)
    scan_block, scan_row, look_back = make_scan_block(int32), make_scan_block(Index), make_look_back(Index)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def radix_scatter(
        source: Pointer,
        origins: Pointer,
        target: Pointer,
        places: Pointer,
        indices: Pointer,
        histograms: Pointer,
        counter: Pointer,
        status: Pointer,
        order: Group,
        pitch: int,
        count: int,
        tiles: int,
        sweep: int,
    ) -> None:
        ordered = carve(cuda.shared.array(TILE, Element), 0, Element)
        ordered_origins = carve(cuda.shared.array(ORIGINS, Index), 0, Index)
        moves = carve(cuda.shared.array(RADIX, Index), 0, Index)
        cursors = carve(cuda.shared.array(CURSORS, int32), 0, int32)
        slots, row_slots = cuda.shared.array(WARPS, int32), cuda.shared.array(WARPS, Index)
        thread, lane, shift = (
            cuda.threadIdx.x,
            int32(cuda.threadIdx.x & (WARP - 1)),
            int32(sweep * DIGIT_BITS),
        )
        counted, ended = int32((2 * sweep + 1) & 3), int32((2 * sweep + 2) & 3)
        own_cursors = advance(cursors, (thread >> WARP_BITS) * RADIX)

        # Find the tile.
        for w in unrolled(WARPS):
            cursors[w * RADIX + thread] = 0
        number = take_ticket(counter, cuda.shared.array(1, int32))
        row, inside = quotient(int32, number, tiles), int32((thread - lane) * ITEMS + lane)
        tile = int32(number - row * tiles)
        first, size = Index(tile * TILE + inside), int32(min(Index(count - tile * TILE), Index(TILE)))
        left, base = int32(size - inside), Index(row * count)
        status = advance(status, int64(row) * tiles * RADIX + thread)

        # Load, and count each warp's digits. Padding has the last digit, and so stays last.
        held, digits, ranks = registers(Element, ITEMS), registers(int32, ITEMS), registers(int32, ITEMS)
        source = advance(source, row * pitch + first)
        for i in unrolled(ITEMS):
            held[i] = source[i * WARP] if i * WARP < left else Element(0)
        for i in unrolled(ITEMS):
            digits[i] = digit_of(key_of(held[i], order), shift)
        if size < TILE:
            for i in unrolled(ITEMS):
                digits[i] = select(i * WARP < left, digits[i], RADIX - 1)
        for i in unrolled(ITEMS):
            increment(advance(own_cursors, digits[i]))
        cuda.syncthreads()

        # Publish the tile's counts, and point each warp's cursors at its part of each run.
        run = int32(0)
        for w in unrolled(WARPS):
            run = int32(run + cursors[w * RADIX + thread])
        if tile > 0:
            store_relaxed(advance(status, tile * RADIX), run << 2 | counted)
        earlier = scan_block(run, slots)
        cursor = start = int32(earlier.warps + earlier.lanes)
        for w in unrolled(WARPS):
            cursors[w * RADIX + thread], cursor = cursor, int32(cursor + cursors[w * RADIX + thread])
        cuda.syncthreads()

        # Sort into shared memory. The last lane with a digit moves its cursor on.
        for i in unrolled(ITEMS):
            own = advance(own_cursors, digits[i])
            peers = peers_of(own)
            ranks[i] = own[0] + count_earlier(peers)
            sync_warp()
            if int32(peers & -2 << lane) == 0:
                own[0] = ranks[i] + 1
            sync_warp()
            ordered[ranks[i]] = held[i]
        if INDEXED:
            origins = advance(origins, base + first)
            for i in unrolled(ITEMS):
                ordered_origins[ranks[i]] = (
                    origins[i * WARP] if sweep > 0 and i * WARP < left else Index(first + i * WARP)
                )

        # Find where each run goes: after all lower digits of the row, and this digit's earlier tiles.
        if tile == 0:
            lower = scan_row(histograms[(int64(row) * PASSES + sweep) * RADIX + thread], row_slots)
            goal = Index(lower.warps + lower.lanes)
        else:
            goal = look_back(status, tile, counted, ended)
        store_relaxed(advance(status, tile * RADIX), (goal + run) << 2 | ended)
        moves[thread] = base + goal - start
        cuda.syncthreads()

        # Store. Past a short tile's end its last element is stored again, which spares a branch.
        for i in unrolled(ITEMS):
            at = min(int32(i * THREADS + thread), int32(size - 1))
            bits = ordered[at]
            to = Index(moves[digit_of(key_of(bits, order), shift)] + at)
            target[to] = bits
            if INDEXED and sweep < PASSES - 1:
                places[to] = ordered_origins[at]
            elif INDEXED:
                indices[to] = ordered_origins[at]

    return radix_scatter
