"""NCCL collectives. Two processes share one GPU over loopback, which checks results and not scaling."""

import contextlib
import gc
import shutil
import subprocess
import weakref
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from unittest import mock

import collectives_rank
import numpy as np
import pytest
from host_nccl import HostNccl
from support import LOOPBACK, on_the_simulator, python_command, refused

import rawkern as rk
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.shared import shared_by

# NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
PREAMBLE = "import os, sys, collectives_rank\nfrom rawkern.distributed import Communicator, unique_id\n"


@pytest.mark.gpu
def test_two_ranks_from_a_shared_id():
    def start(rank, code):
        script = f"{PREAMBLE}{code}\ncollectives_rank.main(Communicator(2, {rank}, key))"
        return subprocess.Popen(**python_command(script, NCCL_HOSTID=f"host{rank}", **LOOPBACK))

    ranks = [start(0, "key = unique_id(); print(repr(key), flush=True)")]
    key = next(line for line in ranks[0].stdout if not line.startswith("NCCL"))
    ranks.append(start(1, f"key = {key}"))
    with ThreadPoolExecutor() as pool:
        outputs = [pool.submit(rank.communicate) for rank in ranks]
        wait(outputs, 120, FIRST_COMPLETED)
        wait(outputs, 10)  # a rank that fails leaves the other waiting
        for rank in ranks:
            rank.kill()
    texts = ["".join(output.result()) for output in outputs]
    assert all("is right" in text for text in texts), "\n".join(texts)
    assert [rank.wait() for rank in ranks] == [0, 0]


@pytest.fixture
def ranks(monkeypatch, two_devices):
    """A rank on each simulated device, with a stand-in for NCCL. Device 0 stays the current one."""
    nccl, made = HostNccl(2), []
    monkeypatch.setattr("rawkern._api.interop.collectives._nccl", lambda: nccl)
    for rank in range(2):
        with rk.sim.use_device(rank):
            made.append(rk.distributed.Communicator(2, rank, bytes(128)))
    return made


@on_the_simulator
def test_two_threads_with_a_stand_in_for_nccl(ranks):
    def run(comm):
        with rk.sim.use_device(comm.rank), comm:
            collectives_rank.check_every_collective(comm)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, ranks))


@on_the_simulator
def test_a_rank_runs_and_waits_on_its_own_device(ranks):
    def run(comm):
        total = comm.all_reduce(rk.full(3, comm.rank + 1.0, device=rk.Device(comm.rank)))
        host = rk.pinned_empty(3)
        comm.barrier()
        rk.copyto(host, total + total)
        comm.barrier()
        return total.device.index, host.tolist()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, ranks)) == [(0, [6] * 3), (1, [6] * 3)]


@on_the_simulator
def test_abort_frees_a_rank_whose_peer_is_gone(ranks):
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(ranks[0].barrier)
        ranks[1]._native.take(0)  # so it is inside
        with shared_by(get_device(0)).lock:  # as a launch behind the collective would hold it
            pool.submit(ranks[0].abort).result(60)
        with pytest.raises(RuntimeError, match="aborted"):
            stuck.result(60)


@pytest.mark.gpu
def test_abort_ends_a_collective_that_a_peer_never_joins():
    def start(rank, code):
        script = f"{PREAMBLE}{code}\ncollectives_rank.desert_and_abort(Communicator(2, {rank}, key))"
        command = python_command(script, NCCL_HOSTID=f"host{rank}", **LOOPBACK)
        return subprocess.Popen(**command, stdin=subprocess.PIPE)

    ranks = [start(0, "key = unique_id(); print(repr(key), flush=True)")]
    try:
        key = next(line for line in ranks[0].stdout if not line.startswith("NCCL"))
        ranks.append(start(1, f"key = {key}"))
        text = "".join(ranks[0].communicate(timeout=120))
    finally:
        for rank in ranks:
            rank.kill()
    assert "is free" in text and ranks[0].returncode == 0, text


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_two_ranks_from_mpirun():
    script = (
        f"{PREAMBLE}from mpi4py.MPI import COMM_WORLD as world\n"
        "os.environ['NCCL_HOSTID'] = f'host{world.rank}'\n"
        "collectives_rank.check_out_ordering_and_graphs(Communicator.from_mpi(world))\nprint('right')"
    )
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}  # as in a container
    command = python_command(script, **LOOPBACK, **as_root)
    ran = subprocess.run(**command | {"args": ["mpirun", "-n", "2", *command["args"]]}, timeout=120)
    assert ran.stdout.count("right") == 2, ran.stderr


