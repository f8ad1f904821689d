"""Neural-network functions."""

from rawkern._api.activations import gelu, relu, sigmoid, silu
from rawkern._api.matmul import linear
from rawkern._api.softmax import log_softmax, softmax

__all__ = ["gelu", "linear", "log_softmax", "relu", "sigmoid", "silu", "softmax"]
