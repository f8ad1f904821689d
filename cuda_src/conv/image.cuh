// What the kernels that slide a window over an image share.
#pragma once
#include "lib/base.cuh"

// Whether 0 <= position < extent, in one comparison.
template <class Index> DEVICE bool is_below(Index position, Index extent) {
    return Bits<sizeof(Index)>(position) < Bits<sizeof(Index)>(extent);
}
