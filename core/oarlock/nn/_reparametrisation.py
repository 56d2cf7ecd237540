"""Weights that are computed from other parameters whenever they are read."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from oarlock._base.arguments import checked_count, checked_number
from oarlock._base.dtypes import DTypeLike
from oarlock._base.modes import in_given_precision
from oarlock._base.places import placed_on
from oarlock._declare.shapes import checked_axis
from oarlock._native import Tensor
from oarlock._ops.creation.random import randn
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.linalg.norms import norm
from oarlock._static.inputs import InitialValues, Parameter, read_stored
from oarlock.nn import functional as F
from oarlock.nn._basic import Linear
from oarlock.nn._convolution import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import ParamAttr, is_parameter

AnyLayer = TypeVar("AnyLayer", bound=Layer)
_OUTPUTS_SECOND = (Linear, Conv1DTranspose, Conv2DTranspose, Conv3DTranspose)


def _own_parameter(caller: str, layer: Layer, name: str) -> Any:
    if name in layer._derived:
        raise RuntimeError(f"{caller}: {name} is already computed from other parameters")
    if not is_parameter(weight := getattr(layer, name, None)):
        raise ValueError(f"{caller}: this {type(layer).__name__} has no parameter {name!r}")
    return weight


def _derive(layer: Layer, name: str, formula: Callable[[Layer], Tensor]) -> None:
    delattr(layer, name)
    layer._derived = {**layer._derived, name: formula}


def _like(layer: Layer, weight: Any, shape: Sequence[int], initial: InitialValues) -> Any:
    """Return a parameter that is trained as `weight` is, in the same place."""
    rate = weight.optimize_attr["learning_rate"]
    attr = ParamAttr(
        None, initial, rate, weight.regularizer, weight.trainable, need_clip=weight.need_clip
    )
    with placed_on(weight.place):
        return layer.create_parameter(shape, attr, weight.dtype)


def _as_rows(weight: Tensor, dim: int | None) -> Tensor:
    """Return a matrix with a row for each slice along `dim`, or just one for None."""
    moved = weight[None] if dim is None else weight.moveaxis(dim, 0)
    return at_least_float32(moved).reshape([moved.shape[0], math.prod(moved.shape[1:])])


def _rescaled(name: str, dim: int | None, layer: Layer) -> Tensor:
    direction, size = getattr(layer, f"{name}_v"), getattr(layer, f"{name}_g")
    factors = size / norm(_as_rows(direction, dim), 2, 1).maximum(1e-12)
    shape = [-1 if axis == dim else 1 for axis in range(direction.ndim)]
    return (direction * factors.reshape(shape)).astype(direction.dtype, copy=False)  # type: ignore[no-any-return]


def weight_norm(layer: AnyLayer, name: str = "weight", dim: int | None = 0) -> AnyLayer:
    """Replace a parameter with its direction `NAME_v` and its norm `NAME_g`, and return the layer.

    There is a norm for each slice along `dim`. None, and -1 as in Paddle, mean one for the whole.
    """
    weight = _own_parameter("weight_norm", layer, name)
    axis = None if dim in (None, -1) else checked_axis("weight_norm", dim, weight.ndim)

    def sizes(shape: Sequence[int], dtype: Any) -> Tensor:
        value = read_stored(weight) if isinstance(weight, Parameter) else weight.detach()
        return norm(_as_rows(value, axis), 2, 1).reshape(shape).astype(dtype)

    _derive(layer, name, partial(_rescaled, name, axis))
    layer.add_parameter(f"{name}_v", weight)
    shape = [] if axis is None else [weight.shape[axis]]
    layer.add_parameter(f"{name}_g", _like(layer, weight, shape, sizes))
    return layer


def remove_weight_norm(layer: AnyLayer, name: str = "weight") -> AnyLayer:
    """Undo `weight_norm` in an eager layer, keeping the weight's value, and return the layer."""
    if getattr(layer._derived.get(name), "func", None) is not _rescaled:
        raise ValueError(f"remove_weight_norm: this layer has no weight_norm on {name!r}")
    if type(direction := getattr(layer, f"{name}_v")) is not Tensor:
        raise RuntimeError("remove_weight_norm: a static layer keeps its parameters")
    value = getattr(layer, name).detach()
    layer._derived = {key: item for key, item in layer._derived.items() if key != name}
    delattr(layer, f"{name}_v")
    delattr(layer, f"{name}_g")
    layer.add_parameter(name, _like(layer, direction, value.shape, lambda *_: value))
    return layer


