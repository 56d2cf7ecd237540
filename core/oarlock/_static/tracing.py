"""Recording an eager function as a program, in one thread.

Tensors that the function did not get as arguments are captured: they become inputs too.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode, modes
from oarlock._base.places import Place, current_place, place_or_current
from oarlock._native import Shape, Tensor
from oarlock._ops.creation.assignment import assign, to_tensor
from oarlock._ops.shape.queries import is_tensor
from oarlock._plans.compiling import Plan
from oarlock._static.inputs import set_outside_the_plan
from oarlock._static.planning import make_plan, needed_nodes
from oarlock._static.program import Node, Program, Value, append, building, is_ours
from oarlock._static.variable import Variable

# They make a new tensor, on the current place, wherever their operands are.
_QUERIES = ("shape", "numel", "range", "array_length")
layer_state = attrgetter("_training", "_revision")


class _Traced(Variable):
    """A Variable that looks to the user's code like the Tensor that it stands for."""

    __slots__ = ("_shape",)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _Traced if is_ours(sys._getframe(1)) else Tensor

    @property
    def shape(self) -> Shape:
        """For the user's code, a length that depends on data is a 0-D tensor rather than -1."""
        lengths = self._shape
        return lengths if -1 not in lengths or is_ours(sys._getframe(1)) else self._lengths()  # type: ignore[return-value]

    @shape.setter
    def shape(self, lengths: Shape) -> None:
        self._shape = lengths

    @property
    def size(self) -> Any:
        count: Any = 1
        for length in self._lengths():
            count = count * length
        return count

    def _set_stop_gradient(self, stops: bool) -> None:
        append(Node("stop_gradient", _set_stop, {"x": self, "stops": stops}, [], writes=[self]))
        self._needs_gradient = not stops

    def backward(self, *args: object, **kwargs: object) -> None:
        modes.refuse_in_trace("backward")
        raise RuntimeError(f"backward: {self.name} belongs to a trace, and has no value")

    def set_value(self, value: object) -> None:
        self.detach()[...] = value

    def __copy__(self) -> Any:
        copy = assign(self.detach())
        copy.stop_gradient = self.stop_gradient
        return copy

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __array_namespace__(self, **version: Any) -> Any:
        return Tensor.__array_namespace__(self, **version)  # type: ignore[arg-type]


def _set_stop(x: Tensor, stops: bool) -> None:
    x.stop_gradient = stops


class Trace(Program):
    _variable_type = _Traced
    _effects = ("draw",)  # As eagerly, an unused draw still moves the stream on.
    _reading_advice = "to_static traces its function: branch on it with static.nn.cond"
    _keeping_advice = "; to keep a value between calls of to_static, write it to a tensor in place"

    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[Variable] = []
        self.captured: list[Tensor] = []
        # Those that it used, by id, each with the state in which it first met them.
        self.layers: dict[int, tuple[Any, object]] = {}
        self._variables: dict[int, Variable] = {}  # For the captured tensors, by id.

    def __call__(self, tensor: Tensor) -> Variable:
        """Return the Variable for a captured tensor."""
        if id(tensor) not in self._variables:
            self._variables[id(tensor)] = self._input_like(tensor)
            self.captured.append(tensor)
        return self._variables[id(tensor)]

    def watch(self, layer: Any) -> None:
        self.layers.setdefault(id(layer), (layer, layer_state(layer)))

    def argument(self, tensor: Tensor) -> Variable:
        self.arguments.append(self._input_like(tensor))
        return self.arguments[-1]

    def asarray(self, obj: Any, dtype: Any, place: Any, copy: bool | None) -> Any:
        if not is_tensor(obj):
            return to_tensor(obj, dtype, place)
        if not copy and dtype in (None, obj.dtype) and place in (None, obj.place):
            return obj
        return obj.astype(dtype or obj.dtype, copy=bool(copy), device=place)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Gradients are on meanwhile, so that only the function's own `no_grad` is recorded."""
        tokens = modes.trace.set(self), modes.runs_eagerly.set(False), grad_mode.enabled.set(True)
        _native.count_open_traces(1)
        try:
            yield
        finally:
            _native.count_open_traces(-1)
            for token in tokens:
                token.var.reset(token)

    def plan(self, results: Sequence[Value]) -> tuple[Plan, Place]:
        """Return a plan that takes the arguments and then the captured tensors, and its place."""
        inputs = [*self.arguments, *self._variables.values()]
        nodes = needed_nodes(self, results, inputs)
        places = Counter(output._place for node in nodes for output in node.outputs)
        place = max(places, key=places.__getitem__, default=current_place())
        lasting = dict.fromkeys(value._slot for value in self.arguments)
        lasting |= {value._slot: key for key, value in self._variables.items()}
        tracks_gradients = grad_mode.enabled.get() and any(
            item.arguments.get("stops") is False for node in nodes for item in node.with_inner()
        )
        return make_plan(nodes, inputs, results, place, lasting, tracks_gradients), place

    def _input_like(self, tensor: Tensor) -> Variable:
        stops = tensor._node is None and not tensor._is_stale
        with building([self._body]), grad_mode.recording(True):
            variable = Variable(tensor.shape, tensor.dtype)
            arguments = {"device": tensor.place, "stops": stops}
            append(Node("input", set_outside_the_plan, arguments, [variable]))
        variable._needs_gradient = not stops
        return variable

    def _note(self, node: Node) -> None:
        """Give the outputs the place that they would have eagerly."""
        if node.blocks:
            return
        device = node.arguments.get("device")
        creates = node.name in _QUERIES or ("device" in node.arguments and node.name != "astype")
        places = [] if creates or device else [value._place for value in node.reads()]
        place = places[0] if places else place_or_current(device)
        for output in node.outputs:
            output._place = place
