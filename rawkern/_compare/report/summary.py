"""The figures that are drawn from many results: ceilings, series and means."""

import statistics
from collections.abc import Iterable

from rawkern._compare.harness import families
from rawkern._compare.harness.results import BACKENDS, Result

_OWN_PEER = "hand-written"  # a kernel of rawkern's, which fused functions are set against
_NO_ROOF = "tf32x3"  # cuBLAS lacks it, and runs those workloads in float32


def copy_rate(results: Iterable[Result]) -> float | None:
    """Bytes a second: the median over the workloads that took turns with a copy."""
    copies = [it for it in results if it.ceiling == "copy" and it.nbytes]
    rates = [it.nbytes / it.ceiling_seconds for it in copies if it.ceiling_seconds]
    return statistics.median(rates) if rates else None


def cublas_rates(results: Iterable[Result]) -> dict[str, float]:
    """cuBLAS's best operations a second, by precision."""
    best: dict[str, float] = {}
    for result in results:
        precision = families.precision_of(result.name)
        if result.flops and "cuBLAS" in result.peers and precision != _NO_ROOF:
            best[precision] = max(best.get(precision, 0), result.flops / result.peers["cuBLAS"])
    return best


def size_series(results: Iterable[Result]) -> dict[str, list[Result]]:
    """Each sweep's timed results, from small to large."""
    series: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: result.nbytes):
        if (name := families.series_of(result.name)) and result.times and result.nbytes:
            series.setdefault(name, []).append(result)
    return dict(sorted(series.items()))


def over_best_peer(results: Iterable[Result]) -> dict[str, list[float]]:
    """For each back end, the fastest other library's time over its own, wherever both were timed."""
    ratios: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    for result in results:
        theirs = [seconds for name, seconds in result.peers.items() if name != _OWN_PEER]
        for backend, twin in result.twins.items():
            if theirs and twin.seconds:
                ratios[backend].append(min(theirs) / twin.seconds)
    return ratios


def pairs(results: Iterable[Result], field: str) -> list[tuple[float, float]]:
    """CUDA C's and Numba's value of a field of Twin, wherever both have one."""
    found = ([getattr(result.twins[backend], field) for backend in BACKENDS] for result in results)
    return [(first, second) for first, second in found if first and second]
