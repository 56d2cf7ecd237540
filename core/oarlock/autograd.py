"""Functions with gradients of their own, and backward passes from several tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from oarlock._autograd.engine import backward_from, checked_tensors, grad
from oarlock._autograd.hooks import checked_gradient, with_formula
from oarlock._autograd.tape import Saved, TapeNode
from oarlock._base import grad_mode
from oarlock._base.modes import in_dynamic_mode, refuse_in_trace
from oarlock._base.nested import distinct, leaves, mapped
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._recording.builder import current_builder
from oarlock._recording.formulas import record_formula
from oarlock._recording.variable import Variable

__all__ = ["PyLayer", "PyLayerContext", "backward", "grad"]

_TENSORS = (Tensor, Variable)


class PyLayerContext:
    """Carries what `backward` needs from `forward`. Any attribute may be set on it."""

    _saved: tuple[Any, ...] = ()
    _constants: tuple[Any, ...] = ()
    _fills_gradients = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `saved_tensor`. If one is overwritten meanwhile, `backward` raises."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self._saved

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Give these outputs `stop_gradient=True`."""
        self._constants = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """Choose between zeros, the default, and None for an output that has got no gradient."""
        self._fills_gradients = value


class PyLayer:
    """Subclass it with the static methods `forward(ctx, ...)` and `backward(ctx, *grads)`.

    `backward` takes a gradient for each tensor that `forward` returned. It returns one, or None,
    for each tensor that `forward` took. Call the class's `apply`.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer needs a forward method")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("a PyLayer needs a backward method")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        inputs, context, is_eager = (
            leaves([args, kwargs], _TENSORS),
            PyLayerContext(),
            in_dynamic_mode(),
        )
        if is_eager:
            is_tracked = grad_mode.enabled.get() and not all(x.stop_gradient for x in inputs)
        else:
            is_tracked = grad_mode.enabled.get() and current_builder().has_gradients
        # A saved model has no `backward`, and is differentiated through the ops of `forward`.
        with grad_mode.recording(is_tracked and not is_eager):
            returned = cls.forward(context, *args, **kwargs)
        if not is_tracked:
            return returned
        if not (outputs := leaves(returned, _TENSORS)):
            raise ValueError(f"{cls.__name__}: forward must return a tensor, got {returned!r}")
        kept = vars(context).copy()
        constants = kept.pop("_constants", ())
        if is_eager:
            formula = _Formula(cls, kept, inputs, outputs)
            results = with_formula(cls.__name__, inputs, outputs, formula)
        else:
            results = record_formula(cls.__name__, inputs, outputs, kept, partial(_Formula, cls))
        remaining = (
            result.detach() if any(output is item for item in constants) else result
            for output, result in zip(outputs, results, strict=True)
        )
        return mapped(returned, _TENSORS, lambda _: next(remaining))


class _Formula:
    """Calls a PyLayer's `backward`, for one call of its `forward`."""

    def __init__(
        self,
        layer: type[PyLayer],
        kept: dict[str, Any],
        inputs: list[Tensor],
        outputs: list[Tensor],
    ) -> None:
        self._layer = layer
        self._kept = kept | {"_saved": mapped(kept.get("_saved", ()), Tensor, Saved)}
        self._inputs, self._outputs = (
            [(x.shape, x.dtype, x.place) for x in tensors] for tensors in (inputs, outputs)
        )
        self._needed = [not x.stop_gradient for x in inputs]

    def __call__(self, grads: list[Tensor | None]) -> list[Tensor]:
        name, context = self._layer.__name__, PyLayerContext()
        vars(context).update(self._kept)
        user = TapeNode(name, ())
        context._saved = mapped(context._saved, Saved, lambda x: x.restore(user, "a saved tensor"))
        # Other tensors may have the same gradient, and `backward` may write to it.
        grads = [None if item is None else item.clone() for item in grads]
        if context._fills_gradients:
            grads = list(map(_or_zeros, grads, self._outputs))
        found = _flat(self._layer.backward(context, *grads))
        if len(found) == sum(self._needed) < len(self._needed):  # It may leave the others out.
            found = [found.pop(0) if is_needed else None for is_needed in self._needed]
        if len(found) != len(self._inputs):
            raise ValueError(
                f"{name}.backward must return {len(self._inputs)} gradients, one for each tensor "
                f"that forward took, got {len(found)}"
            )
        return [
            checked_gradient(f"{name}.backward", _or_zeros(item, form), form[0]).to(form[2])
            for item, form in zip(found, self._inputs, strict=True)
        ]


def _flat(given: Any) -> list[Any]:
    is_nested = isinstance(given, list | tuple)
    return [part for item in given for part in _flat(item)] if is_nested else [given]


def _or_zeros(given: Any, form: tuple[Any, ...]) -> Any:
    return zeros(form[0], form[1], device=form[2]) if given is None else given


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
) -> None:
    """As `Tensor.backward`, from several tensors in one pass."""
    refuse_in_trace("backward")
    outputs = checked_tensors("backward", "tensors", tensors)
    seeds = [None] * len(outputs) if grad_tensors is None else _flat(grad_tensors)
    if not outputs or len(seeds) != len(outputs) or len(distinct(outputs)) < len(outputs):
        raise ValueError(
            f"backward: tensors must be distinct, with one entry of grad_tensors each, "
            f"got {len(outputs)} and {len(seeds)}"
        )
    backward_from(outputs, seeds, retain_graph)
