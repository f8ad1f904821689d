// For the r-th set bit of a packed mask, at position i: targets[k][r] = sources[k][i] or, if EXPANDS, the other way round.
//
// Algorithm: the scatter pass of stream compaction, with ranks from ballots.
//
// A warp owns a tile of 32 words from `pack_mask`, and `ends` has the running sums of the tiles' counts. The words are
// ready-made ballots: the warp takes one at a time, lane b has its bit b, and the set bits below give that lane's rank.
// Only the selected elements move, once. The offset calculator gives their offsets in the arrays that have the mask's
// shape, and in the others they are `step` apart. A source whose access is "i" gives the offset itself.
//
// Constants: Elements, Count, Index, RANK, THREADS, UNROLL, LOADS, STORES, EXPANDS.
#include "lib/ballot.cuh"
#include "lib/offset_calculator.cuh"
#include "lib/operands.cuh"
#include "lib/prefix.cuh"

constexpr int ARRAYS = length<Elements>, TILE = WARP * WARP;

extern "C" __global__ void __launch_bounds__(THREADS)
masked_copy(sources_of<Elements> sources, targets_of<Elements> targets, const int32* words, const Count* ends,
            OffsetCalc offset_calc, Index step) {
    const int lane = threadIdx.x % WARP;
    const Index tile = Index(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;

    // Rank the words. A warp with nothing to move leaves as a whole.
    const int32 own = words[tile * WARP + lane];
    const Index end = ends[tile];
    const auto ranks = scan_warp([](int32 a, int32 b) { return a + b; }, int32(__popc(own)), 0, 1, WARP);
    if (ranks.total == 0) return;

#pragma unroll 1
    for (int first = 0; first < WARP; first += UNROLL) {
        // Load.
        packs_of<Elements, 1> loaded[UNROLL] = {};
        Index spread[UNROLL][ARRAYS], packed[UNROLL][ARRAYS];
        bool selected[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const int32 word = from_lane(own, first + u);
            const Index rank = end - ranks.total + from_lane(ranks.before, first + u) + count_earlier(word);
            selected[u] = word & 1u << lane;
            locate<RANK, ARRAYS>(tile * TILE + (first + u) * WARP + lane, offset_calc, spread[u]);
#pragma unroll
            for (int k = 0; k < ARRAYS; k++) packed[u][k] = rank * step;
            const Index* from = EXPANDS ? packed[u] : spread[u];
            if (selected[u]) loaded[u] = load_each<1>(sources, from, from, LOADS);
        }

        // Store.
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Index* to = EXPANDS ? spread[u] : packed[u];
            if (selected[u]) store_each(targets, to, to, loaded[u], STORES);
        }
    }
}
