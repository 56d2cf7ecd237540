"""What is timed: one expression for each library, on the same inputs."""

import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import oarlock
from oarlock import introspect
from oarlock_cli._bench.libraries import OURS, PEERS, DTypeName
from oarlock_cli._bench.spellings import peer_expression
from oarlock_cli._samples import Shape, typical_call
from oarlock_cli._terminal import format_shape


class Call(NamedTuple):
    """The declared op that gives a case's result, and the source text of its arguments."""

    op: str
    arguments: str


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    shape: Shape
    dtype: str
    expressions: Mapping[str, str | None]  # Keyed by library.
    make_inputs: Callable[[], dict[str, Any]]  # Keyed by variable name.
    checked_as: Call | None  # With none, the whole expression is run again on the reference.
    calls: int = 1  # How many ops one evaluation runs.
    setups: Mapping[str, str] = field(default_factory=dict)  # Untimed statements, by library.


def _portable(value: Any) -> Any:
    if isinstance(value, oarlock.Tensor):
        return value.numpy()
    if isinstance(value, oarlock.DType):
        return DTypeName(value.name)
    return list(map(_portable, value)) if isinstance(value, list) else value


def op_case(op: str, shapes: Sequence[Shape], dtype: oarlock.DType | None) -> Case:
    """Return the case for an op's most typical sample, in the first of `shapes` that suits it."""
    info = introspect.find_op(op)
    dtype, sample, shape = typical_call(info, dtype, shapes)
    positional = dict(zip(string.ascii_lowercase, sample.args, strict=False))
    keywords = {key: value for key, value in sample.kwargs.items() if key != "device"}
    arguments = ", ".join([*positional, *(f"{key}={key}" for key in keywords)])
    expressions = {peer: peer_expression(info.name, peer, ", ".join(positional)) for peer in PEERS}
    inputs = {name: _portable(value) for name, value in (positional | keywords).items()}
    return Case(
        name=f"{info.name} {format_shape(shape)}",
        op=info.name,
        shape=shape,
        dtype=dtype.name,
        expressions={OURS: f"op({arguments})", **expressions},
        make_inputs=lambda: inputs,
        checked_as=Call(info.name, arguments),
    )
