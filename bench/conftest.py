import pytest

from rawkern._compare.harness import peers
from rawkern._runtime.devices import get_device


@pytest.fixture(scope="session")
def installed():
    if get_device().simulated:
        pytest.skip("benchmarks need a GPU")
    return peers.installed()
