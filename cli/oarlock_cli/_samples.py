"""The call that `explain` and `bench` make of an op, and the shape that it really has."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import oarlock
from oarlock import introspect, static
from oarlock_cli._terminal import format_shape

Shape = tuple[int, ...]

# Between them, every built-in op takes one: a matrix, a batch of images and a vector.
USUAL_SHAPES: list[Shape] = [(1024, 1024), (8, 64, 56, 56), (2**20,)]


class Typical(NamedTuple):
    """An op's first sample. `shape` is the one asked for only if an operand or a result has it."""

    dtype: oarlock.DType
    sample: introspect.Sample
    shape: Shape


def with_tensors(sample: introspect.Sample, change: Callable[[Any], Any]) -> introspect.Sample:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, oarlock.Tensor) else value

    keywords = {name: changed(value) for name, value in sample.kwargs.items()}
    return introspect.Sample(tuple(map(changed, sample.args)), keywords)


def operand_shapes(sample: introspect.Sample) -> list[Shape]:
    shapes: list[Shape] = []
    with_tensors(sample, lambda tensor: shapes.append(tuple(tensor.shape)))
    return shapes


def _result_shapes(info: introspect.OpInfo, sample: introspect.Sample) -> list[Shape]:
    """Record the call in a program, which checks it and runs no kernel."""
    names = map("x{}".format, itertools.count())
    with static.program_guard(static.Program()):
        args, kwargs = with_tensors(sample, lambda x: static.data(next(names), x.shape, x.dtype))
        returned: Any = info.function(*args, **kwargs)
    return [tuple(item.shape) for item in (returned if info.results else [returned])]


def typical_call(
    info: introspect.OpInfo,
    dtype: oarlock.DType | None,
    shapes: Sequence[Shape],
    place: str = "cpu",
) -> Typical:
    """Return the call for the first of `shapes` that the op takes as it is, or else adapts.

    The dtype is by default float32, where the op takes it.
    """
    preferred = [oarlock.float32, oarlock.int64, *info.dtypes]
    dtype = dtype or next(item for item in preferred if item in info.dtypes)
    adapted = None
    for shape in shapes:
        for sample in itertools.islice(info.samples(dtype, shape, device=place), 1):
            found = [*operand_shapes(sample), *_result_shapes(info, sample)]
            if shape in found:
                return Typical(dtype, sample, shape)
            adapted = adapted or Typical(dtype, sample, found[0])
    if adapted is None:
        raise ValueError(
            f"{info.name} has no {dtype.name} sample of shape {format_shape(shapes[0])}"
        )
    return adapted


def shape_warning(op: str, asked: Shape, used: Shape) -> str:
    advice = f"; give --shape {len(used)} length{'s' * (len(used) != 1)}" * (
        len(used) != len(asked)
    )
    return (
        f"{op} has no sample of shape {format_shape(asked)}, "
        f"so it takes {format_shape(used)} instead{advice}"
    )
