"""A backend's compiler, which takes parts of plans. docs/compilers.md is the guide."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from oarlock._dispatch.graph_view import Graph, Node

# What `_hooks.py` supplies of the exporter, for the graph's view: `can_export` and `to_model`.
onnx_exporter: dict[str, Callable[..., Any]] = {}

Engine: TypeAlias = Callable[..., Sequence[Any]]


class Compiler(NamedTuple):
    """`Backend.compiler` documents the fields."""

    backend: str
    build: Callable[["Graph"], Engine]
    supports: Callable[["Node"], object]
    open_lengths: bool
    most_builds: int


def checked_compiler(compiler: Compiler) -> Compiler:
    for role, function in ("a compiler", compiler.build), ("supports", compiler.supports):
        if not callable(function):
            raise TypeError(f"{role} must be a function, got {function!r}")
    if not isinstance(compiler.open_lengths, bool):
        raise TypeError(f"open_lengths must be a bool, got {compiler.open_lengths!r}")
    if type(compiler.most_builds) is not int or compiler.most_builds < 1:
        raise ValueError(f"most_builds must be a positive int, got {compiler.most_builds!r}")
    return compiler
