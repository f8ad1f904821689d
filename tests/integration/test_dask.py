"""Dask arrays of `rk.Array` on a real cluster: two worker processes that share the device, over loopback."""

import contextvars
import multiprocessing
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Client, Event, LocalCluster, get_worker, wait
from host_nccl import HostNccl
from support import BACKENDS, LOOPBACK, assert_close, python_command, run_python, sample

import rawkern as rk
import rawkern.dask
import rawkern.language as rl
from rawkern._api.interop import collectives
from rawkern._runtime import profile

X, Y = sample((20, 12)), sample((12, 8), seed=1)
PATIENCE = 300  # seconds, for workers that compile on a busy machine


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=None,
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster, timeout=PATIENCE) as client:
        client.wait_for_workers(2, PATIENCE)
        client.run(record_launches)
        yield client


def record_launches():
    """On a worker: a new profile, which all its threads add to."""
    profile.open_profiles[:] = [profile.Profile()]
    profile._active = contextvars.ContextVar("everywhere", default=tuple(profile.open_profiles))


def launches(client):
    """For each worker, the kernels and back ends that it has run."""
    return client.run(lambda: {(it.name, it.backend) for it in profile.open_profiles[0].launches})


def backends(client):
    return {backend for seen in launches(client).values() for _, backend in seen}


def operands():
    """The chunks are uneven, and those of the two arrays do not line up."""
    return rk.dask.asarray(X, chunks=(8, 8)), rk.dask.asarray(Y, chunks=(4, 8))


def check(found, expected):
    assert type(found) is rk.Array
    assert_close(found, expected, ulps=16, scale=4)


@rk.fuse
def act(x):
    return np.sqrt(x * x + 1)


@pytest.mark.twins
def test_a_graph_runs_the_clients_kernels_on_the_workers(client, backend):
    x, y = operands()
    found = dask.compute(x * 2 + 1, x.sum(axis=0), x @ y, x.map_blocks(act))
    wide = X.astype(float)
    for ours, expected in zip(found, (wide * 2 + 1, wide.sum(0), wide @ Y, np.hypot(wide, 1)), strict=True):
        check(ours, expected)
    assert backends(client) == {backend}
    assert all(launches(client).values())
    families = {name.partition("_")[0] for seen in launches(client).values() for name, _ in seen}
    assert families >= {"map", "reduce", "gemm"}


@pytest.mark.parametrize(
    "source",
    [
        "x.mean()",
        "x.mean(axis=1, keepdims=True)",
        "x.var()",
        "x.std(axis=0, ddof=1)",
        "x.min()",
        "x.max(axis=0)",
        "x.argmax()",
        "x.argmin(axis=0)",
        "np.cumsum(x, axis=0)",
        "np.tensordot(x, y, 1)",
        "np.einsum('ij,jk', x, y)",
        "np.concatenate([x[::2], np.zeros_like(x)])",
        "x[[17, 3, 9]]",
    ],
)
def test_numpy_source(client, source):
    function = eval(f"lambda x, y: {source}")
    lazy = function(*operands())
    found = lazy.compute()
    check(found, function(X.astype(float), Y.astype(float)))
    assert type(lazy._meta) is rk.Array and lazy.dtype == found.dtype == function(X, Y).dtype


@pytest.mark.parametrize("method", ["tasks", "p2p"])
def test_rechunking(client, method):
    with rk.options(backend="numba"):
        check(((operands()[0] * 2).rechunk((20, 4), method=method) + 1).compute(), X * 2.0 + 1)
    assert backends(client) == {"numba"}


def test_arrays_come_in_and_go_out(client):
    for source in (X, rk.asarray(X), da.from_array(X, 5)):
        x = rk.dask.asarray(source, chunks=8)
        assert x.chunks == ((8, 8, 4), (8, 4))
        np.testing.assert_array_equal(x.map_blocks(rk.asnumpy).compute(), X, strict=True)
    row = rk.asarray(X[0])
    for found in dask.compute(x + row, row + x, np.add(row, x)):
        check(found, X + X[0].astype(float))
    assert sizeof(row) == 48
    assert (
        dask.tokenize.tokenize(row) == dask.tokenize.tokenize(row.copy()) != dask.tokenize.tokenize(row + row)
    )


