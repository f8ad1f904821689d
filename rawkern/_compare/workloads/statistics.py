"""The workloads of statistics, sampled and special functions, beside CuPy's, on 2²⁵ float64 values."""

from collections.abc import Callable, Iterator
from typing import Any

import rawkern as rk
from rawkern._compare.harness.workload import Workload
from rawkern._compare.workloads.index import beside_peers

_CALLS: dict[str, Callable[..., Any]] = {
    "histogram-256": lambda xp, x, knots: xp.histogram(x, 256, (-4, 4))[0],
    "median": lambda xp, x, knots: xp.median(x),
    "percentile": lambda xp, x, knots: xp.percentile(x, 90),
    "partition": lambda xp, x, knots: xp.partition(x, x.size // 3)[x.size // 3],
    "interp-100": lambda xp, x, knots: xp.interp(x, knots, knots[::-1]),
    "convolve-100": lambda xp, x, knots: xp.convolve(x, knots),
    "convolve-4000": lambda xp, x, knots: xp.convolve(x[: x.size // 32], x[:4000]),
    "gradient": lambda xp, x, knots: xp.gradient(x),
    "i0": lambda xp, x, knots: xp.i0(x),
    "cov-32": lambda xp, x, knots: xp.cov(x.reshape(32, -1)),
}


def _draw(generator: rk.random.Generator, small: bool) -> list[rk.Array]:
    return [generator.standard_normal(1024 if small else 2**25), rk.sort(generator.standard_normal(100))]


def workloads() -> Iterator[Workload]:
    for name, call in _CALLS.items():
        yield Workload(f"{name}-f64", beside_peers(call, _draw, libraries=["CuPy"]), 1e-11)
