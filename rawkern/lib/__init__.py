"""The part of `numpy.lib` that is about arrays' memory."""

from rawkern.lib import stride_tricks

__all__ = ["stride_tricks"]
