"""A model as a Layer."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from oarlock._base.modes import eagerly, in_dynamic_mode
from oarlock._base.nested import leaves
from oarlock._base.places import Place, current_place, placed_on
from oarlock._dispatch.explain import Explanation
from oarlock._native import Tensor
from oarlock._recording.intrinsics import as_recorded
from oarlock._recording.variable import captured
from oarlock.nn import Layer
from oarlock.onnx._import.interpreter import Interpreter
from oarlock.onnx._import.reading import Model, Source, read
from oarlock.onnx._import.weights import take_weights
from oarlock.onnx._inputs import Inputs
from oarlock.onnx._planning import Planner
from oarlock.onnx._values import as_tensor


class OnnxLayer(Layer):
    _allows_dots = True

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self._inputs = Inputs(model.graph)
        self._planner = Planner(self._inputs)
        for name, tensor, is_trained in take_weights(model.graph, lambda name: hasattr(self, name)):
            tensor.stop_gradient = not is_trained
            (self.add_parameter if is_trained else self.register_buffer)(name, tensor)
        self.eval()

    @property
    def _input_spec(self) -> list[Any] | None:
        """What `jit.save` and `export` trace it with, unless they are given another."""
        specs = self._inputs.specs()
        return None if None in specs else specs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "self" in kwargs:  # As PyTorch names some inputs.
            bound = self._inputs.bound(args, kwargs)
            args, kwargs = tuple(map(bound.pop, self._inputs.types)), bound
        return super().__call__(*args, **kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        results = self._run(args, kwargs)
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        return str(self._inputs)

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._planner = copy.copy(self._planner)
        return twin

    def _run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        place, feeds = self._fed(args, kwargs)
        with placed_on(place):
            if not in_dynamic_mode():  # It becomes part of the program or trace around it.
                return self._interpret(*feeds)
            return self._planner.run(self._interpret, feeds)

    def _explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        place, feeds = self._fed(args, kwargs)
        with placed_on(place):
            return replace(self._planner.explain(self._interpret, feeds), op=self._model.label)

    def _fed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Place, list[Any]]:
        """It runs where its weights are, or else its inputs."""
        bound = self._inputs.bound(args, kwargs)
        placed = [vars(self)[next(iter(self._roles))]] if self._roles else leaves(bound, Tensor)
        place = placed[0].place if placed else current_place()
        return place, self._inputs.feeds(bound, place)

    def _interpret(self, *feeds: Any) -> list[Any]:
        outputs = Interpreter(self._weight).run(self._model.graph, self._inputs.by_name(feeds))
        return list(map(as_tensor, outputs))

    def _weight(self, name: str) -> Any:
        weight = getattr(self, name)
        return weight if in_dynamic_mode() else as_recorded(name, captured(weight))


def load(source: Source) -> Layer:
    """Return an ONNX model, from a path, bytes or a ModelProto, as a Layer on the current place.

    It takes its inputs by position or by name, and returns a tensor, or a tuple of its outputs. Its
    float weights are its parameters. A model that is damaged, or that needs what is not
    implemented, is a ValueError that says why.

    >>> ol.onnx.export(nn.Linear(4, 2), "model.onnx", [ol.static.InputSpec(["n", 4])])
    >>> layer = ol.onnx.load("model.onnx")
    >>> layer(ol.ones([3, 4])).shape, layer.weight.shape
    ((3, 2), (4, 2))
    """
    with eagerly():
        return OnnxLayer(read(source))
