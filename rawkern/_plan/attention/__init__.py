"""The planners of attention and its gradients."""
