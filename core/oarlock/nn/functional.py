"""The ops of neural networks."""

from oarlock._ops.elementwise.maths import sigmoid, tanh
from oarlock._ops.nn import activations as _activations
from oarlock._ops.nn import basic as _basic
from oarlock._ops.nn.activations import *
from oarlock._ops.nn.attention import scaled_dot_product_attention
from oarlock._ops.nn.basic import *
from oarlock._ops.nn.batch_norm import batch_norm
from oarlock._ops.nn.convolution import conv2d
from oarlock._ops.nn.labels import one_hot
from oarlock._ops.nn.losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from oarlock._ops.nn.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from oarlock._ops.nn.sequences import sequence_pool

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cross_entropy",
    "max_pool2d",
    "mse_loss",
    "one_hot",
    "scaled_dot_product_attention",
    "sequence_pool",
    "sigmoid",
    "tanh",
]
__all__ += _activations.__all__
__all__ += _basic.__all__
