"""Gradients through indexing, item assignment and in-place operators."""

import operator
from typing import Any

from oarlock._autograd.tape import Edge, Leaf, TapeNode, carries_gradient, source_of
from oarlock._base.grad_mode import no_grad
from oarlock._native import Op, Tensor
from oarlock._ops.creation.filled import zeros


def _frozen(key: Any) -> Any:
    """Return the key with plain ints, since a tensor in it may be overwritten later."""
    if isinstance(key, tuple):
        return tuple(map(_frozen, key))
    if isinstance(key, slice):
        return slice(*map(_frozen, (key.start, key.stop, key.step)))
    return key if key is None or key is ... else operator.index(key)


def _spread(node: TapeNode, grad: Tensor, shape: tuple[int, ...], key: Any) -> Tensor:
    result = zeros(shape, grad.dtype)
    result[key] = grad
    return result


def _select(node: TapeNode, grad: Tensor, key: Any) -> Tensor:
    return grad[key]


def _without(node: TapeNode, grad: Tensor, key: Any) -> Tensor:
    result = grad.clone()
    result[key] = 0
    return result


def track_index(x: Tensor, key: Any, view: Tensor) -> None:
    if (source := source_of(x, "indexing")) is not None:
        edge = Edge(source, x.shape, x.dtype, _spread, (x.shape, _frozen(key)))
        view._node = TapeNode("indexing", [edge])


def _check_target(target: Tensor, caller: str) -> None:
    if isinstance(target._node, Leaf):
        raise ValueError(
            f"{caller}: the tensor written to is a leaf that needs gradients; "
            "write under no_grad(), to its detach(), or with set_value"
        )
    if target._is_shared_view:
        raise ValueError(
            f"{caller}: gradients cannot follow a write through a view; "
            "assign to the whole tensor, as in x[i, j] = x[i, j] + y, or write to a clone"
        )


def track_write(target: Tensor, key: Any, value: Any, caller: str = "item assignment") -> None:
    edges = []
    if carries_gradient(target.dtype):
        key = _frozen(key)
        if (before := source_of(target, caller)) is not None:
            edges.append(Edge(before, target.shape, target.dtype, _without, (key,)))
        if (source := source_of(value, caller)) is not None:
            if value.dtype is not target.dtype:
                value = value.astype(target.dtype)
                source = value._node
            edges.append(Edge(source, value.shape, value.dtype, _select, (key,)))
    if edges:
        _check_target(target, caller)
    with no_grad():
        target[key] = value
    if edges:
        target._node = TapeNode(caller, edges)
        target._renew_history()


def track_in_place(op: Op, target: Tensor, other: object) -> None:
    if carries_gradient(target.dtype):
        _check_target(target, op.__name__)
    before = target.clone()  # The gradient may need the old values.
    track_write(target, ..., op(before, before if other is target else other), op.__name__)
