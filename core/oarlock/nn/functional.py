"""The ops of neural networks."""

from oarlock._ops.attention import scaled_dot_product_attention
from oarlock._ops.batch_norm import batch_norm
from oarlock._ops.convolution import conv2d
from oarlock._ops.maths import sigmoid, tanh
from oarlock._ops.nn import embedding, gelu, layer_norm, linear, log_softmax, relu, softmax
from oarlock._ops.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from oarlock._ops.sequences import sequence_pool

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "relu",
    "scaled_dot_product_attention",
    "sequence_pool",
    "sigmoid",
    "softmax",
    "tanh",
]
