"""Running a workload on both back ends: checked first, and then timed."""

import contextlib
import contextvars
import difflib
import functools
import itertools
import multiprocessing
import os
import random
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TypeVar

import rawkern as rk
from rawkern._backends.compiler import compile_kernel
from rawkern._compare.harness import peers, timer
from rawkern._compare.harness.results import BACKENDS, Failure, Result, Twin
from rawkern._compare.harness.workload import Call, Trial, Workload
from rawkern._compare.workloads import (
    arrays,
    attention,
    conv,
    distributions,
    fourier,
    fused,
    gradients,
    index,
    linalg,
    loops,
    matmul,
    norm,
    optim,
    sort,
    statistics,
    streams,
    sweeps,
    user_kernels,
)
from rawkern._runtime.devices import get_device

_MOST_PROCESSES = 8
_Job = TypeVar("_Job")
_Done = TypeVar("_Done")


def all_workloads() -> list[Workload]:
    return [
        *arrays.workloads(),
        *sort.workloads(),
        *conv.workloads(),
        *matmul.workloads(),
        *sweeps.workloads(),
        *norm.workloads(),
        *attention.workloads(),
        *optim.workloads(),
        *index.workloads(),
        *statistics.workloads(),
        *fourier.workloads(),
        *linalg.workloads(),
        *gradients.workloads(),
        *fused.workloads(),
        *loops.workloads(),
        *user_kernels.workloads(),
        *distributions.workloads(),
        *streams.workloads(),
    ]


def select(names: Sequence[str]) -> list[Workload]:
    """The workloads with these names, or all of them. `softmax` stands for every `softmax-...`."""
    known = all_workloads()
    chosen = {name: [it for it in known if f"{it.name}-".startswith(f"{name}-")] for name in names}
    for name, found in chosen.items():
        if not found:
            near = difflib.get_close_matches(name, [it.name for it in known], cutoff=0.4)
            families = dict.fromkeys(it.name.partition("-")[0] for it in known)
            nearest = f"The nearest: {', '.join(near)}. " * bool(near)
            raise ValueError(f"there is no workload {name!r}. {nearest}The families: {', '.join(families)}")
    return [it for it in known if not names or any(it in found for found in chosen.values())]


def select_one(name: str) -> Workload:
    """The workload with this name, or the only one that it stands for."""
    found = select([name])
    found = [it for it in found if it.name == name] or found
    if len(found) > 1:
        raise ValueError(
            f"{name!r} stands for {len(found)} workloads. Name one: {', '.join(it.name for it in found)}"
        )
    return found[0]


def on_backend(backend: str, call: Call) -> Call:
    """`call`, tied to a back end at almost no cost."""
    with rk.options(backend=backend):
        return functools.partial(contextvars.copy_context().run, call)


def check(trial: Trial, backend: str) -> Twin:
    """Run it on one back end, for its error and what its kernels take."""
    with rk.options(backend=backend):
        with rk.profile() as profile:
            trial.run()
        error = trial.error()
    launches = {record._launch.kernel: record._launch.shared_bytes for record in profile.launches}
    device = get_device()
    binaries = {kernel: compile_kernel(kernel, backend, device.info.arch, "cubin")[0] for kernel in launches}
    # The simulator ran PTX, and Numba's cubin then reused most of that work.
    ran = [
        compile_kernel(it, backend, device.info.arch, "ptx")[0] if device.simulated else binaries[it]
        for it in launches
    ]
    return Twin(
        error,
        list(dict.fromkeys(kernel.name for kernel in launches)),
        max((binary.registers for binary in binaries.values()), default=0),
        max(
            (binaries[kernel].static_shared_bytes + dynamic for kernel, dynamic in launches.items()),
            default=0,
        ),
        compile_seconds=sum(binary.seconds for binary in ran) or None,
    )


def _checked(workload: Workload, trial: Trial) -> Result:
    """A result with the errors of both back ends and of the peers, and no times."""
    twins = {backend: check(trial, backend) for backend in BACKENDS}
    result = Result(workload.name, workload.tolerance, twins, trial.nbytes, trial.flops, workload.ceiling)
    result.peer_errors = {name: error() for name, error in trial.peer_errors.items()}
    return result


