"""Recording an eager function as a graph, in one thread.

Tensors that the function did not get as arguments are captured: they become inputs too.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any

from oarlock._base import grad_mode
from oarlock._base.dtypes import DType
from oarlock._base.nested import Identity
from oarlock._base.places import Place, current_place
from oarlock._graph.intrinsics import NEED_GRADIENT
from oarlock._graph.ir import Effect, Graph, Node, Value
from oarlock._graph.lengths import Dims
from oarlock._graph.pruning import needed_nodes
from oarlock._jit.structure import describe
from oarlock._native import Tensor
from oarlock._passes.extraction import extract
from oarlock._passes.pipeline import optimize
from oarlock._recording.following import Follower
from oarlock._recording.lengths import is_length
from oarlock._recording.variable import Traced, Variable

layer_state = attrgetter("_training", "_revision")


class Trace(Follower):
    reading_advice = "to_static traces its function: branch on it with static.nn.cond"
    keeping_advice = "; to keep a value between calls of to_static, write it to a tensor in place"

    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[Variable] = []
        self.captured: dict[Identity, Variable] = {}
        self.layers: dict[Identity, object] = {}  # Each with the state in which it was first met.
        self.returned: Any = None
        self._tracked: set[Value] = set()  # The inputs that need gradients.

    def __call__(self, tensor: Tensor) -> Variable:
        """Return the Variable for a captured tensor."""
        if (key := Identity(tensor)) not in self.captured:
            self.captured[key] = self._input(tuple(tensor.shape), *form_of(tensor))
        return self.captured[key]

    def watch(self, layer: Any) -> None:
        self.layers.setdefault(Identity(layer), layer_state(layer))

    def follow(
        self,
        function: Callable[..., Any],
        make_call: Callable[[Any], Any],
        inputs: Sequence[tuple[Dims, DType, Place, bool]],
        returns_numbers: bool,
    ) -> None:
        """Record the function. `make_call` gives its `(args, kwargs)` from Variables for `inputs`.

        Unless it `returns_numbers`, an open length among the results becomes a 0-D tensor.
        """
        owner: Any = getattr(function, "__self__", None)
        for layer in owner.sublayers(include_self=True) if hasattr(owner, "sublayers") else ():
            self.watch(layer)
        with self.recording():
            self.arguments = [self._input(*item) for item in inputs]
            args, kwargs = call = make_call(iter(self.arguments))
            before = describe(call, [])
            self.returned = function(*args, **kwargs)
            self._require_unchanged(call, before)
            found: list[Any] = []
            describe(self.returned, found)
            for item in found:
                if type(item) is Tensor:
                    item = self(item)
                elif is_length(item) and not returns_numbers:
                    item = item._as_tensor()
                self.body.results.append(self.values_for("to_static", item))

    @property
    def inputs(self) -> list[Value]:
        """The arguments, and then the captured tensors."""
        return [item._value for item in (*self.arguments, *self.captured.values())]

    def needed_nodes(self) -> list[Node]:
        # As eagerly, an unused draw still moves the random stream on.
        effects = Effect.ALWAYS, Effect.DRAWS
        return needed_nodes(self.body, self.body.results, self.inputs, effects)

    def optimized(self) -> Graph:
        nodes, results = self.needed_nodes(), self.body.results
        every = [inner for node in nodes for inner in node.walk()]
        used = {*results, *(value for node in every for value in node.reads())}
        values = [value for node in nodes for value in node.outputs]
        values += (value for value in self.inputs if value in used)
        places = Counter(value.place for value in values if value.place is not None)
        place = max(places, key=places.__getitem__, default=current_place())
        lasting: dict[Value, Hashable] = dict.fromkeys(self.inputs)
        lasting |= {variable._value: key for key, variable in self.captured.items()}
        is_differentiated = grad_mode.enabled.get() and (
            not used.isdisjoint(self._tracked) or any(node.op is NEED_GRADIENT for node in every)
        )
        graph = extract(nodes, self.inputs, results, place, lasting, is_differentiated)
        optimize(graph)
        return graph

    def _input(self, shape: Dims, dtype: DType, place: Place, needs_gradient: bool) -> Variable:
        value = self.value(shape, dtype)
        value.place, value.needs_gradient = place, needs_gradient
        if needs_gradient:
            self._tracked.add(value)
        with self.building([self.body]):
            return Traced(value)

    def _require_unchanged(self, call: Any, description: Hashable) -> None:
        tensors: list[Any] = []
        if describe(call, tensors) != description or any(
            now is not then for now, then in zip(tensors, self.arguments, strict=True)
        ):
            raise ValueError(
                "to_static: the function changed a list, dict or dataclass that it was given, "
                "which later calls could not repeat; return the new one instead"
            )


def form_of(tensor: Tensor) -> tuple[DType, Place, bool]:
    """Return a tensor's dtype and place, and whether it needs gradients."""
    return tensor.dtype, tensor.place, tensor._node is not None or tensor._is_stale
