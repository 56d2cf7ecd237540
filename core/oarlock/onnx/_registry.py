"""The functions that implement operators. Registering one does not need the onnx package."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
# By domain and name, then by the first opset that each function is for.
Table = dict[tuple[str, str], dict[int, Callable[..., Any]]]

BUILT_IN: Table = {}
OF_PLUGINS: Table = {}


def domain_named(name: str) -> str:
    """The default domain has two names."""
    return "" if name == "ai.onnx" else name


def _adder(table: Table, domain: str, name: str, since: int) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        table.setdefault((domain_named(domain), name), {})[since] = function
        return function

    return add


def built_in(name: str, domain: str = "", *, since: int = 1) -> Callable[[_Function], _Function]:
    """As `operator`. The function's annotations say how it takes each input: see `signatures`.

    It may return NotImplemented, which leaves the node to the standard's function body.
    """
    return _adder(BUILT_IN, domain, name, since)


def forwarding_to(target: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Return a decorator for a function that passes its `**attributes` on to another.

    Its signature then has that one's keywords, by which nodes are checked.
    """

    def declare(function: _Function) -> _Function:
        signature = inspect.signature(function)
        own = [x for x in signature.parameters.values() if x.kind is not x.VAR_KEYWORD]
        added = [
            x for x in inspect.signature(target).parameters.values() if x.kind is x.KEYWORD_ONLY
        ]
        function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        return function

    return declare


def operator(domain: str, name: str, *, since: int = 1) -> Callable[[_Function], _Function]:
    """Return a decorator that makes a function the operator `name`, from opset `since` of `domain`.

    It gets the node's inputs by position, as tensors or None, and its attributes by keyword. It
    returns a tensor, or a tuple for several outputs. A node that does not fit its signature is
    refused when the model is loaded. The latest function for an operator is the one that is used.
    """
    if not (isinstance(domain, str) and isinstance(name, str) and isinstance(since, int)):
        raise TypeError(
            "operator: it takes a domain, a name and an opset, as in "
            f"operator('com.example', 'Swish', since=1), got {domain!r}, {name!r} and {since!r}"
        )
    return _adder(OF_PLUGINS, domain, name, since)


def find(table: Table, domain: str, name: str, opset: int) -> Callable[..., Any] | None:
    if (versions := table.get((domain, name))) is None:
        return None
    return versions.get(max([0] + [since for since in versions if since <= opset]))
