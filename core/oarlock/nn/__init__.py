"""Neural networks."""

from oarlock.nn import functional, initializer
from oarlock.nn._basic import Linear
from oarlock.nn._clipping import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from oarlock.nn._containers import LayerList, Sequential
from oarlock.nn._layer import Layer

__all__ = [
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Layer",
    "LayerList",
    "Linear",
    "Sequential",
    "functional",
    "initializer",
]
