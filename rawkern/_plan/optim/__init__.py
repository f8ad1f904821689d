"""The planners of the optimizers."""
