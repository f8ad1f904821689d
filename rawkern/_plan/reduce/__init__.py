"""The planners of reductions."""
