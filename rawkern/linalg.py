"""The norm. For factorisations and solvers, hand an array to CuPy with `rk.ascupy`, which copies nothing."""

from rawkern._api.numpy.statistics import norm

__all__ = ["norm"]
