"""Random arrays from Philox 4x32-10, with the generator's state on the device."""

from rawkern._api.numpy.random import Generator, default_rng

__all__ = ["Generator", "default_rng"]
