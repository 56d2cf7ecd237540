"""Giving Tensor and Variable the members of Paddle's.

oarlock's own code then meets them too. So it calls functions, and not methods, wherever the two
meanings differ, which a test checks. Nor may it count on `+=` to write in place, or on an
operator to widen a tensor to the dtype of a 0-D one.
"""

from collections.abc import Callable, Mapping
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._autograd.tape import Leaf
from oarlock._base.dtypes import BY_NAME
from oarlock._base.modes import refuse_in_trace
from oarlock._declare.catalog import OPERATORS, declare_all
from oarlock._native import Op
from oarlock._ops.shape.eager import is_packed
from oarlock._recording.variable import Traced, Variable
from oarlock._tensor import deferred
from oarlock._tensor.settings import settings_of
from oarlock.paddle._arguments import Function, keywords_of, not_provided, with_common_keywords
from oarlock.paddle._functions import in_place, meanings
from oarlock.paddle._functions.meanings import where
from oarlock.paddle._members.indexing import give_paddles_indexing
from oarlock.paddle._sizes import Count, Size

_ARITHMETIC = "add sub mul truediv floordiv mod pow".split()
_CONVERSIONS = {name: name for name in BY_NAME} | {
    "byte": "uint8",
    "cdouble": "complex128",
    "cfloat": "complex64",
    "char": "int8",
    "double": "float64",
    "half": "float16",
    "int": "int32",
    "short": "int16",
}
_NO_METHODS = set(
    "arange assign complex eye full grad meshgrid tolist tril_indices triu_indices uniform".split()
)
_RESPELLED = {"axis", "dtype", "start_axis"}  # Keywords that Paddle has more forms of.
_OWN = dict(vars(Tensor))
_METHODS: dict[str, Function] = {}


def _method(function: Function) -> Function:
    _METHODS[function.__name__] = function
    return function


@_method
def repeat(x: Tensor, *repeats: Any) -> Tensor:
    return ol.tile(x, repeats[0] if len(repeats) == 1 else repeats)


def place_and_dtype(*targets: Any) -> tuple[Any, Any]:
    """Sort the arguments of a `to`: places, dtypes, tensors that give both, and flags."""
    place = dtype = None
    for target in targets:
        if ol.is_tensor(target):
            place, dtype = target.place, target.dtype
        elif isinstance(target, ol.Place) or (isinstance(target, str) and target not in BY_NAME):
            place = target
        elif not isinstance(target, bool | None):  # Later calls always see a whole copy.
            dtype = target
    return place, dtype


@_method
def to(
    x: Tensor,
    *targets: Any,
    device: Any = None,
    dtype: Any = None,
    other: Tensor | None = None,
    place: Any = None,
    copy: bool = False,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
) -> Tensor:
    place, dtype = place_and_dtype(*targets, other, place, device, dtype)
    return ol.astype(x, dtype or x.dtype, copy=copy, device=place)


def item(x: Tensor, *index: int) -> Any:
    chosen = x if not index else ol.flatten(x)[index] if len(index) == 1 else x[index]
    return _OWN["item"](chosen) if type(chosen) is Tensor else chosen.item()


@_method
def copy_(x: Tensor, other: Any, blocking: bool = True) -> Tensor:
    x.detach()[...] = ol.to_tensor(other, x.dtype, x.place)
    return x


@_method
def detach_(x: Tensor) -> Tensor:
    x.stop_gradient = True
    return x


@_method
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    x.stop_gradient = not requires_grad
    return x


@_method
def gradient(x: Tensor) -> Any:
    return None if x.grad is None else x.grad.numpy()


@_method
def clear_gradient(x: Tensor, set_to_zero: bool = True) -> None:
    x.clear_grad(set_to_zero)


@_method
def element_size(x: Tensor) -> int:
    return x.dtype.itemsize


@_method
def stride(x: Tensor, dim: int | None = None) -> Any:
    return list(x.strides) if dim is None else x.strides[dim]


@_method
def is_contiguous(x: Tensor) -> bool:
    """The layout of a value that a graph computes is not known until it runs."""
    return type(x) is Tensor and is_packed(x)


@_method
def get_tensor(x: Tensor) -> ol.DenseTensor:
    return ol.DenseTensor(x.detach())


@_method
def get_device(x: Tensor) -> int:
    return -1 if x.place.kind == "cpu" else x.place.index


@_method
def split_with_sizes(x: Tensor, split_sizes: list[int], dim: int = 0) -> Any:
    return ol.split(x, split_sizes, dim)


