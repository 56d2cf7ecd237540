"""Methods that write their result to the tensor and return it, by the rules of `x[...] = y`."""

from oarlock._autograd.tape import Leaf
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Ints, Operand
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import assign
from oarlock._ops.indexing.scattering import masked_fill, scatter
from oarlock._ops.shape.lengths import with_shape


def _written(caller: str, x: Tensor, result: Tensor) -> Tensor:
    x[...] = with_shape(caller, "the result", result, x.shape)
    return x


@composite()
def fill_(x: Tensor, /, value: Operand) -> Tensor:
    """Set every element to `value`."""
    x[...] = value
    return x


@composite()
def zero_(x: Tensor, /) -> Tensor:
    """Set every element to 0."""
    return fill_(x, 0)


@composite()
def masked_fill_(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """As `masked_fill`, in place."""
    return _written("masked_fill_", x, masked_fill(x, mask, value))


@composite()
def scatter_(x: Tensor, /, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """As `scatter`, in place."""
    return _written("scatter_", x, scatter(x, index, updates, overwrite))


@composite()
def clip_(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """As `clip`, in place."""
    return _written("clip_", x, x.clone().clip(min, max))  # The gradient needs the old values.


@composite()
def unsqueeze_(x: Tensor, /, axis: Ints) -> Tensor:
    """As `assign(x.unsqueeze(axis), x)`. So `x` gets new memory, and its views keep the old."""
    if isinstance(getattr(x, "_node", None), Leaf):
        raise ValueError("unsqueeze_: x is a leaf that needs gradients; use unsqueeze")
    return assign(x.unsqueeze(axis), x)  # type: ignore[no-any-return]
