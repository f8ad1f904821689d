"""A hint that hides memory's latency, and takes no registers."""

from rawkern.numba_src.lib.base import ptx

# Starts to bring a cache line as far as L2.
prefetch = ptx("prefetch.global.L2 [$pointer];", pointer="l")