def test_bfloat16(client):
    host = X.astype(rk.bfloat16)
    for x in (rk.dask.asarray(host, chunks=(10, 12)), rk.dask.asarray(X, rk.bfloat16, chunks=(10, 12))):
        assert_close((x + x).compute(), 2 * host.astype(float), dtype=rk.bfloat16, ulps=0)
    check(x.mean(dtype=rk.float32).compute(), host.astype(float).mean())


def test_functions_travel_without_their_caches(client):
    x, shift = operands()[0], 1
    closure = rk.fuse(lambda chunk: chunk * 2 + shift)
    closure(rk.asarray(X))
    check(x.map_blocks(closure).compute(), X * 2.0 + 1)
    assert x.map_blocks(closure).name == x.map_blocks(cloudpickle.loads(cloudpickle.dumps(closure))).name
    check(x.map_blocks(rk.nn.relu).compute(), np.maximum(X, 0))

    @rk.jit
    def double(x):
        rl.store(x + rl.arange(0, 4), 2 * rl.load(x + rl.arange(0, 4)))

    bump = rk.kernel("__global__ void bump(float* x) { x[threadIdx.x] += 1; }", "bump")

    def both():
        x = rk.ones(4, rk.float32)
        double[(1,)](x)
        bump[1, 4](x)
        return x

    assert both().tolist() == client.submit(both).result().tolist() == [3] * 4


def options_seen(chunk):
    """A chunk that tells which options its task had."""
    found = rk.get_options()
    flags = [found["backend"] == "numba", found["precision"] == "tf32"]
    return rk.asarray(np.resize(flags, chunk.shape), chunk.dtype)


def test_every_way_to_compute_carries_the_options(client):
    seen = rk.dask.asarray(np.zeros((4, 2), "i4"), chunks=(1, 2)).map_blocks(options_seen)
    ways = (
        lambda: seen.compute(),
        lambda: client.compute(seen).result(),
        lambda: seen.persist().compute(),
        lambda: seen.compute(scheduler="threads"),
        lambda: dask.delayed(rk.copy)(seen).compute(),
    )
    before = rk.get_options()
    try:
        rk.set_options(backend="numba")
        for way in ways:
            with rk.options(precision="tf32"):
                assert way().tolist() == [[1, 1]] * 4
        assert seen.compute().tolist() == [[1, 0]] * 4
    finally:
        rk.set_options(**before)
    assert list(client.run(rk.get_options).values()) == [before] * 2


def test_two_clients_do_not_disturb_each_other(client, cluster):
    """Both have the same graph on the scheduler at once."""

    def held(chunk):
        assert Event("both submitted").wait(PATIENCE)
        return options_seen(chunk)

    x = rk.dask.asarray(np.zeros((4, 2), "i4"), chunks=(1, 2))
    seen, futures = x.map_blocks(held, meta=x._meta), []
    with Client(cluster, set_as_default=False) as other:
        for owner, backend in zip((client, other), BACKENDS, strict=True):
            with rk.options(backend=backend):
                futures.append(owner.compute(seen))
        wait_until(lambda: all(future.key in cluster.scheduler.tasks for future in futures))
        Event("both submitted", client).set()
        assert [future.result(PATIENCE).tolist() for future in futures] == [[[0, 0]] * 4, [[1, 0]] * 4]


def test_layers_keep_their_annotations(client):
    def where(chunk):
        return rk.asarray(np.full(chunk.shape, os.getpid()))

    worker, pid = min(client.run(os.getpid).items())
    x = rk.dask.asarray(np.zeros(8, int), chunks=1)
    with dask.annotate(workers=[worker]):
        pids = x.map_blocks(where)
    with dask.config.set({"optimization.fuse.active": False}):
        assert pids.compute().tolist() == [pid] * 8


