"""One job at many sizes, from those that a launch bounds to those that memory or the tensor cores do.

A name ends in the number of elements, or in a cube's edge. Every call takes the same operands, so the
small ones stay in L2.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rawkern._compare.array_workloads import both, reduction
from rawkern._compare.matrix_workloads import Product
from rawkern._compare.workload import Workload, array_workload
from rawkern._core.dtypes import BFLOAT16, FLOAT32

_ROW = 1024
_ROWS = (1, 2**4, 2**8, 2**10, 2**12, 2**14, 2**16, 2**18)
_EDGES = (128, 256, 512, 1024, 2048, 4096, 8192)


def _add(rows: int) -> Workload:
    return array_workload(
        f"add-sweep-{rows * _ROW}",
        FLOAT32,
        [(rows, _ROW)] * 2,
        [(96, 520)] * 2,
        lambda a, b: a + b,
        np.add,
        both(lambda _, a, b: a + b),
        slices=(0, 0, 0),
        flops_each=1,
    )


def workloads() -> Iterator[Workload]:
    sums = [reduction(f"sum-sweep-{rows * _ROW}", "sum", (rows, _ROW), (200, 520), 1) for rows in _ROWS]
    for workload in (*map(_add, _ROWS), *sums):
        yield replace(workload, clock="queued")
    for edge in _EDGES:
        yield replace(Product(BFLOAT16, (edge,) * 3, cached=True).workload(), name=f"matmul-sweep-{edge}")
