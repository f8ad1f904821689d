// y = epilogue(the fold of a window of x, extras), channel by channel: pooling, stencils and narrow groups.
//
// Algorithm: a direct sliding window with register blocking.
//
// A fold starts from `neutral`, which is also what the padding holds, and takes in one pixel at a time by
// combine(total, value, weight). A thread owns WIDTH channels of RUN results, one above another, whose
// windows start STEP taps apart. It goes across the window TAPS rows at a time, and loads a pixel once for
// all of its results. Neighbouring threads share the rest through the caches, so x and y move about once.
// Assumes that TAPS divides the window's rows, and that channels lie in aligned vectors of WIDTH.
//
// With GROUPED, each result takes in all `group.channels` channels of its group, WIDTH at a time.
//
// Constants: combine, Input, Weight, Accumulator, RANK, WEIGHTED, THREADS, WIDTH, RUN, STEP, TAPS, GROUPED, and
// those of the epilogue.
#include "lib/epilogue.cuh"
#include "conv/image.cuh"
#include "lib/offset_calculator.cuh"

constexpr int SPAN = (RUN - 1) * STEP + TAPS;  // the pixels of one column that a thread holds
constexpr int MIXED = GROUPED ? WIDTH : 1;  // the channels of a pixel that each result takes in
// A thread's offsets in three arrays, its first window's corner, and its place in y.
struct Place { Index x, w, y, channel, top, left, row, pixel; };

DEVICE void take_column(Accumulator* totals, const Pack<Input, WIDTH>* pixels, const Pack<Weight, WIDTH>* weights) {
#pragma unroll
    for (int at = 0; at < RUN * TAPS * MIXED; at++) {
        const int run = at / (TAPS * MIXED), tap = at / MIXED % TAPS;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            const Accumulator value = pixels[run * STEP + tap][GROUPED ? at % MIXED : i];
            const Accumulator weight = WEIGHTED ? Accumulator(weights[at % (TAPS * MIXED)][i]) : value;
            Accumulator& total = totals[run * WIDTH + i];
            total = combine(Tuple<Accumulator, Accumulator, Accumulator>{total, value, weight}, Tuple<>{}).head;
        }
    }
}

// Told that one block to an SM will do, the assembler spends registers to start all of a column's loads at once.
// Otherwise a pool has only two in flight. 0 leaves the choice to it.
extern "C" __global__ void __launch_bounds__(THREADS, WEIGHTED ? 0 : 1)
window_fold(const Input* x, const Weight* w, sources_of<Extras> extras, ExtraCalc extra_calc, ExtraSteps extra_steps,
            Scalars scalars, targets_of<Outputs> y, OffsetCalc offset_calc, Down down, Across across,
            compute_type<Input> neutral, Results results, Index count, Group group) {
    const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    Place place;
    locate<RANK>(index, offset_calc, place);
    compute_type<Input> padding[WIDTH];
    Accumulator totals[RUN * WIDTH];
#pragma unroll
    for (int i = 0; i < RUN * WIDTH; i++) totals[i] = padding[i % WIDTH] = neutral;

    // Fold.
#pragma unroll 1
    for (Index first = 0, channel = 0; first < down.taps;) {
        const Index top = place.top - down.padding + first * down.dilation, start = place.x + channel * group.x_stride;
#pragma unroll 1
        for (Index column = 0; column < across.taps; column++) {
            const Index left = place.left - across.padding + column * across.dilation;
            Pack<Input, WIDTH> pixels[SPAN];
            Pack<Weight, WIDTH> weights[TAPS * MIXED];
#pragma unroll
            for (int at = 0; at < SPAN; at++) {
                const Index row = top + at * down.dilation;
                pixels[at] = make_pack<Input, WIDTH>(padding);
                if (is_below(row, down.extent) && is_below(left, across.extent))
                    pixels[at] = load<WIDTH>(x, start + row * down.x_stride + left * across.x_stride);
            }
#pragma unroll
            for (int at = 0; at < TAPS * MIXED * WEIGHTED; at++) {
                const Index tap = (first + at / MIXED) * down.w_stride + column * across.w_stride;
                weights[at] = load<WIDTH>(w, place.w + tap + (channel + at % MIXED) * group.w_stride);
            }
            take_column(totals, pixels, weights);
        }
        channel = GROUPED && channel + WIDTH < group.channels ? channel + WIDTH : 0;
        if (!channel) first += TAPS;
    }

    // Finish and store.
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, place.pixel, place.channel,
                                   RUN * results.columns, WIDTH};
#pragma unroll
    for (int run = 0; run < RUN; run++) {
        if (place.row + run >= results.rows) return;
        const auto packs = finish<WIDTH>(params, totals + run * WIDTH, run * results.columns, 0);
        store_all(y, place.y + run * results.pitch, packs);
    }
}
