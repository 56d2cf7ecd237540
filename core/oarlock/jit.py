"""Running eager functions as plans, with constants folded, weights packed and ops fused."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, overload

from oarlock._jit.function import StaticFunction
from oarlock._jit.specs import checked_specs
from oarlock._saved_layers import load, save
from oarlock.nn import Layer

__all__ = ["load", "save", "to_static"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@overload
def to_static(function: _Function, input_spec: Sequence[Any] | None = None) -> _Function: ...
@overload
def to_static(*, input_spec: Sequence[Any] | None = None) -> Callable[[_Function], _Function]: ...
def to_static(function: Any = None, input_spec: Sequence[Any] | None = None) -> Any:
    """Return a function that gives what this one does, from a trace of it. It may decorate one.

    Given a Layer, it does so for its `forward`, and returns the layer. The Python code runs only
    when a call is unlike the earlier ones: in its tensors' shapes, dtypes or places, or in its
    other arguments. It cannot read a tensor's values, so it branches with `static.nn.cond`.

    `input_spec` has a `static.InputSpec` for each of the first arguments, nested as they are, or
    None. One trace then serves all the lengths that those leave open.

    >>> scaled = ol.jit.to_static(lambda x: x / x.shape[0], [ol.static.InputSpec(["n"])])
    >>> scaled(ol.ones([2])).tolist(), scaled(ol.ones([4])).tolist()
    ([0.5, 0.5], [0.25, 0.25, 0.25, 0.25])
    """
    specs = None if input_spec is None else checked_specs("to_static", input_spec)
    if function is None:
        return partial(to_static, input_spec=specs)
    if isinstance(function, Layer):
        function.forward = to_static(function.forward, specs)  # type: ignore[method-assign]
        return function
    if not callable(function):
        raise TypeError(f"to_static: expected a function or a Layer, got {type(function).__name__}")
    if not isinstance(function, StaticFunction):
        return StaticFunction(function, specs)
    return function if specs is None else StaticFunction(function._function, specs)
