// y = exp(x - top) / total along each row or, with LOG, x - top - log(total), for rows too long for a block.
//
// A CLUSTER of blocks holds a row in registers, so x is read once and y written once. The warps swap
// their normalisers through distributed shared memory. Assumes sm_90 or later, and that LANES is THREADS.
//
// Constants: BLOCKS, CLUSTER, and those of held_softmax.
#include "norm/held_softmax.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) __cluster_dims__(CLUSTER)
softmax_cluster(const Element* x, Element* y, Walk walk, Index rows, int32 count, Index stride_x, Index stride_y) {
    held_softmax<CLUSTER, false>(x, y, walk, rows, count, stride_x, stride_y);
}
