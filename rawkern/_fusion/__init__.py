"""Lowering a graph of array operations to as few kernels as will hold it."""
