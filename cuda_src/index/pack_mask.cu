// Bit b of words[w] = test(mask[32 * w + b]), and counts[t] = how many bits are set in tile t, which is 32 words.
//
// Algorithm: the counting pass of stream compaction, which also packs the mask into bits.
//
// A warp owns a tile of 1024 elements. It loads them as coalesced vectors, and the lanes that share a word join their
// bits by shuffles. The mask is read once, and an eighth of a byte is written for each element. Assumes a mask that is
// not empty, whose elements lie `step` apart, and room in `words` and `counts` for every warp of the grid.
//
// Constants: test, Element, Count, Index, THREADS, WIDTH.
#include "lib/ballot.cuh"

constexpr int TILE = WARP * WARP, SHARERS = WARP / WIDTH;  // the lanes to a word, and so the loads of a lane

extern "C" __global__ void __launch_bounds__(THREADS)
pack_mask(const Element* mask, int32* words, Count* counts, Index count, Index step) {
    const auto bit_of = [](auto value) -> uint32 { return test(Tuple<decltype(value)>{value}, 0).head; };
    const int lane = threadIdx.x % WARP;
    const Index tile = Index(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP, start = tile * TILE;
    uint32 word = 0;
    int slot = lane;  // which of the tile's words this lane ends up with

    if (count - start >= TILE) {
        // Load.
        const Index stride = WIDTH > 1 ? WIDTH : step;  // from one lane's vector to the next
        const Element* first = mask + (tile * (TILE / WIDTH) + lane) * stride;
        Pack<Element, WIDTH> packs[SHARERS];
#pragma unroll
        for (int u = 0; u < SHARERS; u++) packs[u] = load<WIDTH>(first, u * WARP * stride);

        // Join. Each of a word's sharers keeps the word of a different load.
        const int place = lane % SHARERS;
        slot = place * WIDTH + lane / SHARERS;
#pragma unroll
        for (int u = 0; u < SHARERS; u++) {
            uint32 bits = 0;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) bits |= bit_of(packs[u][i]) << i;
            if constexpr (WIDTH == 1) bits = ballot(bits);
            else bits = butterfly([](uint32 a, uint32 b) { return a | b; }, bits << place * WIDTH, 1, SHARERS);
            if (u == place) word = bits;
        }
    } else {
        // In a ragged tile, each lane makes a word alone. Past the end, the last element stands in for a load.
#pragma unroll
        for (int i = 0; i < WARP; i++) {
            const Index index = start + lane * WARP + i;
            word |= (bit_of(read(mask, min(index, count - 1) * step)) & (index < count)) << i;
        }
    }

    // Store.
    words[tile * WARP + slot] = word;
    const int32 total = butterfly([](int32 a, int32 b) { return a + b; }, int32(__popc(word)), 1, WARP);
    if (lane == 0) counts[tile] = total;
}
