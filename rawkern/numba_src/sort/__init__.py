"""The Numba kernels of sorting and top-k."""
