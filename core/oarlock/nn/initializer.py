"""The initial values of parameters."""

from oarlock._static.initializers import (
    Assign,
    Constant,
    KaimingNormal,
    KaimingUniform,
    Normal,
    Uniform,
    XavierNormal,
    XavierUniform,
)
from oarlock._static.inputs import set_global_initializer
from oarlock.nn._initializers import Dirac, Orthogonal, TruncatedNormal, calculate_gain

__all__ = [
    "Assign",
    "Constant",
    "Dirac",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]
