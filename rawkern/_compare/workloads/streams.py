"""The workloads that measure launching, graphs, transfers, random fills and stream ordering."""

import functools
import math
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, relative_error, tolerance_for
from rawkern._compare.references import philox
from rawkern._compare.workloads import stream_programs
from rawkern._core.dtypes import FLOAT32
from rawkern._core.options import current_options


def _repeated(function: Callable[[], Any], count: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(count):
            function()

    return run


def _small_add(small: bool, peers: Mapping[str, Any]) -> Trial:
    a, b = rk.random.default_rng(0).random((2, 1024), FLOAT32)

    def peer(module: Any) -> Callable[[], None]:
        first, second, add = module.from_dlpack(a.copy()), module.from_dlpack(b.copy()), module.add
        return _repeated(lambda: add(first, second), 1000)

    calls = {name: peer(peers[name]) for name in ("CuPy", "PyTorch") if name in peers}
    reference = rk.asnumpy(a).astype(float) + rk.asnumpy(b)
    return Trial(
        _repeated(lambda: a + b, 2 if small else 1000),
        lambda: relative_error(rk.asnumpy(a + b), reference),
        calls,
    )


def _chain(x: Any) -> Any:
    for _ in range(50):
        x = x * 0.99 + 0.5
    return x


def _graph(small: bool, peers: Mapping[str, Any]) -> Trial:
    x = rk.random.default_rng(0).random(1024, FLOAT32)
    captured = functools.cache(lambda options: rk.capture(_chain, x))

    def graph() -> rk.Array:
        return captured(current_options())()

    theirs = rk.ascupy(x.copy()) if "CuPy" in peers else None
    reference = _chain(rk.asnumpy(x).astype(float))
    calls = {"CuPy": lambda: _chain(theirs)} if "CuPy" in peers else {}
    return Trial(graph, lambda: relative_error(rk.asnumpy(graph()), reference), calls)


def _chunks(small: bool, peers: Mapping[str, Any]) -> Trial:
    rows, length = (64, 512) if small else (2**11, 2**20)
    source, target = (rk.pinned_empty((rows, length), FLOAT32) for _ in range(2))
    generator = rk.random.default_rng(0)
    for block in source.reshape(8, -1):
        rk.copyto(block, generator.random(block.shape, FLOAT32))
    root = rk.fuse(lambda x: np.sqrt(x + 1))

    def run() -> np.ndarray:
        return rk.map_chunks(root, source, rows=10 if small else None, out=target)

    def error() -> float:
        checked = np.s_[::-1, :: 1 if small else 1021]
        target[checked] = np.nan
        return relative_error(run()[checked], np.sqrt(source[checked].astype(float) + 1))

    calls = {}
    if "CuPy" in peers:
        cuda = peers["CuPy"].cuda
        up, down = (cuda.Stream(non_blocking=True) for _ in range(2))
        arriving, leaving = (cuda.alloc(source.nbytes) for _ in range(2))

        def both_ways() -> None:
            arriving.copy_from_host_async(source.ctypes.data, source.nbytes, up)
            leaving.copy_to_host_async(target.ctypes.data, target.nbytes, down)

        calls["bare copies"] = both_ways
    return Trial(run, error, calls, 2 * source.nbytes)


def _fill(method: str, in_torch: str) -> Callable[[bool, Mapping[str, Any]], Trial]:
    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        count = 2**15 if small else 2**28
        generator = rk.random.default_rng(0)

        def error() -> float:
            last = getattr(rk.random.default_rng(1), method)(count, FLOAT32)[-(2**14) :]
            words = philox.words(philox.key_of(1), np.arange((count - last.size) // 4, count // 4))
            return relative_error(rk.asnumpy(last), getattr(philox, method)(words))

        calls = {}
        if "cuRAND" in peers:
            theirs = getattr(peers["CuPy"].random.default_rng(0), method)  # its faster interface
            calls["CuPy"] = lambda: theirs(size=count, dtype=np.float32)
        if "PyTorch" in peers:
            calls["PyTorch"] = lambda: getattr(peers["PyTorch"], in_torch)(count, device="cuda")
        return Trial(lambda: getattr(generator, method)(count, FLOAT32), error, calls, 4 * count)

    return prepare


def _programs(small: bool, peers: Mapping[str, Any]) -> Trial:
    count, timed, slow_elements = (8, 1, 256) if small else (1000, 20, 2**22)

    def error() -> float:
        outcome = stream_programs.run_many(range(count), threads=4, slow_elements=slow_elements)
        return outcome.wrong / count if outcome.leaked_bytes == 0 else math.nan

    def run() -> int:
        return stream_programs.count_wrong(range(timed), 4, stream_programs.make_sites(slow_elements))

    return Trial(run, error)


def _in_new_process(code: str, backend: str = "cuda") -> float:
    """What a new process prints. It finds rawkern where this one did."""
    path = os.pathsep.join(filter(None, [str(Path(rk.__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"RAWKERN_BACKEND": backend, "PYTHONPATH": path}
    ran = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    if ran.returncode:
        raise RuntimeError(f"a new process failed:\n{ran.stderr}")
    return float(ran.stdout)


def _start(small: bool, peers: Mapping[str, Any]) -> Trial:
    code = "import numpy, {} as xp; x = xp.asarray(numpy.full(1024, 1.5, 'f')); print(float((x + x)[-1]))"

    def run() -> float:
        return _in_new_process(code.format("rawkern"), current_options().backend)

    calls = {"CuPy": lambda: _in_new_process(code.format("cupy"))} if "CuPy" in peers else {}
    return Trial(run, lambda: abs(run() / 3 - 1), calls)


def workloads() -> Iterator[Workload]:
    tolerance = tolerance_for(FLOAT32)
    yield Workload("uniform-f32", _fill("random", "rand"), tolerance)
    yield Workload("normal-f32", _fill("standard_normal", "randn"), tolerance)
    yield Workload("launch-1000-adds", _small_add, tolerance, "CuPy", "host")
    yield Workload("start-warm", _start, 0.0, "CuPy", "host")
    yield Workload("graph-100-operations", _graph, tolerance, "CuPy", "host")
    yield Workload("map-chunks", _chunks, tolerance, "bare copies", "host")
    yield Workload("stream-programs", _programs, 0.0, "", "host")
