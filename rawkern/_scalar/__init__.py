"""Scalar operations: the primitives, the NumPy functions built on them, and tracing."""
