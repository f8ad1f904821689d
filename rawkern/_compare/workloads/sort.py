"""The scan, sort and top-k workloads, in float32."""

from collections.abc import Iterator

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Workload, array_workload
from rawkern._core.dtypes import FLOAT32
from rawkern._core.spec import Shape


def _cumsum(name: str, small: Shape, axis: int | None) -> Workload:
    peers = {
        "CuPy": lambda _, x: x.cumsum(axis),
        "PyTorch": lambda _, x: x.view(-1).cumsum(0) if axis is None else x.cumsum(axis),
    }
    kept = None if axis is None else 1 - axis
    return array_workload(
        name,
        FLOAT32,
        [(2**14, 2**14)],
        [small],
        lambda x: rk.cumsum(x, axis),
        lambda x: x.cumsum(axis),
        peers,
        slices=(kept, kept),
    )


def _sort(name: str, full: Shape, small: Shape) -> Workload:
    """PyTorch has no sort that leaves out the indices."""
    peers = {"CuPy": lambda cupy, x: cupy.sort(x), "PyTorch": lambda _, x: x.sort()}
    kept = 0 if len(full) > 1 else None
    return array_workload(name, FLOAT32, [full], [small], rk.sort, np.sort, peers, slices=(kept, kept))


def workloads() -> Iterator[Workload]:
    yield _cumsum("cumsum-flat", (40, 520), None)
    yield _cumsum("cumsum-axis0", (200, 72), 0)
    yield _cumsum("cumsum-axis1", (2, 9000), 1)
    yield _sort("sort-flat", (2**26,), (6200,))
    yield _sort("sort-rows-1024", (2**16, 1024), (4, 1024))
    yield array_workload(
        "topk-50",
        FLOAT32,
        [(64, 50257)],
        [(2, 9000)],
        lambda x: rk.topk(x, 50)[0],
        lambda x: -np.sort(-x)[:, :50],
        {"PyTorch": lambda _, x: x.topk(50)},
        slices=(0, 0),
    )
