"""Options, profiles and the choice of device."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python

import rawkern as rk
from rawkern._runtime.devices import get_device


def backend_used():
    with rk.profile() as profile:
        rk.ones(3)
    return profile.launches[0].backend


def test_options_nest_and_stay_in_their_thread():
    with rk.options(backend="numba"), rk.options(precision="ieee"), ThreadPoolExecutor(1) as pool:
        assert (backend_used(), pool.submit(backend_used).result()) == ("numba", "cuda")
    assert backend_used() == "cuda"


def test_options_stay_in_their_task():
    async def task(backend):
        with rk.options(backend=backend):
            await asyncio.sleep(0)
            return rk.get_options()["backend"]

    async def both():
        return await asyncio.gather(task("numba"), task("cuda"))

    assert asyncio.run(both()) == ["numba", "cuda"]


def test_process_options_reach_open_scopes_and_threads():
    with rk.options(precision="ieee"), ThreadPoolExecutor(1) as pool:
        rk.set_options(backend="numba")
        try:
            assert backend_used() == pool.submit(backend_used).result() == "numba"
        finally:
            rk.set_options(backend="cuda")


def test_bad_options_change_nothing():
    before = rk.get_options()
    with pytest.raises(ValueError, match="'cuda', 'numba', not 'triton'"):
        rk.set_options(precision="tf32", backend="triton")
    with pytest.raises(TypeError, match="unknown option 'speed'"), rk.options(speed=11):
        pass
    assert rk.get_options() == before


def test_a_profile_prints_as_a_table():
    with rk.profile() as profile:
        rk.ones(3) + 1
    assert [line.split()[:2] for line in str(profile).splitlines()] == [
        ["kernel", "backend"],
        *[["map_strided", "cuda"]] * 2,
    ]
    seconds = profile.launches[0].seconds
    assert seconds is None if get_device().simulated else seconds > 0


def test_the_environment_picks_the_back_end_and_a_warm_cache_needs_no_numba():
    with rk.options(backend="numba"):
        rk.ones(3)
    code = (
        "import sys\nwith rk.profile() as p: rk.ones(3)\nprint(p.launches[0].backend, 'numba' in sys.modules)"
    )
    assert run_python(code, RAWKERN_BACKEND="numba").stdout == "numba False\n"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RAWKERN_DEVICE": "tpu"}, "RAWKERN_DEVICE must be auto, gpu or sim"),
        ({"RAWKERN_BACKEND": "c"}, "RAWKERN_BACKEND must be one of"),
        ({"RAWKERN_DEVICE": "gpu", "CUDA_VISIBLE_DEVICES": ""}, "no GPU was found"),
        ({"RAWKERN_DEVICE": "sim", "RAWKERN_SIM_LIMIT": "lots"}, "RAWKERN_SIM_LIMIT must be a whole number"),
    ],
)
def test_a_bad_environment_is_named(variables, message):
    assert message in run_python("rk.empty(1)", check=False, **variables).stderr


def test_without_a_gpu_the_simulator_warns_once():
    ran = run_python(
        "rk.empty(1); rk.empty(2)", RAWKERN_DEVICE="auto", CUDA_VISIBLE_DEVICES="", PYTHONWARNINGS=""
    )
    assert ran.stderr.count("runs on its simulator") == 1


def test_without_an_extra_the_error_says_which_to_install():
    ran = run_python("import sys; sys.modules['cupy'] = None; rk.zeros(1)", check=False)
    assert "rawkern[cu13]" in ran.stderr and "rawkern[cu12]" in ran.stderr
