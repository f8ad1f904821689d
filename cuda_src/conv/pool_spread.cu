// dx = epilogue(the sum of g over the windows that hold a pixel, extras): the gradient of a pool.
//
// Algorithm: a gather, so it needs no atomics and repeats bit for bit.
//
// With CHOSEN, a window counts only for the pixel at its winning tap. A thread owns WIDTH channels of one pixel.
// Neighbouring threads share windows through the caches, so g is read about once. Assumes that g and the winners are
// laid out alike.
//
// Constants: Element, Winner, THREADS, WIDTH, CHOSEN, and those of the epilogue.
#include "lib/epilogue.cuh"
#include "lib/offset_calculator.cuh"

// A thread's offset in dx, that of its channels and image in g, and its pixel's row, column, channel and number.
struct Place { Index dx, g, row, column, channel, pixel; };

// Along one axis: the last window that starts at or before a pixel, and the pixel's tap in it.
struct Cover { Index window, tap; };

template <class Slide> DEVICE Cover last_cover(Index pixel, const Slide& slide) {
    const Index window = min(Index(Bits<sizeof(Index)>(pixel + slide.padding) / slide.stride), slide.results - 1);
    return {window, pixel + slide.padding - window * slide.stride};
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_spread(const Element* g, const Winner* winners, sources_of<Extras> extras, ExtraCalc extra_calc,
            ExtraSteps extra_steps, Scalars scalars, targets_of<Outputs> dx, OffsetCalc offset_calc, Down down,
            Across across, Index count) {
    const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    Place place;
    locate<4>(index, offset_calc, place);
    const Cover last_row = last_cover(place.row, down), last_column = last_cover(place.column, across);

    // Gather.
    compute_type<Element> totals[WIDTH] = {};
#pragma unroll 1
    for (Cover row = last_row; row.window >= 0 && row.tap < down.taps; row.window--, row.tap += down.stride)
#pragma unroll 1
        for (Cover column = last_column; column.window >= 0 && column.tap < across.taps;
             column.window--, column.tap += across.stride) {
            const Index at = place.g + row.window * down.step + column.window * across.step;
            const auto shares = load<WIDTH>(g, at);
            Pack<Winner, WIDTH> taps;
            if (CHOSEN) taps = load<WIDTH>(winners, at);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                if (!CHOSEN || taps[i] == row.tap * across.taps + column.tap) totals[i] += shares[i];
        }

    // Finish and store.
    const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, place.pixel, place.channel, 1, WIDTH};
    store_all(dx, place.dx, finish<WIDTH>(params, totals, 0, 0));
}
