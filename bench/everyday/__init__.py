"""A seeded sweep of everyday calls, which finds where rawkern is slower than CuPy or PyTorch."""
