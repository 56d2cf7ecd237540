"""The ops of neural networks."""

from oarlock._ops.maths import sigmoid, tanh
from oarlock._ops.nn import embedding, gelu, layer_norm, linear, log_softmax, relu, softmax
from oarlock._ops.sequences import sequence_pool

__all__ = [
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "sequence_pool",
    "sigmoid",
    "softmax",
    "tanh",
]
