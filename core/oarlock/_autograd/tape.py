"""The graph of gradients.

A tensor refers to its node, and a node to earlier nodes and to detached tensors. So there are no
cycles, and CPython frees a long chain of nodes without recursing.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock._base.dtypes import DType
from oarlock._base.grad_mode import enabled
from oarlock._native import Tensor

_serials = itertools.count()


class TapeNode:
    """How one tensor was made. Its edges lead only to nodes with lower serials."""

    __slots__ = ("edges", "name", "serial", "shared")

    def __init__(self, name: str, edges: Sequence["Edge"]) -> None:
        self.name = name
        self.edges: Sequence[Edge] | None = edges  # None once a backward pass has used them up.
        self.serial = next(_serials)
        # While a backward pass is here: its gradient, and what the edges' formulas share.
        self.shared: tuple[Tensor, object] | None = None


class Leaf(TapeNode):
    """A tensor that the user asked for the gradient of."""

    __slots__ = ("cleared", "grad", "is_frozen")

    def __init__(self) -> None:
        super().__init__("leaf", ())
        self.grad: Tensor | None = None
        # Stands for zeros while `grad` is None, so that a training step makes and adds none. It is
        # the type of the gradient that was cleared, until the user reads it, and then the zeros.
        self.cleared: Any = None
        self.is_frozen = False  # While its tensor is stopped, graphs from before add nothing here.

    def gradient(self) -> Tensor | None:
        """Return what has been added up since the last clearing, if anything."""
        if self.grad is None and isinstance(self.cleared, Tensor) and self.cleared._version > 0:
            self.grad, self.cleared = self.cleared, None
        return self.grad


# Called with the node, the gradient of its tensor, and the edge's `arguments`.
Backward: TypeAlias = Callable[..., Tensor]


class Edge(NamedTuple):
    """Leads to an operand, which has this shape and dtype."""

    target: TapeNode
    shape: tuple[int, ...]
    dtype: DType
    backward: Backward
    arguments: tuple[Any, ...]


class Saved:
    """A tensor that a gradient will need, and proof that it has not been overwritten."""

    __slots__ = ("_node", "_value", "_version")

    def __init__(self, tensor: Tensor) -> None:
        self._value = tensor.detach()
        self._version = tensor._version
        self._node = tensor._node

    def restore(self, user: TapeNode, name: str) -> Tensor:
        """Return the tensor with its history, so that a gradient can be differentiated again."""
        if self._value._version != self._version:
            raise RuntimeError(
                f"backward: the gradient of {user.name} needs {name}, which was overwritten "
                "afterwards; write to a clone of it instead"
            )
        if not enabled.get():
            return self._value
        tensor = self._value.detach()
        tensor._node = user if name == "out" else self._node
        return tensor


def carries_gradient(dtype: DType) -> bool:
    return dtype.kind in ("float", "complex")


def source_of(value: object, caller: str) -> TapeNode | None:
    """Return the node to which the gradient of an operand goes, if any."""
    if not isinstance(value, Tensor):
        return None
    if value._is_stale:
        raise RuntimeError(
            f"{caller}: this view was taken before its tensor was written to, so its gradient "
            "cannot be followed; take the view again"
        )
    node = value._node
    return node if node is not None and carries_gradient(value.dtype) else None
