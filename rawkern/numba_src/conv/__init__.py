"""The Numba kernels of convolution and pooling."""
