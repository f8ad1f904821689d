"""A hint that hides memory's latency, and takes no registers."""

from rawkern.numba_src.lib.base import ptx

LINE_BYTES = 128

# Starts to bring a cache line as far as L2.
prefetch = ptx("prefetch.global.L2 [$pointer];", pointer="l")