def _add_times(result: Result, workload: Workload, trial: Trial, copy: Call) -> None:
    calls = {backend: timer.HostWatch(on_backend(backend, trial.run)) for backend in BACKENDS}
    times = timer.race(
        {**calls, **trial.peers, **({"copy": copy} if workload.ceiling == "copy" else {})}, workload.clock
    )
    for backend, twin in result.twins.items():
        twin.seconds, twin.launch_seconds = times[backend], calls[backend].seconds
    result.clock = workload.clock
    result.peers = {name: times[name] for name in trial.peers}
    scale = trial.nbytes / (2 * timer.COPY_BYTES) if workload.ceiling == "copy" else 1
    result.ceiling_seconds = times[workload.ceiling] * scale if workload.ceiling in times else None


def _attempt(workload: Workload, job: Callable[[Workload], Result]) -> Result | Failure:
    """Whatever one workload raises, the others still run."""
    try:
        return job(workload)
    except Exception as error:
        traceback.print_exc()
        return Failure(workload.name, f"{type(error).__name__}: {error}")


def time_each(workloads: Sequence[Workload], ahead: Sequence[Result] = ()) -> Iterator[Result | Failure]:
    """Time each workload that is right. One that `ahead` has no result for is checked first."""
    installed, copy, known = peers.installed(), timer.copy_call(), {it.name: it for it in ahead}

    def timed(workload: Workload) -> Result:
        peers.release_memory(installed)
        trial = workload.prepare(False, installed)
        result = known.get(workload.name) or _checked(workload, trial)
        if result.right:
            _add_times(result, workload, trial, copy)
        return result

    return (_attempt(workload, timed) for workload in workloads)


def _in_processes(function: Callable[[_Job], _Done], jobs: Iterable[_Job], count: int) -> Iterator[_Done]:
    """The function's results, in the order in which `count` processes finish them."""
    quiet = functools.partial(warnings.filterwarnings, "ignore", "no GPU was found")  # said once already
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), quiet)
    try:
        for future in as_completed([pool.submit(function, job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _check_by_name(name: str) -> Result | None:
    """None if it raises, as for want of memory beside the other processes: its turn alone then decides."""
    installed, result = peers.installed(), None

    def checked(workload: Workload) -> Result:
        trial = workload.prepare(False, installed)
        for peer in trial.peers.keys() - trial.peer_errors.keys():
            trial.peers[peer]()  # which fills that library's disk cache too
        return _checked(workload, trial)

    with contextlib.suppress(Exception):
        result = checked(select_one(name))
    peers.release_memory(installed)
    return result


def check_ahead(workloads: Sequence[Workload], processes: int) -> Iterator[Result]:
    """Compile and check workloads at their full sizes, several at a time. Those that raise are left out."""
    # Neighbours share kernels, and so would wait for each other's compiles.
    names = random.Random(0).sample([it.name for it in workloads], len(workloads))
    return filter(None, _in_processes(_check_by_name, names, processes))


def _untimed(workload: Workload) -> Result:
    return _checked(workload, workload.prepare(True, {}))


def _simulate(names: Sequence[str]) -> list[Result | Failure]:
    return [_attempt(workload, _untimed) for workload in all_workloads() if workload.name in names]


def simulate_each(workloads: Sequence[Workload], processes: int | None) -> Iterator[Result | Failure]:
    """Check workloads on the simulator, in any order. Each family, which shares kernels, gets a process."""
    families: dict[str, list[str]] = {}
    for workload in workloads:
        families.setdefault(workload.name.partition("-")[0], []).append(workload.name)
    count = min(processes or min(len(os.sched_getaffinity(0)), _MOST_PROCESSES), len(families))
    if count == 1:
        return (_attempt(workload, _untimed) for workload in workloads)
    longest_first = sorted(families.values(), key=len, reverse=True)
    return itertools.chain.from_iterable(_in_processes(_simulate, longest_first, count))
