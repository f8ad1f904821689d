// y = exp(x - max) / total along each row or, with LOG, x - max - log(total).
//
// Algorithm: softmax in registers, whose threads merge their maxima and totals as online softmax does.
//
// A group of LANES neighbouring threads holds a row in registers, so x is read once and y written once. With COLUMNS
// memory runs across the rows, and neighbouring threads belong to neighbouring groups.
//
// Constants: BLOCKS, COLUMNS, and those of held_softmax.
#include "norm/held_softmax.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
softmax_block(const Element* x, Element* y, OffsetCalc offset_calc, Index rows, int32 count, Index stride_x,
              Index stride_y) {
    held_softmax<1, COLUMNS>(x, y, offset_calc, rows, count, stride_x, stride_y);
}
