"""Loops under `rk.fuse`, one for each way of running them. Each is NumPy source, which CuPy runs as it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, relative_error, tolerance_for
from rawkern._core.dtypes import FLOAT32, FLOAT64, DType
from rawkern._core.spec import Shape

STEPS = 100  # an even number, so that the last lands in the first array


def relax(u: Any, v: Any, steps: int) -> None:
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u


def smooth_columns(u: Any, v: Any, _: int) -> None:
    for i in range(1, len(u)):
        u[i] = 0.5 * u[i - 1] + v[i]


def substitute(x: Any, lower: Any, _: int) -> None:
    for i in range(len(x)):
        x[i] -= lower[i, :i] @ x[:i] / len(x)


def periodic(u: Any, v: Any, _: int) -> None:
    u[:] = np.roll(v, 1, 0) + np.roll(v, -1, 0) + np.roll(v, 1, 1) + np.roll(v, -1, 1) - 4 * v


def _workload(
    name: str, function: Callable[..., None], dtype: DType, shapes: Sequence[Shape], *, passes: int = 0
) -> Workload:
    """`passes` is how often the first array's bytes must move. With that the ceiling is a copy."""

    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        generator, fused, steps = rk.random.default_rng(0), rk.fuse(function), 4 if small else STEPS
        first, second = (generator.random((12,) * len(it) if small else it, dtype) for it in shapes)

        def error() -> float:
            ours, hosts = (
                [first.copy(), second.copy()],
                [rk.asnumpy(it).astype(float) for it in (first, second)],
            )
            fused(*ours, 2)
            function(*hosts, 2)
            return relative_error(rk.asnumpy(ours[0]), hosts[0])

        theirs = [installed["CuPy"].from_dlpack(it.copy()) for it in (first, second) if "CuPy" in installed]
        peers = {"CuPy": lambda: function(*theirs, steps)} if theirs else {}
        return Trial(lambda: fused(first, second, steps), error, peers, passes * first.nbytes)

    return Workload(f"loop-{name}", prepare, tolerance_for(dtype), "copy" if passes else "CuPy", "host")


def workloads() -> Iterator[Workload]:
    for extent in (32, 128, 1024):
        yield _workload(f"stencil-{extent}", relax, FLOAT32, [(extent, extent)] * 2)
    yield _workload("stencil-8192", relax, FLOAT32, [(8192, 8192)] * 2, passes=2 * STEPS)
    yield _workload("columns-f64", smooth_columns, FLOAT64, [(1000, 4096)] * 2)
    yield _workload("substitution-f64", substitute, FLOAT64, [(1000,), (1000, 1000)])
    yield _workload("rolls", periodic, FLOAT32, [(8192, 8192)] * 2, passes=2)
