"""A session's short way from NumPy's arrays to its plan and back.

Nothing but the session can reach its layer, so the trace needs no guard.
"""

from typing import Any

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.modes import Override, precision, runs_eagerly
from oarlock._base.places import HOST, scoped_place
from oarlock._dispatch.choice import choices_in_force
from oarlock._graph.intrinsics import AssumptionError
from oarlock._jit.compiled import Compiled
from oarlock._native import Tensor
from oarlock.onnx._dtypes import NARROW
from oarlock.onnx._layer import OnnxLayer

_MODES = Override({runs_eagerly: True, grad_mode.enabled: False, scoped_place: HOST})


class Shortcut:
    """It serves a model of tensors on the host that has one plan for all lengths."""

    def __init__(self, layer: OnnxLayer) -> None:
        self._layer = layer
        specs, outputs = layer._input_spec, layer._model.graph.output_types
        is_plain = all(x and x.kind == "tensor" and x.element not in NARROW for x in outputs)
        items = [(spec.name, spec.dtype, tuple(spec.shape)) for spec in specs or ()]
        self._specs = _native.Specs(items) if is_plain and specs is not None else None
        self._known: tuple[object, Compiled, list[Tensor]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcut, (self._layer,)

    def run(self, feed: object) -> list[Any] | None:
        """Return all outputs, or None for a call that must go the long way."""
        if self._specs is None or precision.get() is not None:
            return None
        if (tensors := self._specs.tensors_of(feed)) is None:
            return None
        with _MODES:
            known, choices = self._known, choices_in_force()
            if known is None or known[0] != choices:
                if (found := self._layer._planner.traced_for(tensors)) is None:
                    return None
                known = self._known = choices, found[0], found[1][len(tensors) :]
            try:
                results: list[Any] = known[1](tensors + known[2])
            except AssumptionError:
                self._known = None
                return None
            _native.hand_over(results)
        return results
