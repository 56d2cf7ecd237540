"""Random choices, composed of `rand` and `randint`."""

from typing import Any

from oarlock._base.dtypes import DTypeLike, as_dtype, float32, float64, int64, require_in_range
from oarlock._base.places import PlaceLike, held_as
from oarlock._declare.catalog import composite
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.creation.random import rand, randint
from oarlock._ops.indexing.ranking import topk
from oarlock._ops.indexing.searching import searchsorted
from oarlock._ops.indexing.value_checks import unless
from oarlock._ops.shape.lengths import as_length

__all__ = ["bernoulli", "multinomial", "randperm"]

_STEPS = 2**36  # In which a row's cumulative probabilities are counted. 2**27 rows fit in int64.


def _require_floats(caller: str, x: Tensor) -> None:
    if x.dtype.kind != "float":
        raise TypeError(f"{caller}: x must hold floats, got {x.dtype.name}")


@composite(method=False)
def randperm(n: int, dtype: DTypeLike = "int64", *, device: PlaceLike | None = None) -> Tensor:
    """Return the numbers from 0 to `n - 1` in a random order."""
    count, dtype = as_length("randperm", "n", n), as_dtype(dtype, "randperm")
    if dtype.kind not in ("int", "uint") and dtype not in (float32, float64):
        raise TypeError(f"randperm: dtype must be an integer, float32 or float64, got {dtype.name}")
    if type(count) is int:
        if count < 0:
            raise ValueError(f"randperm: n must not be negative, got {count}")
        require_in_range("randperm", dtype, max(count - 1, 0))
    if held_as(int64, device) is int64:
        return randint(0, 2**62, [count], device=device).argsort().astype(dtype, copy=False)
    low, high = (randint(0, 2**31, [count], device=device) for _ in range(2))
    order = low.argsort()
    return order.take(high.take(order).argsort()).astype(dtype, copy=False)


@composite()
def bernoulli(x: Tensor, /, p: float | None = None) -> Tensor:
    """Return 1 with the probability in each element of `x`, or else with `p`, and otherwise 0."""
    _require_floats("bernoulli", x)
    chances: Any = x.detach() if p is None else zeros((), float32) + p
    draws = rand(x.shape, float64 if x.dtype is float64 else float32)
    is_bad = ~((chances >= 0) & (chances <= 1)).all()
    message = "bernoulli: probabilities must be from 0 to 1"
    return unless(is_bad, message, (draws < chances).astype(x.dtype))


def _with_replacement(weights: Tensor, count: Any) -> Tensor:
    """Each row gets its own range of integers, so that one search serves all."""
    rows, classes = weights.shape
    ends = weights.cumsum(1)
    shares, starts = ends / ends[:, -1:], arange(rows)[:, None]
    if held_as(int64, weights.place) is int64:
        steps = (shares * _STEPS).astype(int64).clip(0, _STEPS) + starts * _STEPS
        draws = randint(0, _STEPS, [rows, count]) + starts * _STEPS
    else:  # The integers are kept in float64, which holds 53 bits of them.
        scale = 2.0 ** (53 - (rows.bit_length() if type(rows) is int else 31))
        offsets = starts.astype(float64) * scale
        steps = (shares * scale).floor().clip(0, scale) + offsets
        draws = (rand([rows, count], float64) * scale).floor() + offsets
    return searchsorted(steps.flatten(), draws, side="right") - starts * classes


@composite(aliases={"x": "input"})
def multinomial(x: Tensor, /, num_samples: int = 1, replacement: bool = False) -> Tensor:
    """Return positions drawn in proportion to a vector of weights, or to each row of a matrix.

    >>> ol.multinomial(ol.asarray([0.0, 0.0, 5.0]), 2, replacement=True).tolist()
    [2, 2]
    """
    _require_floats("multinomial", x)
    count = as_length("multinomial", "num_samples", num_samples)
    if x.ndim not in (1, 2):
        raise ValueError(f"multinomial: x must be a vector or a matrix, got shape {x.shape}")
    if type(count) is int and count < 1:
        raise ValueError(f"multinomial: num_samples must be at least 1, got {count}")
    weights = (x if x.ndim == 2 else x[None]).detach().astype(float64)
    is_single = replacement or (type(count) is int and count == 1)
    is_bad = ~((weights >= 0) & weights.isfinite()).all()
    is_bad = is_bad | ((weights > 0).sum(1) < (1 if is_single else count)).any()
    message = (
        "multinomial: weights must be finite and not negative, and each row needs one that is "
        "positive, or without replacement, num_samples of them"
    )
    weights = unless(is_bad, message, weights)
    if is_single:
        chosen = _with_replacement(weights / weights.max(1, keepdims=True), count)
    else:  # The first to finish, if each takes an exponential time at its weight's rate.
        times = -rand(weights.shape, float64).maximum(2.0**-54).log()
        chosen = topk(weights.log() - times.log(), count).indices
    return chosen if x.ndim == 2 else chosen[0]
