"""The Numba kernels of softmax, the norms and cross-entropy."""
