"""Sample inputs, which serve tests, `oarlock explain` and `oarlock bench` alike.

A sampler takes an Inputs and a shape, and yields valid calls built around that shape: the most
typical first, and none if the op cannot take the shape.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from oarlock._base.dtypes import DType, DTypeLike, as_dtype, int64, numpy_dtype
from oarlock._base.places import HOST, Place, held_as
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor

Shape: TypeAlias = tuple[int, ...]
# "strided" is every other element, with the first axis running backwards. "offset" is contiguous,
# but starts one element past an aligned address. "sliced" leaves out one slice along each axis.
Layout: TypeAlias = Literal["contiguous", "transposed", "strided", "broadcast", "offset", "sliced"]
# True mixes in special values of all kinds. A name puts that one alone on the diagonal of the last
# two axes, or throughout a vector; for a dtype that lacks it, a name is as True. The square of
# "huge" overflows. "bytes" stores true as any nonzero byte, as memory that is shared may.
Extremes: TypeAlias = bool | Literal["nan", "lowest", "highest", "zero", "huge", "bytes"]
# A "normal" matrix has orthogonal eigenvectors. All but "any" are square.
MatrixKind: TypeAlias = Literal["any", "normal", "hermitian", "positive"]

_NAMED_FLOATS = {"nan": math.nan, "lowest": -math.inf, "highest": math.inf, "zero": -0.0}
_SPECIAL_FLOATS = [
    *_NAMED_FLOATS.values(), 0.0, 1.0, -1.0,
    2.5, -0.5,  # Ties, when rounded to an integer.
    1e-6, 1e-40,  # Lost beside 1, and subnormal in float32.
    95.0, -95.0,  # Their exponentials leave float32's range.
    6e4, 3e9,  # Near the end of float16, and past that of int32.
    1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30,  # False ties in half precision, by way of float32.
]  # fmt: skip
# Lies between and around a view's elements, and shows in the result of a kernel that reads it.
_FILLER = 77


def _huge(dtype: DType) -> float:
    return {"float16": 1e4, "float64": 1e200, "complex128": 1e200}.get(dtype.name, 1e30)


class Sample(NamedTuple):
    """The arguments of one call: `op(*sample.args, **sample.kwargs)`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def call(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


def arranged(values: Any, layout: Layout, place: Place) -> Tensor:
    """Return a NumPy array as a new tensor on `place`, viewing its memory in the given way.

    The "broadcast" layout repeats along the axes where `values` has a stride of 0.
    """
    import numpy as np

    def sent(memory: Any) -> Tensor:
        return asarray(memory, device=place)

    if layout == "offset":
        memory = np.full(values.size + 2, _FILLER, values.dtype)
        memory[1:-1] = values.ravel()
        # A copy, since oarlock's own memory is aligned for any vector.
        return asarray(memory, device=place, copy=True)[1:-1].reshape(values.shape)
    if layout == "contiguous" or values.ndim == 0:
        return sent(values.copy())
    if layout == "transposed":
        return sent(values.T.copy()).permute_dims(tuple(reversed(range(values.ndim))))
    if layout == "sliced":
        inside = (slice(1, None),) * values.ndim
        memory = np.full([length + 1 for length in values.shape], _FILLER, values.dtype)
        memory[inside] = values
        return sent(memory)[inside]
    if layout == "broadcast":
        distinct = tuple(slice(None) if stride else slice(1) for stride in values.strides)
        return sent(values[distinct].copy()).broadcast_to(values.shape)
    memory = np.full((*values.shape[:-1], 2 * values.shape[-1]), _FILLER, values.dtype)
    memory[::-1][..., ::2] = values
    return sent(memory)[::-1][..., ::2]


class Inputs:
    """Makes seeded random tensors of one dtype and layout. Their values are alike on any place."""

    def __init__(
        self, dtype: DType, layout: Layout, extremes: Extremes, place: Place, seed: int = 0
    ) -> None:
        import numpy as np

        self.dtype = dtype
        self.index_dtype = held_as(int64, place)
        self._layout = layout
        self._extremes = extremes
        self._place = place
        self._random = np.random.default_rng(seed)

    def __call__(self, shape: Shape, low: float = -4, high: float = 4) -> Tensor:
        """Return values from `low` to `high`, to which any extremes make an exception."""
        return self._arrange(self._values(shape, low, high, self._extremes))

    def in_dtype(self, dtype: DTypeLike) -> "Inputs":
        """Return a maker for an operand that keeps its own dtype. It draws on the same seed."""
        other = copy.copy(self)
        other.dtype = as_dtype(dtype, "in_dtype")
        return other

    def _ordinary(self) -> "Inputs":
        """Return a maker with no extremes. It draws on the same seed."""
        other = copy.copy(self)
        other._extremes = False
        return other

    def _with_unused_rows(self, x: Tensor) -> Tensor:
        """Return matrices of five rows, with NaN or an infinity in rows 1, 3 and 4."""
        values = x.numpy().copy()
        values[..., [1, 3, 4], :] = [[math.nan], [math.inf], [-math.inf]]
        return arranged(values, self._layout, self._place)

    def within(self, shape: Shape, low: float, high: float) -> Tensor:
        """Return values from `low` to `high`, and no extremes."""
        return self._arrange(self._values(shape, low, high, extremes=False))

    def given(self, values: object, dtype: DType | None = None) -> Tensor:
        """Return these values, from nested lists or an array."""
        return self._arrange(asarray(values, dtype or self.dtype, device=HOST).numpy())

    def matrices(self, shape: Shape, kind: MatrixKind = "any") -> Tensor:
        """Return well-conditioned matrices whose singular values and eigenvalues are distinct.

        Any extremes put one value that is not finite in the first matrix.
        """
        import numpy as np

        *batch, rows, columns = shape
        count = min(rows, columns)
        is_complex = self.dtype.kind == "complex"

        def orthonormal(length: int) -> Any:
            parts = self._random.normal(size=(2, *batch, length, count))
            return np.linalg.qr(parts[0] + 1j * parts[1] if is_complex else parts[0]).Q

        left = orthonormal(rows)
        right = orthonormal(columns) if kind == "any" else left
        # Their product is 1, which keeps determinants in range.
        core = np.diag(
            np.geomspace(0.5, 2, count) * (-1) ** (np.arange(count) * (kind != "positive"))
        )
        if kind == "normal" and count >= 2:
            core[:2, :2] = [[0.3, 1], [-1, 0.3]]  # Eigenvalues that are not real.
        values = (left @ core @ right.conj().mT).astype(numpy_dtype(self.dtype))
        if self._extremes and values.size:
            values.flat[0] = math.inf if self._extremes in ("highest", "lowest") else math.nan
        if self._layout == "broadcast" and batch:
            values = np.broadcast_to(values[:1], shape)
        return arranged(values, self._layout, self._place)

    def far_from_zero(self, shape: Shape) -> Tensor:
        """Return values whose spread is small beside their mean."""
        centre = 1000 if self.dtype.kind == "float" and self.dtype.itemsize > 2 else 100
        return self.within(shape, centre - 1, centre + 1)

    def divisor(self, shape: Shape) -> Tensor:
        """Return values that are not an integer zero."""
        values = self._values(shape, -4, 4, self._extremes)
        if self.dtype.kind in ("bool", "int", "uint"):
            values[values == 0] = 3
        elif not self._extremes:
            values[abs(values) < 0.25] += 1  # Near zero, the remainder jumps about.
        return self._arrange(values)

    def indices(self, shape: Shape, length: int) -> Tensor:
        """Return valid positions, negative ones included, along an axis of that length."""
        return self._arrange(self._random.integers(-length, length, shape))

    def labels(self, shape: Shape, classes: int) -> Tensor:
        return self._arrange(self._random.integers(0, classes, shape))

    def mask(self, shape: Shape) -> Tensor:
        return self._arrange(self._random.random(shape) < 0.5)

    def scalar(self) -> complex:
        """Return a Python scalar that leaves the dtype as it is."""
        return {"bool": True, "float": 1.5, "complex": 1.5 - 2j}.get(self.dtype.kind, 3)

    def ones_but_for(self, shape: Shape, value: int, dtype: DType | None = None) -> list[Tensor]:
        """Return two tensors of ones, with `value` as the first element and as the last."""
        import numpy as np

        ones = np.ones((2, math.prod(shape)), numpy_dtype(dtype or self.dtype))
        ones[0, 0] = ones[1, -1] = value
        return [self._arrange(row.reshape(shape)) for row in ones]

    def bad_indices(self, shape: Shape, length: int) -> list[Tensor]:
        """Return tensors with one position that is outside an axis of that length, at least 2."""
        # The last is valid if cut to half of its bits.
        outside = length, -length - 1, 2 ** (4 * self.index_dtype.itemsize) * -(-length // 2**16)
        return [item for index in outside for item in self.ones_but_for(shape, index, int64)]

    def _values(self, shape: Shape, low: float, high: float, extremes: Extremes) -> Any:
        import numpy as np

        kind = self.dtype.kind
        values: Any
        special: list[Any]
        named: dict[Any, Any]
        if kind == "bool":
            values = self._random.random(shape) < 0.5
            special, named = [], {"lowest": False, "highest": True}
        elif kind in ("int", "uint"):
            bounds = np.iinfo(self.dtype.name)
            values = self._random.integers(
                max(int(low), bounds.min), int(high), shape, self.dtype.name, endpoint=True
            )
            special = [bounds.min, bounds.min + 1, bounds.max, 0, 1, bounds.bits, bounds.max // 3]
            named = {"lowest": bounds.min, "highest": bounds.max, "zero": 0}
        elif kind == "float":
            values = self._random.uniform(low, high, shape)
            special, named = _SPECIAL_FLOATS, _NAMED_FLOATS | {"huge": _huge(self.dtype)}
        else:
            values = self._random.uniform(low, high, shape)
            values = values + 1j * self._random.uniform(low, high, shape)
            special, named = [0.0, 1.0, 1j], {"huge": _huge(self.dtype) * (1 - 0.5j)}
        values = np.asarray(values)
        if isinstance(extremes, str) and extremes in named:
            is_chosen = np.eye(shape[-2], shape[-1], dtype=bool) if len(shape) >= 2 else True
            values = np.where(is_chosen, np.array(named[extremes], values.dtype), values)
        elif extremes and special:
            # The density falls to nothing along the tensor, so that some reductions stay finite.
            draws = self._random.random(values.size)
            (places,) = np.nonzero(draws < np.linspace(0.6, -0.3, values.size))
            values.put(places, self._random.choice(np.array(special, values.dtype), places.size))
        with np.errstate(over="ignore"):
            return values.astype(numpy_dtype(self.dtype), copy=False)

    def _arrange(self, values: Any) -> Tensor:
        import numpy as np

        values = np.asarray(values)
        if self._extremes == "bytes" and values.dtype == bool:
            values = np.asarray(values * self._random.integers(1, 256, values.shape, "uint8"))
            values = values.view(bool)
        if self._layout == "broadcast" and values.ndim > 0:
            axis = self._random.integers(values.ndim)
            values = np.broadcast_to(np.split(values, [1], axis)[0], values.shape)
        return arranged(values, self._layout, self._place)


Sampler: TypeAlias = Callable[[Inputs, Shape], Iterable[Sample]]


class Raises(NamedTuple):
    """Calls whose values, rather than shapes or dtypes, a kernel must refuse with `error`."""

    error: type[Exception]
    samples: Sampler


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
        if len(shape) >= 4:  # They broadcast along alternate axes, so no two can be merged.
            x, y = ([n if i % 2 == odd else 1 for i, n in enumerate(shape)] for odd in (0, 1))
            yield call(make(tuple(x)), right(make, tuple(y)))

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
