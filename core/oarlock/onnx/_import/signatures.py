"""Finding the function for a node, and reading from its annotations what it takes.

A positional parameter is an input. It gets a tensor, unless it is annotated with one of the forms
in `_values`; one annotated with None is an input that is not implemented. Attributes go by keyword,
also to an input that they were in earlier opsets. A Literal lists the values that are implemented.
The keyword `outputs` gets the number of the node's outputs.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from oarlock.onnx import _operators as _operators  # Which fills BUILT_IN.
from oarlock.onnx._import.structure import Node
from oarlock.onnx._registry import BUILT_IN, OF_PLUGINS, find
from oarlock.onnx._values import ElementType, as_tensor

_Parameter = inspect.Parameter


class Signature:
    def __init__(self, function: Callable[..., Any], is_built_in: bool) -> None:
        self.function, self.is_built_in = function, is_built_in
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._inputs = [x for x in parameters.values() if x.kind <= _Parameter.VAR_POSITIONAL]
        self._annotations = {name: _unless_none(x.annotation) for name, x in parameters.items()}
        self._readers = [_reader(self._annotations[item.name]) for item in self._inputs]
        self._takes_any = any(x.kind is _Parameter.VAR_KEYWORD for x in parameters.values())
        self._problem_of_call = lru_cache(64)(self._why_unbound)
        self.counts_outputs = is_built_in and "outputs" in parameters

    def reader(self, position: int) -> Callable[[Any], Any] | None:
        """Return how it reads an input, or None if as a tensor that may be trained."""
        return self._readers[min(position, len(self._readers) - 1)] if self._readers else None

    def __call__(self, inputs: list[Any], attributes: dict[str, Any]) -> Any:
        given = [
            None if value is None else (self.reader(position) or as_tensor)(value)
            for position, value in enumerate(inputs)
        ]
        return self.function(*given, **attributes)

    def element_types(self, node: Node) -> list[int]:
        """Return those that the node's attributes name."""
        parameters = self._signature.parameters
        return [
            value
            for name, value in node.attributes.items()
            if self._annotations.get(name) == ElementType and value != parameters[name].default
        ]

    def misfits(self, node: Node) -> Iterator[str]:
        """Yield each thing about a node that is not implemented, as "with ..."."""
        parameters = self._signature.parameters
        known = []
        for name, value in node.attributes.items():
            annotation = self._annotations.get(name)
            is_taken = name in parameters or self._takes_any
            if not is_taken or name == "outputs" * self.is_built_in:
                yield f"with the attribute {name}"
                continue
            known.append(name)
            is_list = get_origin(annotation) is list and isinstance(value, list)
            choices = get_args(annotation)[0] if is_list else annotation
            if get_origin(choices) is Literal:
                others = (x for x in (value if is_list else [value]) if x not in get_args(choices))
                yield from (f"with {name}={item!r}" for item in others)
        for name, parameter in zip(node.inputs, self._inputs, strict=False):
            if name and parameter.annotation is None:
                yield f"with the input {parameter.name}"
            elif not name and parameter.default is _Parameter.empty and self._needs(parameter):
                yield f"without the input {parameter.name}"
        if problem := self._problem_of_call(len(node.inputs), tuple(known)):
            yield f"with {len(node.inputs)} inputs and these attributes ({problem})"

    def _why_unbound(self, count: int, keywords: tuple[str, ...]) -> str | None:
        given = dict.fromkeys([*keywords, *["outputs"] * self.counts_outputs])
        try:
            self._signature.bind(*[None] * count, **given)
        except TypeError as error:
            return str(error)
        return None

    def _needs(self, parameter: _Parameter) -> bool:
        is_optional = self._annotations[parameter.name] is not parameter.annotation
        is_single = parameter.kind is not _Parameter.VAR_POSITIONAL
        return self.is_built_in and is_single and not is_optional


def _unless_none(annotation: Any) -> Any:
    """Return X for `X | None`."""
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


def _reader(annotation: Any) -> Any:
    is_marked = get_origin(annotation) is Annotated and callable(annotation.__metadata__[0])
    return annotation.__metadata__[0] if is_marked else None


_signature = cache(Signature)


def signature_for(domain: str, op_type: str, opset: int) -> Signature | None:
    for table in (OF_PLUGINS, BUILT_IN):
        if (function := find(table, domain, op_type, opset)) is not None:
            return _signature(function, table is BUILT_IN)
    return None
