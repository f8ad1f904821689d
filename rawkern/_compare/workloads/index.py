"""The workloads that only move elements about."""

import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, array_workload, relative_error
from rawkern._core.dtypes import FLOAT32


def _gather(small: bool, peers: Mapping[str, Any]) -> Trial:
    """Random rows of a table as large as the result. The indices are not checked, as the peers' are not."""
    generator, count = rk.random.default_rng(0), 40 if small else 2**28 // 768
    table, rows = generator.standard_normal((count, 768), FLOAT32), generator.integers(0, count, count)

    def run() -> rk.Array:
        return rk.take(table, rows, 0, mode="wrap")

    def error() -> float:
        checked = np.s_[:: -1 if small else -4099]
        expected = [rk.asnumpy(table[row]) for row in rows[checked].tolist()]
        return relative_error(rk.asnumpy(run()[checked]), np.array(expected, float))

    calls = {
        name: functools.partial(operator.getitem, *map(peers[name].from_dlpack, (table, rows)))
        for name in ("CuPy", "PyTorch")
        if name in peers
    }
    return Trial(run, error, calls, 2 * table.nbytes + rows.nbytes)


def workloads() -> Iterator[Workload]:
    yield Workload("gather-768", _gather, 0)
    yield array_workload(
        "concatenate",
        FLOAT32,
        [(16384, 12288), (16384, 4096)],
        [(9, 96), (9, 32)],
        lambda *parts: rk.concatenate(parts, 1),
        lambda *parts: np.concatenate(parts, 1),
        dict.fromkeys(("CuPy", "PyTorch"), lambda xp, *parts: xp.concatenate(parts, 1)),
        slices=(0, 0, 0),
    )
