"""Sample inputs, which serve tests, `oarlock explain` and `oarlock bench` alike.

A sampler takes an Inputs and a shape, and yields valid calls built around that shape: the most
typical first, and none if the op cannot take the shape.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from oarlock._dtypes import DType
from oarlock._interchange import asarray
from oarlock._native import Tensor

Shape: TypeAlias = tuple[int, ...]
Layout: TypeAlias = Literal["contiguous", "transposed", "strided", "broadcast"]


class Sample(NamedTuple):
    """The arguments of one call: `op(*sample.args, **sample.kwargs)`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def call(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


class Inputs:
    """Makes seeded random tensors of one dtype and layout.

    With `extremes`, some elements are NaN, infinities, signed zeros or the ends of the dtype.
    """

    def __init__(self, dtype: DType, layout: Layout, extremes: bool) -> None:
        import numpy as np

        self.dtype = dtype
        self._layout = layout
        self._extremes = extremes
        self._random = np.random.default_rng(0)

    def __call__(self, shape: Shape, low: float = -4, high: float = 4) -> Tensor:
        """Return values from `low` to `high`, to which any extremes make an exception."""
        return self._make(shape, low, high, self._extremes)

    def within(self, shape: Shape, low: float, high: float) -> Tensor:
        """Return values from `low` to `high`, and no extremes."""
        return self._make(shape, low, high, extremes=False)

    def divisor(self, shape: Shape) -> Tensor:
        """Return values that are not an integer zero."""
        import numpy as np

        values = np.array(self(shape))
        if self.dtype.kind in ("bool", "int", "uint"):
            values[values == 0] = 3
        elif not self._extremes:
            values[abs(values) < 0.25] += 1  # Near zero, the remainder jumps about.
        return self._arrange(values)

    def indices(self, shape: Shape, length: int) -> Tensor:
        """Return valid positions, negative ones included, along an axis of that length."""
        return self._arrange(self._random.integers(-length, length, shape))

    def mask(self, shape: Shape) -> Tensor:
        return self._arrange(self._random.random(shape) < 0.5)

    def scalar(self) -> complex:
        """Return a Python scalar that leaves the dtype as it is."""
        return {"bool": True, "float": 1.5, "complex": 1.5 - 2j}.get(self.dtype.kind, 3)

    def _make(self, shape: Shape, low: float, high: float, extremes: bool) -> Tensor:
        import numpy as np

        kind = self.dtype.kind
        values: Any
        special: list[Any]
        if kind == "bool":
            return self.mask(shape)
        if kind in ("int", "uint"):
            bounds = np.iinfo(self.dtype.name)
            values = self._random.integers(
                max(int(low), bounds.min), int(high), shape, self.dtype.name, endpoint=True
            )
            special = [bounds.min, bounds.min + 1, bounds.max, 0, 1, bounds.bits, bounds.max // 3]
        else:
            values = self._random.uniform(low, high, shape)
            special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5, 1e-40, 95.0, -95.0, 6e4]
            if kind == "complex":
                values = values + 1j * self._random.uniform(low, high, shape)
                special = [0.0, 1.0, 1j]
        if extremes:
            # The density falls to nothing along the tensor, so that some reductions stay finite.
            density = np.linspace(0.6, -0.3, values.size).reshape(shape)
            chosen = self._random.choice(np.array(special, values.dtype), shape)
            values = np.where(self._random.random(shape) < density, chosen, values)
        return self._arrange(asarray(values, self.dtype).numpy())

    def _arrange(self, values: Any) -> Tensor:
        import numpy as np

        values = np.asarray(values)
        if self._layout == "transposed":
            values = values.copy(order="F")
        elif self._layout == "strided" and values.ndim > 0:
            # Every other element, with the first axis running backwards.
            spaced = np.zeros((*values.shape[:-1], 2 * values.shape[-1]), values.dtype)[::-1, ...]
            spaced[..., ::2] = values
            values = spaced[..., ::2]
        elif self._layout == "broadcast" and values.ndim > 0:
            axis = self._random.integers(values.ndim)
            values = np.broadcast_to(np.split(values, [1], axis)[0], values.shape)
        return asarray(values)


Sampler: TypeAlias = Callable[[Inputs, Shape], Iterable[Sample]]


def unary(low: float = -4, high: float = 4) -> Sampler:
    return lambda make, shape: [call(make(shape, low, high))]


def binary(right: Callable[[Inputs, Shape], Tensor] = Inputs.__call__) -> Sampler:
    """Return a sampler of pairs that broadcast; `right` makes the second operands."""

    def samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        yield call(make(shape), right(make, shape))
        yield call(make(shape), make.scalar())
        yield call(make.scalar(), right(make, shape))
        if len(shape) >= 2:
            yield call(make(shape), right(make, shape[-1:]))
            yield call(make((*shape[:-1], 1)), right(make, shape))

    return samples


def along_each_axis(*variants: dict[str, Any]) -> Sampler:
    """Return a sampler that tries the default axis, then every other, with each of `variants`."""

    def samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        x = make(shape)
        for variant in ({}, *variants):
            yield call(x, **variant)
            for axis in range(len(shape) - 1):
                yield call(x, axis=axis, **variant)

    return samples
