"""NCCL collectives. Two processes share one GPU over loopback, which checks results and not scaling."""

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


@on_the_simulator
def test_two_threads_with_a_stand_in_for_nccl(monkeypatch):
    nccl = HostNccl(2)
    monkeypatch.setattr("rawkern._api.interop.collectives._nccl", lambda: nccl)
    with ThreadPoolExecutor() as pool:
        ranks = [rk.distributed.Communicator(2, rank, bytes(128)) for rank in range(2)]
        list(pool.map(collectives_rank.check_every_collective, ranks))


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
