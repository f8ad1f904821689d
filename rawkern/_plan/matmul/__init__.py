"""The planners of matrix products."""
