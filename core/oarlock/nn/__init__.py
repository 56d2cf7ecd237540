"""Neural networks."""

from oarlock.nn import functional, initializer
from oarlock.nn._attention import MultiHeadAttention
from oarlock.nn._basic import Dropout, Embedding, Identity, Linear
from oarlock.nn._clipping import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from oarlock.nn._containers import LayerList, Sequential
from oarlock.nn._convolution import Conv2D
from oarlock.nn._functions import (
    ELU,
    GELU,
    AdaptiveAvgPool2D,
    AvgPool2D,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    Flatten,
    LeakyReLU,
    LogSoftmax,
    MaxPool2D,
    MSELoss,
    ReLU,
    Sigmoid,
    Silu,
    Softmax,
    Softplus,
    Tanh,
)
from oarlock.nn._layer import Layer
from oarlock.nn._normalisation import BatchNorm2D, LayerNorm

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2D",
    "AvgPool2D",
    "BCEWithLogitsLoss",
    "BatchNorm2D",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv2D",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "Layer",
    "LayerList",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2D",
    "MultiHeadAttention",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "Tanh",
    "functional",
    "initializer",
]
