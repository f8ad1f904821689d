"""The Numba kernels of elementwise functions and copies."""
