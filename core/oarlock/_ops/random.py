"""Random tensors.

The ops are pure functions of a seed and the number of the draw, so every backend gives one stream.
Block `b` of a draw is the four 32-bit words of Philox4x32-10, with the seed as its key and
`(b, draw)` as its counter, each 64-bit number low word first.
"""

import itertools
import operator
import os
from collections.abc import Iterable

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Indices, Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._dispatch.choice import scope
from oarlock._dtypes import DTypeLike, as_dtype, as_int64, require_in_range
from oarlock._native import Tensor
from oarlock._places import PlaceLike

__all__ = ["normal", "rand", "randint", "randn", "seed", "uniform"]


# Replaced as a whole, so that a thread never pairs one seed with another's count.
_stream = (int.from_bytes(os.urandom(8), signed=True), itertools.count())


def seed(value: int) -> None:
    """Restart the process's random stream. Until this is called, it starts from a random seed."""
    global _stream
    if not hasattr(value, "__index__"):
        raise TypeError(f"seed: value must be an int, got {value!r}")
    _stream = (as_int64(operator.index(value)), itertools.count())


@composite(method=False)
def next_draw() -> tuple[int, int]:
    """Return the seed and the number of the next draw. A program asks again on each run."""
    key, draws = _stream
    return key, next(draws) if scope.get().probe is None else 0  # `explain` draws nothing.


# An error in Box-Muller's angle is multiplied by its radius, which is seldom above this.
_USUAL_RADIUS = 4


def _draw_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(7, 0, shape, make.dtype)
    yield call(-(2**40), 2**33 + 1, shape, make.dtype)


@op(rules.FLOAT, "given_shape", _draw_samples, accuracy=accuracy.EXACT)
def _rand(
    seed: Indices,
    draw: Indices,
    shape: Ints,
    dtype: DTypeLike | None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return the top bits of each word as a fraction, as many as the dtype's significand holds.

    float64 takes two words for each element, the low one first.
    """


@op(
    rules.FLOAT,
    "given_shape",
    _draw_samples,
    accuracy=accuracy.rounded_beside(lambda: _USUAL_RADIUS),
)
def _randn(
    seed: Indices,
    draw: Indices,
    shape: Ints,
    dtype: DTypeLike | None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return the Box-Muller transform of `rand`, in float32 unless the dtype is float64.

    Each pair `u, v` becomes `r * cos(2 pi v), r * sin(2 pi v)`, where `r = sqrt(-2 log(1 - u))`.
    """


def _randint_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(7, 0, 3, 100, shape, make.dtype)
    yield call(7, 1, 0, 0, shape, make.dtype)


@op(rules.INTEGER, "given_shape", _randint_samples)
def _randint(
    seed: Indices,
    draw: Indices,
    low: int,
    span: int,
    shape: Ints,
    dtype: DTypeLike,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return `low + bits % span` in unsigned 64-bit arithmetic, from two words for each element.

    A span of 0 stands for 2**64.
    """


@composite()
def rand(shape: Ints, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None) -> Tensor:
    """Return values drawn uniformly from 0 up to but not including 1."""
    return _rand(*next_draw(), shape, dtype, device=device)


@composite()
def randn(
    shape: Ints, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """Return values drawn from the standard normal distribution."""
    return _randn(*next_draw(), shape, dtype, device=device)


@composite()
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Ints = (1,),
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return integers drawn from `low` up to but not including `high`, as int64 by default.

    `randint(n)` draws from 0.
    """
    low, high = (0, int(low)) if high is None else (int(low), int(high))
    if low >= high:
        raise ValueError(f"randint: low must be below high, got {low} and {high}")
    dtype = as_dtype(int if dtype is None else dtype, "randint")
    require_in_range("randint", dtype, low, high - 1)
    return _randint(*next_draw(), low, as_int64(high - low), shape, dtype, device=device)


@composite()
def uniform(
    shape: Ints,
    dtype: DTypeLike | None = None,
    min: float = -1.0,
    max: float = 1.0,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return values drawn uniformly between `min` and `max`."""
    return rand(shape, dtype, device=device) * (max - min) + min


@composite()
def normal(
    mean: float = 0.0,
    std: float = 1.0,
    shape: Ints = (),
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return values drawn from a normal distribution."""
    return randn(shape, dtype, device=device) * std + mean
