"""Operator: one op, bound to the names of a Scope's variables."""

import itertools
from numbers import Integral, Real
from typing import Any

from oarlock._base.dtypes import DType, as_dtype
from oarlock._base.grad_mode import no_grad
from oarlock._base.modes import eagerly
from oarlock._base.places import PlaceLike, as_place, placed_on
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import assign
from oarlock._ops.creation.containers import DenseTensor, SelectedRows, TensorArray
from oarlock._static import operator_info
from oarlock._static.operator_info import Attribute
from oarlock._static.scope import Scope

_output_numbers = itertools.count()


class Operator:
    """`Operator("fc", X="x", W="w", Out="y")`: keywords bind slots to names, or set attributes."""

    Info = operator_info.Info
    types = staticmethod(operator_info.types)

    def __init__(self, type: str, /, **bindings: Any) -> None:
        self._info = info = operator_info.Info(type)
        known = [*info.inputs(), *info.outputs(), *info.attrs()]
        choices = f"its slots and attributes are {', '.join(known)}"
        if unknown := [name for name in bindings if name not in known]:
            raise ValueError(f"{type}: unknown keyword {unknown[0]!r}; {choices}")
        if missing := [
            name for name in known if name not in bindings and not info.is_optional(name)
        ]:
            raise ValueError(f"{type}: {missing[0]} is required; {choices}")
        self._inputs = {slot: self._names(slot, bindings.get(slot)) for slot in info.inputs()}
        self._outputs = {
            slot: self._names(slot, bindings.get(slot))
            or [f"{type}.{slot}@{next(_output_numbers)}"]
            for slot in info.outputs()
        }
        self._binds_out = bindings.get("Out") is not None
        self._attributes = {name: bindings[name] for name in info.attrs() if name in bindings}
        for name, value in self._attributes.items():
            attribute = info._attribute(name)
            if not _has_type(value, attribute):
                wanted = "a list of ints" if attribute.type is list else attribute.type.__name__
                raise TypeError(f"{type}: {name} must be {wanted}, got {value!r}; {choices}")

    def type(self) -> str:
        return self._info.type

    def inputs(self) -> dict[str, list[str]]:
        """Return the names that each input slot is bound to."""
        return {slot: list(names) for slot, names in self._inputs.items()}

    def outputs(self) -> dict[str, list[str]]:
        """As `inputs`. A slot that was left unbound has a unique name."""
        return {slot: list(names) for slot, names in self._outputs.items()}

    def run(self, scope: Scope, place: PlaceLike) -> None:
        """Read the inputs from `scope` and write the outputs, making those that it lacks.

        Inputs that are elsewhere are copied to `place`.
        """
        place = as_place(place)
        if not isinstance(scope, Scope):
            raise TypeError(f"{self.type()}: scope must be a Scope, got {scope!r}")
        definition = self._info._definition
        with eagerly(), no_grad(), placed_on(place):
            if definition.function is assign:
                self._run_assign(scope)
                return
            operands = {
                slot.parameter: values if slot.is_repeatable else values[0]
                for name, slot in definition.inputs.items()
                if (
                    values := [
                        self._read(scope, name, item).to(place) for item in self._inputs[name]
                    ]
                )
            }
            results = definition.function(**operands, **self._attributes)
            results = results if len(self._outputs) > 1 else [results]
            for (name,), value in zip(self._outputs.values(), results, strict=True):
                (scope.find_var(name) or scope.var(name)).get_tensor()._value = assign(value)

    def __repr__(self) -> str:
        bindings = {**self._inputs, **self._outputs, **self._attributes}
        return f"Operator({self.type()!r}, {', '.join(f'{k}={v!r}' for k, v in bindings.items())})"

    def _names(self, slot: str, given: Any) -> list[str]:
        names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        is_repeatable = self._info.is_repeatable(slot)
        fits = len(names) == 1 or (is_repeatable if names else self._info.is_optional(slot))
        if not fits or not all(isinstance(name, str) for name in names):
            wanted = "a list of names" if is_repeatable else "one variable's name"
            raise TypeError(f"{self.type()}: {slot} must be {wanted}, got {given!r}")
        return names

    def _read(self, scope: Scope, slot: str, name: str) -> Tensor | SelectedRows:
        variable = scope.find_var(name)
        content = None if variable is None else variable._content
        if isinstance(content, TensorArray):
            raise TypeError(f"{self.type()}: {slot} must be a tensor, but {name!r} is an array")
        value = content._value if isinstance(content, DenseTensor) else content
        if value is None:
            raise ValueError(f"{self.type()}: {slot} is bound to {name!r}, which has no value")
        return value

    def _run_assign(self, scope: Scope) -> None:
        """`X` may be missing, and may be of any kind, which an untyped `Out` then takes."""
        source = scope.find_var(self._inputs["X"][0]) if self._inputs["X"] else None
        if source is None:
            return
        (name,) = self._outputs["Out"]
        target = scope.find_var(name) if self._binds_out else scope.var(name)
        if target is None:
            raise ValueError(f"assign: Out is bound to {name!r}, which is not in the scope")
        if source._content is None:
            raise TypeError(
                "assign: X must be a dense or LoD tensor, SelectedRows or a tensor array, "
                f"but {self._inputs['X'][0]!r} has no kind"
            )
        copy = assign(source._content)  # First, so that a failure leaves Out without a kind.
        assign(copy, target._as_kind(source._content.__class__))


def _has_type(value: object, attribute: Attribute) -> bool:
    if value is None:
        return attribute.takes_none
    if attribute.type is DType:
        return as_dtype(value) is not None
    if attribute.type is list:
        items = value if isinstance(value, list | tuple) else [value]
        return all(_has_type(item, Attribute(int)) for item in items)
    numbers: dict[type, Any] = {int: Integral, float: Real}
    is_bool = isinstance(value, bool)
    return isinstance(value, numbers.get(attribute.type, attribute.type)) and is_bool == (
        attribute.type is bool
    )
