"""y = exp(x - max) / total along each row or, with LOG, x - max - log(total), for rows too long for a block.

Algorithm: softmax in registers, merged as online softmax is, across a thread block cluster.

A CLUSTER of blocks holds a row in registers, so x is read once and y written once. The warps swap
their normalisers through distributed shared memory. Assumes sm_90 or later, and that LANES is THREADS.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import Group, Kernel, Pointer, cluster_dims
from rawkern.numba_src.norm.held_softmax import make_held_softmax


def build(*, THREADS: int, BLOCKS: int, CLUSTER: int, **constants: Any) -> Kernel:
    held_softmax = make_held_softmax(THREADS=THREADS, CLUSTER=CLUSTER, COLUMNS=False, **constants)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def softmax_cluster(
        x: Pointer, y: Pointer, offset_calc: Group, rows: int, count: int, stride_x: int, stride_y: int
    ) -> None:
        cluster_dims(CLUSTER)
        held_softmax(x, y, offset_calc, rows, count, stride_x, stride_y, ())

    return softmax_cluster
