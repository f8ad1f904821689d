// A convolution as one product for each group: a row is a pixel of y, a column is a filter, and k runs
// over the window's taps and the group's channels. The matrix of patches is never formed.
//
// `pixels` is an offset calculator over the columns, rows and images of y, and `taps` over channels, columns and rows
// of a window. `image` describes x. `steps` lead from filter to filter in w and in y, and from group to group in x.
//
// Constants: Index, WIDTH_C, and those of the epilogue.
#pragma once
#include "lib/epilogue.cuh"
#include "conv/image.cuh"
#include "lib/offset_calculator.cuh"

// What the offset calculators give for a pixel or for a tap. For a pixel, that is its window's corner in x and, as
// `other`, its result's offset in y. For a tap, it is the way on from that corner and, as `other`, its offset in a
// filter.
struct Place { Index in_x, down, across, other; };

DEVICE Place locate_place(Index index, const Pixels& offset_calc) {
    Place place;
    locate<3>(index, offset_calc, place);
    return place;
}

// Locates a pixel's window, with its corner counted from the image and not from the padding.
DEVICE Place locate_window(Index pixel, const Pixels& pixels, const Image& image) {
    const Place window = locate_place(pixel, pixels);
    return {window.in_x, window.down - image.top_padding, window.across - image.left_padding, window.other};
}

// These find COUNT windows, APART pixels apart, and where as many of a group's filters start. Past the end, the last
// serves.
template <int COUNT, int APART>
DEVICE void find_windows(Place* windows, Index pixel, Index end, const Pixels& pixels, const Image& image) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) windows[i] = locate_window(min(pixel + i * APART, end - 1), pixels, image);
}

template <int COUNT, int APART>
DEVICE void find_filters(Index* starts, Index first_of_group, Index filter, Index end, Index step) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) starts[i] = (first_of_group + min(filter + i * APART, end - 1)) * step;
}

// Whether a tap of a window falls on the image, and not on its padding.
DEVICE bool is_on_image(Place window, Place tap, const Image& image) {
    return is_below(window.down + tap.down, image.height) && is_below(window.across + tap.across, image.width);
}

// Finishes and stores one pixel's results for COUNT neighbouring filters, but for those past the edge.
template <int COUNT, class Accumulator>
DEVICE void store_pixel(targets_of<Outputs> y, EpilogueParams params, const Accumulator* acc, Index pixel, Index filter,
                        const Pixels& pixels, Index step) {
    const Index start = locate_place(pixel, pixels).other;
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH_C)
        if (pixel < params.rows && filter + i < params.columns)
            store_all(y, start + (filter + i) * step, finish<WIDTH_C>(params, acc + i, pixel, filter + i));
}
