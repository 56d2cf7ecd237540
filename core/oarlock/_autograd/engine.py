"""The backward pass."""

import math
import os
import threading
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from oarlock._autograd.tape import Edge, Leaf, TapeNode, ViewNode, WriteNode, source_of
from oarlock._autograd.totals import (
    Buffer,
    Joint,
    dense,
    finished,
    summed,
    through_broadcast,
    through_view,
)
from oarlock._base.dtypes import DType
from oarlock._base.grad_mode import recording
from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._base.places import HOST, placed_on, scoped_place
from oarlock._native import Tensor
from oarlock._ops.creation.filled import ones
from oarlock._ops.elementwise.complex_numbers import real
from oarlock._ops.reductions import statistics

# Threads may differentiate different losses of the same leaves.
_accumulating = threading.Lock()
os.register_at_fork(
    before=_accumulating.acquire,
    after_in_parent=_accumulating.release,
    after_in_child=_accumulating.release,
)
# Hooks called at the end of `backward`, with the leaves whose gradients it accumulated.
AFTER_BACKWARD: list[Callable[[set[Leaf]], None]] = []


def backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add this tensor's gradient to the `grad` of each leaf that it depends on.

    It starts from `grad_tensor`, or else from ones. If anything fails, no `grad` changes.
    """
    backward_from([self], [grad_tensor], retain_graph)


def backward_from(
    outputs: Sequence[Tensor], given: Sequence[Tensor | None], retain_graph: bool
) -> None:
    with eagerly(), recording(False), placed_on(HOST):
        seeds = _seeds("backward", outputs, given)
        found = propagate(
            seeds, lambda node: type(node) is Leaf and not node.is_frozen, retain_graph
        )
        aliases: list[Any] = [(leaf, value.detach()) for leaf, value in found.items()]
        found.clear()
        with _accumulating:
            totals = [(leaf, _accumulated(leaf.gradient(), value)) for leaf, value in aliases]
            for leaf, total in totals:
                leaf.grad, leaf.cleared = total, None
        for finish in AFTER_BACKWARD:
            finish({leaf for leaf, _ in totals})


def _accumulated(before: Tensor | None, alias: Tensor) -> Tensor:
    """Return the accumulated gradient in unshared memory, reusing `alias` if it is sole owner."""
    if before is not None:
        return before + alias
    is_own = isinstance(alias, Tensor) and not alias._is_shared_view
    return alias if is_own and alias.strides == _packed_strides(alias.shape) else alias.clone()


@lru_cache(maxsize=1024)
def _packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> list[Tensor | None]:
    """Return the gradient of the outputs for each input. No tensor's `grad` changes.

    grad_outputs: the gradient to start from, for each output. By default, ones.
    retain_graph: whether the graph can be used again. By default, as `create_graph`.
    create_graph: whether the results can be differentiated in turn.
    allow_unused: gives None, and no ValueError, for an input that the outputs do not depend on.

    >>> x = ol.to_tensor(3.0, stop_gradient=False)
    >>> ol.grad(x * x, x)[0].item()
    6.0
    """
    refuse_in_trace("oarlock.grad")
    outputs, inputs = (
        checked_tensors("grad", "outputs", outputs),
        checked_tensors("grad", "inputs", inputs),
    )
    if not isinstance(grad_outputs, list | tuple):
        grad_outputs = (
            [None] * len(outputs)
            if grad_outputs is None
            else checked_tensors("grad", "grad_outputs", grad_outputs)
        )
    if len(grad_outputs) != len(outputs):
        raise ValueError(
            f"grad: grad_outputs must have {len(outputs)} entries, got {len(grad_outputs)}"
        )
    nodes = [source_of(item, "grad") for item in inputs]
    with eagerly(), recording(create_graph), placed_on(HOST):
        seeds = _seeds("grad", outputs, grad_outputs)
        if not allow_unused and not all(used := are_used(inputs, outputs)):
            raise ValueError(
                f"grad: the outputs do not depend on input {used.index(False)}, or it has "
                "stop_gradient=True; pass allow_unused=True to get None for it"
            )
        keeps_graph = create_graph if retain_graph is None else retain_graph
        found = propagate(seeds, set(nodes).__contains__, keeps_graph)
        if create_graph:
            return [found[node].clone() if node in found else None for node in nodes]
        aliases = [found[node].detach() if node in found else None for node in nodes]
        found.clear()
        return [None if alias is None else _accumulated(None, alias) for alias in aliases]


def are_used(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[bool]:
    """Return whether each input would get a gradient from the outputs."""
    reached = set(_reachable([node for x in outputs if (node := source_of(x, "grad")) is not None]))
    return [source_of(x, "grad") in reached for x in inputs]


def checked_tensors(caller: str, name: str, given: object) -> list[Tensor]:
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(
                f"{caller}: {name} must be a Tensor or a list of them, got {type(item).__name__}"
            )
    return items


def _seeds(
    caller: str, outputs: Sequence[Tensor], given: Sequence[Tensor | None]
) -> dict[TapeNode, Tensor]:
    seeds: dict[TapeNode, Tensor] = {}
    for output, seed in zip(outputs, given, strict=True):
        if seed is None:
            seed = ones(output.shape, output.dtype, device=output.place)
        elif not isinstance(seed, Tensor):
            raise TypeError(f"{caller}: a gradient must be a Tensor, got {type(seed).__name__}")
        elif seed.shape != output.shape:
            raise ValueError(
                f"{caller}: a gradient must have the shape {output.shape}, got {seed.shape}"
            )
        if (node := source_of(output, caller)) is not None:
            _add(seeds, node, seed.astype(output.dtype, copy=False, device=output.place))
    return seeds


def _add(totals: dict[TapeNode, Any], node: TapeNode, value: Any) -> None:
    before = totals.get(node)
    if before is None:
        totals[node] = value
    elif type(before) is Tensor is type(value):
        totals[node] = before + value
    else:
        totals[node] = summed(before, value)


def _reachable(roots: Collection[TapeNode]) -> list[TapeNode]:
    """Return the nodes reachable from the roots, in topological order (inputs first)."""
    seen = set(roots)
    stack = list(roots)
    while stack:
        for edge in stack.pop().edges or ():
            if edge.target not in seen:
                seen.add(edge.target)
                stack.append(edge.target)
    return sorted(seen, key=attrgetter("serial"))


def propagate(
    totals: dict[TapeNode, Any], is_wanted: Callable[[TapeNode], bool], retain_graph: bool
) -> dict[TapeNode, Tensor]:
    """Return the gradients of the wanted nodes, skipping those that they do not need.

    It changes the default place to follow each gradient, so call it within `placed_on`.
    """
    useful: dict[TapeNode, Sequence[Edge]] = {}
    for node in _reachable(totals):
        edges = node.edges
        if edges is None and not is_wanted(node):
            raise RuntimeError(
                f"backward: an earlier pass has freed the graph at {node.name}; "
                "give that pass retain_graph=True"
            )
        edges = [edge for edge in edges if edge.target in useful] if edges else ()
        if edges or is_wanted(node):
            useful[node] = edges

    found: dict[TapeNode, Any] = {}
    while useful:
        node, edges = useful.popitem()  # Reverse topological order.
        total = totals.pop(node)
        for hook in node.hooks:
            total = hook(finished(total))
        if is_wanted(node):
            found[node] = total = total if type(total) is Tensor else finished(total)
        if edges:
            _pass_on(node, edges, total, totals)
            if not retain_graph:
                # A hook may hold its own tensor, and the collector cannot see such a cycle.
                node.edges, node.hooks = None, ()
    return found


def _pass_on(
    node: TapeNode, edges: Sequence[Edge], total: Any, totals: dict[TapeNode, Any]
) -> None:
    if type(node) is WriteNode:
        node.owns_gradient = type(total) is Buffer
    if type(total) is not Tensor and type(total) is not Joint:
        part: Any = None
        if type(node) is ViewNode:
            part = through_view(node, total, edges[0].shape)
        elif node.name == "broadcast_to":
            part = through_broadcast(total, edges[0].shape)
        if part is not None:
            _add(totals, edges[0].target, part)
            return
        total = dense(total)  # Only a leaf keeps a gradient as SelectedRows.
    scoped_place.set(total.place)
    try:
        for target, shape, dtype, function, arguments in edges:
            value = function(node, total, *arguments)
            if value.dtype is not dtype or value.shape != shape:
                value = _unbroadcast(value, shape, dtype)
            _add(totals, target, value)
    finally:
        node.shared = None


def _unbroadcast(value: Tensor, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """Sum a gradient over broadcast axes, and cast it to its operand's dtype."""
    if value.ndim > len(shape):
        value = statistics.sum(value, tuple(range(value.ndim - len(shape))))
    if value.shape != shape:
        repeated = tuple(
            axis for axis in range(-value.ndim, 0) if shape[axis] == 1 and value.shape[axis] != 1
        )
        value = statistics.sum(value, repeated, keepdims=True) if repeated else value
        value = value.broadcast_to(shape)
    if value.dtype is dtype:
        return value
    return (value if dtype.kind == "complex" else _real_part(value)).astype(dtype)


def _real_part(value: Tensor) -> Tensor:
    return real(value) if value.dtype.kind == "complex" else value
