// From each tile of a row, the `kept` elements with the lowest keys, and where each came from.
//
// Algorithm: radix select, from the most significant digit down.
//
// A block owns a tile, and each warp one stretch of it, in which a lane holds ITEMS keys, a warp's width
// apart. The block finds the last key to keep, one digit at a time from the top. It stores all below that
// key and then the first that equal it, so equal keys stay in their order. A short last tile may give
// fewer, and a row gives `found` in all. If `mapped`, indices are looked up in `origins`. Each element is
// read once, and the few kept ones again. Assumes dense rows, one `pitch` for `source` and `origins`,
// and that `kept` is at most a quarter of a tile.
//
// Constants: encode, Element, Key, ITEMS.
#include "sort/digits.cuh"

constexpr int PASSES = sizeof(Element), TILE = THREADS * ITEMS;
constexpr int TIE = 1 << 16;  // two counts share a word: keys below the last, and in these units its equals

extern "C" __global__ void __launch_bounds__(THREADS, 4)
radix_select(const Element* source, const int64* origins, Element* values, int64* indices, Order order, int64 pitch,
             int64 count, int64 found, int32 tiles, int32 kept, int32 mapped) {
    __shared__ int32 counts[RADIX], slots[WARPS], choice[2], chosen[TILE / 4];
    const int thread = threadIdx.x, lane = thread % WARP, inside = (thread - lane) * ITEMS + lane;
    const int row = blockIdx.x / tiles, tile = blockIdx.x - row * tiles;
    const int64 first = int64(tile) * TILE + inside, start = row * pitch + first, to = row * found + int64(tile) * kept;
    const int size = min(count - int64(tile) * TILE, int64(TILE)), left = size - inside, taken = min(kept, size);

    // Load. Padding has the largest key, and lies after every element.
    Key keys[ITEMS];
    source += start;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) keys[i] = i * WARP < left ? source[i * WARP] : 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) keys[i] = key_of(encode, Element(keys[i]), order) | -Key(i * WARP >= left);

    // Find the last key. Of those that share its `known` bits, `ties` are kept.
    Key last = 0, known = 0;
    int32 ties = taken;
#pragma unroll 1
    for (int shift = (PASSES - 1) * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        counts[thread] = 0;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            if ((keys[i] & known) == last) increment(counts + digit_of(keys[i], shift));
        __syncthreads();
        const int32 own = counts[thread];
        const auto lower = scan_block(own, slots);
        const int32 rest = ties - lower.warps - lower.lanes;
        if (rest > 0 && rest <= own) choice[0] = thread, choice[1] = rest;
        __syncthreads();
        last |= Key(choice[0]) << shift, known |= Key(RADIX - 1) << shift, ties = choice[1];
    }

    // Count what the earlier warps keep.
    int32 own = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) own += keys[i] < last ? 1 : keys[i] == last ? TIE : 0;
    const int32 earlier = scan_block(own, slots).warps;
    int32 next_below = earlier % TIE, next_tie = taken - ties + earlier / TIE;

    // List the places in shared memory, and store what lies at them.
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        const uint32 either = ballot(keys[i] <= last);
        if (!either) continue;
        const uint32 below = ballot(keys[i] < last), equal = either ^ below;
        const int32 at = keys[i] < last ? next_below + count_earlier(below) : next_tie + count_earlier(equal);
        if (keys[i] <= last && at < taken) chosen[at] = inside + i * WARP;
        next_below += __popc(below), next_tie += __popc(equal);
    }
    __syncthreads();
#pragma unroll 1
    for (int at = thread; at < taken; at += THREADS) {
        const int offset = chosen[at] - inside;
        values[to + at] = source[offset];
        indices[to + at] = mapped ? origins[start + offset] : first + offset;
    }
}
