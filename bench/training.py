"""Whole training steps against `torch.compile`: `PYTHONPATH=examples python -m bench.training gpt2`.

It needs a GPU, the `examples` extra and PyTorch. Every contender starts from the same weights, and trains on
the same batch. For the first step from cold caches, point RAWKERN_CACHE_DIR, TORCHINDUCTOR_CACHE_DIR and
TRITON_CACHE_DIR at empty folders.
"""

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import typer

import rawkern as rk
from bench import training_models
from rawkern._compare.harness import timer
from rawkern._core.plan import Launch

PEER = "torch.compile"
CHECKED_STEPS, TOLERANCE = 10, 0.01  # of the loss, against the peer's
JOBS: dict[str, Callable[[], training_models.Job]] = {
    "gpt2": functools.partial(training_models.gpt2_job, 50304),
    "gpt2-50257": functools.partial(training_models.gpt2_job, 50257),
    "resnet": training_models.resnet_job,
}


class Contender(NamedTuple):
    step: Callable[[], Any]
    first_seconds: float
    losses: list[float]
    nbytes: int  # the most that it holds: parameters, the optimizer's state, and a step's temporaries


def _started(make: Callable[[], Callable[[], Any]], held: Callable[[], int]) -> Contender:
    rk.synchronize()
    start = time.perf_counter()
    step = make()
    losses = [step().item()]
    seconds = time.perf_counter() - start
    losses += [step().item() for _ in range(CHECKED_STEPS - 1)]
    return Contender(step, seconds, losses, held())


def ours(model: str, backend: str) -> Contender:
    """The step is one captured graph, which holds its temporaries for as long as it lives."""
    import cupy

    used = cupy.get_default_memory_pool().used_bytes
    before = used()
    with rk.options(backend=backend):
        job = JOBS[model]()
        return _started(lambda: rk.capture(job.step), lambda: used() - before)


def theirs(model: str) -> Contender:
    import torch

    from bench import training_pytorch

    make, job = getattr(training_pytorch, f"{model.partition('-')[0]}_step"), JOBS[model]()
    found = _started(lambda: make(job), int)
    torch.cuda.reset_peak_memory_stats()  # cuDNN's search for algorithms takes more than a step does
    found.step()
    return found._replace(nbytes=torch.cuda.max_memory_allocated())


def describe(launch: Launch) -> str:
    """A launch's kernel, with the shapes that it reads and those that it writes."""
    sides = (
        " ".join("×".join(map(str, it.view.shape)) for it in launch.accesses() if it.writes == writes)[:70]
        for writes in (False, True)
    )
    return f"{launch.kernel.name}: {' → '.join(sides)}"


def print_profile(model: str, backend: str) -> None:
    """Each kind of launch of one step. Timing one by itself adds a few microseconds."""
    with rk.options(backend=backend):
        step = JOBS[model]().step
        step()
        with rk.profile() as profile:
            step()
    times = defaultdict(list)
    for record in profile.launches:
        times[describe(record._launch)].append(record.seconds or 0.0)
    total = sum(map(sum, times.values()))
    print(f"{model} in {backend}: {len(profile.launches)} launches, {total * 1e3:.2f} ms")
    for name, each in sorted(times.items(), key=lambda it: -sum(it[1])):
        print(f"{sum(each) * 1e3:7.3f} ms = {len(each):3} × {sum(each) / len(each) * 1e6:7.1f} µs  {name}")


def report(contenders: dict[str, Contender]) -> bool:
    """Time them in turns and print a table. Returns whether all follow the peer's loss."""
    seconds = timer.race({name: it.step for name, it in contenders.items()}, "device")
    peer, errors = contenders[PEER], []
    print(f"{'':14} step (ms)  speed  memory (GiB)  first step (s)  last loss  largest difference")
    for name, it in contenders.items():
        errors += (own := [abs(a / b - 1) for a, b in zip(it.losses, peer.losses, strict=True)])
        print(
            f"{name:14} {seconds[name] * 1e3:9.2f} {seconds[PEER] / seconds[name]:6.3f} "
            f"{it.nbytes / 2**30:13.2f} {it.first_seconds:15.1f} {it.losses[-1]:10.4f} {max(own):19.2%}"
        )
    return all(it < TOLERANCE for it in errors)


def main(
    model: Annotated[Literal["gpt2", "gpt2-50257", "resnet"], typer.Argument()],
    profile: Annotated[bool, typer.Option(help="Time each of our kernels instead.")] = False,
) -> None:
    """Check a model's training against PyTorch's, and time a step on both back ends."""
    if profile:
        for backend in ("cuda", "numba"):
            print_profile(model, backend)
    elif not report({it: ours(model, it) for it in ("cuda", "numba")} | {PEER: theirs(model)}):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
