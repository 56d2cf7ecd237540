"""Users' functions in the backward pass: hooks on a gradient, and whole formulas."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from oarlock._autograd.tape import Edge, TapeNode, carries_gradient, source_of
from oarlock._autograd.totals import Joint
from oarlock._base.modes import active_trace
from oarlock._native import Tensor
from oarlock._ops.creation.containers import SelectedRows

GradientHook: TypeAlias = Callable[[Tensor], Tensor | None]
# From the gradients of the outputs, with None for those that got none, to those of the inputs.
Formula: TypeAlias = Callable[[list[Tensor | None]], Sequence[Tensor]]


class HookHandle:
    """Its `remove` stops a hook, and returns whether that was still in force."""

    def __init__(self, hook: GradientHook) -> None:
        if not callable(hook):
            raise TypeError(f"register_hook: hook must be callable, got {hook!r}")
        self._hook: GradientHook | None = hook
        self._nodes: weakref.WeakSet[TapeNode] = weakref.WeakSet()

    def remove(self) -> bool:
        hook, self._hook = self._hook, None
        for node in self._nodes:
            node.hooks = tuple(item for item in node.hooks if item != self._run)
        return hook is not None

    def _attach(self, x: Tensor) -> None:
        node = source_of(x, "register_hook")
        if node is not None and self._hook is not None:
            node.hooks = (*node.hooks, self._run)
            self._nodes.add(node)

    def _run(self, grad: Tensor) -> Tensor:
        # Other tensors may have the same gradient, and the hook may write to it.
        grad = grad.to_dense() if isinstance(grad, SelectedRows) else grad.clone()
        if self._hook is None or (given := self._hook(grad)) is None:
            return grad
        return checked_gradient("a gradient hook", given, grad.shape).astype(
            grad.dtype, copy=False, device=grad.place
        )


def require_hookable(x: Tensor) -> None:
    if x.stop_gradient:
        raise RuntimeError("register_hook: the tensor has stop_gradient=True, so it gets none")


def register_hook(self: Tensor, hook: GradientHook) -> HookHandle:
    """Call `hook(grad)` in each backward pass, until the result's `remove()`.

    What it returns, unless None, replaces this tensor's gradient.
    """
    if (trace := active_trace()) is not None:
        return trace(self).register_hook(hook)  # type: ignore[no-any-return]
    require_hookable(self)
    handle = HookHandle(hook)
    handle._attach(self)
    return handle


def checked_gradient(giver: str, given: object, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(given, Tensor):
        raise TypeError(f"{giver} must give a Tensor or None, got {type(given).__name__}")
    if given.shape != shape:
        raise ValueError(f"{giver} must give a gradient of shape {shape}, got {given.shape}")
    return given


def with_formula(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], formula: Formula
) -> list[Tensor]:
    """Return copies of the outputs, whose gradients reach the inputs by `formula` alone."""
    # An output may be an input, or be saved, and the caller may write to its result.
    results = [output.detach().clone() for output in outputs]
    apply = partial(_apply, formula, len(outputs))
    edges = [
        Edge(source, x.shape, x.dtype, apply, (position,))
        for position, x in enumerate(inputs)
        if (source := source_of(x, name)) is not None
    ]
    joint: Any = TapeNode(name, edges)
    for position, result in enumerate(results):
        if edges and carries_gradient(result.dtype):
            result._node = TapeNode(name, [Edge(joint, None, None, _join, (position,))])  # type: ignore[arg-type]
    return results


def _join(node: TapeNode, grad: Tensor, position: int) -> Any:
    return Joint(position, grad)


def _apply(formula: Formula, count: int, node: TapeNode, grads: Any, position: int) -> Tensor:
    known: Any = node.shared
    if known is None or known[0] is not grads:
        node.shared = known = grads, formula(list(map(grads.parts.get, range(count))))
    return known[1][position]  # type: ignore[no-any-return]
