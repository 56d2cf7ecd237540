"""Recording an eager function as a graph, in one thread.

Tensors that the function did not get as arguments are captured: they become inputs too.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from oarlock._base import grad_mode
from oarlock._base.dtypes import DType
from oarlock._base.messages import user_line
from oarlock._base.modes import in_given_precision
from oarlock._base.nested import Identity, WeakIdentity
from oarlock._base.places import Place, current_place
from oarlock._graph.intrinsics import NEED_GRADIENT
from oarlock._graph.ir import Effect, Graph, Node, Value
from oarlock._graph.lengths import Dims
from oarlock._graph.pruning import needed_nodes
from oarlock._jit.guard import Watcher
from oarlock._jit.structure import Results, TracedArguments
from oarlock._native import Tensor
from oarlock._passes.extraction import extract
from oarlock._passes.pipeline import optimize
from oarlock._recording.builder import Symbolic
from oarlock._recording.following import Follower
from oarlock._recording.lengths import is_length
from oarlock._recording.variable import Traced, Variable

Form = tuple[Dims, DType, Place, bool]  # The last is whether it needs gradients.


class StrayValueError(TypeError, ValueError):
    """A value of a trace is used outside that trace."""


class Trace(Follower):
    reading_advice = "to_static traces its function: branch on it with static.nn.cond"
    returned: Results

    def __init__(self, function: Callable[..., Any], has_gradients: bool = True) -> None:
        super().__init__()
        self.has_gradients = has_gradients
        self.arguments: list[Value] = []
        self.captured: dict[Identity, Value] = {}
        self.watcher: Watcher | None = None  # While it records, for `to_static`.
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._start = user_line()
        self._variables: dict[Identity, Variable] = {}  # Of `captured`, while it records.
        self._made: list[weakref.ref[Traced]] = []
        self._tracked: set[Value] = set()  # The inputs that need gradients.

    def __call__(self, tensor: Tensor) -> Variable:
        """Return the Variable for a captured tensor."""
        if (key := Identity(tensor)) not in self._variables:
            self._variables[key] = self._variable_for(self.capture(tensor))
        return self._variables[key]

    def capture(self, tensor: Tensor) -> Value:
        if (key := Identity(tensor)) not in self.captured:
            self.captured[key] = self._input(form_of(tensor))
        return self.captured[key]

    def watch(self, layer: object) -> None:
        if self.watcher is not None:
            self.watcher.add_used_layer(layer)

    def note(self, variable: Any) -> None:
        self._made.append(weakref.ref(variable))

    def stray_error(self, item: Symbolic) -> Exception:
        producer = getattr(getattr(item, "_value", None), "producer", None)
        origin = f"computed at {producer.location}" if producer else f"given at {self._start}"
        return StrayValueError(
            f"{item._label}, {origin}, belongs to the trace of {self._name} and has no value "
            "outside it; return it from the function, or write it to a tensor in place"
        )

    def follow(
        self,
        function: Callable[..., Any],
        make_call: Callable[[list[Variable]], tuple[Sequence[Any], dict[str, Any]]],
        inputs: Sequence[Form],
        returns_numbers: bool,
    ) -> None:
        """Record the function. `make_call` gives its `(args, kwargs)` from Variables for `inputs`.

        Unless it `returns_numbers`, an open length among the results becomes a 0-D tensor.
        """
        try:
            with self.recording():
                self.arguments = list(map(self._input, inputs))
                args, kwargs = make_call(list(map(self._variable_for, self.arguments)))
                with TracedArguments([*args, *kwargs.values()]).unchanged():
                    self.returned = Results(function(*args, **kwargs), self._is_reached)
                for item in self.returned.take_tensors():
                    if type(item) is Tensor:
                        item = self(item)
                    elif is_length(item) and not returns_numbers:
                        item = item._as_tensor()
                    self.body.results.append(self.values_for("to_static", item))
        finally:
            self.watcher, self._variables = None, {}

    def survivors(self) -> list[Traced]:
        """Return its Variables that something still holds."""
        self._made = [reference for reference in self._made if reference() is not None]
        return [item for reference in self._made if type(item := reference()) is Traced]

    def release_captured(self) -> list[Tensor]:
        """Return the captured tensors. It no longer keeps them alive, nor do its plans."""
        tensors = [key.held for key in self.captured]
        self.captured = dict(zip(map(WeakIdentity, tensors), self.captured.values(), strict=True))
        return tensors

    @property
    def inputs(self) -> list[Value]:
        return [*self.arguments, *self.captured.values()]

    def needed_nodes(self) -> list[Node]:
        # As eagerly, an unused draw still moves the random stream on.
        effects = Effect.ALWAYS, Effect.DRAWS
        return needed_nodes(self.body, self.body.results, self.inputs, effects)

    def optimized(self) -> Graph:
        return self.optimized_part(self.needed_nodes(), self.body.results)

    def optimized_part(self, nodes: list[Node], results: list[Value]) -> Graph:
        every = [inner for node in nodes for inner in node.walk()]
        used = {*results, *(value for node in every for value in node.reads())}
        values = [value for node in nodes for value in node.outputs]
        values += (value for value in self.inputs if value in used)
        places = Counter(value.place for value in values if value.place is not None)
        place = max(places, key=places.__getitem__, default=current_place())
        lasting: dict[Value, Hashable] = dict.fromkeys(self.arguments)
        lasting |= {value: key for key, value in self.captured.items()}
        is_differentiated = grad_mode.enabled.get() and (
            not used.isdisjoint(self._tracked) or any(node.op is NEED_GRADIENT for node in every)
        )
        graph = extract(nodes, self.inputs, results, place, lasting, is_differentiated)
        with in_given_precision():
            optimize(graph)
        return graph

    def _is_reached(self, value: object) -> bool:
        return self.watcher is not None and self.watcher.reaches(value)

    def _input(self, form: Form) -> Value:
        value = self.value(*form[:2])
        value.place, value.needs_gradient = form[2:]
        if value.needs_gradient:
            self._tracked.add(value)
        return value

    def _variable_for(self, value: Value) -> Variable:
        with self.building([self.body]):
            return Traced(value)


def form_of(tensor: Tensor, shape: Dims | None = None) -> Form:
    needs_gradient = tensor._node is not None or tensor._is_stale
    dims = tuple(tensor.shape) if shape is None else shape
    return dims, tensor.dtype, tensor.place, needs_gradient
