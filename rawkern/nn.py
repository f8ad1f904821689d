"""Neural-network functions."""

from rawkern._api.nn.activations import gelu, relu, sigmoid, silu
from rawkern._api.nn.attention import attention, attention_backward
from rawkern._api.nn.batch_norm import batch_norm
from rawkern._api.nn.conv import avg_pool2d, conv2d, max_pool2d
from rawkern._api.nn.conv_transpose import conv_transpose2d
from rawkern._api.nn.layers import cross_entropy, dropout, layer_norm, logsumexp, rms_norm, rope
from rawkern._api.nn.linear import linear
from rawkern._api.nn.softmax import log_softmax, softmax

__all__ = [
    "attention",
    "attention_backward",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "relu",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
]
