"""The Variables that get their values from outside a run: feeds and parameters."""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from oarlock import _native
from oarlock._base.dtypes import DType, DTypeLike, as_dtype
from oarlock._base.modes import refuse_in_trace
from oarlock._native import Tensor
from oarlock._ops.nn.initializers import Constant, XavierUniform
from oarlock._static.program import (
    Node,
    Program,
    append,
    building,
    default_main_program,
    default_startup_program,
    in_dynamic_mode,
    program_guard,
)
from oarlock._static.scope import global_scope
from oarlock._static.variable import Variable

InitialValues: TypeAlias = Callable[[tuple[int, ...], DType], Tensor]

_parameter_numbers = itertools.count()


class Parameter(Variable):
    """A Variable whose value lives in the Scope. Each program that uses it has a twin of it."""

    __slots__ = ("_startup", "_twins")

    def __init__(self, lengths: Sequence[int], dtype: DType, name: str) -> None:
        super().__init__(lengths, dtype, name)
        self._twins = WeakValueDictionary({id(self._program): self})  # They all share this.
        self._startup: Program | None = None  # None for one that was loaded.

    def _set_stop_gradient(self, stops: bool) -> None:
        for twin in list(self._twins.values()):
            twin._choose_stop(stops)

    def _start_as(self, initializer: InitialValues) -> None:
        """Make its startup program set it."""
        if self._startup is None:
            raise ValueError(f"parameter {self.name!r} was loaded, so no startup program sets it")
        with program_guard(self._startup):
            value = initializer(tuple(self.shape), self.dtype)
            append(Node("store", store, {"name": self.name, "value": value}, []))


def set_outside_the_plan(**_: object) -> None:
    """The function of a feed's or parameter's node: the Executor has filled its slot already."""


def _declare(kind: str, name: str, lengths: Sequence[int], dtype: DType) -> Any:
    if in_dynamic_mode():
        raise RuntimeError(f"{kind} needs static mode: call enable_static, or use program_guard")
    refuse_in_trace(f"the making of a new {kind}")
    program = default_main_program()
    if not isinstance(name, str) or not name:
        raise TypeError(f"{kind}: name must be a string that is not empty, got {name!r}")
    if not name.isprintable():  # It may come from a file, and messages show it as it is.
        raise ValueError(f"{kind}: name must be printable, got {name!r}")
    if name in program._inputs:
        raise ValueError(f"{kind}: the program already has a variable named {name!r}")
    if any(length >= 2**63 for length in lengths):
        raise ValueError(f"{kind}: shape {lengths} is too large")
    _native.placeholder([abs(length) for length in lengths], dtype)  # Refuses a huge shape.
    with building([program._body]):
        variable = (Variable if kind == "data" else Parameter)(lengths, dtype, name)
        arguments = {"name": name, "shape": list(lengths), "dtype": dtype}
        append(Node(kind, set_outside_the_plan, arguments, [variable]))
    program._inputs[name] = variable
    return variable


def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Any:
    """Return a Variable that each run is fed. -1 or None is a length that may differ by run.

    A fed tensor brings its sequence offsets, whatever `lod_level` says.
    """
    lengths = [-1 if length is None else operator.index(length) for length in shape]
    if any(length < -1 for length in lengths):
        raise ValueError(
            f"data: the lengths of {name!r} must be -1, None or from 0 up, got {shape}"
        )
    return _declare("data", name, lengths, as_dtype(dtype or float, "data"))


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    *,
    is_bias: bool = False,
    default_initializer: InitialValues | None = None,
) -> Any:
    """Return a Variable that lives in the Scope, and is set by running the startup program.

    By default a bias starts at zero, and anything else as XavierUniform gives it.
    """
    names = (f"parameter_{number}" for number in _parameter_numbers)
    # A loaded model may have brought such names to the scope.
    name = name or next(item for item in names if global_scope().find_var(item) is None)
    initial = checked_initializer(
        "create_parameter", default_initializer or usual_initializer(is_bias)
    )
    parameter = declare_parameter(name, shape, dtype)
    parameter._startup = default_startup_program()
    parameter._start_as(initial)
    return parameter


def usual_initializer(is_bias: bool) -> InitialValues:
    return Constant() if is_bias else XavierUniform()


def checked_initializer(caller: str, initializer: InitialValues) -> InitialValues:
    if not callable(initializer) or isinstance(initializer, type):
        raise TypeError(
            f"{caller}: an initializer must be such as nn.initializer.Normal(), got {initializer!r}"
        )
    return initializer


def parameter_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(shape, Iterable):
        raise TypeError(f"create_parameter: shape must be a list of ints, got {shape!r}")
    lengths = tuple(map(operator.index, shape))
    if any(length < 0 for length in lengths):
        raise ValueError(f"create_parameter: shape must have no negative length, got {shape}")
    return lengths


def declare_parameter(name: str, shape: Sequence[int], dtype: DTypeLike) -> Parameter:
    lengths = parameter_shape(shape)
    parameter: Parameter = _declare("parameter", name, lengths, as_dtype(dtype, "create_parameter"))
    parameter.stop_gradient = False
    parameter._program._parameters.append(parameter)
    return parameter


def in_main_program(parameter: Parameter) -> Parameter:
    """Return the Variable for the same entry of the Scope in the program that is being built."""
    program = default_main_program()
    if parameter._program is program or in_dynamic_mode():
        return parameter
    twin = program._inputs.get(parameter.name)
    if not isinstance(twin, Parameter):
        twin = declare_parameter(parameter.name, parameter.shape, parameter.dtype)
        twin.stop_gradient = parameter.stop_gradient
        twin._startup, twin._twins = parameter._startup, parameter._twins
        twin._twins[id(program)] = twin
    return twin


def store(name: str, value: Tensor) -> None:
    """Every run makes the nodes named "store", whatever it fetches."""
    global_scope().var(name).get_tensor().set(value)
