"""The Numba kernels of matrix products."""
