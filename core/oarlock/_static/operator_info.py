"""Each op's slots and attributes, as an Operator names them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock._base.dtypes import DType
from oarlock._base.messages import unknown_name
from oarlock._declare.parameters import ParameterKind
from oarlock._dispatch.discovery import all_ops
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import assign
from oarlock._ops.nn.sequences import sequence_pool
from oarlock._ops.shape.queries import shape


class Slot(NamedTuple):
    parameter: str
    is_optional: bool = False
    is_repeatable: bool = False


class Attribute(NamedTuple):
    type: type
    default: object = None
    is_required: bool = False
    takes_none: bool = False


class Definition(NamedTuple):
    function: Callable[..., Any]  # It returns a tuple for several outputs, temporaries last.
    inputs: dict[str, Slot]
    attributes: dict[str, Attribute]
    temporaries: tuple[str, ...] = ()
    results: tuple[str, ...] = ("Out",)


def _fc(x: Tensor, w: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor]:
    product = x @ w
    return product if b is None else product + b, product


# The types that are composed of declared ops.
_COMPOSED = {
    "fc": Definition(_fc, {"X": Slot("x"), "W": Slot("w"), "B": Slot("b", True)}, {}, ("MulOut",)),
    "assign": Definition(assign, {"X": Slot("x", is_optional=True)}, {}),
    "shape": Definition(shape, {"X": Slot("x")}, {}),
    "sequence_pool": Definition(
        sequence_pool,
        {"X": Slot("x")},
        {"pool_type": Attribute(str, "average"), "pad_value": Attribute(float, 0.0)},
    ),
}

_ATTRIBUTE_TYPES = {
    ParameterKind.BOOL: bool,
    ParameterKind.INT: int,
    ParameterKind.FLOAT: float,
    ParameterKind.NUMBER: float,
    ParameterKind.INTS: list,
    ParameterKind.AXES: list,
    ParameterKind.DTYPE: DType,
    ParameterKind.STRING: str,
}


def types() -> list[str]:
    """Return the name of every type of Operator."""
    return sorted({*all_ops(), *_COMPOSED})


def definition_of(name: str) -> Definition:
    if name in _COMPOSED:
        return _COMPOSED[name]
    if (info := all_ops().get(name)) is None:
        raise ValueError(f"{unknown_name('op', name, types())} The types are {', '.join(types())}")
    function: Any = info.function
    inputs, attributes = {}, {}
    for item in function._signature.parameters:
        if item.is_operand:
            is_list = item.kind is ParameterKind.TENSOR_LIST
            slot = "X" if is_list and "x" not in info.operands else _slot_name(item.name)
            inputs[slot] = Slot(item.name, not item.required, is_list)
        elif item.kind in _ATTRIBUTE_TYPES:
            default = None if item.required else item.default
            attributes[item.name] = Attribute(
                _ATTRIBUTE_TYPES[item.kind], default, item.required, item.takes_none
            )
    results = tuple(map(_slot_name, info.results or ["out"]))
    return Definition(function, inputs, attributes, results=results)


def _slot_name(name: str) -> str:
    return name.title().replace("_", "")


@dataclass(frozen=True)
class Info:
    """A read-only description of a type of Operator."""

    type: str
    _definition: Definition = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_definition", definition_of(self.type))

    def inputs(self) -> list[str]:
        return list(self._definition.inputs)

    def outputs(self) -> list[str]:
        return [*self.non_temporary_outputs(), *self._definition.temporaries]

    def non_temporary_outputs(self) -> list[str]:
        return list(self._definition.results)

    def attrs(self) -> list[str]:
        return list(self._definition.attributes)

    def attr_type(self, name: str) -> Any:
        """Return bool, int, float, str, list (of ints, or one int) or DType."""
        return self._attribute(name).type

    def attr_default(self, name: str) -> object:
        """Return the default, or None if the attribute is required."""
        return self._attribute(name).default

    def is_optional(self, name: str) -> bool:
        """Return whether a slot or an attribute may be left out, as any output may."""
        if name in self._definition.inputs:
            return self._definition.inputs[name].is_optional
        return name in self.outputs() or not self._attribute(name).is_required

    def is_repeatable(self, slot: str) -> bool:
        """Return whether a slot takes a list of names."""
        if slot not in self.inputs() + self.outputs():
            raise ValueError(
                f"{self.type}: {unknown_name('slot', slot, self.inputs() + self.outputs())}"
            )
        return slot in self._definition.inputs and self._definition.inputs[slot].is_repeatable

    def _attribute(self, name: str) -> Attribute:
        if name not in self._definition.attributes:
            raise ValueError(f"{self.type}: {unknown_name('attribute', name, self.attrs())}")
        return self._definition.attributes[name]
