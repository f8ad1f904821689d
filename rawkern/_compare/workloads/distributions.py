"""The workloads of `random_sampler`: a law by a formula, by rejection, and by a search."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, relative_error, tolerance_for
from rawkern._compare.references import philox
from rawkern._core.dtypes import FLOAT64

_CHECKED = 2**12


def _law(name: str, method: str, parameter: float) -> Workload:
    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        count, draw = _CHECKED if small else 2**25, getattr(rk.random.default_rng(0), method)

        def error() -> float:
            last = getattr(rk.random.default_rng(1), method)(parameter, size=count)[-_CHECKED:]
            counters = np.arange(count - _CHECKED, count)
            return relative_error(
                rk.asnumpy(last), getattr(philox, method)(philox.key_of(1), counters, parameter)
            )

        calls = {}
        if "cuRAND" in peers:
            theirs = getattr(peers["CuPy"].random.default_rng(0), method)
            calls["CuPy"] = lambda: theirs(parameter, size=count)
        return Trial(lambda: draw(parameter, size=count), error, calls, 8 * count)

    return Workload(name, prepare, tolerance_for(FLOAT64))


def workloads() -> Iterator[Workload]:
    yield _law("exponential-f64", "exponential", 1.0)
    yield _law("gamma-f64", "gamma", 2.5)
    yield _law("poisson-4-f64", "poisson", 4.0)
    yield _law("poisson-1000-f64", "poisson", 1000.0)
