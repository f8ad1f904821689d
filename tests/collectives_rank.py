"""What each of two ranks runs in test_distributed.py."""

import sys
import threading

import numpy as np
import pytest
from support import assert_close, busy, poisoned, sample

import rawkern as rk
from rawkern._core import dtypes

OPERATIONS = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max, "mean": np.mean}
VIEWS = (lambda x: x, lambda x: x.swapaxes(0, 1), lambda x: x[::-1, :, 1:], lambda x: x[:0])


def check_every_collective(comm):
    rank, other = comm.rank, 1 - comm.rank
    for number, dtype in enumerate(dtypes.ALL):
        for view in VIEWS if dtype == rk.float32 else [VIEWS[number % 3]]:
            hosts = [sample((4, 6, 3), dtype, seed) for seed in range(2)]
            x, parts = view(rk.asarray(hosts[rank])), [view(host) for host in hosts]
            assert_close(comm.broadcast(x, 1), parts[1], dtype=dtype, ulps=0)
            assert_close(comm.all_gather(x), np.concatenate(parts), dtype=dtype, ulps=0)
            for sender in range(2):
                if rank == sender:
                    comm.send(x, other)
                else:
                    assert_close(comm.recv(other, x.shape, dtype), parts[other], ulps=0)
            if dtype.name not in ("bool", "int16", "uint16"):
                check_reductions(comm, x, np.stack(parts))
    comm.barrier()


def check_reductions(comm, x, stacked):
    is_float = dtypes.is_float(x.dtype)
    for op, combine in OPERATIONS.items():
        if is_float or op != "mean":
            expected = combine(stacked.astype(float), 0) if is_float else combine(stacked, 0).astype(x.dtype)
            assert_close(comm.all_reduce(x, op), expected, dtype=x.dtype, scale=4)
            assert_close(comm.reduce_scatter(x, op), np.split(expected, 2)[comm.rank], scale=4)
            reduced = comm.reduce(x, 1, op)
            if comm.rank == 1:
                assert_close(reduced, expected, scale=4)
            else:
                assert reduced is None


def check_out_ordering_and_graphs(comm):
    with rk.Stream():
        x = rk.zeros((4, 2))
        busy()
        x += comm.rank + 1
    with rk.Stream():
        assert comm.all_reduce(x, out=x) is x
        out = comm.all_gather(x, out=poisoned((2, 8), rk.float32).T)
    assert_close(out, np.full((8, 2), 3))
    assert_close(comm.reduce_scatter(x, out=x[:2]), np.full((2, 2), 6))
    y = rk.ones(5)
    graph = rk.capture(lambda: comm.all_reduce(y + 1, out=y))
    assert [float(graph()[0]) for _ in range(2)] == [4, 10]
    with pytest.raises(ValueError, match="does not divide among 2 ranks"):
        comm.reduce_scatter(y)
    comm.barrier()


def desert_and_abort(comm):
    """Rank 1 stops taking part, and a watchdog frees rank 0."""
    x = rk.ones(5)
    graph = rk.capture(comm.all_reduce, x)
    assert float(graph()[0]) == 2
    comm.barrier()
    if comm.rank == 1:
        sys.stdin.read()
        return
    watchdog = threading.Timer(3, comm.abort)
    watchdog.start()
    with pytest.raises(RuntimeError, match="aborted"):
        comm.barrier()
    watchdog.join()
    assert float((x + x)[0]) == 2
    print("rank 0 is free")


def main(comm):
    with comm:
        for backend in ("cuda", "numba"):
            with rk.options(backend=backend):
                check_every_collective(comm)
                check_out_ordering_and_graphs(comm)
        graph = rk.capture(comm.all_reduce, rk.ones(5))  # which is still alive at the close
        assert float(graph()[0]) == 2
    print(f"rank {comm.rank} is right")
