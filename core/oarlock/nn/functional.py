"""The ops of neural networks."""

from oarlock._ops.elementwise.maths import sigmoid, tanh
from oarlock._ops.nn import activations as _activations
from oarlock._ops.nn import basic as _basic
from oarlock._ops.nn import channel_norms as _channel_norms
from oarlock._ops.nn import convolution_nd as _convolution_nd
from oarlock._ops.nn import losses as _losses
from oarlock._ops.nn import padding as _padding
from oarlock._ops.nn import pooling_nd as _pooling_nd
from oarlock._ops.nn import rearranging as _rearranging
from oarlock._ops.nn import resizing as _resizing
from oarlock._ops.nn import sampling as _sampling
from oarlock._ops.nn.activations import *
from oarlock._ops.nn.attention import scaled_dot_product_attention
from oarlock._ops.nn.basic import *
from oarlock._ops.nn.batch_norm import batch_norm
from oarlock._ops.nn.channel_norms import *
from oarlock._ops.nn.convolution import conv2d
from oarlock._ops.nn.convolution_nd import *
from oarlock._ops.nn.distances import cosine_similarity, normalize, pairwise_distance
from oarlock._ops.nn.labels import label_smooth, one_hot
from oarlock._ops.nn.losses import *
from oarlock._ops.nn.padding import *
from oarlock._ops.nn.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from oarlock._ops.nn.pooling_nd import *
from oarlock._ops.nn.rearranging import *
from oarlock._ops.nn.resizing import *
from oarlock._ops.nn.sampling import *
from oarlock._ops.nn.sequences import sequence_mask, sequence_pool

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cosine_similarity",
    "label_smooth",
    "max_pool2d",
    "normalize",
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
__all__ += _channel_norms.__all__
__all__ += _convolution_nd.__all__
__all__ += _padding.__all__
__all__ += _pooling_nd.__all__
__all__ += _rearranging.__all__
__all__ += _resizing.__all__
__all__ += _sampling.__all__
