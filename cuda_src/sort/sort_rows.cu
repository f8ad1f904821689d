// The first `kept` elements of each short row in the order of their keys, and where each came from.
//
// Algorithm: bitonic sort.
//
// A group of 2^lane_bits neighbouring threads owns a row, and sorts it in registers by a bitonic network, ITEMS entries
// to a thread. An entry is a key and its place in the row. So no two are equal, which makes the sort stable, and
// padding with the largest key comes last. Partners in other lanes are reached by shuffles, and those in other warps
// through shared memory. Each element is read from memory once, and again from the cache. `wanted` has bit 0 for
// values, bit 1 for indices, and bit 2 to look those up in `origins`. Assumes that a row is dense and fits its group,
// and one `pitch` for `source` and `origins`.
//
// Constants: encode, Element, Key, ITEMS.
#include "sort/digits.cuh"

DEVICE bool precedes(Key key, int32 place, Key other_key, int32 other_place) {
    if constexpr (sizeof(Key) == 4)
        return (uint64(key) << 32 | uint32(place)) < (uint64(other_key) << 32 | uint32(other_place));
    else return (key < other_key) | (key == other_key & place < other_place);
}

// Merges each run of `size` of a thread's entries. If there are several, every other descends.
DEVICE void merge_held(Key* keys, int32* places, int size, bool descends) {
#pragma unroll
    for (int distance = ITEMS / 2; distance > 0; distance /= 2) {
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (distance >= size || i & distance) continue;
            const Key key = keys[i], other_key = keys[i ^ distance];
            const int32 place = places[i], other_place = places[i ^ distance];
            const bool stays = precedes(key, place, other_key, other_place) != (descends || i & size);
            keys[i] = stays ? key : other_key, keys[i ^ distance] = stays ? other_key : key;
            places[i] = stays ? place : other_place, places[i ^ distance] = stays ? other_place : place;
        }
    }
}

// Keeps the earlier of entry i and another, or else the later.
DEVICE void keep(Key* keys, int32* places, int i, Key key, int32 place, bool earlier) {
    const bool takes = precedes(key, place, keys[i], places[i]) == earlier;
    keys[i] = takes ? key : keys[i], places[i] = takes ? place : places[i];
}

// Spreads a thread's run of entries over the banks.
DEVICE int swizzled(int at) { return at ^ (at / WARP & (ITEMS - 1)); }

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Key) == 4 ? 3 : 2)
sort_rows(const Element* source, const int64* origins, Element* values, int64* indices, Order order, int64 rows,
          int64 pitch, int32 count, int32 kept, int32 lane_bits, int32 wanted) {
    __shared__ Key shared_keys[THREADS * ITEMS];
    __shared__ int32 shared_places[THREADS * ITEMS];
    const int thread = threadIdx.x, lanes = 1 << lane_bits, lane = thread & (lanes - 1);
    const int64 row = int64(blockIdx.x) * (THREADS >> lane_bits) + (thread >> lane_bits);
    source += min(row, rows - 1) * pitch;

    // Load. A group past the last row repeats it, and stores nothing.
    Key keys[ITEMS];
    int32 places[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        places[i] = i * lanes + lane;
        keys[i] = key_of(encode, source[min(places[i], count - 1)], order) | -Key(places[i] >= count);
    }

    // Sort the runs inside a thread.
#pragma unroll
    for (int size = 2; size < ITEMS; size *= 2) merge_held(keys, places, size, false);

    // Merge the entries of `size` threads: between warps, between lanes, and within each thread.
#pragma unroll 1
    for (int size = 1; size <= lanes; size *= 2) {
        const bool descends = lane & size;
#pragma unroll 1
        for (int distance = size / 2; distance > 0; distance /= 2) {
            const bool earlier = bool(lane & distance) == descends;
            if (distance >= WARP) {
#pragma unroll
                for (int i = 0; i < ITEMS; i++)
                    shared_keys[i * THREADS + thread] = keys[i], shared_places[i * THREADS + thread] = places[i];
                __syncthreads();
#pragma unroll
                for (int i = 0; i < ITEMS; i++) {
                    const int at = i * THREADS + (thread ^ distance);
                    keep(keys, places, i, shared_keys[at], shared_places[at], earlier);
                }
                __syncthreads();
            } else {
#pragma unroll
                for (int i = 0; i < ITEMS; i++)
                    keep(keys, places, i, shuffle_xor(keys[i], distance), shuffle_xor(places[i], distance), earlier);
            }
        }
        merge_held(keys, places, ITEMS, descends);
    }

    // Deal the places out along the group, and store what lies at them.
#pragma unroll
    for (int i = 0; i < ITEMS; i++) shared_places[swizzled(thread * ITEMS + i)] = places[i];
    __syncthreads();
#pragma unroll 1
    for (int at = lane; at < kept && row < rows; at += lanes) {
        const int32 place = shared_places[swizzled((thread - lane) * ITEMS + at)];
        if (wanted & 1) values[row * kept + at] = source[place];
        if (wanted & 2) indices[row * kept + at] = wanted & 4 ? origins[row * pitch + place] : place;
    }
}
