"""Matching the arguments of a call with `input_spec`."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock._base.nested import leaves, mapped, parts_of
from oarlock._base.places import held_as
from oarlock._jit.structure import Structure
from oarlock._native import Specs, Tensor
from oarlock._static.input_spec import InputSpec, fits, misfit


class Check(NamedTuple):
    position: int  # Among the call's tensors.
    label: str
    spec: InputSpec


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


def checks_of_call(
    specs: Sequence[Any],
    names: Sequence[str],
    call: Structure,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> list[Check]:
    """`names` are those of the function's positional parameters."""
    labels = [*names, *(f"args[{index}]" for index in range(len(names), len(args) + len(specs)))]
    by_label = dict(zip(labels, specs, strict=False))
    given = [*zip(labels, args, strict=False), *kwargs.items()]
    return [x for label, value in given for x in _paired(call, label, by_label.get(label), value)]


def _paired(call: Structure, label: str, spec: Any, value: Any) -> Iterator[Check]:
    if value is None or not leaves(spec, InputSpec):
        return
    if isinstance(spec, InputSpec):
        if (position := call.position_of(value)) is None:
            raise TypeError(
                f"to_static: {label} must be a tensor, as its InputSpec says, "
                f"got {type(value).__name__}"
            )
        yield Check(position, spec.name or label, spec)
    else:
        wanted = parts_of(spec) or {}
        parts = value if isinstance(value, Mapping) else parts_of(value)
        if parts is None or not wanted.keys() <= parts.keys():
            raise TypeError(f"to_static: {label} must be nested as its input_spec is, {spec}")
        for key, part in parts.items():
            yield from _paired(call, f"{label}[{key!r}]", wanted.get(key), part)


class Fit:
    """The checks of the calls that have one nesting, with so many tensors."""

    def __init__(self, checks: Sequence[Check], count: int) -> None:
        self.checks = checks
        self._specs = Specs([(x.position, x.spec.dtype, tuple(x.spec.shape)) for x in checks])
        self._others = sorted({*range(count)} - {item.position for item in checks})

    def require(self, tensors: list[Tensor]) -> Hashable:
        """Return the shapes of the tensors that have no spec."""
        if not self._specs.fit(tensors):
            _explain_misfit(self.checks, tensors)
        return tuple([tensors[position].shape for position in self._others])


def _explain_misfit(checks: Sequence[Check], tensors: Sequence[Tensor]) -> None:
    named: dict[str, int] = {}
    for position, label, spec in checks:
        tensor = tensors[position]
        has_dtype = tensor.dtype is spec.dtype or tensor.dtype is held_as(spec.dtype, tensor.place)
        if not fits(spec.shape, tensor.shape, named) or not has_dtype:
            raise ValueError(
                f"to_static: {label!r} {misfit(spec.shape, spec.dtype, tensor, named)}"
            )
