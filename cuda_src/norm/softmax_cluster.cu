// y = exp(x - max) / total along each row or, with LOG, x - max - log(total), for rows too long for a block.
//
// Algorithm: softmax in registers, merged as online softmax is, across a thread block cluster.
//
// A CLUSTER of blocks holds a row in registers, so x is read once and y written once. The warps swap
// their normalisers through distributed shared memory. Assumes sm_90 or later, and that LANES is THREADS.
//
// Constants: BLOCKS, CLUSTER, and those of held_softmax.
#include "norm/held_softmax.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) __cluster_dims__(CLUSTER)
softmax_cluster(const Element* x, Element* y, OffsetCalc offset_calc, Index rows, int32 count, Index stride_x,
                Index stride_y) {
    held_softmax<CLUSTER, false>(x, y, offset_calc, rows, count, stride_x, stride_y);
}
