"""Running a workload on both back ends: checked first, and then timed."""

import contextvars
import functools
import multiprocessing
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any

import rawkern as rk
from rawkern._backends.compiler import compile_kernel
from rawkern._compare import (
    array_workloads,
    attention_workloads,
    conv_workloads,
    fused_workloads,
    indexing_workloads,
    layer_workloads,
    matrix_workloads,
    peers,
    sorting_workloads,
    stream_workloads,
    timer,
    user_workloads,
)
from rawkern._compare.workload import Call, Trial, Workload
from rawkern._runtime.devices import get_device

BACKENDS = ("cuda", "numba")
_MOST_PROCESSES = 8


@dataclass
class Twin:
    """One back end's part of a result. Registers and shared memory are the most that any launch takes."""

    error: float
    kernels: list[str]
    registers: int
    shared_bytes: int
    seconds: float | None = None


@dataclass
class Result:
    name: str
    tolerance: float
    twins: dict[str, Twin]
    nbytes: int
    flops: int
    ceiling: str
    ceiling_seconds: float | None = None  # what the ceiling would take for this job
    peers: dict[str, float] = field(default_factory=dict)
    peer_errors: dict[str, float] = field(default_factory=dict)

    @property
    def right(self) -> bool:
        return all(twin.error <= self.tolerance for twin in self.twins.values())


def all_workloads() -> list[Workload]:
    return [
        *array_workloads.workloads(),
        *sorting_workloads.workloads(),
        *conv_workloads.workloads(),
        *matrix_workloads.workloads(),
        *layer_workloads.workloads(),
        *attention_workloads.workloads(),
        *indexing_workloads.workloads(),
        *fused_workloads.workloads(),
        *user_workloads.workloads(),
        *stream_workloads.workloads(),
    ]


def select(names: Sequence[str]) -> list[Workload]:
    """The workloads with these names, or all of them. `softmax` stands for every `softmax-...`."""
    known = all_workloads()
    chosen = {name: [it for it in known if f"{it.name}-".startswith(f"{name}-")] for name in names}
    for name, found in chosen.items():
        if not found:
            raise ValueError(
                f"there is no workload {name!r}. The workloads: {', '.join(it.name for it in known)}"
            )
    return [it for it in known if not names or any(it in found for found in chosen.values())]


def on_backend(backend: str, call: Call) -> Call:
    """`call`, tied to a back end at almost no cost."""
    with rk.options(backend=backend):
        return functools.partial(contextvars.copy_context().run, call)


def _check(trial: Trial, backend: str) -> Twin:
    with rk.options(backend=backend):
        with rk.profile() as profile:
            trial.run()
        error = trial.error()
    launches = {record._launch.kernel: record._launch.shared_bytes for record in profile.launches}
    binaries = {
        kernel: compile_kernel(kernel, backend, get_device().info.arch, "cubin")[0] for kernel in launches
    }
    return Twin(
        error,
        list(dict.fromkeys(kernel.name for kernel in launches)),
        max((binary.registers for binary in binaries.values()), default=0),
        max(
            (binaries[kernel].static_shared_bytes + dynamic for kernel, dynamic in launches.items()),
            default=0,
        ),
    )


def measure(workload: Workload, installed: Mapping[str, Any], copy: Call | None) -> Result:
    """With no `copy` to compare with, nothing is timed."""
    trial = workload.prepare(copy is None, installed)
    twins = {backend: _check(trial, backend) for backend in BACKENDS}
    calls = {backend: on_backend(backend, trial.run) for backend in BACKENDS}
    result = Result(workload.name, workload.tolerance, twins, trial.nbytes, trial.flops, workload.ceiling)
    if copy is None or not result.right:
        return result
    times = timer.race(
        {**calls, **trial.peers, **({"copy": copy} if workload.ceiling == "copy" else {})}, workload.clock
    )
    for backend, twin in twins.items():
        twin.seconds = times[backend]
    result.peers = {name: times[name] for name in trial.peers}
    result.peer_errors = {name: error() for name, error in trial.peer_errors.items()}
    scale = trial.nbytes / (2 * timer.COPY_BYTES) if workload.ceiling == "copy" else 1
    result.ceiling_seconds = times[workload.ceiling] * scale if workload.ceiling in times else None
    return result


def time_each(workloads: Sequence[Workload]) -> Iterator[Result]:
    installed, copy = peers.installed(), timer.copy_call()
    for workload in workloads:
        yield measure(workload, installed, copy)
        peers.release_memory(installed)


def _simulate(names: Sequence[str]) -> list[Result]:
    return [measure(workload, {}, None) for workload in all_workloads() if workload.name in names]


def simulate_each(workloads: Sequence[Workload]) -> Iterator[Result]:
    """In any order. Compiling takes most of the time, so families, which share kernels, go to the cores."""
    families: dict[str, list[str]] = {}
    for workload in workloads:
        families.setdefault(workload.name.partition("-")[0], []).append(workload.name)
    if len(families) == 1:
        yield from (measure(workload, {}, None) for workload in workloads)
        return
    cores = min(len(os.sched_getaffinity(0)), len(families), _MOST_PROCESSES)
    quiet = functools.partial(warnings.filterwarnings, "ignore", "no GPU was found")  # said once already
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), quiet)
    try:
        jobs = [pool.submit(_simulate, names) for names in sorted(families.values(), key=len, reverse=True)]
        for job in as_completed(jobs):
            yield from job.result()
    finally:
        pool.shutdown(cancel_futures=True)
