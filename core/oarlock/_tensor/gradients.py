"""The members of Tensor that concern gradients."""

from typing import Any

from oarlock._autograd.engine import backward
from oarlock._autograd.hooks import register_hook
from oarlock._autograd.tape import Leaf
from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.containers import SelectedRows, selected_rows
from oarlock._ops.creation.filled import zeros_like


def leaf_of(tensor: Tensor) -> Leaf | None:
    """Return the tape leaf that holds the tensor's `grad`, even under `stop_gradient=True`."""
    node = tensor._node
    leaf: Leaf | None = tensor._frozen_leaf
    if node is not None or leaf is None:
        return node if isinstance(node, Leaf) else None
    held = leaf.cleared if leaf.grad is None else leaf.grad
    if isinstance(held, Tensor | SelectedRows) and _form(held) != _form(tensor):
        leaf.grad = leaf.cleared = None  # `assign` has changed the tensor meanwhile.
    return leaf


def gradient_of(parameter: Tensor) -> Tensor | None:
    """Return what a trained leaf has got since it was last cleared, if anything."""
    return parameter._node.gradient() if type(parameter._node) is Leaf else None


def _form(x: Tensor | SelectedRows) -> tuple[object, ...]:
    return x.shape, x.dtype, x.place


def _stop_gradient(self: Tensor) -> bool:
    """False if a gradient is recorded for this tensor. Setting it to False makes a leaf."""
    return self._node is None and not (self._is_stale and self._root is not None)


def _set_stop_gradient(self: Tensor, stops: bool) -> None:
    if not isinstance(stops, bool):
        raise TypeError(f"stop_gradient must be a bool, got {stops!r}")
    if stops == _stop_gradient(self):
        return
    self._leave_root()
    node = self._node
    if stops:
        if isinstance(node, Leaf):
            node.is_frozen = True
            self._frozen_leaf = node
        self._node = None
    else:
        self._node = leaf = leaf_of(self) or Leaf()
        self._frozen_leaf = None
        leaf.is_frozen = False


def _grad(self: Tensor) -> Tensor | None:
    """The sum of what `backward` has found for this leaf. None at first, and for other tensors."""
    refuse_in_trace("grad")
    if (leaf := leaf_of(self)) is None:
        return None
    if leaf.grad is None and isinstance(leaf.cleared, type):
        with eagerly():
            leaf.cleared = _zero_gradient(self.detach(), leaf.cleared is SelectedRows)
    return leaf.cleared if leaf.grad is None else leaf.grad


def _set_grad(self: Tensor, value: Tensor | None) -> None:
    leaf = leaf_of(self)
    if value is not None:
        if leaf is None:
            raise ValueError("grad: only a leaf that needs gradients keeps one")
        if not isinstance(value, Tensor | SelectedRows):
            raise TypeError(f"grad must be a Tensor or None, got {type(value).__name__}")
        if _form(value) != _form(self):
            raise ValueError(
                f"grad must be {self.dtype.name} of shape {self.shape} on {self.place}, "
                f"got {value.dtype.name} of shape {value.shape} on {value.place}"
            )
    if leaf is not None:
        leaf.grad, leaf.cleared = None if value is None else value.detach(), None


def clear_grad(self: Tensor, set_to_zero: bool = True) -> None:
    """Set `grad`, if there is one, to zeros or else to None."""
    if (leaf := leaf_of(self)) is not None:
        held = leaf.cleared if leaf.grad is None else leaf.grad
        kind = held if held is None or isinstance(held, type) else type(held)
        leaf.grad, leaf.cleared = None, kind if set_to_zero else None


def _zero_gradient(leaf: Tensor, is_sparse: bool) -> Any:
    if not is_sparse:
        return zeros_like(leaf)
    return selected_rows(asarray([], "int64", device=leaf.place), len(leaf), zeros_like(leaf[:0]))


def set_value(self: Tensor, value: object) -> None:
    """Overwrite the elements from an array or tensor of the same shape and dtype.

    Nothing is recorded, so this may update a leaf that needs gradients.
    """
    source = asarray(value, device=self.place)
    if (source.shape, source.dtype) != (self.shape, self.dtype):
        raise ValueError(
            f"set_value: value must be {self.dtype.name} of shape {self.shape}, "
            f"got {source.dtype.name} of shape {source.shape}"
        )
    self.detach()[...] = source.detach()


MEMBERS = {
    "stop_gradient": property(_stop_gradient, _set_stop_gradient),
    "grad": property(_grad, _set_grad),
    "backward": backward,
    "register_hook": register_hook,
    "clear_grad": clear_grad,
    "set_value": set_value,
}
