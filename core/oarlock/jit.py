"""Running eager functions as plans, with constants folded, weights packed and ops fused."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from oarlock._jit.function import StaticFunction
from oarlock.nn import Layer

__all__ = ["to_static"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def to_static(function: _Function) -> _Function:
    """Return a function that gives what this one does, from a trace of it. It may decorate one.

    Given a Layer, it does so for its `forward`, and returns the layer. The Python code runs only
    when a call is unlike the earlier ones: in its tensors' shapes, dtypes or places, or in its
    other arguments. It cannot read a tensor's values, so it branches with `static.nn.cond`.
    """
    if isinstance(function, Layer):
        function.forward = to_static(function.forward)  # type: ignore[method-assign]
        return function
    if not callable(function):
        raise TypeError(f"to_static: expected a function or a Layer, got {type(function).__name__}")
    return (
        function
        if isinstance(function, StaticFunction)
        else cast(_Function, StaticFunction(function))
    )
