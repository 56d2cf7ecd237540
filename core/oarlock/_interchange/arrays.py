"""Making tensors from Python data and from other libraries' memory."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from oarlock import _native
from oarlock._base import dtypes
from oarlock._base.dtypes import DType, DTypeLike, as_dtype, numpy_dtype
from oarlock._base.modes import active_trace, eagerly
from oarlock._base.places import (
    HOST,
    Place,
    PlaceLike,
    as_place,
    current_place,
    place_of_dlpack,
    place_or_current,
)
from oarlock._native import Tensor

DLPACK_VERSION = (1, 0)

# Types registered here are accepted as operands, through their `to_dense`.
SPARSE_TYPES: set[type] = set()

_SCALAR_TYPES = (bool, int, float, complex)
_DEFAULT_FOR_NUMPY_KIND = dict(zip("bifc", dtypes.PYTHON_DEFAULTS.values(), strict=True))


class CopyNeededError(ValueError, BufferError):
    """The standard asks for a ValueError from `asarray`, and for either from `from_dlpack`."""


def asarray(
    obj: object,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """Return `obj` as a tensor, sharing its memory where that is possible.

    Python scalars and lists give bool, int64, float32 or complex64; arrays keep their dtype.
    With no `device`, a tensor stays where it is and other host data goes to the current place.
    `copy=True` always copies, and `copy=False` raises ValueError where a copy is needed.

    >>> array = np.zeros(2, "float32")
    >>> ol.asarray(array)[0] = 5
    >>> array.tolist()
    [5.0, 0.0]
    """
    if copy is not None:
        copy = _choice("asarray", copy)
    return _convert("asarray", obj, dtype, device, copy)


def copy_of(caller: str, data: object, dtype: DTypeLike | None, place: PlaceLike | None) -> Tensor:
    return _convert(caller, data, dtype, place_or_current(place), copy=True)


def from_dlpack(x: Any, /, *, device: PlaceLike | None = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of `x`, an object with a `__dlpack__` method.

    `device` and `copy` are as for `asarray`. To reach the host, `x` may be on any kind of device.
    Pinned and managed memory is shared as the host's.
    """
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: x must have __dlpack__, got {type(x).__name__}")
    copy = _choice("from_dlpack", copy)
    tensor, is_copy = _import("from_dlpack", x, device, copy)
    return _convert("from_dlpack", tensor, None, device, None if is_copy else copy)


def _import(
    caller: str, x: Any, device: PlaceLike | None, copy: bool | None
) -> tuple[Tensor, bool]:
    """Return the tensor that `x` exports, and whether that is the copy that was asked for."""
    place: Place = HOST
    request: dict[str, object] = {}
    if isinstance(x, Tensor):
        place = x.place
    elif hasattr(x, "__dlpack_device__"):
        source = tuple(x.__dlpack_device__())
        try:
            place = place_of_dlpack(*source)
        except ValueError:  # A device that oarlock cannot use.
            if device is None:
                raise
        if device is not None and place is HOST and source[0] != HOST._device.dlpack[0]:
            request = {"dl_device": HOST._device.dlpack, "copy": copy}
    # We copy on a device, in the order of our stream, and in a trace, on every call.
    leaves_copying = place is HOST and not isinstance(x, Tensor) and active_trace() is None
    if copy is False or (copy and leaves_copying):
        request["copy"] = copy
    try:
        capsule = _capsule_of(x, request, place)
    except BufferError as error:
        if copy is False:
            raise CopyNeededError(f"{caller}: with copy=False, {error}") from error
        raise
    is_copy = copy is not None and _native.dlpack_gives_copy(capsule, place._device)
    if copy is False and is_copy:
        raise _needs_copy(caller, x, "it cannot be shared")
    tensor = _native.from_dlpack(capsule, place._device)
    return tensor, is_copy and leaves_copying


