"""Matching the arguments of a call with `input_spec`."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oarlock._base.nested import leaves, mapped, parts_of
from oarlock._jit.structure import describe, is_leaf
from oarlock._native import Tensor
from oarlock._static.input_spec import InputSpec, fits, misfit


def checked_specs(caller: str, input_spec: Any) -> list[Any]:
    """Return a copy with an InputSpec for each tensor that stands as an example."""
    if not isinstance(input_spec, list | tuple):
        raise TypeError(
            f"{caller}: input_spec must be a list with an InputSpec for each argument, "
            f"got {input_spec!r}"
        )
    import numpy as np

    return mapped(list(input_spec), (Tensor, np.ndarray), InputSpec.from_tensor)  # type: ignore[no-any-return]


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Some compiled functions do not say what they take.
        return []
    return [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]


def specs_of_call(
    specs: Sequence[Any], names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[str, InputSpec] | None]:
    """Return the label and the spec of each tensor of a call that has one, in `describe`'s order.

    `names` are those of the function's positional parameters.
    """
    labels = [*names, *(f"args[{index}]" for index in range(len(names), len(args) + len(specs)))]
    by_label = dict(zip(labels, specs, strict=False))
    given = [*zip(labels, args, strict=False), *kwargs.items()]
    return [item for label, value in given for item in _paired(label, by_label.get(label), value)]


def _paired(label: str, spec: Any, value: Any) -> Iterator[tuple[str, InputSpec] | None]:
    if value is None or not leaves(spec, InputSpec):
        tensors: list[Any] = []
        describe(value, tensors)
        yield from [None] * len(tensors)
    elif isinstance(spec, InputSpec):
        if not is_leaf(value):
            raise TypeError(
                f"to_static: {label} must be a tensor, as its InputSpec says, "
                f"got {type(value).__name__}"
            )
        yield spec.name or label, spec
    else:
        wanted, parts = parts_of(spec) or {}, parts_of(value)
        if parts is None or not wanted.keys() <= parts.keys():
            raise TypeError(f"to_static: {label} must be nested as its input_spec is, {spec}")
        for key, part in parts.items():
            yield from _paired(f"{label}[{key!r}]", wanted.get(key), part)


def require_fit(specs: Sequence[tuple[str, InputSpec] | None], tensors: Sequence[Tensor]) -> None:
    named: dict[str, int] = {}
    for item, tensor in zip(specs, tensors, strict=True):
        if item is not None:
            label, spec = item
            if not fits(spec.shape, tensor.shape, named) or tensor.dtype is not spec.dtype:
                problem = misfit(spec.shape, spec.dtype, tensor, named)
                raise ValueError(f"to_static: {label!r} {problem}")
