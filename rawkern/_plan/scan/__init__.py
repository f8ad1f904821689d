"""The planners of running sums and products."""
