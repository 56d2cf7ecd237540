"""The tape: the nodes and edges that the backward pass walks.

A tensor refers to its node, and a node to earlier nodes and to detached tensors. So there are no
cycles, and CPython frees a long chain of nodes without recursing.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from oarlock._autograd.views import catch_up
from oarlock._base.dtypes import DType
from oarlock._base.grad_mode import enabled
from oarlock._native import Tensor

_serials = itertools.count()


class TapeNode:
    """Records the op that produced a tensor. Edges point only to nodes with lower serials."""

    __slots__ = ("__weakref__", "edges", "hooks", "name", "serial", "shared")

    def __init__(self, name: str, edges: Sequence["Edge"]) -> None:
        self.name = name
        self.edges: Sequence[Edge] | None = edges  # None once a backward pass has freed them.
        self.hooks: tuple[Callable[[Any], Tensor], ...] = ()  # Each may change its gradient.
        self.serial = next(_serials)
        # Set while backward visits this node: its gradient, and values that its VJPs share.
        self.shared: tuple[Tensor, object] | None = None


class ViewNode(TapeNode):
    """The node of a view. `view` takes the same view of another tensor."""

    __slots__ = ("view",)
    view: Callable[[Tensor], Tensor]


class WriteNode(TapeNode):
    """The node of a tensor that has been written to."""

    __slots__ = ("owns_gradient",)
    owns_gradient: bool  # Set while backward visits it: whether its VJPs may overwrite that.


class Leaf(TapeNode):
    """The node of a tensor whose `grad` the backward pass accumulates."""

    __slots__ = ("cleared", "grad", "is_frozen")

    def __init__(self) -> None:
        super().__init__("leaf", ())
        self.grad: Tensor | None = None
        # Lazy zeros while `grad` is None, so that a training step neither allocates nor adds them.
        # It holds the cleared gradient's type until the user reads `grad`, and then the zeros.
        self.cleared: Any = None
        self.is_frozen = False  # True while `stop_gradient` is set: earlier tapes add nothing.

    def gradient(self) -> Tensor | None:
        """Return the gradient accumulated since it was last cleared, if any."""
        if self.grad is None and isinstance(self.cleared, Tensor) and self.cleared._version > 0:
            self.grad, self.cleared = self.cleared, None
        return self.grad


# A VJP: called with the node, the gradient of its tensor, and the edge's `arguments`.
Backward: TypeAlias = Callable[..., Tensor]


class Edge(NamedTuple):
    """Links a node to one operand, with that operand's shape and dtype."""

    target: TapeNode
    shape: tuple[int, ...]
    dtype: DType
    backward: Backward
    arguments: tuple[Any, ...]


class Saved:
    """A tensor saved for the backward pass, with its version to detect in-place writes."""

    __slots__ = ("_node", "_value", "_version")

    def __init__(self, tensor: Tensor) -> None:
        if tensor._is_stale:
            catch_up(tensor, "backward")
        self._value = tensor.detach()
        self._version = tensor._version
        self._node = tensor._node

    def restore(self, user: TapeNode, name: str) -> Tensor:
        """Return the tensor attached to its tape node, for higher-order gradients."""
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
    """Return the tape node that receives an operand's gradient, if any."""
    if not isinstance(value, Tensor):
        return None
    if value._is_stale:
        catch_up(value, caller)
    node = value._node
    return node if node is not None and carries_gradient(value.dtype) else None
