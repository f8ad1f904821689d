"""`python -m bench.everyday --seed 1` checks and times the sweep. It needs a GPU and PyTorch."""

import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import cupy
import typer

import rawkern as rk
from bench.everyday.checks import BACKENDS, check, shared_with
from bench.everyday.draws import Draw, bind, draws

ROUNDS, TURN_SECONDS, MOST_CALLS = 3, 0.002, 50
SLOW = 0.8
BANDS = (0.5, SLOW, 1.0, 1.2, 2.0)


def _seconds(call: Callable[[], Any], count: int, backend: str) -> float:
    """One call's share of a run of them, on the host's clock, from an idle device to an idle one."""
    with rk.options(backend=backend):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        cupy.cuda.runtime.deviceSynchronize()
        return (time.perf_counter() - start) / count


def measure(draw: Draw, torch: Any) -> tuple[str, dict[str, float]]:
    operands = draw.operands()
    calls = dict.fromkeys(BACKENDS, bind(draw.call.numpy, rk, operands))
    calls["CuPy"] = bind(draw.call.numpy, cupy, shared_with(cupy, operands))
    if draw.call.torch:
        calls["PyTorch"] = bind(draw.call.torch, torch, shared_with(torch, operands))
    turns = {}
    for name, call in calls.items():
        turn = functools.partial(_seconds, call, backend=name if name in BACKENDS else "cuda")
        try:
            turn(1)
        except NotImplementedError:  # the peers lack some calls for some dtypes and layouts
            continue
        turns[name] = functools.partial(turn, min(int(TURN_SECONDS / turn(1)) + 1, MOST_CALLS))
    rounds = [{name: turn() for name, turn in turns.items()} for _ in range(ROUNDS)]
    return draw.describe(operands), {name: statistics.median(it[name] for it in rounds) for name in turns}


def ratio(times: dict[str, float], backend: str) -> float:
    return min(seconds for name, seconds in times.items() if name not in BACKENDS) / times[backend]


def report(results: list[tuple[str, dict[str, float]]], worst: int) -> None:
    print(f"{'CUDA C':>7}{'Numba':>7}{'µs':>9}{'CuPy':>9}{'PyTorch':>9}")
    for name, times in sorted(results, key=lambda it: min(ratio(it[1], each) for each in BACKENDS))[:worst]:
        shown = "".join(f"{1e6 * times.get(it, float('nan')):9.1f}" for it in ("cuda", "CuPy", "PyTorch"))
        print("".join(f"{ratio(times, it):7.2f}" for it in BACKENDS) + f"{shown}  {name}")
    for backend in BACKENDS:
        ratios = [ratio(times, backend) for _, times in results]
        shares = (f"{sum(it < band for it in ratios) / len(ratios):.1%} under {band}" for band in BANDS)
        mean = statistics.geometric_mean(ratios)
        print(f"{backend}: geometric mean {mean:.2f} of {len(ratios)} calls; {', '.join(shares)}")


def main(seed: int = 1, count: int = 300, worst: int = 30) -> None:
    """Print the worst ratios to the faster of CuPy and PyTorch, and the distribution of all."""
    drawn, context = list(draws(seed, count)), multiprocessing.get_context("spawn")
    with futures.ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        checks = pool.map(check, drawn)
        import torch  # here, so that the workers are spared it

        faults = list(checks)
    measured = (measure(draw, torch) for draw, fault in zip(drawn, faults, strict=True) if not fault)
    report([it for it in measured if it[1].keys() - BACKENDS], worst)  # those that some peer can run
    for draw, fault in zip(drawn, faults, strict=True):
        if fault:
            print(f"{draw.describe(draw.operands())}: {fault}")
    raise typer.Exit(any(faults))


if __name__ == "__main__":
    typer.run(main)
