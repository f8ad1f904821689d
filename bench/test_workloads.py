"""The workloads of `rawkern compare` under pytest-benchmark: one group for each, with twins and peers."""

import functools

import pytest

from rawkern._compare.harness import measure, peers, timer

# A test for each place in a workload's list of contenders, which is known only once it is prepared.
_PLACES = 6


class Stopwatch:
    """pytest-benchmark's timer. It moves only by what a call is measured to take, on the device's clock."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now

    @classmethod
    def run(cls, clock, call):
        cls.now += timer.CLOCKS[clock](call)[0]


@pytest.fixture(scope="module", params=measure.all_workloads(), ids=lambda workload: workload.name)
def prepared(request, installed):
    peers.release_memory(installed)
    return request.param, request.param.prepare(False, installed)


@pytest.mark.benchmark(timer=Stopwatch.read)
@pytest.mark.parametrize("place", range(_PLACES))
def test_workload(benchmark, prepared, place):
    workload, trial = prepared
    contenders = [*measure.BACKENDS, *["copy"] * (workload.ceiling == "copy"), *trial.peers]
    assert len(contenders) <= _PLACES
    if place >= len(contenders):
        pytest.skip(f"{workload.name} has {len(contenders)} contenders")
    contender = contenders[place]
    if contender in measure.BACKENDS:
        assert measure.on_backend(contender, trial.error)() <= workload.tolerance
        call = measure.on_backend(contender, trial.run)
    else:
        call = timer.copy_call() if contender == "copy" else trial.peers[contender]
    benchmark.group, benchmark.name = workload.name, contender
    benchmark.fullname = f"{workload.name} {contender}"
    nbytes = 2 * timer.COPY_BYTES if contender == "copy" else trial.nbytes
    benchmark.extra_info.update(bytes=nbytes, flops=trial.flops, clock=workload.clock)
    benchmark.pedantic(functools.partial(Stopwatch.run, workload.clock, call), rounds=10, warmup_rounds=1)