def _improved(matrix: Tensor, u: Tensor, v: Tensor, count: int, eps: float) -> list[Tensor]:
    """Return the first singular vectors, after `count` steps of the power method."""
    with in_given_precision():
        for _ in range(count):
            v = F.normalize(u @ matrix.detach(), axis=0, epsilon=eps)
            u = F.normalize(matrix.detach() @ v, axis=0, epsilon=eps)
    return [u, v]


def _over_singular_value(weight: Tensor, dim: int, u: Tensor, v: Tensor) -> Tensor:
    with in_given_precision():  # The vectors are copied, since the next step overwrites them.
        largest = u.clone() @ _as_rows(weight, dim) @ v.clone()
    return (weight / largest).astype(weight.dtype, copy=False)


def _parts(layer: Layer, name: str) -> list[Any]:
    return [getattr(layer, f"{name}_{suffix}") for suffix in ("orig", "u", "v")]


def _bounded(name: str, dim: int, layer: Layer) -> Tensor:
    weight, u, v = _parts(layer, name)
    return _over_singular_value(weight, dim, u, v)


def _iterate(name: str, dim: int, count: int, eps: float, layer: Layer, args: object) -> None:
    if layer.training:
        weight, *vectors = _parts(layer, name)
        found = _improved(_as_rows(weight, dim), *vectors, count, eps)  # type: ignore[call-arg]
        for vector, value in zip(vectors, found, strict=True):
            vector.detach()[...] = value.astype(vector.dtype, copy=False)


def _unit_noise(shape: Sequence[int], dtype: Any) -> Tensor:
    return F.normalize(randn(shape, dtype), axis=0)


def spectral_norm(
    layer: AnyLayer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyLayer:
    """Divide a parameter, kept as `NAME_orig`, by its largest singular value. Return the layer.

    Each call in training improves the estimate, in the buffers `NAME_u` and `NAME_v`. `dim` is the
    axis of the rows, by default that of the layer's outputs.
    """
    caller, weight = "spectral_norm", _own_parameter("spectral_norm", layer, name)
    count = checked_count(caller, "n_power_iterations", n_power_iterations)
    dim = int(isinstance(layer, _OUTPUTS_SECOND)) if dim is None else dim
    dim, eps = checked_axis(caller, dim, weight.ndim), checked_number(caller, "eps", eps)
    _derive(layer, name, partial(_bounded, name, dim))
    layer.add_parameter(f"{name}_orig", weight)
    rows = weight.shape[dim]
    for suffix, length in ("u", rows), ("v", math.prod(weight.shape) // rows):
        vector = _like(layer, weight, [length], _unit_noise)
        vector.stop_gradient = True
        layer.register_buffer(f"{name}_{suffix}", vector)
    layer.register_forward_pre_hook(partial(_iterate, name, dim, count, eps))
    return layer


class SpectralNorm(Layer):
    """Divides its input by its largest singular value, with the rows along `dim`.

    Each call takes `power_iters` steps from the same random vectors. To bound a layer's own weight,
    use `nn.utils.spectral_norm`.
    """

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        lengths = [checked_count("SpectralNorm", "weight_shape", item) for item in weight_shape]
        self._dim = checked_axis("SpectralNorm", dim, len(lengths))
        self._count = checked_count("SpectralNorm", "power_iters", power_iters, 0)
        self._eps = checked_number("SpectralNorm", "eps", eps)
        attr = ParamAttr(initializer=_unit_noise, trainable=False)
        self.weight_u = self.create_parameter([lengths[dim]], attr)
        self.weight_v = self.create_parameter([math.prod(lengths) // lengths[dim]], attr)

    def forward(self, x: Tensor) -> Tensor:
        u, v = _improved(
            _as_rows(x, self._dim), self.weight_u, self.weight_v, self._count, self._eps
        )
        return _over_singular_value(x, self._dim, u, v)
