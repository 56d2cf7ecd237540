"""The ops of neural networks."""

from oarlock._ops.maths import sigmoid, tanh
from oarlock._ops.nn import embedding, gelu, layer_norm, linear, log_softmax, relu, softmax

__all__ = [
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "sigmoid",
    "softmax",
    "tanh",
]