def test_nothing_falls_back_to_numpy(client):
    x = operands()[0]
    with pytest.raises(TypeError, match=r"upload it with rk\.asarray"):
        (x + da.from_array(X, 8)).compute()
    with pytest.raises(TypeError, match="spacing is not in rawkern"):
        x.map_blocks(np.spacing, dtype=x.dtype).compute()
    with pytest.raises(TypeError, match=r"use rk\.asnumpy"):
        np.asarray(x)
    with pytest.raises(TypeError, match="U1"):
        rk.dask.asarray(np.array(["a"]))
    with pytest.raises(TypeError, match="lose its mask"):
        rk.dask.asarray(np.ma.masked_less(X, 0))


def test_numpy_graphs_are_left_alone():
    assert da.ones(3).__dask_optimize__ is da.optimize


def test_dask_is_optional():
    run_python("import sys; assert not {'dask', 'distributed'} & set(sys.modules)")
    ran = run_python("import sys; sys.modules['distributed'] = None; import rawkern.dask", check=False)
    assert 'pip install "rawkern[dask]"' in ran.stderr


class ProcessNccl(HostNccl):
    """The stand-in for NCCL, between processes."""

    def __init__(self, manager):
        super().__init__(2)
        self.mail = {pair: manager.Queue() for pair in self.mail}

    def get_unique_id(self):
        return bytes(128)

    def install(self):
        collectives._nccl = lambda: self


def pose_as_a_host():
    """NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts."""
    os.environ.update(LOOPBACK, NCCL_HOSTID=f"host{os.getpid()}")


@pytest.fixture
def ranks(client, request):
    with multiprocessing.get_context("spawn").Manager() as manager:
        client.run(ProcessNccl(manager).install if request.config.simulated else pose_as_a_host)
        with rk.dask.Ranks() as ranks:
            yield ranks


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def documented(heading):
    page = (Path(__file__).parents[2] / "docs/dask.md").read_text()
    return re.search(r"```py\n(.*?)```", page[page.index(heading) :], re.DOTALL)[1]


def test_ranks_reduce_the_workers_chunks(client, ranks):
    def total(comm, chunk):
        return comm.rank, get_worker().address, comm.all_reduce(chunk * 2 + 1)

    x = rk.dask.asarray(X, chunks=(10, 12)).persist()
    with rk.options(backend="numba"):
        found = ranks.map(total, client.futures_of(x))
    assert [it[:2] for it in found] == list(enumerate(ranks.workers))
    for *_, result in found:
        check(result, (X[:10].astype(float) + X[10:]) * 2 + 2)
    assert all("numba" in dict.fromkeys(backend for _, backend in it) for it in launches(client).values())

    names = {"rk": rk, "np": np, "client": client, "__name__": "__main__"}
    exec(documented("## Collectives"), names)
    assert names["totals"] == [4950, 4950]
    ranks.close()
    wait_until(lambda: not any(client.run(lambda: len(rk._dask.ranks._communicators)).values()))


def test_no_rank_starts_before_all_have_their_arguments(client, ranks):
    def late():
        time.sleep(1)
        Event("made").set()

    slow = client.submit(late, workers=ranks.workers[1], pure=False)
    assert ranks.map(lambda comm, _: Event("made").is_set(), [None, slow]) == [True, True]


def test_ranks_refuse_bad_calls_and_close_after_a_failure(client, ranks):
    with pytest.raises(ValueError, match="each of 2 ranks, not 3"):
        ranks.map(print, [1, 2, 3])
    with pytest.raises(ValueError, match="different addresses"):
        rk.dask.Ranks(client, ranks.workers[:1] * 2)
    with pytest.raises(ZeroDivisionError):
        ranks.map(lambda comm: comm.barrier() if comm.rank else 1 / 0)
    wait_until(lambda: not any(client.run(lambda: len(rk._dask.ranks._communicators)).values()))
    with pytest.raises(RuntimeError, match="closed"):
        ranks.map(print)


