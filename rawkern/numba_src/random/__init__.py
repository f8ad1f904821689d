"""The Numba kernels of random fills."""
