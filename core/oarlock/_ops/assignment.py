"""Copying values into new tensors, existing tensors and tensor arrays."""

from typing import Any

from oarlock._declare.catalog import composite
from oarlock._dtypes import DTypeLike
from oarlock._interchange import copy_of
from oarlock._native import Tensor
from oarlock._places import PlaceLike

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
    """
    tensor = copy_of("to_tensor", data.detach() if isinstance(data, Tensor) else data, dtype, place)
    tensor.stop_gradient = bool(stop_gradient)
    return tensor


class TensorArray(list[Tensor]):
    """A list of tensors, as `array_write` makes one."""


def is_array(x: object) -> bool:
    return isinstance(x, TensorArray) or (
        isinstance(x, list) and len(x) > 0 and all(isinstance(item, Tensor) for item in x)
    )


@composite(method=False)
def assign(x: object, output: object = None) -> Any:
    """Return a copy of a tensor, NumPy array, list or tensor array, which gradients pass through.

    With `output`, that object takes the values, shape, dtype and history of `x`, and is returned.
    If shape and dtype are unchanged, its memory is written in place.
    """
    if isinstance(x, TensorArray) or (isinstance(output, list) and is_array(x)):
        assert isinstance(x, list)
        if output is not None and not isinstance(output, list):
            raise TypeError(f"assign: output must be a tensor array, got {type(output).__name__}")
        array = TensorArray() if output is None else output
        array[:] = [item.clone() for item in x]
        return array
    value = x.clone() if isinstance(x, Tensor) else copy_of("assign", x, None, None)
    if output is None:
        return value
    if not isinstance(output, Tensor):
        raise TypeError(f"assign: output must be a Tensor, got {type(output).__name__}")
    if (output.shape, output.dtype) != (value.shape, value.dtype):
        output._rebind(value)
    else:
        output.detach()[...] = value.detach()
        if not (value.stop_gradient and output.stop_gradient) and not output._is_shared_view:
            output._renew_history()
    output._node = value._node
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
    items[position : position + 1] = [x.clone()]
    return items


@composite(method=False)
def array_read(array: object, i: Tensor) -> Tensor:
    """Return a copy of the tensor at position `i`."""
    items = _checked_array("array_read", array)
    return items[_position("array_read", i, len(items))].clone()


@composite(method=False)
def array_length(array: object) -> Any:
    """Return the number of tensors: an int, or in a static program a one-element Variable."""
    return len(_checked_array("array_length", array))
