"""InputSpec: the shape and dtype of an input, in which lengths may be open."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock._base.dtypes import DTypeLike, as_dtype
from oarlock._graph import lengths
from oarlock._graph.lengths import Dims
from oarlock._native import Shape
from oarlock._recording.lengths import is_length


class InputSpec:
    """Describes a tensor that `jit.to_static` or `jit.save` is to take.

    In `shape`, None or -1 is an open length, which may differ from call to call. So is a string,
    and all the lengths of one name must be equal in each call. `name` names the input in messages
    and saved models.
    """

    def __init__(
        self,
        shape: Sequence[int | str | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"InputSpec: name must be a string or None, got {name!r}")
        self.shape = checked_lengths("InputSpec", name, shape)
        self.dtype = as_dtype(dtype, "InputSpec")
        self.name = name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> "InputSpec":
        """Return the spec of a tensor or a NumPy array."""
        return cls(tensor.shape, tensor.dtype, name)

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype.name}, name={self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.name))

    def __reduce__(self) -> tuple[Any, ...]:
        return InputSpec, (list(self.shape), self.dtype.name, self.name)


def checked_lengths(caller: str, name: object, shape: Any) -> Any:
    """Return a Shape with -1 or a name for each open length."""

    def checked(length: Any) -> int | str:
        if length is None or is_length(length):
            return -1
        if isinstance(length, str) and length.isidentifier():
            return length
        if isinstance(length, str) or operator.index(length) < -1:
            raise ValueError(
                f"{caller}: the lengths of {name or 'a tensor'!r} must be -1, None or from 0 up, "
                f"or names such as 'batch', got {shape}"
            )
        return operator.index(length)

    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise TypeError(f"{caller}: shape must be a list of lengths, got {shape!r}")
    return Shape(map(checked, shape))  # type: ignore[arg-type]


def symbolic_shape(shape: Sequence[int | str]) -> Dims:
    return tuple(
        lengths.symbol(n) if isinstance(n, str) else lengths.symbol() if n < 0 else n for n in shape
    )


def fits(wanted: Sequence[int | str], got: Sequence[int], named: dict[str, int]) -> bool:
    """Return whether a shape fits. `named` has the named lengths so far, and gets the new ones."""
    if len(wanted) != len(got):
        return False
    for length, actual in zip(wanted, got, strict=True):
        expected = named.setdefault(length, actual) if type(length) is str else length
        if expected != actual and expected != -1:
            return False
    return True


def misfit(wanted: Sequence[int | str], dtype: Any, got: Any, named: dict[str, int]) -> str:
    """Return the end of a message about a tensor that does not fit."""
    known = [
        f"{n} is {named[n]}" for n in dict.fromkeys(wanted) if isinstance(n, str) and n in named
    ]
    where = f", where {' and '.join(known)}" if known else ""
    return (
        f"must be {dtype.name} of shape {tuple(wanted)}{where}, "
        f"got {got.dtype.name} of shape {got.shape}"
    )
