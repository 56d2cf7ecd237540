"""The private classes that Paddle code names in `isinstance`."""

from oarlock.nn._convolution import _Filters as _ConvNd
from oarlock.nn._normalisation import _BatchNorm as _BatchNormBase
from oarlock.nn._normalisation import _InstanceNorm as _InstanceNormBase

__all__ = ["_BatchNormBase", "_ConvNd", "_InstanceNormBase"]
