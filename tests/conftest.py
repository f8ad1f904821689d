import gc
import os
import warnings
from types import SimpleNamespace

import hypothesis
import pytest

import rawkern as rk
from rawkern._backends import parallel
from rawkern._runtime.devices import get_device

gc.set_threshold(50_000)  # Numba makes many objects that live as long as a compile

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run the wide sweep on the simulator too")


def pytest_configure(config):
    with warnings.catch_warnings(action="ignore"):
        config.simulated = get_device().simulated
    if config.simulated and "PYTEST_XDIST_WORKER" in os.environ:
        # The other workers keep the cores busy, so a new process for Numba would only import it again.
        parallel.os = SimpleNamespace(sched_getaffinity=lambda _: {0})


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Leave the `backend` fixture's Numba runs to the sweep, but for those that a `twins` mark names."""
    made = yield
    items = [it for it in made if hasattr(it, "callspec")] if isinstance(made, list) else []
    runs = [it for it in items if it.callspec.params.get("backend") == "numba" and not _picks_backends(it)]
    kept = set()
    for mark in runs[0].iter_markers("twins") if runs else ():
        named = {it for it in runs if all(it.callspec.params[k] == v for k, v in mark.kwargs.items())}
        if not named:
            raise ValueError(f"{runs[0].originalname} has no case with {mark.kwargs}")
        kept |= named
    for item in set(runs) - kept:
        item.add_marker("sweep")
    return made


def _picks_backends(item):
    return any("backend" in mark.args[0] for mark in item.iter_markers("parametrize"))


def pytest_collection_modifyitems(config, items):
    if not config.simulated:
        return
    if not config.getoption("--sweep"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sweep")])
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Hide what outlives a test from the garbage collector.

    Numba keeps millions of objects from its compiles, and each full collection would visit them all again.
    """
    result = yield
    gc.collect()
    gc.freeze()
    return result


@pytest.fixture(params=["cuda", "numba"])
def backend(request):
    """Run a test in CUDA C and, on a GPU, in the sweep or under a `twins` mark, in Numba too."""
    with rk.options(backend=request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _release_gpu_memory(request):
    """Test processes share the card, so none keeps a huge array's blocks in its pool."""
    yield
    if request.node.get_closest_marker("gpu") and not request.config.simulated:
        gc.collect()
        rk.synchronize()
        pytest.importorskip("cupy").get_default_memory_pool().free_all_blocks()


@pytest.fixture
def two_devices():
    """The simulator poses as two GPUs, of which 0 is current. Their deferred errors belong to this test."""
    with rk.sim.configure(devices=2):
        yield
        for index in range(2):
            with rk.sim.use_device(index):
                rk.synchronize()
