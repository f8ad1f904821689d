"""y = exp(x - top) / total along each row or, with LOG, x - top - log(total), for rows too long for a block.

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
        x: Pointer, y: Pointer, walk: Group, rows: int, count: int, stride_x: int, stride_y: int
    ) -> None:
        cluster_dims(CLUSTER)
        held_softmax(x, y, walk, rows, count, stride_x, stride_y)

    return softmax_cluster