def _fill_diagonal(x: Tensor, value: float, offset: int = 0, wrap: bool = False) -> Tensor:
    if wrap or x.ndim != 2:
        raise not_provided("fill_diagonal_ with wrap, or with other than two axes,")
    return where(ol.eye(x.shape[0], x.shape[1], ol.bool, k=offset, device=x.place), value, x)


def _conversion(dtype: str) -> Function:
    return lambda x: ol.astype(x, dtype, copy=False)


def _of_one_element(convert: Function) -> Function:
    return lambda x: convert(ol.reshape(x, ()) if x.ndim and x.size == 1 else x)


def _construct(cls: type, data: Any = (), dtype: Any = None, place: Any = None) -> Tensor:
    return ol.to_tensor(data, dtype or getattr(data, "dtype", ol.float32), place)


def _set_data(x: Tensor, value: Tensor) -> None:
    refuse_in_trace("an assignment to data")
    x._rebind(value.detach())


def _kept(name: str, usual: Callable[[Tensor], bool]) -> property:
    """A flag that Paddle code sets on parameters for Paddle's own engine."""
    return property(
        lambda x: getattr(settings_of(x), name, usual(x)),
        lambda x, value: setattr(settings_of(x), name, value),
    )


def _as_list(lengths: Any) -> property:
    return property(lambda x: Size(lengths.__get__(x)))


_SHARED_PROPERTIES = {
    "T": property(lambda x: ol.permute_dims(x, tuple(reversed(range(x.ndim))))),
    "block": None,  # Paddle code hands it to an initializer.
    "data": property(lambda x: x.detach(), _set_data),
    "is_cuda": property(lambda x: x.place.kind == "gpu"),
    "itemsize": property(element_size),
    "requires_grad": property(lambda x: not x.stop_gradient, requires_grad_),
}
_EAGER_MEMBERS = {
    "__new__": staticmethod(_construct),
    **{name: _of_one_element(_OWN[name]) for name in ("__float__", "__int__", "__index__")},
    "is_distributed": _kept("is_distributed", lambda x: False),
    "is_leaf": property(lambda x: isinstance(x._node, Leaf | None)),
    "item": with_common_keywords(item),
    "persistable": _kept("persistable", lambda x: x._is_parameter),
    "strides": _as_list(_OWN["strides"]),
    "size": property(lambda x: Count.of(x.shape)),
}


def _give_paddles_operators(cls: type) -> None:
    for name in _ARITHMETIC:
        for special in f"__{name}__", f"__r{name}__":
            setattr(cls, special, meanings.yielding(vars(cls)[special]))
    for name in OPERATORS:
        if f"__i{name}__" in vars(cls):
            delattr(cls, f"__i{name}__")  # So `x += y` binds x to a new tensor.


def install(functions: Mapping[str, Function], new: set[str]) -> None:
    """Make methods of the `new` functions, and of those whose methods lack Paddle's keywords."""
    declare_all()  # An op that was declared later would replace its method.
    for name in deferred.METHODS:
        getattr(Tensor, name)
    added = (new - _NO_METHODS) | {"concat", "is_tensor", "stack"}
    members: dict[str, Any] = {
        name: function
        for name, function in functions.items()
        if name in added
        or (isinstance(own := vars(Tensor).get(name), Op) and keywords_of(own) & _RESPELLED)
    }
    members |= {name: _conversion(dtype) for name, dtype in _CONVERSIONS.items()}
    members |= {name: with_common_keywords(method) for name, method in _METHODS.items()}
    members |= {"fill_diagonal_": in_place.writing(_fill_diagonal), "new_empty": Tensor.new_zeros}
    for cls in Tensor, Variable:
        _give_paddles_operators(cls)
        give_paddles_indexing(cls)
        own = {"shape": _as_list(vars(cls)["shape"]), **(_EAGER_MEMBERS if cls is Tensor else {})}
        for name, member in (members | _SHARED_PROPERTIES | own).items():
            setattr(cls, name, member)
    for kind in "cpu", "gpu":
        setattr(ol.Place, f"is_{kind}_place", lambda place, kind=kind: place.kind == kind)
    ol.DType.__repr__ = lambda self: f"paddle.{self.name}"  # type: ignore[method-assign]
    Traced.size = property(_traced_size)  # type: ignore[assignment, method-assign]


def _traced_size(x: Traced) -> Any:
    count = Size(x.shape).numel()
    return Count.of(Size(x.shape)) if type(count) is int else count
