"""The simulator, which runs the real kernels of both back ends on the CPU. See docs/simulator.md."""

from rawkern.sim._errors import SimulationError, TooLargeError
from rawkern.sim._settings import configure
from rawkern.sim._streams import use_device

__all__ = ["SimulationError", "TooLargeError", "configure", "use_device"]
