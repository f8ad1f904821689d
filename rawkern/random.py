"""Random arrays from Philox 4x32-10, with the generator's state on the device."""

import typing as _typing

from rawkern._api import missing as _missing
from rawkern._api.numpy.random import Generator, default_rng

__all__ = ["Generator", "default_rng"]

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "numpy.random", "draw from rk.random.default_rng()")
