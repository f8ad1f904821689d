// An inclusive scan of each column, where memory runs across the columns.
//
// target[j, column] = lift(source[0, column]), ... lift(source[j, column]), combined.
//
// Algorithm: a single-pass chained scan or, without CHAINED, the last step of reduce-then-scan.
//
// A block owns a tile, 2^across_bits vectors wide, and a thread STEPS successive rows of one vector. `tiles` of them
// side by side make a band. If CHAINED, each tile waits for the running totals of the one above and publishes its own
// in their place, with the next band as the tag. Otherwise `carries` has a row of running totals for each band but the
// first. Each element is read once and written once, by one thread, so `target` may be `source`. What is held past a
// column's end reaches no result. Assumes that WIDTH divides the fastest kept extent, and zeros in `status`.
//
// Constants: lift, combine, Input, State, Output, Index, RANK, THREADS, BLOCKS, STEPS, WIDTH, CHAINED.
#include "lib/look_back.cuh"
#include "lib/prefix.cuh"
#include "lib/offset_calculator.cuh"

// Where a column starts in each array.
struct Bases { Index source, target; };

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
scan_columns(const Input* source, Output* target, int64* counter, int64* status, const State* carries, State identity,
             Kept kept, Index source_step, Index target_step, Index columns, Index count, int32 tiles, int32 bands,
             int32 across_bits) {
    __shared__ State totals[THREADS * WIDTH];
    __shared__ int32 ticket;
    const auto join = on_numbers(combine);

    // Find the tile.
    const uint32 number = CHAINED && bands > 1 ? take_ticket(counter, &ticket) : blockIdx.x;
    const int band = number / tiles, across = 1 << across_bits, breadth = across * WIDTH;
    const int inside = (threadIdx.x & (across - 1)) * WIDTH, apart_bits = max(across_bits, 5);
    const Index corner = Index(number - band * tiles) * breadth;
    const Index first = (Index(band) * (THREADS >> across_bits) + (threadIdx.x >> across_bits)) * STEPS;
    const Index left = corner + inside < columns ? count - first : 0;
    Bases bases;
    locate<RANK>(min(corner + inside, columns - 1), kept, bases);

    // Load.
    Pack<Input, WIDTH> loaded[STEPS];
#pragma unroll
    for (int s = 0; s < STEPS; s++)
        if (s < left) loaded[s] = load<WIDTH>(source, bases.source + (first + s) * source_step);

    // Scan each thread's rows, and then those of its warp.
    State states[STEPS * WIDTH], before[WIDTH];
    State* own_totals = totals + (threadIdx.x >> apart_bits) * breadth + inside;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            const State own = lift(Tuple<compute_type<Input>>{loaded[s][i]}, 0).head;
            states[s * WIDTH + i] = s > 0 ? join(states[(s - 1) * WIDTH + i], own) : own;
        }
        const auto warp = scan_warp(join, states[(STEPS - 1) * WIDTH + i], identity, min(across, WARP), WARP);
        before[i] = warp.before;
        if (threadIdx.x % WARP < across) own_totals[i] = warp.total;
    }
    __syncthreads();

    // One thread for each column turns the warps' totals into all that precedes them.
#pragma unroll 1
    for (int c = threadIdx.x; c < breadth && corner + c < columns; c += THREADS) {
        const int stop = (THREADS >> apart_bits) * breadth;
        State total = identity, carry = identity;
#pragma unroll 1
        for (int at = c; at < stop; at += breadth) {
            const State own = totals[at];
            totals[at] = total;
            total = join(total, own);
        }
        if (band > 0)
            carry = CHAINED ? await_status<State>(status, corner + c,
                                                  band) : carries[(band - 1) * columns + corner + c];
        if (CHAINED && band + 1 < bands) publish_status(status, corner + c, band + 1, join(carry, total));
#pragma unroll 1
        for (int at = c; at < stop; at += breadth) totals[at] = join(carry, totals[at]);
    }
    __syncthreads();

    // Store.
#pragma unroll
    for (int i = 0; i < WIDTH; i++) before[i] = join(own_totals[i], before[i]);
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
        State* vector = states + s * WIDTH;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) vector[i] = join(before[i], vector[i]);
        if (s < left) store(target, bases.target + (first + s) * target_step, make_pack<Output, WIDTH>(vector));
    }
}
