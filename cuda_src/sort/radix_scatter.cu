// One pass of a radix sort: each row of `source`, in the order of its keys' digit number `sweep`, stably.
//
// Algorithm: a digit-binning pass of Onesweep, a least-significant-digit radix sort with decoupled look-back.
//
// A block owns a tile of a row, and each warp one stretch of it, in which a lane holds ITEMS elements, a warp's width
// apart. The block sorts its tile into shared memory, so that its stores come in runs. Thread d finds where the run of
// digit d goes, by looking back over the earlier tiles' status. A status is a number above a 2-bit tag: first the
// tile's own count (its aggregate), and later where its run ends (its inclusive prefix). The tags move on with each
// pass, so all passes share one status array. If INDEXED, each element takes its first place along: from `origins`
// after the first pass, to `places` before the last, and then to `indices`. Each element is read once and written once.
// Assumes dense rows, and zeros in `status` before pass 0.
//
// Constants: encode, Element, Index, ITEMS, BLOCKS, INDEXED.
#include "sort/digits.cuh"
#include "lib/look_back.cuh"

constexpr int PASSES = sizeof(Element), TILE = THREADS * ITEMS;
constexpr int LOOKS = 4;  // the loads of status that a thread has in flight

// The lanes that point at the same one of RADIX cursors. Eight ballots stand in for the slow `match`. Left to the
// compiler, the test of a bit and the choice after it take twice the instructions.
DEVICE uint32 peers_of(const int32* cursor) {
    uint32 peers = ~0u;
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        uint32 set, others;
        asm("and.b32 %0, %1, %2;" : "=r"(set) : "r"(shared_address(cursor)), "r"(4 << bit));
        const uint32 lanes = ballot(set);
        asm("not.b32 %0, %1;" : "=r"(others) : "r"(lanes));
        peers &= set ? lanes : others;
    }
    return peers;
}

// Looks back to find where the previous tile's run ends. The first tile publishes only an end, so no search passes it.
DEVICE Index look_back(const Index* status, int tile, int counted, int ended) {
    Index total = 0;
    while (true) {
        Index words[LOOKS];
#pragma unroll
        for (int k = 0; k < LOOKS; k++) words[k] = load_relaxed(status + int64(max(tile - 1 - k, 0)) * RADIX);
#pragma unroll
        for (int k = 0; k < LOOKS; k++) {
            const int tag = words[k] & 3;
            if (tag == ended) return total + (words[k] >> 2);
            if (tag != counted) break;
            total += words[k] >> 2, tile--;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
radix_scatter(const Element* source, const Index* origins, Element* target, Index* places, int64* indices,
              const Index* histograms, Index* counter, Index* status, Order order, int64 pitch, Index count,
              int32 tiles, int32 sweep) {
    __shared__ Element ordered[TILE];
    __shared__ Index ordered_origins[INDEXED ? TILE : 1], moves[RADIX], row_slots[WARPS];
    __shared__ int32 cursors[WARPS * RADIX], slots[WARPS], ticket;
    const int thread = threadIdx.x, lane = thread % WARP, shift = sweep * DIGIT_BITS;
    const int counted = (2 * sweep + 1) & 3, ended = (2 * sweep + 2) & 3;
    int32* own_cursors = cursors + thread / WARP * RADIX;

    // Find the tile.
#pragma unroll
    for (int w = 0; w < WARPS; w++) cursors[w * RADIX + thread] = 0;
    const uint32 number = take_ticket(counter, &ticket);
    const int row = number / tiles, tile = number - row * tiles, inside = (thread - lane) * ITEMS + lane;
    const Index first = Index(tile) * TILE + inside;
    const int size = min(count - Index(tile) * TILE, Index(TILE)), left = size - inside;
    const Index base = row * count;
    status += int64(row) * tiles * RADIX + thread;

    // Load, and count each warp's digits. Padding has the last digit, and so stays last.
    Element held[ITEMS];
    int32 digits[ITEMS], ranks[ITEMS];
    source += row * pitch + first;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) held[i] = i * WARP < left ? source[i * WARP] : 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) digits[i] = digit_of(key_of(encode, held[i], order), shift);
    if (size < TILE) {
#pragma unroll
        for (int i = 0; i < ITEMS; i++) digits[i] = i * WARP < left ? digits[i] : RADIX - 1;
    }
#pragma unroll
    for (int i = 0; i < ITEMS; i++) increment(own_cursors + digits[i]);
    __syncthreads();

    // Publish the tile's counts, and point each warp's cursors at its part of each run.
    int32 run = 0;
#pragma unroll
    for (int w = 0; w < WARPS; w++) run += cursors[w * RADIX + thread];
    if (tile > 0) store_relaxed(status + int64(tile) * RADIX, Index(run << 2 | counted));
    const auto earlier = scan_block(run, slots);
    const int32 start = earlier.warps + earlier.lanes;
    int32 cursor = start;
#pragma unroll
    for (int w = 0; w < WARPS; w++) {
        const int32 own = cursors[w * RADIX + thread];
        cursors[w * RADIX + thread] = cursor;
        cursor += own;
    }
    __syncthreads();

    // Sort into shared memory. The last lane with a digit moves its cursor on.
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        int32* own = own_cursors + digits[i];
        const uint32 peers = peers_of(own);
        ranks[i] = *own + count_earlier(peers);
        __syncwarp();
        if (!(peers & ~1u << lane)) *own = ranks[i] + 1;
        __syncwarp();
        ordered[ranks[i]] = held[i];
    }
    if constexpr (INDEXED) {
        origins += base + first;
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            ordered_origins[ranks[i]] = sweep > 0 && i * WARP < left ? origins[i * WARP] : first + i * WARP;
    }

    // Find where each run goes: after all lower digits of the row, and this digit's earlier tiles.
    Index goal;
    if (tile == 0) {
        const auto lower = scan_block(histograms[(int64(row) * PASSES + sweep) * RADIX + thread], row_slots);
        goal = lower.warps + lower.lanes;
    }
    else goal = look_back(status, tile, counted, ended);
    store_relaxed(status + int64(tile) * RADIX, Index((goal + run) << 2 | ended));
    moves[thread] = base + goal - start;
    __syncthreads();

    // Store. Past a short tile's end its last element is stored again, which spares a branch.
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        const int at = min(i * THREADS + thread, size - 1);
        const Element bits = ordered[at];
        const Index to = moves[digit_of(key_of(encode, bits, order), shift)] + at;
        target[to] = bits;
        if (INDEXED && sweep < PASSES - 1) places[to] = ordered_origins[at];
        else if (INDEXED) indices[to] = ordered_origins[at];
    }
}
