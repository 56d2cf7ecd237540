"""Copying values into new tensors, existing tensors and tensor arrays."""

from typing import Any

from oarlock._base import grad_mode
from oarlock._base.dtypes import DTypeLike
from oarlock._base.places import Place, PlaceLike
from oarlock._declare.catalog import composite
from oarlock._interchange.arrays import copy_of
from oarlock._native import Tensor
from oarlock._ops.creation.containers import DenseTensor, SelectedRows, TensorArray, as_tensor

__all__ = ["assign", "to_tensor"]


@composite(method=False)
def to_tensor(
    data: object,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """Return a copy of `data` as a tensor, with the dtypes that `asarray` gives.

    The copy has no history. With `stop_gradient=False` it is a leaf that needs gradients.

    >>> ol.to_tensor([[1, 2]], "float32").tolist()
    [[1.0, 2.0]]
    """
    tensor = copy_of("to_tensor", data.detach() if isinstance(data, Tensor) else data, dtype, place)
    tensor.stop_gradient = bool(stop_gradient)
    return tensor


def _copy(x: object) -> Any:
    if isinstance(x, DenseTensor):
        return DenseTensor(_copy(x._tensor()))
    if isinstance(x, TensorArray):
        return TensorArray(map(_copy, x))
    if isinstance(x, SelectedRows):
        return x.clone()
    if not isinstance(x, Tensor):
        return copy_of("assign", x, None, None)
    copy = x.clone()
    copy._lod = x._lod
    return copy


def moved(value: Tensor, place: Place) -> Tensor:
    """As `value.to(place)`, with its sequence offsets."""
    result = value.to(place)
    result._lod = value._lod
    return result


def _overwrite(output: Tensor, value: Tensor) -> None:
    value = moved(value, output.place)
    if grad_mode.enabled.get():
        output._leave_root()  # Its history is no longer a part of that one's.
    if (output.shape, output.dtype) != (value.shape, value.dtype):
        output._rebind(value)
    else:
        output.detach()[...] = value.detach()
        if not grad_mode.enabled.get():
            value._node = output._node  # So that a leaf that is updated under `no_grad` stays one.
        elif not (value.stop_gradient and output.stop_gradient) and not output._is_shared_view:
            output._renew_history()
    output._node, output._lod = value._node, value._lod


def assign_to_fresh_memory(x: object, output: Tensor) -> None:
    """As `assign`, but what a gradient saved of `output` stays intact. Its views miss the write."""
    value = as_tensor(_copy(x))
    output._rebind(value)
    output._node, output._lod = value._node, value._lod


@composite(method=False)
def assign(x: object, output: object = None) -> Any:
    """Return a deep copy of a tensor, NumPy array, list, SelectedRows or tensor array.

    Sequence offsets are copied, and gradients pass through. With `output`, that object takes the
    values, shape, dtype and history of `x`, and is returned. It keeps its place, and a tensor
    whose shape and dtype are unchanged is written in place.
    """
    if isinstance(x, list) and len(x) > 0 and all(isinstance(item, Tensor) for item in x):
        x = TensorArray(x)
    value = _copy(x)
    if output is None:
        return value
    if isinstance(output, Tensor) and not isinstance(value, TensorArray):
        _overwrite(output, as_tensor(value))
    elif isinstance(output, DenseTensor) and not isinstance(value, TensorArray):
        output._value = as_tensor(value)
    elif isinstance(output, list) and isinstance(value, TensorArray):
        output[:] = value
    elif isinstance(output, SelectedRows) and isinstance(value, SelectedRows):
        output._rows, output._height = value._rows, value._height
        output._block._value = value._block._value
    else:
        raise TypeError(
            f"assign: output must be of the kind of x, which is {type(value).__name__}, "
            f"got {type(output).__name__}"
        )
    return output


def _position(caller: str, i: Tensor, limit: int) -> int:
    if i.size != 1 or i.dtype.kind not in ("int", "uint"):
        raise TypeError(f"{caller}: i must be one integer, got {i.dtype.name} of shape {i.shape}")
    position: int = i.item()
    if not 0 <= position < limit:
        raise IndexError(f"{caller}: i must be at least 0 and below {limit}, got {position}")
    return position


def _checked_array(caller: str, array: object) -> list[Tensor]:
    if not isinstance(array, list):
        raise TypeError(f"{caller}: array must be a tensor array, got {type(array).__name__}")
    return array


@composite()
def create_array(dtype: DTypeLike) -> Any:
    """Return an empty tensor array."""
    return TensorArray()


@composite(method=False)
def array_write(x: Tensor, i: Tensor, array: object = None) -> Any:
    """Put a copy of `x` at `i`, which may be the length. Return the array, made if None."""
    items = TensorArray() if array is None else _checked_array("array_write", array)
    position = _position("array_write", i, len(items) + 1)
    items[position : position + 1] = [_copy(x)]
    return items


@composite(method=False)
def array_read(array: object, i: Tensor) -> Tensor:
    """Return a copy of the tensor at position `i`."""
    items = _checked_array("array_read", array)
    return as_tensor(_copy(items[_position("array_read", i, len(items))]))


@composite(method=False)
def array_length(array: object) -> Any:
    """Return the number of tensors: an int, or in a static program a one-element Variable."""
    return len(_checked_array("array_length", array))
