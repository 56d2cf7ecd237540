"""Gradients through indexing, item assignment and in-place operators."""

from numbers import Number
from operator import itemgetter
from typing import Any

from oarlock._autograd.tape import (
    Edge,
    Leaf,
    TapeNode,
    ViewNode,
    WriteNode,
    carries_gradient,
    source_of,
)
from oarlock._autograd.totals import Buffer, Sliced
from oarlock._autograd.views import root_of, write_through
from oarlock._base.grad_mode import enabled, no_grad
from oarlock._base.places import placed_on
from oarlock._native import Op, Tensor
from oarlock._ops.indexing.advanced import frozen_key, value_for, write_advanced, written_gradient


def _spread(node: TapeNode, grad: Tensor, shape: tuple[int, ...], key: Any) -> Any:
    return Sliced(grad, shape, key)


def _select(node: WriteNode, grad: Tensor, key: Any) -> Tensor:
    part = written_gradient(grad, key)
    return part.clone() if node.owns_gradient else part


def _without(node: WriteNode, grad: Tensor, key: Any) -> Any:
    result = grad if node.owns_gradient else grad.clone()
    result[key] = 0
    return Buffer(result)


def track_index(x: Tensor, key: Any, view: Tensor) -> None:
    if (source := source_of(x, "indexing")) is not None:
        key = frozen_key(key)
        edge = Edge(source, x.shape, x.dtype, _spread, (x.shape, key))
        view._node = node = ViewNode("indexing", [edge])
        node.view = itemgetter(key)


def _check_target(target: Tensor, caller: str) -> None:
    if isinstance(target._node, Leaf):
        raise ValueError(
            f"{caller}: the tensor written to is a leaf that needs gradients, or a view of one; "
            "write under no_grad(), to its detach(), or with set_value"
        )
    if (root := root_of(target)) is not None:
        _check_target(root, caller)
    elif target._is_shared_view:
        raise ValueError(
            f"{caller}: gradients cannot follow a write through a view that is cut off from its "
            "tensor, as by detach(); write to that tensor, or to a clone"
        )


def track_write(target: Tensor, key: Any, value: Any, caller: str = "item assignment") -> None:
    edges = []
    if carries_gradient(target.dtype):
        if (root := root_of(target)) is not None:
            _check_target(target, caller)
            write_through(root, target, key, value)
            return
        key = frozen_key(key)
        if (source := source_of(value, caller)) is not None:
            if value.dtype is not target.dtype:
                value = value.astype(target.dtype)
                source = value._node
            edges.append(Edge(source, value.shape, value.dtype, _select, (key,)))
        # It comes last, since it may overwrite the gradient.
        if (before := source_of(target, caller)) is not None:
            edges.append(Edge(before, target.shape, target.dtype, _without, (key,)))
    if edges:
        _check_target(target, caller)
    with no_grad():
        target[key] = value
    if edges:
        target._node = WriteNode(caller, edges)
        target._renew_history()


def _is_tracked(x: object) -> bool:
    return type(x) is Tensor and (x._node is not None or x._is_stale)


def track_advanced_write(target: Tensor, key: Any, value: Any) -> None:
    """Unlike the other functions here, it is called whether or not a gradient is needed."""
    if type(value) is not Tensor and not isinstance(value, Number):
        value = value_for(target, value)
    if enabled.get() and (_is_tracked(target) or _is_tracked(value)):
        with placed_on(target.place):
            track_write(target, key, value)
    else:
        write_advanced(target, key, value)


def track_in_place(op: Op, target: Tensor, other: object) -> None:
    if carries_gradient(target.dtype):
        _check_target(target, op.__name__)
    before = target.clone()  # The gradient may need the old values.
    track_write(target, ..., op(before, before if other is target else other), op.__name__)