def _capsule_of(x: Any, request: dict[str, object], place: Place) -> object:
    """Ask for less each time that a producer from before DLPack 1.0 knows no such keyword."""
    stream = {"stream": place._device.stream} if place._device.stream else {}
    for keywords in [request, {}] if request else [{}]:
        with suppress(TypeError):
            return x.__dlpack__(max_version=DLPACK_VERSION, **keywords, **stream)
    return x.__dlpack__(**stream)


def _choice(caller: str, copy: object) -> bool | None:
    if isinstance(copy, str):
        raise TypeError(f"{caller}: copy must be True, False or None, got {copy!r}")
    return None if copy is None else bool(copy)


def _needs_copy(caller: str, obj: object, reason: str) -> ValueError:
    kind = type(obj).__name__
    return CopyNeededError(f"{caller}: copy=False, but this {kind} needs one: {reason}")


def refuse_conversion(
    caller: str, obj: object, tensor: Any, dtype: DType | None, place: Place | None
) -> None:
    """For `copy=False`. `tensor` is what was read of `obj`."""
    if dtype not in (None, tensor.dtype):
        raise _needs_copy(caller, obj, f"{tensor.dtype.name} must be converted")
    if place not in (None, tensor.place):
        raise _needs_copy(caller, obj, f"it must move to {place}")


def _convert(
    caller: str, obj: object, dtype: DTypeLike | None, place: PlaceLike | None, copy: bool | None
) -> Tensor:
    wanted = None if dtype is None else as_dtype(dtype, caller)
    target = None if place is None else as_place(place)
    if (trace := active_trace()) is not None:
        return trace.asarray(obj, wanted, target, copy)  # type: ignore[no-any-return]
    tensor, is_copy = _read(caller, obj, wanted, copy)
    if target is None:
        target = tensor.place if tensor is obj or tensor.place is not HOST else current_place()
    converts, moves = wanted not in (None, tensor.dtype), target._device is not tensor.place._device
    if copy is False:
        refuse_conversion(caller, obj, tensor, wanted, target)
        if is_copy:
            raise _needs_copy(caller, obj, "it cannot be shared")
    if converts or moves or (copy and not is_copy):
        if tensor._node is not None or tensor._is_stale:
            # An op, so that it is differentiable.
            return tensor.astype(wanted or tensor.dtype, device=target)
        return _native.copy_as(caller, tensor, wanted or tensor.dtype, target._device)
    return tensor


def _read(caller: str, obj: object, wanted: DType | None, copy: bool | None) -> tuple[Tensor, bool]:
    """Return `obj` as a tensor, not always of the wanted dtype, and whether that took a copy."""
    if isinstance(obj, Tensor):
        _refuse_stray(obj)
        return obj, False
    if (plain := _native.from_lists(caller, obj, wanted)) is not None:
        return plain, True
    import numpy as np

    if isinstance(obj, list | tuple | range) or type(obj) in _SCALAR_TYPES:
        return _share(caller, _array_from_python(caller, obj, wanted))[0], True
    if not isinstance(obj, np.ndarray | np.generic) and hasattr(obj, "__dlpack__"):
        return _import(caller, obj, None, False if copy is False else None)
    if type(obj) is not np.ndarray and isinstance(obj, np.ma.MaskedArray):
        raise TypeError(f"{caller}: a tensor has no mask; pass the masked array's filled(value)")
    array = _as_array(caller, obj, copy)
    if array.dtype.kind in "OSU":
        got = f"an array of {obj.dtype}" if isinstance(obj, np.ndarray) else type(obj).__name__
        raise TypeError(f"{caller}: data must be numbers, lists of them or an array, got {got}")
    tensor, is_copy = _share(caller, array)
    return tensor, is_copy or isinstance(obj, np.generic)


def _as_array(caller: str, obj: object, copy: bool | None) -> Any:
    import numpy as np

    if copy is not False or isinstance(obj, np.generic):
        return np.asarray(obj)
    try:
        return np.asarray(obj, copy=False)
    except ValueError as error:
        raise _needs_copy(caller, obj, "it cannot be shared") from error


