"""A program's kernels compile at the same time."""

import threading

import pytest
from support import make_plan

import rawkern as rk
from rawkern._backends import compiler, parallel
from rawkern._core import memo
from rawkern._core.dtypes import INT8, INT16, INT32
from rawkern._core.spec import array_spec
from rawkern._plan.elementwise.maps import plan_copy


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(parallel.os, "sched_getaffinity", lambda _: {0, 1})
    memo.clear()


def test_cuda_c_compiles_on_threads(monkeypatch):
    monkeypatch.setattr(parallel, "is_cached", lambda *_: False)
    meeting, arrivals = threading.Barrier(2, timeout=60), []
    monkeypatch.setattr(parallel, "compile_kernel", lambda *_: arrivals.append(meeting.wait()))
    rk.fuse(lambda x: (x * 1234.5, x[1:] * 5432.1))(rk.empty(3))
    assert sorted(arrivals) == [0, 1]


def test_numba_compiles_in_processes(monkeypatch, tmp_path):
    monkeypatch.setenv("RAWKERN_CACHE_DIR", str(tmp_path))
    plans = (make_plan(plan_copy, [array_spec((1,), it), array_spec((1,), INT8)]) for it in (INT16, INT32))
    kernels = [plan.launches[0].kernel for plan in plans]
    parallel.compile_together([(kernel, "numba") for kernel in kernels], 90, "ptx", per_process=1)
    assert [compiler.is_cached(kernel, "numba", 90, "ptx") for kernel in kernels] == [True, True]
