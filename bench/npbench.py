"""NPBench's programs under `rk.fuse`: checked against NumPy, and timed beside CuPy and JAX.

    python -m bench.npbench FOLDER [NAME ...] [--preset M] [--against cupy jax unfused] [--limit 60]

FOLDER is a clone of https://github.com/spcl/npbench. Each `*_numpy.py` runs as it is, with `np` meaning
rawkern. The peers run the suite's own ports. Without a GPU the programs are only checked.

First calls are made in several processes at once. The processes then take turns to time their programs.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._runtime.devices import get_device

BACKENDS, PEERS = ("cuda", "numba"), ("cupy", "jax", "unfused")
ENOUGH_SECONDS, MOST_RUNS = 0.03, 7  # of timing, for one program and one way
Row = dict[str, Any]


class Program:
    def __init__(self, folder: Path, name: str, preset: str) -> None:
        self._info = info = json.loads((folder / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self._stem = folder / "npbench" / "benchmarks" / info["relative_path"] / info["module_name"]
        values = dict(info["parameters"][preset])
        if init := info.get("init"):
            made = getattr(self._module(""), init["func_name"])(*map(values.get, init["input_args"]))
            values |= zip(init["output_args"], made if init["output_args"][1:] else [made], strict=False)
        self._args = [values[it] for it in info["input_args"]]
        self._functions: dict[str, Callable[..., Any]] = {}

    def _module(self, suffix: str) -> Any:
        spec = importlib.util.spec_from_file_location(self._stem.name + suffix, f"{self._stem}{suffix}.py")
        assert spec and spec.loader
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    def _function(self, way: str) -> Callable[..., Any]:
        if way not in self._functions:
            module = self._module(f"_{way}" if way in ("cupy", "jax") else "_numpy")
            if way in (*BACKENDS, "unfused"):
                module.np = rk
            function = getattr(module, self._info["func_name"])
            self._functions[way] = rk.fuse(function) if way in BACKENDS else function
        return self._functions[way]

    def _uploaded(self, upload: Callable[[Any], Any]) -> list[Any]:
        return [upload(it) if isinstance(it, np.ndarray) else it for it in self._args]

    @functools.cached_property
    def _wanted(self) -> list[Any]:
        """NumPy's results, and then the arguments as it leaves them."""
        args = self._uploaded(np.copy)
        return [*_as_list(self._function("numpy")(*args)), *args]

    @functools.cached_property
    def _nudged(self) -> list[Any]:
        """The same, from floats that differ in their last bit."""
        args = self._uploaded(lambda it: np.nextafter(it, np.inf) if it.dtype.kind == "f" else it.copy())
        return [*_as_list(self._function("numpy")(*args)), *args]

    def _is_chaotic(self, at: int) -> bool:
        """Whether NumPy then fails the check of that result against itself, so that nothing can pass it."""
        return not self._agrees(self._wanted[at], self._nudged[at])

    def _agrees(self, wanted: Any, found: Any) -> bool:
        """By the suite's own tolerances."""
        wanted, found, info = np.asarray(wanted), rk.asnumpy(found), self._info
        if (wanted.shape, wanted.dtype.kind) != (found.shape, found.dtype.kind):
            return False
        tolerances = info.get("rtol", 1e-5), info.get("atol", 1e-8)
        if np.array_equal(wanted, found) or np.allclose(wanted, found, *tolerances, equal_nan=True):
            return True
        return bool(np.linalg.norm(wanted - found) < info.get("norm_error", 1e-5) * np.linalg.norm(wanted))

    def first_call(self, way: str, limit: float) -> Row:
        upload, wait = _library(way)
        args, function, row = self._uploaded(upload), self._function(way), Row()
        if hasattr(function, "lower"):  # JAX only compiles, as its long loops would crawl on a shared GPU
            function.lower(*args).compile()
            return row
        with (
            _running(way, max(limit, 2)),
            _peak_memory(row) if way in ("cuda", "unfused") else contextlib.nullcontext(),
        ):
            start = time.perf_counter()
            wait(results := function(*args))
            row["first"] = time.perf_counter() - start
        if way in BACKENDS:
            found = [*_as_list(results), *args]
            wrong = [
                at for at, it in enumerate(zip(self._wanted, found, strict=True)) if not self._agrees(*it)
            ]
            row["right"], row["chaotic"] = all(map(self._is_chaotic, wrong)), wrong
        return row

    def time(self, way: str, limit: float) -> Row:
        """The least time of a call, on fresh arguments. One that is cut short counts as `limit`."""
        upload, wait = _library(way)
        args, function, times = self._uploaded(upload), self._function(way), list[float]()
        with _running(way, limit):
            # The first run may still allocate or compile, so it is the only one only for a slow peer.
            while len(times) < MOST_RUNS and sum(times[1:]) < ENOUGH_SECONDS:
                wait(given := [it.copy() if getattr(it, "ndim", 0) else it for it in args])
                start = time.perf_counter()
                wait(function(*given))
                times.append(time.perf_counter() - start)
                if way in PEERS and times[0] > 0.5:
                    break
        return {"seconds": min(times, default=limit), "cut": not times}


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [] if results is None else [results]


def _library(way: str) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """How it uploads an array, and how it waits for some results."""
    if way == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        return jax.numpy.asarray, jax.block_until_ready
    if way == "cupy":
        import cupy

        return cupy.asarray, lambda _: rk.synchronize()
    return rk.asarray, lambda _: rk.synchronize()


