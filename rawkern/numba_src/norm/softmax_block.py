"""y = exp(x - max) / total along each row or, with LOG, x - max - log(total).

Algorithm: softmax in registers, whose threads merge their maxima and totals as online softmax does.

A group of LANES neighbouring threads holds a row in registers, so x is read once and y written once. With
COLUMNS memory runs across the rows, and neighbouring threads belong to neighbouring groups.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import Group, Kernel, Pointer
from rawkern.numba_src.norm.held_softmax import make_held_softmax


def build(*, THREADS: int, BLOCKS: int, **constants: Any) -> Kernel:
    held_softmax = make_held_softmax(THREADS=THREADS, CLUSTER=1, **constants)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def softmax_block(
        x: Pointer, y: Pointer, offset_calc: Group, rows: int, count: int, stride_x: int, stride_y: int
    ) -> None:
        held_softmax(x, y, offset_calc, rows, count, stride_x, stride_y, ())

    return softmax_block
