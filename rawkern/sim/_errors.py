"""What the simulator raises."""


class SimulationError(RuntimeError):
    """A kernel broke a rule of the GPU, or used an instruction that the simulator lacks."""

    __module__ = "rawkern.sim"


class TooLargeError(RuntimeError):
    """A launch is past the simulator's size limit."""

    __module__ = "rawkern.sim"
