"""Random tensors.

The ops are pure functions of a seed and the number of the draw, so every backend gives one stream.
Block `b` of a draw is the four 32-bit words of Philox4x32-10, with the seed as its key and
`(b, draw)` as its counter, each 64-bit number low word first.
"""

import operator
import os
from collections.abc import Iterable, Sequence

from oarlock._base.dtypes import DTypeLike, as_dtype, as_int64, float32, require_in_range
from oarlock._base.modes import active_trace, refuse_in_trace
from oarlock._base.places import PlaceLike, held_as
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Indices, Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._dispatch.choice import dispatch_state
from oarlock._native import Tensor
from oarlock._ops.creation.intervals import spread_over

__all__ = [
    "get_rng_state",
    "normal",
    "rand",
    "randint",
    "randn",
    "seed",
    "set_rng_state",
    "uniform",
]


class _Stream:
    def __init__(self, key: int, draws: int = 0) -> None:
        self.key = key
        self.draws = draws


# Replaced as a whole, so that a thread never pairs one seed with another's count.
_stream = _Stream(int.from_bytes(os.urandom(8), signed=True))


def seed(seed: int) -> None:
    """Restart the process's random stream. Until this is called, it starts from a random seed."""
    if not hasattr(seed, "__index__"):
        raise TypeError(f"seed must be an int, got {seed!r}")
    set_rng_state([operator.index(seed), 0])


def get_rng_state() -> list[int]:
    """Return the seed of the random stream, and how many draws it has given."""
    refuse_in_trace("get_rng_state")
    stream = _stream
    return [stream.key, stream.draws]


def set_rng_state(state_list: Sequence[int]) -> None:
    """Make the random stream go on from where `get_rng_state` found it."""
    global _stream
    try:
        key, draws = (as_int64(operator.index(item)) for item in state_list)
    except (TypeError, ValueError):
        raise ValueError(
            f"set_rng_state: expected the two ints of get_rng_state, got {state_list!r}"
        ) from None
    if (trace := active_trace()) is None:
        _stream = _Stream(key, draws)
    else:  # Each run does it, in its turn among the draws.
        trace.set_rng_state([key, draws])


@composite(method=False)
def next_draw() -> tuple[int, int]:
    """Return the seed and the number of the next draw. A program asks again on each run."""
    stream = _stream
    if dispatch_state.get().probe is not None:  # `explain` draws nothing.
        return stream.key, 0
    # With no call between the read and the write, the GIL lets no other thread in.
    draw = stream.draws
    stream.draws = draw + 1
    return stream.key, draw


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
    dtype = held_as(as_dtype(int if dtype is None else dtype, "randint"), device)
    require_in_range("randint", dtype, low, high - 1)

    def draw(low: int, span: int) -> Tensor:
        return _randint(*next_draw(), low, as_int64(span), shape, dtype, device=device)

    span = high - low
    plain = draw(low, span)
    # `bits % span` favours this many values, or all but so many.
    if min(2**64 % span, -(2**64) % span) <= 2**44:
        return plain
    # The upper and lower digits are drawn apart. What lies past the end, at most one in a million,
    # is replaced.
    last_upper, past_lower = divmod(span, 2**24)
    upper, lower = draw(0, last_upper + 1), draw(0, 2**24)
    is_past = (upper == last_upper) & (lower >= past_lower)
    return is_past.where(plain, upper * 2**24 + lower + low)


@composite()
def uniform(
    shape: Ints,
    dtype: DTypeLike | None = None,
    min: float = -1.0,
    max: float = 1.0,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return values drawn uniformly from `min` up to but not including `max`.

    If the dtype has no such value, as when the two are equal, each is `min`.
    """
    dtype = as_dtype(float if dtype is None else dtype, "uniform")
    if dtype.kind != "float":
        raise TypeError(f"uniform: dtype must be real floating point, got {dtype.name}")
    fractions = rand(shape, float32 if dtype.itemsize == 2 else dtype, device=device)
    values = spread_over(fractions, float(min), float(max), dtype)
    for bound, is_upper in ((min, False), (max, True)):
        if isinstance(bound, Tensor) and not bound.stop_gradient:  # A zero that has its slope.
            shares = fractions if is_upper else 1 - fractions
            values = values + ((bound - bound.detach()) * shares).astype(dtype)
    return values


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
