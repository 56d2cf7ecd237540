"""Paddle's `scale`."""

from typing import Any, Literal

from oarlock._base.arguments import require_choice
from oarlock._declare.catalog import composite, find_op
from oarlock._declare.parameters import Operand
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.shape.lengths import with_shape
from oarlock._ops.shape.queries import is_tensor

__all__ = ["scale"]


def _whole(name: str, value: Any, x: Tensor) -> Any:
    if type(value) is float and value.is_integer():
        return int(value)
    if isinstance(value, int) or (is_tensor(value) and value.dtype.kind in ("int", "uint")):
        return value
    raise TypeError(f"scale: {name} must be whole if x is {x.dtype.name}; convert x to a float")


@composite()
def scale(
    x: Tensor,
    /,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: Literal["relu", "sigmoid", "softmax", "tanh"] | None = None,
) -> Tensor:
    """Return `x * scale + bias`, or else `(x + bias) * scale`, in the dtype of `x`.

    `scale` may be a tensor of one element. The activation `act` follows, if one is named.
    """
    factor: Any = scale
    if is_tensor(factor):
        factor = with_shape("scale", "scale", factor.flatten(), [1])[0]
    if x.dtype.kind in ("float", "complex"):
        wide = at_least_float32(x)
    else:
        wide, factor, bias = x, _whole("scale", factor, x), _whole("bias", bias, x)
    if type(bias) in (int, float) and bias == 0:
        result = wide * factor
    else:
        result = wide * factor + bias if bias_after_scale else (wide + bias) * factor
    y: Tensor = result.astype(x.dtype, copy=False)
    if act is None:
        return y
    require_choice("scale", "act", act, "relu", "sigmoid", "softmax", "tanh")
    return find_op(act).function(y)
