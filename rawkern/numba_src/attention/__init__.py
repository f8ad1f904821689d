"""The Numba kernels of attention and its gradients."""
