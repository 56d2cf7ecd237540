"""The ops of neural networks."""

from oarlock._ops.elementwise.maths import sigmoid, tanh
from oarlock._ops.nn import activations as _activations
from oarlock._ops.nn import basic as _basic
from oarlock._ops.nn import losses as _losses
from oarlock._ops.nn.activations import *
from oarlock._ops.nn.attention import scaled_dot_product_attention
from oarlock._ops.nn.basic import *
from oarlock._ops.nn.batch_norm import batch_norm
from oarlock._ops.nn.convolution import conv2d
from oarlock._ops.nn.distances import cosine_similarity, pairwise_distance
from oarlock._ops.nn.labels import label_smooth, one_hot
from oarlock._ops.nn.losses import *
from oarlock._ops.nn.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from oarlock._ops.nn.sequences import sequence_mask, sequence_pool

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cosine_similarity",
    "label_smooth",
    "max_pool2d",
    "one_hot",
    "pairwise_distance",
    "scaled_dot_product_attention",
    "sequence_mask",
    "sequence_pool",
    "sigmoid",
    "tanh",
]
__all__ += _activations.__all__
__all__ += _basic.__all__
__all__ += _losses.__all__
