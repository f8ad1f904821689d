"""NumPy's results in float64, which the kernels are checked against."""
