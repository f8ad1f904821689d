// y = the largest value in each window of x, and winners = its tap, counted along the window's rows.
//
// Algorithm: a direct sliding window, for a max pool whose gradient will be taken.
//
// The first of equal values wins, as does the last NaN, and the padding never. A thread owns WIDTH channels of one
// result, and loads TAPS neighbouring pixels at a time. Neighbouring threads share pixels through the caches, so x is
// read about once. Assumes that TAPS divides the window's columns, and that y and the winners are laid out alike.
//
// Constants: Element, Winner, Index, THREADS, WIDTH, TAPS.
#include "conv/image.cuh"
#include "lib/offset_calculator.cuh"

using Real = compute_type<Element>;
// A thread's offset in y, that of its channels and image in x, and its result's row and column.
struct Place { Index y, x, row, column; };

extern "C" __global__ void __launch_bounds__(THREADS)
pool_argmax(const Element* x, Element* y, Winner* winners, OffsetCalc offset_calc, Down down, Across across,
            Index count) {
    const Index index = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    Place place;
    locate<4>(index, offset_calc, place);
    const Index top = place.row * down.stride - down.padding, left = place.column * across.stride - across.padding;
    const Index first_row = max(top, Index(0)), stop_row = min(top + down.taps, down.extent);
    Real best[WIDTH];
    Index taps[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        best[i] = from_bits<float32>(0xFF800000);
        taps[i] = (first_row - top) * across.taps + max(-left, Index(0));
    }
    const auto padding = make_pack<Element, WIDTH>(best);

    // Search.
#pragma unroll 1
    for (Index row = first_row; row < stop_row; row++)
#pragma unroll 1
        for (Index first = 0; first < across.taps; first += TAPS) {
            Pack<Element, WIDTH> pixels[TAPS];
#pragma unroll
            for (int t = 0; t < TAPS; t++) {
                pixels[t] = padding;
                if (is_below(left + first + t, across.extent))
                    pixels[t] = load<WIDTH>(x, place.x + row * down.step + (left + first + t) * across.step);
            }
#pragma unroll
            for (int t = 0; t < TAPS; t++)
#pragma unroll
                for (int i = 0; i < WIDTH; i++) {
                    const Real value = pixels[t][i];
                    if (value > best[i] || value != value) best[i] = value, taps[i] = (row - top) * across.taps + first + t;
                }
        }

    // Store.
    store(y, place.y, make_pack<Element, WIDTH>(best));
    store(winners, place.y, make_pack<Winner, WIDTH>(taps));
}