@on_the_simulator
def test_a_graph_is_destroyed_before_its_communicator(monkeypatch):
    """In the other order, NCCL waits for ever."""
    monkeypatch.setattr("rawkern._api.interop.collectives._nccl", mock.Mock())
    comm, destroyed = rk.distributed.Communicator(2, 0, bytes(128)), []
    graph = rk.capture(comm.all_reduce, rk.empty(4))
    weakref.finalize(graph._replay.native, destroyed.append, "graph")
    weakref.finalize(comm, destroyed.append, "communicator")
    del comm, graph
    gc.collect()
    rk.synchronize()
    assert destroyed == ["graph", "communicator"]


@pytest.fixture
def comm(monkeypatch):
    """Rank 0 of 2, with NCCL replaced by a recorder."""
    monkeypatch.setattr("rawkern._api.interop.collectives._nccl", mock.Mock())
    return rk.distributed.Communicator(2, 0, bytes(128))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda comm, x: comm.broadcast(x, 2), ValueError, "root must be from 0 to 1 with 2 ranks, not 2"),
        (lambda comm, x: comm.reduce(x, -1, "sum"), ValueError, "not -1"),
        (lambda comm, x: comm.send(x, 0), ValueError, "this rank"),
        (lambda comm, x: comm.recv(1), TypeError, "shape and dtype"),
        (lambda comm, x: comm.reduce_scatter(x), ValueError, r"\(3, 4\) does not divide among 2"),
        (lambda comm, x: comm.all_reduce(x, "xor"), ValueError, "not 'xor'"),
        (lambda comm, x: comm.all_reduce(x.view(rk.int16)), TypeError, "no sum of int16"),
        (lambda comm, x: comm.all_gather(x, out=x), ValueError, r"result has shape \(6, 4\)"),
        (lambda comm, x: comm.all_reduce(np.ones(3)), TypeError, "rk.asarray"),
        (
            lambda comm, x: rk.distributed.Communicator(2, 2, bytes(128)),
            ValueError,
            "rank must be from 0 to 1",
        ),
        (lambda comm, x: rk.distributed.Communicator(2, 0, "id"), ValueError, "128 bytes"),
    ],
)
def test_bad_calls_send_nothing(comm, action, error, message):
    with refused(error, message):
        action(comm, rk.empty((3, 4)))
    assert not comm._native.method_calls


@pytest.mark.parametrize(("failure", "ending"), [(None, "destroy"), (KeyError, "abort")])
def test_a_block_ends_the_communicator_once_and_its_graphs_first(comm, failure, ending):
    x, order = rk.empty(4), []
    getattr(comm._native, ending).side_effect = lambda: order.append(graph._replay.native)
    with contextlib.suppress(KeyError), comm as entered:
        graph = rk.capture(lambda: (entered.send(x, 1), x + x))
        if failure:
            raise failure
    comm.close()
    comm.abort()
    assert order == [None] and [it[0] for it in comm._native.method_calls] == ["send", ending]
    for use in (graph, comm.barrier, lambda: comm.all_reduce(x)):
        with refused(RuntimeError, "closed"):
            use()


def test_a_wait_that_an_abort_cuts_short_raises(comm, monkeypatch):
    state = comm._last_user()
    monkeypatch.setattr(state, "is_idle", lambda: False)
    with pytest.raises(RuntimeError, match="aborted during this wait"):
        ordering.wait_for(state.shared, [], comm.abort)
    rk.synchronize()
