"""Initializers as PyTorch spells them. Each overwrites a tensor, and returns it."""

from typing import Any

from oarlock import Tensor
from oarlock.nn import initializer
from oarlock.paddle.nn.initializer import KaimingNormal, KaimingUniform

__all__ = """constant_ kaiming_normal_ kaiming_uniform_ normal_ ones_ orthogonal_ trunc_normal_
uniform_ xavier_normal_ xavier_uniform_ zeros_""".split()


def constant_(tensor: Tensor, val: float) -> Any:
    return initializer.Constant(val)(tensor)


def zeros_(tensor: Tensor) -> Any:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Any:
    return constant_(tensor, 1)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Any:
    return initializer.Normal(mean, std)(tensor)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Any:
    return initializer.TruncatedNormal(mean, std, a, b)(tensor)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Any:
    return initializer.Uniform(a, b)(tensor)


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Any:
    return initializer.Orthogonal(gain)(tensor)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Any:
    return initializer.XavierNormal(gain=gain)(tensor)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Any:
    return initializer.XavierUniform(gain=gain)(tensor)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    return KaimingNormal(None, a, nonlinearity, mode)(tensor)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    return KaimingUniform(None, a, nonlinearity, mode)(tensor)
