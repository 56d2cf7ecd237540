"""Inspecting, transforming and printing the arguments of a sample."""

from collections.abc import Callable, Iterable
from typing import Any

from oarlock._declare.samples import Sample
from oarlock._native import Tensor


def tensors_in(sample: Sample) -> list[Tensor]:
    values = [*sample.args, *sample.kwargs.values()]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, Tensor)]


def changed(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Return an argument with `change` applied to any tensors in it."""
    if isinstance(value, list):
        return [changed(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def with_tensors(sample: Sample, change: Callable[[Tensor], Tensor]) -> Sample:
    return Sample(
        tuple(changed(value, change) for value in sample.args),
        {name: changed(value, change) for name, value in sample.kwargs.items()},
    )


def holding(sample: Sample, tensors: Iterable[Tensor]) -> Sample:
    """Return the sample with these in place of `tensors_in(sample)`."""
    remaining = iter(tensors)
    return with_tensors(sample, lambda _: next(remaining))


def describe_call(op: str, sample: Sample) -> str:
    """Format a call, as in `sum(float32[3, 4], axis=1)`."""

    def describe(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(describe, value))}]"
        if isinstance(value, Tensor):
            return f"{value.dtype.name}{list(value.shape)}"
        return repr(value)

    keywords = [f"{name}={describe(value)}" for name, value in sample.kwargs.items()]
    return f"{op}({', '.join([*map(describe, sample.args), *keywords])})"
