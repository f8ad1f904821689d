"""The Numba kernels of reductions."""
