"""Parameters: tensors in eager mode, and Variables that live in the Scope in a program."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from oarlock._base.arguments import checked_number
from oarlock._base.dtypes import DTypeLike, as_dtype
from oarlock._base.modes import eagerly, in_dynamic_mode, refuse_in_trace
from oarlock._base.places import HOST, placed_on
from oarlock._graph import intrinsics
from oarlock._graph.ir import Effect
from oarlock._graph.pruning import needed_nodes
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._passes.extraction import extract
from oarlock._plans.compiling import Plan
from oarlock._recording.builder import current_builder
from oarlock._recording.variable import Variable
from oarlock._static import inputs
from oarlock._static.initializers import Assign
from oarlock._static.inputs import InitialValues
from oarlock._static.program import default_startup_program, program_guard
from oarlock._static.scope import global_scope
from oarlock._tensor.settings import WeightDecayRegularizer, checked_regularizer, settings_of


@dataclass(frozen=True)
class ParamAttr:
    """Settings for a layer's `weight_attr` or `bias_attr`.

    learning_rate: a factor on the optimizer's rate.
    regularizer: such as `regularizer.L2Decay(1e-4)`, in place of the optimizer's `weight_decay`.
    need_clip: whether the optimizer's `grad_clip` applies.
    """

    name: str | None = None
    initializer: InitialValues | None = None
    learning_rate: float = 1.0
    regularizer: WeightDecayRegularizer | None = None
    trainable: bool = True
    _: KW_ONLY
    need_clip: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise TypeError(f"ParamAttr: name must be a str, got {self.name!r}")
        if self.initializer is not None:
            inputs.checked_initializer("ParamAttr", self.initializer)
        checked_number("ParamAttr", "learning_rate", self.learning_rate)
        checked_regularizer("ParamAttr", self.regularizer)


# False asks for no parameter at all.
AttrLike: TypeAlias = ParamAttr | InitialValues | str | bool | None


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: InitialValues | None = None,
) -> Any:
    """Return a tensor that needs gradients, and that a Layer registers when it is assigned to it.

    `attr` is a ParamAttr, an initializer, a name, or False to return None. By default a bias starts
    at zero, and anything else as XavierUniform gives it. In static mode it is a Variable.
    """
    if attr is False:
        return None
    if isinstance(attr, str):
        attr = ParamAttr(attr)
    elif isinstance(attr, WeightDecayRegularizer):
        attr = ParamAttr(regularizer=attr)
    elif attr is None or attr is True or callable(attr):
        attr = ParamAttr(initializer=attr if callable(attr) else None)
    if not isinstance(attr, ParamAttr):
        raise TypeError(
            f"create_parameter: attr must be a ParamAttr, an initializer or False, got {attr!r}"
        )
    initial = attr.initializer or inputs.usual_initializer(is_bias, default_initializer)
    if in_dynamic_mode():
        dtype, shape = as_dtype(dtype, "create_parameter"), inputs.parameter_shape(shape)
        initial = inputs.checked_initializer("create_parameter", initial)
        parameter: Any = to_tensor(initial(shape, dtype), dtype)
        if parameter.shape != shape:
            raise ValueError(
                f"create_parameter: the initializer must give shape {shape}, got {parameter.shape}"
            )
        mark_as_parameter(parameter)
        settings_of(parameter).name = attr.name or name
    else:
        parameter = inputs.new_parameter(shape, dtype, attr.name or name, initial)
    parameter.trainable, parameter.need_clip = bool(attr.trainable), attr.need_clip
    parameter.regularizer = attr.regularizer
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    return parameter


def required(caller: str, weight_attr: AttrLike) -> AttrLike:
    if weight_attr is False:
        raise ValueError(f"{caller}: weight_attr cannot be False, since the layer needs its weight")
    return weight_attr


def _zero_stored_row(name: str, row: int) -> None:
    global_scope().var(name).get_tensor()._tensor().detach()[row] = 0


_ZERO_ROW = intrinsics.declare("zero_row", "name row", _zero_stored_row, effect=Effect.ALWAYS)


def zero_row(parameter: Any, row: int) -> None:
    """Zero one row of a new parameter's initial value."""
    if isinstance(parameter, Tensor):
        parameter.detach()[row] = 0
        return
    with program_guard(default_startup_program()):
        current_builder().append(_ZERO_ROW, {"name": parameter.name, "row": row})


def stored_copy(variable: Variable) -> Any:
    """Return an entry of the Scope that is not trained, and starts with this Variable's value."""
    refuse_in_trace("the making of a new buffer")
    nodes = needed_nodes(variable._builder.body, [variable._value], effects=())
    if any(node.op in (intrinsics.DATA, intrinsics.PARAMETER) for node in nodes):
        raise ValueError(
            "register_buffer: in a program, tensor cannot depend on feeds or parameters"
        )
    with eagerly(), placed_on(HOST):
        (value,) = Plan(extract(nodes, [], [variable._value], HOST, {})).run([])
    attr = ParamAttr(initializer=Assign(value.numpy()), trainable=False)
    return create_parameter(value.shape, value.dtype, attr=attr)


def mark_as_parameter(value: object) -> None:
    if type(value) is Tensor:
        value._is_parameter = True


def is_parameter(value: object) -> bool:
    return isinstance(value, inputs.Parameter) or (type(value) is Tensor and value._is_parameter)
