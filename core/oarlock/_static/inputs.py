"""The Variables that get their values from outside a run: feeds and parameters."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias
from weakref import WeakSet

from oarlock import _native
from oarlock._base.dtypes import DType, DTypeLike, as_dtype
from oarlock._base.modes import in_dynamic_mode, refuse_in_trace
from oarlock._base.places import current_place
from oarlock._graph import intrinsics
from oarlock._graph.ir import Effect, Intrinsic, Node
from oarlock._native import Tensor
from oarlock._recording.builder import current_builder
from oarlock._recording.intrinsics import constant
from oarlock._recording.variable import Variable, record
from oarlock._static import names
from oarlock._static.initializers import Constant, XavierUniform
from oarlock._static.input_spec import checked_lengths, symbolic_shape
from oarlock._static.program import (
    Program,
    ProgramBuilder,
    default_main_program,
    default_startup_program,
    program_guard,
)
from oarlock._static.scope import global_scope
from oarlock._tensor import settings

InitialValues: TypeAlias = Callable[[tuple[int, ...], DType], Tensor]


class Parameter(Variable):
    """A Variable whose value lives in the Scope. Each program that uses it has a twin of it."""

    __slots__ = ("_declaration", "_is_name_made_up", "_saved_as", "_settings", "_startup", "_twins")

    def __init__(self, declaration: Node) -> None:
        super().__init__(declaration.output)
        self._declaration = declaration
        self._twins = WeakSet([self._builder])  # The builders that have one. They all share this.
        self._startup: Program | None = None  # None for one that was loaded.
        self._is_name_made_up = False
        self._settings = settings.Settings()  # Its twins share these.
        self._saved_as: dict[str, str] = {}  # Its made-up name in each saved model, by digest.

    trainable = settings.MEMBERS["trainable"]
    regularizer = settings.MEMBERS["regularizer"]
    need_clip = settings.MEMBERS["need_clip"]
    optimize_attr = settings.MEMBERS["optimize_attr"]

    def _set_stop_gradient(self, stops: bool) -> None:
        for builder in list(self._twins):
            builder.inputs[self.name]._choose_stop(stops)  # type: ignore[attr-defined]

    def _start_as(self, initializer: InitialValues) -> None:
        """Make its startup program set it."""
        if self._startup is None:
            raise ValueError(f"parameter {self.name!r} was loaded, so no startup program sets it")
        with program_guard(self._startup):
            builder = current_builder()
            earlier = builder.block.nodes[-1:]
            value = initializer(tuple(self.shape), self.dtype)
            if builder.block.nodes[-1:] != earlier and _is_fresh(value, builder.block.nodes[-1]):
                builder.append(_HAND_OVER, {"name": self.name, "value": value})
            else:
                record_store(self.name, value)


def _is_fresh(value: object, last: Node) -> bool:
    """Return whether the last node made it, in memory of its own."""
    if not isinstance(value, Variable) or value._value.memory is not value._value:
        return False
    is_new = last.op is intrinsics.CONSTANT or not isinstance(last.op, Intrinsic)
    return is_new and value._value in last.outputs


def _declare(op: Intrinsic, name: str, lengths: Sequence[int | str], dtype: DType) -> Any:
    kind, builder = op.name, current_builder()
    if in_dynamic_mode():
        raise RuntimeError(f"{kind} needs static mode: call enable_static, or use program_guard")
    if builder.is_trace:
        refuse_in_trace(f"the making of a new {kind}")
    assert isinstance(builder, ProgramBuilder)
    if not isinstance(name, str) or not name:
        raise TypeError(f"{kind}: name must be a string that is not empty, got {name!r}")
    if not name.isprintable():  # It may come from a file, and messages show it as it is.
        raise ValueError(f"{kind}: name must be printable, got {name!r}")
    if name in builder.inputs:
        raise ValueError(f"{kind}: the program already has a variable named {name!r}")
    known = [abs(length) for length in lengths if isinstance(length, int)]
    if any(length >= 2**63 for length in known):
        raise ValueError(f"{kind}: shape {lengths} is too large")
    _native.placeholder(known + [1] * (len(lengths) - len(known)), dtype)  # Refuses a huge shape.
    with builder.building([builder.body]):
        value = builder.value(symbolic_shape(lengths), dtype)
        value.name = name
        node = builder.append(op, {"name": name, "shape": list(lengths), "dtype": dtype}, [value])
        builder.inputs[name] = Variable(value) if op is intrinsics.DATA else Parameter(node)
    return builder.inputs[name]


def data(
    name: str, shape: Sequence[int | str | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Any:
    """Return a Variable that each run is fed. -1 or None is a length that may differ by run.

    So is a string, and all the lengths of one name must be equal in each run. A fed tensor brings
    its sequence offsets, whatever `lod_level` says.
    """
    lengths = checked_lengths("data", name, shape)
    return _declare(intrinsics.DATA, name, list(lengths), as_dtype(dtype or float, "data"))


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
    return new_parameter(shape, dtype, name, usual_initializer(is_bias, default_initializer))


def new_parameter(
    shape: Sequence[int], dtype: DTypeLike, name: str | None, initial: InitialValues
) -> Parameter:
    checked_initializer("create_parameter", initial)
    chosen = name or names.made_up(default_main_program()._builder)
    parameter = declare_parameter(chosen, shape, dtype)
    parameter._is_name_made_up = not name
    if name:
        names.give(name)
    parameter._startup = default_startup_program()
    parameter._start_as(initial)
    return parameter


_global_initializers: list[InitialValues | None] = [None, None]  # Of weights, and of biases.


def set_global_initializer(
    weight_init: InitialValues | None, bias_init: InitialValues | None = None
) -> None:
    """Replace each layer's own choice for the parameters made from now on. None restores it.

    The initializer in a `weight_attr` or a `bias_attr` still comes first.
    """
    _global_initializers[:] = [
        None if item is None else checked_initializer("set_global_initializer", item)
        for item in (weight_init, bias_init)
    ]


def usual_initializer(is_bias: bool, default: InitialValues | None) -> InitialValues:
    chosen = _global_initializers[bool(is_bias)] or default
    return chosen or (Constant() if is_bias else XavierUniform())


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
    parameter: Parameter = _declare(
        intrinsics.PARAMETER, name, lengths, as_dtype(dtype, "create_parameter")
    )
    parameter.stop_gradient = False
    parameter._builder.parameters.append(parameter)  # type: ignore[attr-defined]
    return parameter


def in_main_program(parameter: Parameter) -> Parameter:
    """Return the Variable for the same entry of the Scope in the program that is being built."""
    builder = current_builder()
    if parameter._builder is builder or in_dynamic_mode():
        return parameter
    twin = builder.inputs.get(parameter.name) if isinstance(builder, ProgramBuilder) else None
    if not isinstance(twin, Parameter):
        twin = declare_parameter(parameter.name, parameter.shape, parameter.dtype)
        twin.stop_gradient = parameter.stop_gradient
        twin._startup, twin._twins = parameter._startup, parameter._twins
        twin._is_name_made_up, twin._saved_as = parameter._is_name_made_up, parameter._saved_as
        twin._settings = parameter._settings
        twin._twins.add(builder)
    return twin


def store(name: str, value: Tensor) -> None:
    global_scope()._own(name).get_tensor().set(value)


_STORE = intrinsics.declare("store", "name value", store, effect=Effect.ALWAYS)


_READ = intrinsics.declare(
    "read_stored", "name", lambda name: global_scope()._own(name).get_tensor()._tensor().clone()
)


def read_stored(parameter: Parameter) -> Any:
    """In a startup program, return the value that a parameter has been given so far."""
    return record(_READ, {"name": parameter.name}, tuple(parameter.shape), parameter.dtype)


def _hand_over(name: str, value: Tensor) -> None:
    """As `store`, with no second copy of what may be most of the memory."""
    held = global_scope()._own(name).get_tensor()._value = value.detach().to(current_place())
    held._lod = None


# As a write, so that no pass shares the value with another node, or keeps it between runs.
_HAND_OVER = intrinsics.declare(
    "hand_over", "name value", _hand_over, writes="value", effect=Effect.ALWAYS
)


def record_store(name: str, value: Any) -> None:
    """Make each run of the program that is being built put a value in the Scope."""
    given = constant("store", value) if type(value) is Tensor else value
    current_builder().append(_STORE, {"name": name, "value": given})
