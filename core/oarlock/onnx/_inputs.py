"""A model's inputs, and checking a call against the types that it declares for them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from oarlock._base.dtypes import numpy_dtype
from oarlock._base.places import Place, held_as
from oarlock._declare.shapes import is_open
from oarlock._interchange.arrays import asarray
from oarlock._ops.shape.queries import is_tensor
from oarlock._static.input_spec import InputSpec
from oarlock.onnx._dtypes import DTYPES, NARROW
from oarlock.onnx._import.structure import Graph
from oarlock.onnx._import.types import ValueType


class FeedError(ValueError, TypeError):
    """The inputs of a call are not those that the model takes."""


class Inputs:
    def __init__(self, graph: Graph) -> None:
        declared: dict[str, Any] = graph.inputs
        self.types: dict[str, ValueType] = {}
        self.replaceable: dict[str, ValueType] = {}  # Those that are also initializers.
        for name, item in declared.items():
            (self.replaceable if name in graph.initializers else self.types)[name] = item

    def __str__(self) -> str:
        return ", ".join(f"{name}: {_in_words(item)}" for name, item in self.types.items())

    def bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a value for each input in order, and then those that replace initializers."""
        given = dict(zip(self.types, args, strict=False))
        if len(args) > len(given):
            raise self._misfit(f"got {len(args)} inputs")
        for name in kwargs:
            if name in given:
                raise self._misfit(f"got {name!r} twice")
            if name not in self.types and name not in self.replaceable:
                raise self._misfit(f"and has no input {name!r}")
        given |= kwargs
        for name, item in self.types.items():
            if name not in given and item.kind != "optional":
                raise FeedError(f"the input {name!r} is missing; it must be {_in_words(item)}")
        return dict.fromkeys(self.types) | given

    def feeds(self, bound: dict[str, Any], place: Place) -> list[Any]:
        """Return the inputs as tensors on a place, and then a dict of any replacements."""
        feeds = [_checked(name, item, bound[name], place) for name, item in self.types.items()]
        if len(bound) > len(feeds):
            others = list(bound.items())[len(feeds) :]
            feeds.append({k: _checked(k, self.replaceable[k], value, place) for k, value in others})
        return feeds

    def by_name(self, feeds: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.types, feeds, strict=False)) | dict(*feeds[len(self.types) :])

    def disagreement(self, feeds: Sequence[Any]) -> str | None:
        """Say which input has a named length that an earlier one gave another value, if any."""
        named: dict[str, tuple[int, str]] = {}
        for (name, item), value in zip(self.types.items(), feeds, strict=False):
            lengths = zip(item.shape or (), value.shape, strict=False) if item.inner is None else ()
            for label, length in lengths:
                if type(label) is str:
                    first, owner = named.setdefault(label, (length, name))
                    if first != length:
                        return (
                            f"the input {name!r} must be {_in_words(item)}, where {label} is "
                            f"{first} as in {owner!r}, got shape {list(value.shape)}"
                        )
        return None

    def specs(self, keeps_names: bool = True) -> list[InputSpec | None]:
        """A container has none, nor has a tensor of unknown rank."""
        identifiers: dict[str, str] = {}

        def length(given: int | str | None) -> int | str | None:
            if not isinstance(given, str):
                return given
            if given not in identifiers:
                name = re.sub(r"\W+|^(?=\d)", "_", given, flags=re.ASCII)
                while name in identifiers.values():
                    name += "_"
                identifiers[given] = name
            return identifiers[given] if keeps_names else None

        return [
            InputSpec(list(map(length, item.shape)), DTYPES[item.element], name)
            if item.inner is None and item.shape is not None
            else None
            for name, item in self.types.items()
        ]

    def _misfit(self, problem: str) -> FeedError:
        takes = ", ".join(map(repr, self.types)) or "nothing"
        return FeedError(f"the model takes {takes}, {problem}")


def _in_words(declared: ValueType) -> str:
    if declared.inner is not None:
        inner = _in_words(declared.inner)
        return f"None or {inner}" if declared.kind == "optional" else f"a list of {inner}"
    lengths = ", ".join("any" if length is None else str(length) for length in declared.shape or ())
    return DTYPES[declared.element].name + f" of shape [{lengths}]" * (declared.shape is not None)


def _checked(name: str, declared: ValueType, given: Any, place: Place) -> Any:
    def refusal(got: str) -> FeedError:
        return FeedError(f"the input {name!r} must be {_in_words(declared)}, got {got}")

    def checked(wanted: ValueType, value: Any) -> Any:
        if wanted.inner is not None and wanted.kind == "optional":
            return None if value is None else checked(wanted.inner, value)
        if wanted.inner is not None:
            if not isinstance(value, list | tuple):
                raise refusal(type(value).__name__)
            return [checked(wanted.inner, item) for item in value]
        try:
            tensor = _as_tensor(value, wanted.element, place)
        except (TypeError, ValueError, OverflowError) as error:
            raise refusal(f"this {type(value).__name__}: {error}") from None
        dtype = DTYPES[wanted.element]
        if tensor.dtype not in (dtype, held_as(dtype, place)) or not _fits(
            wanted.shape, tensor.shape
        ):
            raise refusal(f"{tensor.dtype.name} of shape {list(tensor.shape)}")
        return tensor

    return checked(declared, given)


def _as_tensor(value: Any, element: int, place: Place) -> Any:
    """Python's numbers and lists take the input's dtype. Arrays keep their own."""
    if is_tensor(value):
        return value if value.place == place else value.to(place)
    dtype = DTYPES[element]
    if isinstance(value, list | tuple) or type(value) in (bool, int, float):
        if dtype.kind != "float" and (found := np.asarray(value)).dtype.kind == "f" and found.size:
            raise TypeError("it holds floats")
        return asarray(value, dtype, device=place)
    is_narrow = element in NARROW and isinstance(value, np.ndarray | np.generic)
    if is_narrow and value.dtype == helper.tensor_dtype_to_np_dtype(element):
        value = value.astype(numpy_dtype(dtype))
    return asarray(value, device=place)


def _fits(wanted: Sequence[Any] | None, shape: Sequence[int]) -> bool:
    if wanted is None or len(wanted) != len(shape):
        return wanted is None
    pairs = zip(wanted, shape, strict=True)
    return all(type(a) is not int or is_open(b) or a == b for a, b in pairs)
