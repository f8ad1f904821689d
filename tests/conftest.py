import gc
import warnings

import hypothesis
import pytest

import rawkern as rk
from rawkern._runtime.devices import get_device

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run the wide sweep on the simulator too")


def pytest_configure(config):
    with warnings.catch_warnings(action="ignore"):
        config.simulated = get_device().simulated


def pytest_collection_modifyitems(config, items):
    if not config.simulated:
        return
    if not config.getoption("--sweep"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sweep")])
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(params=["cuda", "numba"])
def backend(request):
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
