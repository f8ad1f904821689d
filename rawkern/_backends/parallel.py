"""Compiling the kernels of one program at the same time, into the disk cache."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent import futures
from typing import TypeAlias

from rawkern._backends.binary import Output
from rawkern._backends.compiler import compile_kernel, is_cached
from rawkern._core.kernel import KernelSpec
from rawkern._core.memo import Memo

Job: TypeAlias = tuple[KernelSpec, str, int, Output]

KERNELS_PER_PROCESS = 3  # fewer of the usual size would not repay its import of Numba
_WORKER = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from rawkern._backends.compiler import compile_kernel
for job in pickle.load(sys.stdin.buffer):
    compile_kernel(*job)
"""
_seen = Memo(4096)


def compile_together(
    kernels: Iterable[tuple[KernelSpec, str]],
    arch: int,
    output: Output,
    per_process: int = KERNELS_PER_PROCESS,
) -> None:
    """Build those of these kernels, each for its back end, that the cache lacks.

    NVRTC releases the GIL, so CUDA C takes a thread for each core. Numba holds it, and takes processes,
    of which this is the first.
    Whatever is left unbuilt is compiled when it is loaded, which also reports its error.
    """
    jobs = [job for job in ((*kernel, arch, output) for kernel in dict.fromkeys(kernels)) if job not in _seen]
    missing = [job for job in jobs if not is_cached(*job)] if len(jobs) > 1 else []
    for job in jobs:
        _seen.keep(job, True)
    if len(missing) < 2:
        return
    cores, in_numba = len(os.sched_getaffinity(0)), [job for job in missing if job[1] == "numba"]
    processes = min(cores, len(in_numba) // per_process)
    with futures.ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda job: compile_kernel(*job), (job for job in missing if job[1] == "cuda")))
        if processes > 1:
            own, *others = (in_numba[at::processes] for at in range(processes))
            started = pool.map(_compile_in_new_process, others)
            for job in own:
                compile_kernel(*job)
            list(started)


def _compile_in_new_process(jobs: Sequence[Job]) -> None:
    """Not by multiprocessing, which would run the user's script again."""
    work = pickle.dumps(sys.path) + pickle.dumps(jobs)
    subprocess.run([sys.executable, "-P", "-c", _WORKER], input=work, capture_output=True)
