"""The planners of convolution and pooling."""
