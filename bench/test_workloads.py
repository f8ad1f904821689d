"""The workloads of `rawkern compare` under pytest-benchmark: one group for each, with twins and peers."""

import functools

import pytest

from rawkern._compare import measure, peers, timer

PEERS = ("CuPy", "cuBLAS", "cuBLASLt", "cuDNN", "FlashAttention-2", "PyTorch", "bare copies")
PEERS += ("Triton", "Numba's launch", "torch.compile", "hand-written")
CONTENDERS = (*measure.BACKENDS, "copy", *PEERS)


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
@pytest.mark.parametrize("contender", CONTENDERS)
def test_workload(benchmark, prepared, contender):
    workload, trial = prepared
    if contender in measure.BACKENDS:
        assert measure.on_backend(contender, trial.error)() <= workload.tolerance
        call = measure.on_backend(contender, trial.run)
    elif contender == "copy" == workload.ceiling:
        call = timer.copy_call()
    elif contender in trial.peers:
        call = trial.peers[contender]
    else:
        pytest.skip(f"{contender} takes no part in {workload.name}")
    benchmark.group = workload.name
    nbytes = 2 * timer.COPY_BYTES if contender == "copy" else trial.nbytes
    benchmark.extra_info.update(bytes=nbytes, flops=trial.flops, clock=workload.clock)
    benchmark.pedantic(functools.partial(Stopwatch.run, workload.clock, call), rounds=10, warmup_rounds=1)
