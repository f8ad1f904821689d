"""The simulator as several devices, and the mistakes that it then catches."""

import numpy as np
import pytest
from support import on_the_simulator, refused

import rawkern as rk
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._array import make_array
from rawkern._runtime.devices import get_device
from rawkern.sim import SimulationError

pytestmark = [on_the_simulator, pytest.mark.usefixtures("two_devices")]
OTHER = rk.Device(1)


def test_each_device_has_its_own_memory():
    before = [get_device(index).memory_in_use() for index in range(2)]
    x = rk.empty(1000, device=OTHER)
    assert get_device(0).memory_in_use() == before[0]
    assert get_device(1).memory_in_use() == before[1] + x.nbytes
    with refused(ValueError, "no device 2: the simulator poses as 2"):
        rk.empty(1, device=rk.Device(2))
    with refused(ValueError, "no device 2"):
        rk.sim.use_device(2)


def test_default_streams_are_not_ordered():
    late = 0
    for _ in range(10):
        host = rk.pinned_empty(3)
        host[:] = 0
        rk.copyto(host, rk.ones(3, device=OTHER))
        rk.synchronize()
        late += not host.any()
        with rk.sim.use_device(1):
            rk.synchronize()
        assert host.all()
    assert late


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: float((x + x)[0]), "access from device 0 to the memory of device 1"),
        (rk.asnumpy, "no live allocation of device 0"),
    ],
)
def test_touching_another_devices_memory_is_an_error(use, message):
    here, there = rk.empty(3), rk.empty(3, device=OTHER)
    with pytest.raises(SimulationError, match=message):
        use(make_array(here._spec, here._buffer, there._address))


def test_another_devices_stream_is_an_error():
    device, x = get_device(1), rk.empty(3, device=OTHER)
    with pytest.raises(SimulationError, match="device 1 went to a stream of device 0"):
        device.download(np.empty(3), x._address, rk.current_stream())
    with pytest.raises(SimulationError, match="while device 0 was current"):
        device.allocate(8)


def test_a_placed_function_makes_arrays_beside_its_operands():
    make, x = on_operands_gpu(lambda *args, **keywords: rk.empty(1).device), rk.empty(1, device=OTHER)
    assert make(x) == make(2, [[1], (x,)]) == make(np.ones(1), like=x) == OTHER
    assert make(2, [3]) == rk.empty(1).device == rk.Device(0)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("device", [None, rk.Device(0)])
def test_an_array_like_one_on_a_device_that_is_not_current(dtype, device):
    x = rk.asarray([1, 2], dtype, device=OTHER)
    assert rk.empty_like(x, device=device).device == (device or OTHER)
    made = [(rk.zeros_like(x, device=device), [0, 0]), (rk.ones_like(x, device=device), [1, 1])]
    made += [(rk.full_like(x, it, device=device), [1, 2]) for it in (x, [1, 2], list(x))]
    for found, expected in made:
        assert (found.device, found.dtype, found.tolist()) == (device or OTHER, dtype, expected)
