"""The ops of neural networks."""

from oarlock._ops.attention import scaled_dot_product_attention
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
    "scaled_dot_product_attention",
    "sequence_pool",
    "sigmoid",
    "softmax",
    "tanh",
]
