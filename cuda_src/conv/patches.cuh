// A convolution as one product for each group: a row is a pixel of y, a column is a filter, and k runs
// over the window's taps and the group's channels. The matrix of patches is never formed.
//
// `pixels` is a walk over the columns, rows and images of y, and `taps` over channels, columns and rows of a
// window. `image` describes x. `steps` lead from filter to filter in w and in y, and from group to group in x.
//
// Constants: Index, WIDTH_C, and those of the epilogue.
#pragma once
#include "lib/epilogue.cuh"
#include "conv/image.cuh"
#include "lib/offset_calculator.cuh"

// A pixel's window: its corner's place in x, and its result's in y. For a tap: how far on from that corner
// it is, and its place in a filter.
struct Place { Index in_x, down, across, other; };

DEVICE Place locate_place(Index index, const Pixels& walk) {
    Place place;
    locate<3>(index, walk, place);
    return place;
}

// The same, with the corner counted from the image's first pixel, and not from its padding's.
DEVICE Place locate_window(Index pixel, const Pixels& pixels, const Image& image) {
    const Place window = locate_place(pixel, pixels);
    return {window.in_x, window.down - image.top_padding, window.across - image.left_padding, window.other};
}

// COUNT windows, APART pixels apart, and where as many of a group's filters start. Past the end, the last serves.
template <int COUNT, int APART>
DEVICE void find_windows(Place* windows, Index pixel, Index end, const Pixels& pixels,
                         const Image& image) {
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
template <int COUNT, class Sum>
DEVICE void store_pixel(targets_of<Outputs> y, Outlet outlet, const Sum* sums, Index pixel, Index filter,
                        const Pixels& pixels, Index step) {
    const Index start = locate_place(pixel, pixels).other;
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH_C)
        if (pixel < outlet.rows && filter + i < outlet.columns)
            store_all(y, start + (filter + i) * step, finish<WIDTH_C>(outlet, sums + i, pixel, filter + i));
}