def _share(caller: str, array: Any) -> tuple[Tensor, bool]:
    """Wrap a NumPy array, copying it if its byte order, alignment or strides are unsupported."""
    dtype = as_dtype(array.dtype, caller)
    tensor = _native.from_numpy(array, dtype)
    if tensor is not None:
        return tensor, False
    return _share(caller, array.astype(numpy_dtype(dtype), order="C"))[0], True


def _array_from_python(caller: str, data: object, wanted: DType | None) -> Any:
    import numpy as np

    try:
        array = np.array(data, order="C")
    except ValueError as error:
        raise ValueError(f"{caller}: nested lists must be rectangular: {error}") from None
    # Where integers fit neither int64 nor uint64, NumPy makes floats or objects of them.
    may_be_huge = array.dtype.kind in "uO" or (array.dtype.kind == "f" and _starts_with_int(data))
    if array.dtype.kind in "OSU":
        for leaf in _leaves(data):
            if not isinstance(leaf, _SCALAR_TYPES):
                raise TypeError(f"{caller}: data must hold numbers, got {type(leaf).__name__}")
    if wanted is None:
        if type(next(_leaves(data), 0.0)) not in _SCALAR_TYPES:
            return array  # Arrays inside a list keep their dtype.
        if may_be_huge and all(isinstance(leaf, int) for leaf in _leaves(data)):
            wanted = dtypes.int64
        elif may_be_huge and any(isinstance(leaf, complex) for leaf in _leaves(data)):
            wanted = dtypes.complex64
        else:
            wanted = _DEFAULT_FOR_NUMPY_KIND.get(array.dtype.kind, dtypes.float32)
    if array.dtype.kind == "c" and wanted.kind not in ("complex", "bool"):
        raise TypeError(f"{caller}: data must be real to become {wanted.name}, got complex numbers")
    if wanted.kind in ("int", "uint") and array.dtype.name != wanted.name:
        try:
            return np.array(data, dtype=wanted.name, order="C")  # This checks each value's range.
        except (OverflowError, ValueError) as error:
            raise type(error)(f"{caller}: data must fit in {wanted.name}: {error}") from None
    # NumPy would round twice on the way to bfloat16, so the caller converts from float64.
    name = "float64" if wanted is dtypes.bfloat16 else wanted.name
    with np.errstate(over="ignore"):
        return array.astype(name, copy=False)


def _starts_with_int(data: object) -> bool:
    return isinstance(next(_leaves(data), None), int)


def _leaves(data: object) -> Iterator[object]:
    if isinstance(data, list | tuple | range):
        for item in data:
            yield from _leaves(item)
    else:
        yield data


def _refuse_stray(obj: Any) -> None:
    """A value that has outlived its trace says where it came from."""
    if type(obj) is not Tensor and hasattr(type(obj), "_require_trace"):
        obj._require_trace()


def as_operand(obj: object, lists_allowed: bool, place: Place) -> object:
    """Return what an op should use for a foreign argument, or None if it is no operand."""
    if active_trace() is not None:  # The runtime takes no Variable here.
        with eagerly():
            return as_operand(obj, lists_allowed, place)
    if isinstance(obj, list | tuple | range):
        if not lists_allowed:
            return None
        tensor = asarray(obj, device=place)
        return tensor if tensor.size > 0 else asarray(obj, dtypes.int64, device=place)
    if type(obj) in SPARSE_TYPES:
        return obj.to_dense()  # type: ignore[attr-defined]
    _refuse_stray(obj)
    np = sys.modules.get("numpy")
    if np is not None and isinstance(obj, np.generic):
        return obj.item()  # Like a Python scalar, it takes the dtype of the tensor beside it.
    return asarray(obj, device=place) if np is not None and isinstance(obj, np.ndarray) else None
