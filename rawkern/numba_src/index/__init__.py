"""The Numba kernels of gathers, scatters and searches."""