@contextlib.contextmanager
def _running(way: str, limit: float) -> Iterator[None]:
    """Choose the back end. The ways that launch a kernel for each operation are cut short at `limit`."""

    def expire(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(
        signal.ITIMER_REAL, limit if way in ("cupy", "unfused") else 0, 0.05
    )  # again, if it is swallowed
    try:
        with rk.options(backend="numba" if way == "numba" else "cuda"), contextlib.suppress(TimeoutError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _peak_memory(row: Row) -> Any:
    """A context that notes the most bytes which are taken from CuPy's pool at once."""
    if get_device().simulated:
        return contextlib.nullcontext()
    import cupy

    held: dict[int, int] = {}

    class Peak(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, mem_ptr: int, mem_size: int, **_: Any) -> None:
            held[mem_ptr] = mem_size
            row["bytes"] = max(row.get("bytes", 0), sum(held.values()))

        def free_postprocess(self, mem_ptr: int, **_: Any) -> None:
            held.pop(mem_ptr, None)  # what was taken earlier does not count

    return Peak()


_program = functools.cache(Program)


def _measure(step: str, names: list[str], ways: list[str], settings: argparse.Namespace) -> dict[Any, Row]:
    """In a worker: one of Program's methods, for each program and way."""
    rows = {}
    for name in names:
        for way in ways:
            try:
                program = _program(settings.folder, name, settings.preset)
                rows[name, way] = getattr(program, step)(way, settings.limit)
            except Exception as error:
                rows[name, way] = {"error": f"{type(error).__name__}: {error}"[:200]}
        if not get_device().simulated:
            import cupy

            cupy.get_default_memory_pool().free_all_blocks()
    return rows


def _cell(row: Row) -> str:
    if "error" in row or row.get("right") is False:
        return "fails" if "error" in row else "WRONG"
    return f"{'>' * row['cut']}{row['seconds'] * 1e3:.3f}" if "seconds" in row else "right"


def _summary(rows: dict[Any, Row], names: list[str], backend: str, peers: list[str]) -> Iterator[str]:
    right = [it for it in names if rows[it, backend].get("right")]
    firsts = [rows[it, backend]["first"] for it in right] or [0]
    yield f"{backend}: {len(right)} of {len(names)} are right"
    for name in (it for it in right if rows[it, backend]["chaotic"]):
        yield f"  of {name}'s results and arguments, NumPy cannot repeat {rows[name, backend]['chaotic']}"
    yield f"  first call: median {statistics.median(firsts):.1f} s, longest {max(firsts):.1f} s"
    if backend == "cuda" and "unfused" in peers:  # of the unfused calls that ran to their end
        peaks = {it: [rows[it, way].get("bytes", 0) for way in (backend, "unfused")] for it in right}
        more = (f"{it} {a - b:,}" for it, (a, b) in peaks.items() if a > b and "first" in rows[it, "unfused"])
        yield f"  bytes at the peak, beyond those of the unfused call: {', '.join(more) or 'none'}"
    for peer in peers:
        timed = [it for it in right if "seconds" in rows[it, peer] and "seconds" in rows[it, backend]]
        # A peer that never finished a call may still have been compiling, so its limit is no bound.
        timed = [it for it in timed if "first" in rows[it, peer] or not rows[it, peer]["cut"]]
        ratios = {it: rows[it, peer]["seconds"] / rows[it, backend]["seconds"] for it in timed}
        slow = ", ".join(f"{it} {ratio:.2f}" for it, ratio in ratios.items() if ratio < 0.9)
        mean = statistics.geometric_mean(ratios.values() or [1])
        yield f"  over {peer}: geometric mean {mean:.2f} of {len(ratios)}; under 0.9: {slow or 'none'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--preset", default="M")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--against", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--limit", type=float, default=60, help="seconds for a call on CuPy, or unfused")
    parser.add_argument("--json", type=Path, help="a file for every figure")
    settings = parser.parse_args()
    names = settings.names or sorted(it.stem for it in (settings.folder / "bench_info").glob("*.json"))
    if not names:
        parser.error(f"{settings.folder} has no bench_info/*.json, and so is no clone of NPBench")
    is_timed = not get_device().simulated
    peers = settings.against if is_timed else []
    ways, count = settings.backends + peers, min(len(os.sched_getaffinity(0)), len(names))
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OMP_NUM_THREADS": "1"}
    spawn = multiprocessing.get_context("spawn")
    workers: list[tuple[ProcessPoolExecutor, list[str]]] = [
        (ProcessPoolExecutor(1, spawn), []) for _ in range(count)
    ]
    rows, waiting = dict[Any, Row](), iter(names)

    def take_programs(pool: ProcessPoolExecutor, own: list[str]) -> None:
        for name in waiting:
            own.append(name)
            rows.update(pool.submit(_measure, "first_call", [name], ways, settings).result())
            print(name, "has had its first calls", file=sys.stderr)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(take_programs, *zip(*workers, strict=True)))
    print(f"{'milliseconds':26}", *(f"{way:>10}" for way in ways))
    for pool, own in workers:
        for key, row in (
            pool.submit(_measure, "time", own, ways, settings).result().items() if is_timed else ()
        ):
            rows[key] |= row
        for name in own:
            print(f"{name:26}", *(f"{_cell(rows[name, way]):>10}" for way in ways), flush=True)
        pool.shutdown(wait=False)
        if settings.json:
            settings.json.write_text(json.dumps({" ".join(key): row for key, row in rows.items()}))
    for backend in settings.backends:
        print(*_summary(rows, names, backend, peers), sep="\n")
    print(*(f"{' '.join(key)}: {row['error']}" for key, row in rows.items() if "error" in row), sep="\n")


if __name__ == "__main__":
    main()
