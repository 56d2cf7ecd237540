"""Questions about dtypes: their limits, their kinds and how they combine."""

from functools import reduce
from typing import NamedTuple, TypeAlias

from oarlock import _native
from oarlock._base import dtypes
from oarlock._base.dtypes import DType, DTypeLike, as_dtype, integer_range
from oarlock._base.messages import unknown_name
from oarlock._native import Tensor
from oarlock._ops.elementwise.arithmetic import add
from oarlock._ops.shape.queries import is_tensor

KindLike: TypeAlias = DType | str | tuple[DType | str, ...]

_KINDS: dict[str, tuple[dtypes.DTypeKind, ...]] = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "complex"),
}
_FRACTION_BITS = {
    dtypes.float16: 10,
    dtypes.bfloat16: 7,
    dtypes.float32: 23,
    dtypes.float64: 52,
}
_PARTS = {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(caller: str, given: object) -> DType:
    return as_dtype(given.dtype if is_tensor(given) else given, caller)  # type: ignore[attr-defined]


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """Return the limits of a floating-point dtype. For a complex one, those of its parts."""
    dtype = _dtype_of("finfo", type)
    dtype = _PARTS.get(dtype, dtype)
    if dtype.kind != "float":
        raise ValueError(f"finfo: type must be floating point, got {dtype.name}")
    bits = 8 * dtype.itemsize
    eps = 2.0 ** -_FRACTION_BITS[dtype]
    top_exponent = 2 ** (bits - 2 - _FRACTION_BITS[dtype]) - 1
    largest = (2 - eps) * 2.0**top_exponent
    return FloatInfo(bits, eps, largest, -largest, 2.0 ** (1 - top_exponent), dtype)


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    """Return the limits of an integer dtype."""
    dtype = _dtype_of("iinfo", type)
    if dtype.kind not in ("int", "uint"):
        raise ValueError(f"iinfo: type must be an integer dtype, got {dtype.name}")
    values = integer_range(dtype)
    return IntegerInfo(8 * dtype.itemsize, values[-1], values[0], dtype)


def isdtype(dtype: DTypeLike, kind: KindLike) -> bool:
    """Return whether `dtype` is a given dtype, of a named kind, or any of a tuple of those.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" and "numeric".
    """
    dtype = as_dtype(dtype, "isdtype")
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, item) for item in kind]
    if not isinstance(kind, str):
        return dtype is as_dtype(kind, "isdtype")
    if kind not in _KINDS:
        raise ValueError(f"isdtype: {unknown_name('kind', kind, _KINDS)}")
    return dtype.kind in _KINDS[kind]


def _promoted(dtype: DType, other: DType | complex) -> DType:
    second = _native.placeholder([], other) if isinstance(other, DType) else other
    [(_, result)] = _native.infer(add, (_native.placeholder([], dtype), second))  # type: ignore[arg-type]
    return result


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | complex) -> DType:
    """Return the dtype that these tensors, dtypes and Python scalars have when combined."""
    scalars = [item for item in arrays_and_dtypes if isinstance(item, int | float | complex)]
    dtypes = [
        _dtype_of("result_type", item)
        for item in arrays_and_dtypes
        if not isinstance(item, int | float | complex)
    ]
    if not dtypes:
        raise ValueError("result_type: at least one tensor or dtype is required")
    others: list[DType | complex] = [*dtypes[1:], *scalars]
    return reduce(_promoted, others, dtypes[0])


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Return whether `from_` promotes to `to` within its kind: bool, integer or floating point."""
    source, target = _dtype_of("can_cast", from_), as_dtype(to, "can_cast")
    groups = ("bool", "integral", ("real floating", "complex floating"))
    is_alike = all(isdtype(source, group) == isdtype(target, group) for group in groups)
    try:
        return is_alike and _promoted(source, target) is target
    except TypeError:  # No dtype holds both.
        return False
