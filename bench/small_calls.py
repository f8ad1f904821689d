"""The host's time for small calls, beside CuPy's: `python -m bench.small_calls`. It needs a GPU."""

import functools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import rawkern as rk

EDGE, CALLS, ROUNDS = 4096, 250, 8
Calls = Iterable[Callable[[], Any]]


def cases(xp: Any, round_: int) -> Iterator[tuple[str, Calls]]:
    """The calls of one round. Those on new shapes take lengths that no other round has."""
    x, y, matrix = xp.ones(EDGE), xp.ones(EDGE), xp.ones((EDGE, EDGE))
    index, square = xp.arange(100), xp.ones((64, 64))
    lengths = range(2 + round_, 2 + ROUNDS * CALLS, ROUNDS)
    new: dict[str, Callable[[int], Callable[[], Any]]] = {
        "map": lambda n: functools.partial(x[:n].__add__, y[:n]),
        "map with a number": lambda n: functools.partial(x[:n].__mul__, 0.5),
        "sum": lambda n: x[:n].sum,
        "dot": lambda n: functools.partial(xp.dot, x[:n], y[:n]),
        "vector product": lambda n: functools.partial(matrix[:n, :n].__matmul__, x[:n]),
        "store": lambda n: functools.partial(y.__setitem__, slice(n), x[:n]),
        "slice": lambda n: functools.partial(matrix.__getitem__, (n, slice(1, n))),
        "zeros": lambda n: functools.partial(xp.zeros, n + EDGE),
    }
    for name, make in new.items():
        yield f"new shape: {name}", list(map(make, lengths))

    def halve() -> None:
        y[8] = y[7] * 0.5

    known = {
        "map": lambda: x + y,
        "sum": x.sum,
        "slice": lambda: x[2:50],
        "reshape": lambda: x.reshape(64, 64),
        ".T": lambda: square.T,
        "zeros": lambda: xp.zeros(1000),
        "x[i] = x[i - 1] * 0.5": halve,
        "gather": lambda: x[index],
    }
    for name, call in known.items():
        yield name, [call] * CALLS


def microseconds(xp: Any, wait: Callable[[], Any]) -> dict[str, float]:
    """The median of the rounds' mean times for one call."""
    times: dict[str, list[float]] = {}
    for round_ in range(ROUNDS):
        for name, calls in cases(xp, round_):
            wait()
            start = time.perf_counter()
            for call in calls:
                call()
            times.setdefault(name, []).append(1e6 * (time.perf_counter() - start) / CALLS)
    return {name: statistics.median(rounds) for name, rounds in times.items()}


def least_seconds(call: Callable[[], Any], count: int) -> float:
    rounds = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        rounds.append(time.perf_counter() - start)
    return min(rounds)


def milliseconds(xp: Any, backend: str) -> dict[str, float]:
    host = np.ones(50_000_000)
    device = xp.asarray(host)
    script = f"import {xp.__name__} as xp; float((xp.ones(1000) * 2).sum())"
    environment = os.environ | {"RAWKERN_BACKEND": backend}
    calls = {
        "asarray of 400 MB": lambda: float(xp.asarray(host)[-1]),
        "asnumpy of 400 MB": lambda: xp.asnumpy(device),
        "a new process": lambda: subprocess.run([sys.executable, "-c", script], env=environment, check=True),
    }
    return {name: 1e3 * least_seconds(call, 3) for name, call in calls.items()}


def main() -> None:
    import cupy

    columns = []
    for xp, backend in ((rk, "cuda"), (rk, "numba"), (cupy, "cuda")):
        with rk.options(backend=backend):
            small = microseconds(xp, cupy.cuda.Device().synchronize)
            large = milliseconds(xp, backend)
        columns.append({f"{it}, µs": small[it] for it in small} | {f"{it}, ms": large[it] for it in large})
    print(f"{'':36}{'CUDA C':>9}{'Numba':>9}{'CuPy':>9}")
    for name in columns[0]:
        print(f"{name:36}" + "".join(f"{column[name]:9.1f}" for column in columns))


if __name__ == "__main__":
    main()
