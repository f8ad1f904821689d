"""One job at many sizes, from those that a launch bounds to those that memory or the tensor cores do.

A name ends in the number of elements, or in a cube's edge. Every call takes the same operands, so the
small ones stay in L2.
"""

from collections.abc import Iterator
from dataclasses import replace

from rawkern._compare.harness.workload import Workload
from rawkern._compare.workloads.arrays import addition, reduction
from rawkern._compare.workloads.matmul import Product
from rawkern._core.dtypes import BFLOAT16, FLOAT32

_ROW = 1024
_ROWS = (1, 2**4, 2**8, 2**10, 2**12, 2**14, 2**16, 2**18)
_EDGES = (128, 256, 512, 1024, 2048, 4096, 8192)


def workloads() -> Iterator[Workload]:
    adds = [addition(f"add-sweep-{rows * _ROW}", FLOAT32, (rows, _ROW), (96, 520)) for rows in _ROWS]
    sums = [reduction(f"sum-sweep-{rows * _ROW}", "sum", (rows, _ROW), (200, 520), 1) for rows in _ROWS]
    for workload in (*adds, *sums):
        yield replace(workload, clock="queued")
    for edge in _EDGES:
        yield replace(Product(BFLOAT16, (edge,) * 3, cached=True).workload(), name=f"matmul-sweep-{edge}")
