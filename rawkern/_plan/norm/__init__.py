"""The planners of softmax, the norms and cross-entropy."""
