"""Tracing and saving models."""

from typing import Any

import oarlock as ol
from oarlock._saved_layers import LoadedLayer as TranslatedLayer
from oarlock.paddle._arguments import export, widened

__all__ = [
    "TranslatedLayer",
    "ignore_module",
    "not_to_static",
    "set_code_level",
    "set_verbosity",
    "to_static",
]

to_static = widened(
    ol.jit.to_static,
    2,
    "build_strategy backend",
    only={"property": False},
    hints="build_strategy backend full_graph",
)


# These concern Paddle's rewriting of source code. A trace rewrites none.
def not_to_static(function: Any = None) -> Any:
    return not_to_static if function is None else function


def ignore_module(modules: object) -> None:
    pass


def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    pass


set_verbosity = set_code_level
export(globals(), ol.jit)
