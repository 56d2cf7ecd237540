"""Paddle's other names for dtypes and modes, and the internals that model files import."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

import oarlock as ol
from oarlock._base import grad_mode
from oarlock._base.dtypes import DTypeLike, as_dtype
from oarlock._base.places import PlaceLike
from oarlock.nn._parameters import is_parameter, mark_as_parameter
from oarlock.paddle import amp, device
from oarlock.paddle._arguments import Function, module_of, not_provided
from oarlock.paddle._sizes import Size

__all__ = [
    "LazyGuard",
    "Size",
    "autocast",
    "create_parameter",
    "disable_signal_handler",
    "disable_static",
    "dtype",
    "is_compiled_with_cinn",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_default_dtype",
    "set_flags",
    "set_grad_enabled",
]

dtype, autocast = ol.DType, amp.auto_cast
is_compiled_with_cinn = is_compiled_with_rocm = is_compiled_with_xpu = device.is_compiled_with_xpu
_DTYPES = {
    "cdouble": ol.complex128,
    "cfloat": ol.complex64,
    "double": ol.float64,
    "float": ol.float32,
    "half": ol.float16,
    "int": ol.int32,
    "long": ol.int64,
    "short": ol.int16,
}
dtypes = module_of(**_DTYPES)


class set_grad_enabled:
    """Takes effect at once. As a `with` block or a decorator, it lasts for that alone."""

    def __init__(self, mode: bool) -> None:
        self._mode, self._before = bool(mode), grad_mode.enabled.get()
        grad_mode.enabled.set(self._mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        grad_mode.enabled.set(self._before)

    def __call__(self, function: Any) -> Any:
        self.__exit__()
        return grad_mode.recording(self._mode)(function)


class LazyGuard(ExitStack):
    """In Paddle it puts off filling parameters. Here they are filled as they are made."""


def shape_under(shape: Any, attr: Any, default_initializer: Any) -> Any:
    """Return a new parameter's shape, which in Paddle is that of the value of an `Assign`."""
    chosen = attr if callable(attr) else getattr(attr, "initializer", None) or default_initializer
    is_assigned = isinstance(chosen, ol.nn.initializer.Assign)
    return np.shape(chosen.value) if is_assigned else shape


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Any:
    shape = shape_under(shape, attr, default_initializer)
    return ol.create_parameter(shape, dtype, name, attr, is_bias, default_initializer)


def disable_static(place: PlaceLike | None = None) -> None:
    ol.disable_static()
    if place is not None:
        ol.set_device(place)


def set_default_dtype(d: DTypeLike) -> None:
    if as_dtype(d, "set_default_dtype") is not ol.float32:
        raise not_provided("a default dtype other than float32")


def set_flags(flags: Mapping[str, Any]) -> None:
    """Paddle's flags tune its engine. Asking for its checks is an error."""
    if flags.get("FLAGS_check_nan_inf"):
        raise not_provided("FLAGS_check_nan_inf")


def disable_signal_handler() -> None:
    """oarlock sets none."""


class _OfParameters(type):
    def __instancecheck__(cls, value: object) -> bool:
        return is_parameter(value)


class Parameter(metaclass=_OfParameters):
    """Gives a tensor with the same memory, which a Layer registers when it is assigned to it."""

    def __new__(cls, data: ol.Tensor, requires_grad: bool = True) -> Any:
        if not ol.in_dynamic_mode() or type(data) is not ol.Tensor:
            raise TypeError("Parameter: data must be an eager tensor, outside any trace")
        parameter = data.detach()
        parameter.stop_gradient = not requires_grad
        mark_as_parameter(parameter)
        return parameter

    @classmethod
    def from_tensor(cls, tensor: ol.Tensor, trainable: bool = True) -> Any:
        return cls(ol.clone(tensor), trainable)


def _refusing(name: str) -> Function:
    def refuse(*_: object, **__: object) -> None:
        raise not_provided(name)

    return refuse


# Files import these to append Paddle's kernels to a program, and have other uses without them.
_FOR_KERNELS = "LayerHelper", "check_dtype", "check_type", "check_variable_and_dtype"
internals = module_of(
    **{name: _refusing(name) for name in _FOR_KERNELS},
    EagerParamBase=Parameter,
    Parameter=Parameter,
    Program=ol.static.Program,
    Variable=ol.static.Variable,
    in_dygraph_mode=ol.in_dynamic_mode,
    in_dynamic_or_pir_mode=lambda: True,
    use_pir_api=lambda: True,
)
annotations = module_of(
    DTypeLike=DTypeLike,
    PlaceLike=PlaceLike,
    **dict.fromkeys(["ShapeLike", "Size1", "Size2", "Size3", "Size4"], int | Sequence[int]),
    **dict.fromkeys(["DataLayout1D", "DataLayout2D", "DataLayout3D"], str),
    **dict.fromkeys(["ParamAttrLike", "TensorLike"], Any),
)
