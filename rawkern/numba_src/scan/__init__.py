"""The Numba kernels of running sums and products."""
