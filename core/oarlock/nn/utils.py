"""Changing how a layer holds a weight, and working on the parameters of a whole model."""

import math
from collections.abc import Iterable

from oarlock._base.arguments import checked_number
from oarlock._base.nested import distinct
from oarlock._native import Tensor
from oarlock._ops.creation.containers import as_tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.linalg.norms import norm
from oarlock._ops.shape.arrangement import stack
from oarlock._tensor.gradients import gradient_of
from oarlock.nn._reparametrisation import remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Return those that an optimizer would use, made dense, by parameter."""
    items = [parameters] if isinstance(parameters, Tensor) else distinct(parameters)
    return {x: as_tensor(found) for x in items if (found := gradient_of(x)) is not None}


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale each `grad` down, so that the norm of all is at most `max_norm`. Return the old one."""
    most = checked_number("clip_grad_norm_", "max_norm", max_norm)
    if not (gradients := _gradients(parameters)):
        return zeros(())
    sizes = [norm(at_least_float32(item).flatten(), norm_type) for item in gradients.values()]
    total = norm(stack([size.to(sizes[0].place) for size in sizes]), norm_type)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {total.item()}")
    factor = (most / (total + 1e-6)).minimum(1)
    for parameter, gradient in gradients.items():
        parameter.grad = (gradient * factor.to(gradient.place)).astype(gradient.dtype, copy=False)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Keep each element of each `grad` between `-clip_value` and `clip_value`."""
    most = checked_number("clip_grad_value_", "clip_value", clip_value)
    for parameter, gradient in _gradients(parameters).items():
        parameter.grad = gradient.clip(-most, most)


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """Return the elements of all the parameters in one vector."""
    return concat([item.flatten() for item in parameters])


def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Overwrite the parameters from what `parameters_to_vector` gives."""
    items = list(parameters)
    sizes = [math.prod(item.shape) for item in items]
    if vec.shape != (sum(sizes),):
        raise ValueError(
            f"vector_to_parameters: vec must have shape {(sum(sizes),)}, got {vec.shape}"
        )
    for item, part in zip(items, vec.detach().clone().split(sizes), strict=True):
        item.set_value(part.reshape(item.shape).astype(item.dtype, copy=False))
