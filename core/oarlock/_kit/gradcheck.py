"""Gradcheck for a plugin's gradient formula, which the reference backend would only repeat."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock._autograd.engine import grad
from oarlock._declare.samples import Sample
from oarlock._interchange.arrays import asarray
from oarlock._kit.arguments import tensors_in, with_tensors
from oarlock._kit.compare import Mismatch
from oarlock._kit.reference import on_host
from oarlock._kit.tolerance import relative_tolerance
from oarlock._native import Tensor

# Balances the error of a central difference against that of rounding, in float64.
_STEP = 1e-6
_TOLERANCE = 1e-5


def _step_for(leaf: Tensor, direction: Any) -> Any:
    """Return a small step that the leaf's dtype can take both ways, in double precision."""
    if leaf.dtype.name == "float64":
        return _STEP * direction
    # Only an operand that keeps its own dtype is narrower.
    values = on_host(leaf)
    size = np.abs(values.astype(np.float64))
    further = size + 8 * relative_tolerance(leaf.dtype) * np.abs(direction) * np.maximum(size, 1)
    return np.copysign(further.astype(values.dtype).astype(np.float64) - size, direction)


def gradcheck(function: Callable[..., Tensor], sample: Sample) -> bool:
    """Compare each leaf's gradient with finite differences. Return whether any was checked."""
    result = function(*sample.args, **sample.kwargs)
    leaves = [item for item in tensors_in(sample) if not item.stop_gradient]
    if result.stop_gradient or result.dtype.name != "float64":
        return False
    random = np.random.default_rng(1)
    weights = np.asarray(random.uniform(-1, 1, result.shape))
    gradients = grad(result, leaves, asarray(weights, device=result.place), allow_unused=True)

    def rise(leaf: Tensor, step: Any) -> float:
        values = on_host(leaf)
        shifted = asarray((values + step).astype(values.dtype), device=leaf.place)
        args, kwargs = with_tensors(sample, lambda item: shifted if item is leaf else item)
        return float(((on_host(function(*args, **kwargs)) - on_host(result)) * weights).sum())

    applied = False
    for position, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        if gradient is None:
            continue
        with np.errstate(all="ignore"):
            step = _step_for(leaf, random.uniform(-1, 1, leaf.shape))
            length = float(np.abs(step).max(initial=_STEP))
            ahead, behind = rise(leaf, step) / length, -rise(leaf, -step) / length
            terms = on_host(gradient).astype(np.float64) * step / length
            size = np.abs(terms[np.isfinite(terms)]).sum() + np.abs(on_host(result)).sum() * 1e-3
        allowed = max(_TOLERANCE, 2 * relative_tolerance(leaf.dtype)) * (size + abs(ahead))
        if not abs(ahead - behind) <= allowed:
            continue  # Finite differences are meaningless at a kink, a discontinuity or a NaN.
        applied = True
        if not abs(terms.sum() - (ahead + behind) / 2) <= allowed:
            raise Mismatch(
                f"along a random direction, the gradient for float operand {position} gives "
                f"{terms.sum():.8g}, but finite differences give {(ahead + behind) / 2:.8g}"
            )
    return applied
