"""The Numba kernels of the optimizers."""
