"""A card that is newer than the compilers."""

import re

import pytest
from support import assert_close

import rawkern as rk
from rawkern._backends import compiler, cuda_c
from rawkern._runtime.devices import get_device


def launch_of_a_fill():
    with rk.profile() as profile:
        rk.ones(3)
    return profile.launches[0]._launch


@pytest.mark.twins
def test_it_gets_ptx_for_the_newest_architecture_that_is_known(backend):
    spec, newest = launch_of_a_fill().kernel, max(cuda_c.known_archs())
    binary = compiler.compile_kernel(spec, backend, newest + 10, "cubin")[0]
    assert re.findall(r"\.target sm_(\w+)", binary.image.decode()) == [str(newest)]
    assert f".entry {binary.entry}" in binary.image.decode()


def test_a_known_card_gets_a_cubin_and_one_in_a_gap_what_came_before(monkeypatch):
    monkeypatch.setattr(cuda_c, "known_archs", lambda: [90, 100, 120])
    found = [compiler._target(arch, "cubin") for arch in (90, 103, 120)]
    assert found == [(90, "cubin"), (100, "ptx"), (120, "cubin")]


@pytest.mark.gpu
def test_the_driver_loads_and_runs_such_ptx(backend, monkeypatch):
    monkeypatch.setattr(compiler, "_target", lambda arch, output: (min(arch, 80), "ptx"))
    rk._dispatch.clear()
    try:
        assert_close(rk.arange(5.0) * 2, [0, 2, 4, 6, 8])
        kernel = get_device().load(launch_of_a_fill(), backend)[1]
        assert kernel.ptx_version <= 80
    finally:
        rk._dispatch.clear()
