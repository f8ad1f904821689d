// TMA's im2col mode (sm_90), for a tensor map of channels, columns, rows and images.
#pragma once
#include "lib/base.cuh"

// Loads a box with one row for each window, from the one whose corner is (x, y) of `image` on through the
// map's rows and images. A row holds the channels of the pixel (dx, dy) past its corner, or zeros for padding.
DEVICE void tma_load_pixels(uint32 target, const TensorMap* map, int channel, int x, int y, int image, uint32 barrier,
                            uint16 dx, uint16 dy) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
                 ::"r"(target), "l"(map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(dx), "h"(dy)
                 : "memory");
}