def test_the_documented_example_runs(tmp_path):
    """As a script, so that its fused function is one of `__main__`."""
    script = tmp_path / "example.py"
    script.write_text(documented("# Dask"))
    command = python_command("", PYTHONPATH=os.pathsep.join(sys.path))
    ran = subprocess.run(**command | {"args": [sys.executable, script]}, timeout=PATIENCE)
    assert ran.returncode == 0, ran.stderr
    means = np.array(re.search(r"\[(.*)\]", ran.stdout, re.DOTALL)[1].split(), float)
    assert means.shape == (48,) and np.all(abs(means - 16) < 8)  # 64 products with a mean of 1 / 4


def kill(client, worker):
    """As a crash would. Its nanny starts another, which has run nothing."""
    os.kill(client.run(os.getpid, workers=[worker])[worker], 9)
    wait_until(lambda: worker not in client.nthreads())


def test_a_worker_dies_in_mid_job(client, cluster):
    def held(chunk):
        Event(f"at work on {get_worker().address}").set()
        assert Event("go on").wait(PATIENCE)
        assert rk.get_options()["backend"] == "numba"
        return chunk

    x, y = operands()
    with rk.options(backend="numba"):
        expected = (x.map_blocks(act) @ y).sum(axis=0).compute()
        first = x.map_blocks(act).persist()
        wait(first, PATIENCE)
        job = client.compute((first.map_blocks(held, meta=first._meta) @ y).sum(axis=0))
    holders = sorted({it for found in client.who_has(client.futures_of(first)).values() for it in found})
    wait_until(lambda: any(Event(f"at work on {it}").is_set() for it in holders))
    kill(client, next(it for it in holders if Event(f"at work on {it}").is_set()))
    assert not job.done()
    client.wait_for_workers(2, PATIENCE)
    client.run(record_launches)
    Event("go on").set()
    found = job.result(PATIENCE)
    assert_close(found, rk.asnumpy(expected), ulps=0)
    assert_close(found, (np.hypot(X.astype(float), 1) @ Y).sum(0), ulps=16, scale=100)
    assert backends(client) == {"numba"}


def test_ranks_report_a_lost_worker(client, ranks):
    def idle(comm):
        Event(f"rank {comm.rank} is in").set()
        return comm.rank == 0 or Event("never").wait(PATIENCE)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(ranks.map, idle)
        assert Event("rank 1 is in").wait(PATIENCE)
        kill(client, ranks.workers[1])
        with pytest.raises(RuntimeError, match=r"the worker of rank 1, .* is gone"):
            running.result(PATIENCE)


@pytest.mark.parametrize("value", [-1, [7, 8], np.array([7, 8])])
def test_assignment(value):
    expected = np.arange(6.0)
    d = rk.dask.asarray(expected.copy(), chunks=2)
    d[1:3] = expected[1:3] = value
    assert d.compute(scheduler="sync").tolist() == expected.tolist()


def test_an_error_names_the_import_that_dask_needs():
    mean = "import dask.array as da\nd = da.from_array(rk.arange(6.0).reshape(3, 2), 2, asarray=False)\n"
    mean += "print(*d.mean(0).compute().tolist())"
    assert "import rawkern.dask" in run_python(mean, check=False).stderr.splitlines()[-1]
    assert run_python(f"import rawkern.dask\n{mean}").stdout.split() == ["2.0", "3.0"]


@pytest.mark.parametrize(
    "call",
    [
        lambda v: da.percentile(v, [20, 50]),
        lambda v: da.percentile(v, 70, method="nearest"),
        lambda v: da.diag(da.diag(v, 1), 1),
        lambda v: da.topk(v, -3),
        lambda v: da.histogram(v, 4, (-2, 2))[0],
    ],
)
def test_order_statistics_and_diagonals(call):
    host = da.from_array(np.random.default_rng(0).normal(size=40), 16)
    found = call(rawkern.dask.asarray(host)).compute(scheduler="sync")
    assert type(found) is rk.Array
    rk.testing.assert_allclose(found, call(host).compute(scheduler="sync"))
