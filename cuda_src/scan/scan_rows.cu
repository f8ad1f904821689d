// An inclusive scan of each row, where memory runs along the rows.
//
// target[row, j] = lift(source[row, 0]), ... lift(source[row, j]), combined.
//
// Algorithm: a single-pass scan with decoupled look-back, over a fixed tree so that results repeat bit for bit.
//
// A group of 2^lane_bits neighbouring threads owns a tile of a row. Each of its warps has one stretch, in which a lane
// holds STEPS vectors, a warp's width apart. A row of several `tiles` has groups of a whole block, which publish their
// totals as a tree of status entries: level 0 has those of tiles, and each further level those of 32 entries below.
// What precedes a tile is then up to 31 entries on each level. So no chain of waits runs along the row, and the order
// of combination is fixed. Each element is read once and written once, by one thread, so `target` may be `source`. What
// is held past a row's end reaches no result. A block waits for the slowest load of all those before it, so each
// fetches into L2 the tile that is `ahead`. Assumes that WIDTH divides `count`, steps of 1 unless WIDTH is 1, and zeros
// in `status`.
//
// Constants: lift, combine, Input, State, Output, Index, RANK, THREADS, BLOCKS, STEPS, WIDTH.
#include "lib/look_back.cuh"
#include "lib/prefetch.cuh"
#include "lib/prefix.cuh"
#include "lib/offset_calculator.cuh"

constexpr int WARPS = THREADS / WARP, WARP_BITS = 5;

// Where a row starts in each array.
struct Bases { Index source, target; };

// Looks back: warp w combines the status entries of level w that precede the tile. The first warp also publishes the
// tile's total and that of every subtree that the tile ends, each before it waits for anything higher.
DEVICE void look_back(int64* status, int tile, int tiles, int levels, State total, State identity, State* found) {
    const auto join = on_numbers(combine);
    const int warp = threadIdx.x / WARP, place = threadIdx.x % WARP;
#pragma unroll 1
    for (int level = warp; level < levels; level++) {
        const int own = tile >> WARP_BITS * level, earlier = own % WARP;
        const int64 slot = int64(level) * tiles + own;
        if (threadIdx.x == 0) publish_status(status, slot, 1, total);
        State state = identity;
        if (place < earlier) state = await_status<State>(status, slot - earlier + place, 1);
        state = scan_warp(join, state, identity, 1, WARP).total;
        if (level == warp && place == 0) found[level] = state;
        if (warp > 0 || earlier < WARP - 1) break;
        total = join(state, total);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
scan_rows(const Input* source, Output* target, int64* counter, int64* status, State identity, Kept kept,
          Index source_step, Index target_step, Index rows, Index count, int32 tiles, int32 levels, int32 lane_bits,
          int32 ahead) {
    __shared__ State totals[WARPS], found[WARPS];
    __shared__ int32 ticket;
    const auto join = on_numbers(combine);

    // Find the tile.
    const uint32 number = tiles > 1 ? take_ticket(counter, &ticket) : blockIdx.x;
    const int group = number / tiles, tile = number - group * tiles, warp = threadIdx.x / WARP;
    const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1), apart = min(lanes, WARP) * WIDTH;
    const Index row = Index(group) * (THREADS >> lane_bits) + (threadIdx.x >> lane_bits);
    const Index first = Index(tile) * (THREADS * STEPS * WIDTH) + ((lane & -WARP) * STEPS + lane % WARP) * WIDTH;
    const Index left = row < rows ? count - first : 0;
    Bases bases;
    locate<RANK>(min(row, rows - 1), kept, bases);
    if constexpr (WIDTH > 1) source_step = target_step = 1;

    // Load.
    if (WIDTH > 1 && tile + ahead < tiles - 1)
        prefetch(source + bases.source + (Index(tile + ahead) * THREADS + threadIdx.x) * (STEPS * WIDTH));
    Pack<Input, WIDTH> loaded[STEPS];
#pragma unroll
    for (int s = 0; s < STEPS; s++)
        if (s * apart < left) loaded[s] = load<WIDTH>(source, bases.source + (first + s * apart) * source_step);

    // Scan each vector, and then the warp's stretch.
    State states[STEPS * WIDTH], total = identity;
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
        State* vector = states + s * WIDTH;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            const State own = lift(Tuple<compute_type<Input>>{loaded[s][i]}, 0).head;
            vector[i] = i > 0 ? join(vector[i - 1], own) : own;
        }
        const auto step = scan_warp(join, vector[WIDTH - 1], identity, 1, lanes);
        const State before = join(total, step.before);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) vector[i] = join(before, vector[i]);
        total = join(total, step.total);
    }

    // Take in the group's earlier warps, and the row's earlier tiles.
    State before = identity;
    if (lanes > WARP) {
        if (threadIdx.x % WARP == 0) totals[warp] = total;
        __syncthreads();
        total = identity;
#pragma unroll
        for (int w = 0; w < WARPS; w++) {
            if (w >= warp - lane / WARP && w < warp) before = join(before, totals[w]);
            total = join(total, totals[w]);
        }
    }
    if (tiles > 1) {
        look_back(status + int64(group) * levels * tiles * (sizeof(State) / 4), tile, tiles, levels, total, identity,
                  found);
        __syncthreads();
#pragma unroll
        for (int level = 0; level < WARPS; level++)
            if (level < levels) before = join(found[level], before);
    }

    // Store.
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
        State* vector = states + s * WIDTH;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) vector[i] = join(before, vector[i]);
        if (s * apart < left)
            store(target, bases.target + (first + s * apart) * target_step, make_pack<Output, WIDTH>(vector));
    }
}
