// y = epilogue(the fold of a window of x, extras), channel by channel: pooling and depthwise convolution.
//
// A fold starts from `neutral`, which is also what the padding holds, and takes in one pixel at a time by
// combine(total, value, weight). A thread owns WIDTH channels of RUN results, one above another, whose
// windows start STEP taps apart. It goes across the window TAPS rows at a time, and loads a pixel once for
// all of its results. Neighbouring threads share the rest through the caches, so x and y move about once.
// Assumes that TAPS divides the window's rows, and that channels lie in aligned vectors of WIDTH.
//
// Constants: combine, Input, Weight, Sum, RANK, WEIGHTED, THREADS, WIDTH, RUN, STEP, TAPS, and those of the
// epilogue.
#include "lib/epilogue.cuh"
#include "conv/image.cuh"
#include "lib/walk.cuh"

constexpr int SPAN = (RUN - 1) * STEP + TAPS;  // the pixels of one column that a thread holds
// What the walk gives: a thread's offsets in three arrays, its first window's corner, and its place in y.
enum { AT_X, AT_W, AT_Y, CHANNEL, TOP, LEFT, ROW, PIXEL, PLACES };

DEVICE void take_column(Sum* totals, const Pack<Input, WIDTH>* pixels, const Pack<Weight, WIDTH>* weights) {
#pragma unroll
    for (int at = 0; at < RUN * TAPS; at++) {
        const int run = at / TAPS, tap = at % TAPS;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            const Sum value = pixels[run * STEP + tap][i], weight = WEIGHTED ? Sum(weights[tap][i]) : value;
            Sum& total = totals[run * WIDTH + i];
            total = combine(Tuple<Sum, Sum, Sum>{total, value, weight}, Tuple<>{}).head;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
window_fold(const Input* x, const Weight* w, sources_of<Extras> extras, ExtraWalk extra_walk, Scalars scalars,
            targets_of<Outputs> y, Walk walk, Down down, Across across, compute_type<Input> neutral, Results results, Index count) {
    const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const auto [height, rows, row_padding, row_dilation, x_row_stride, w_row_stride] = down.items;
    const auto [width, columns, column_padding, column_dilation, x_column_stride, w_column_stride] = across.items;
    Index places[PLACES];
    locate<RANK, PLACES>(index, walk, places);
    compute_type<Input> padding[WIDTH];
    Sum totals[RUN * WIDTH];
#pragma unroll
    for (int i = 0; i < RUN * WIDTH; i++) totals[i] = padding[i % WIDTH] = neutral;

    // Fold.
#pragma unroll 1
    for (Index first = 0; first < rows; first += TAPS) {
        const Index top = places[TOP] - row_padding + first * row_dilation;
#pragma unroll 1
        for (Index column = 0; column < columns; column++) {
            const Index left = places[LEFT] - column_padding + column * column_dilation;
            Pack<Input, WIDTH> pixels[SPAN];
            Pack<Weight, WIDTH> weights[TAPS];
#pragma unroll
            for (int at = 0; at < SPAN; at++) {
                const Index row = top + at * row_dilation;
                pixels[at] = make_pack<Input, WIDTH>(padding);
                if (is_below(row, height) && is_below(left, width))
                    pixels[at] = load<WIDTH>(x, places[AT_X] + row * x_row_stride + left * x_column_stride);
            }
#pragma unroll
            for (int tap = 0; tap < TAPS * WEIGHTED; tap++)
                weights[tap] = load<WIDTH>(w, places[AT_W] + (first + tap) * w_row_stride + column * w_column_stride);
            take_column(totals, pixels, weights);
        }
    }

    // Finish and store.
    const auto [result_rows, result_columns, result_pitch] = results.items;
    const Outlet outlet = {extras, extra_walk, scalars, places[PIXEL], places[CHANNEL], RUN * result_columns, WIDTH};
#pragma unroll
    for (int run = 0; run < RUN; run++) {
        if (places[ROW] + run >= result_rows) return;
        const auto packs = finish<WIDTH>(outlet, totals + run * WIDTH, run * result_columns, 0);
        store_all(y, places[AT_Y] + run * result_pitch, packs);
    }
}
