"""Taking an eager layer to a saved model and back. docs/model-format.md describes the files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from oarlock._base.modes import Override, eagerly, in_dynamic_mode
from oarlock._base.nested import Identity, leaves, mapped
from oarlock._base.places import Place, current_place, placed_on
from oarlock._dispatch.explain import Explanation
from oarlock._formats import programs
from oarlock._formats.model_files import PathPrefix
from oarlock._formats.nesting import Slot, decoded_nesting, encoded_nesting
from oarlock._formats.nodes import Decoder
from oarlock._graph.intrinsics import CONSTANT, DATA, PARAMETER
from oarlock._graph.ir import Node, Value
from oarlock._graph.pruning import in_inference
from oarlock._jit import escapes
from oarlock._jit.function import StaticFunction
from oarlock._jit.specs import checked_specs, checks_of_call, positional_names
from oarlock._jit.structure import TracedArguments
from oarlock._jit.tracing import Trace
from oarlock._native import Tensor
from oarlock._recording.intrinsics import as_recorded
from oarlock._recording.variable import captured
from oarlock._static.input_spec import InputSpec, symbolic_shape
from oarlock.nn import Layer
from oarlock.nn._hooks import call_with_hooks
from oarlock.nn._layer import private_modes


class TracedLayer(NamedTuple):
    """A Layer or a function, as a program for inference."""

    nodes: list[Node]  # They begin with a declaration of each input and weight.
    feeds: list[str]
    fetches: list[Value]
    weights: dict[str, Tensor]
    outputs: Any  # What it returned, with a Slot for each of `fetches`.
    about: dict[str, Any]  # What a saved model needs to be a Layer again.


def traced(caller: str, layer: Callable[..., Any], input_spec: Sequence[Any] | None) -> TracedLayer:
    """Trace a Layer or a function as in evaluation. It needs eager mode."""
    if not callable(layer):
        raise TypeError(f"{caller}: expected a Layer or a function, got {type(layer).__name__}")
    function: Any = layer.forward if isinstance(layer, Layer) else layer
    compiled = layer._compiled if isinstance(layer, LoadedLayer) else function
    if input_spec is None:
        input_spec = getattr(compiled, "_input_spec", getattr(layer, "_input_spec", None))
    if input_spec is None:
        raise ValueError(f"{caller}: give input_spec here, or to to_static before")
    if isinstance(compiled, StaticFunction):
        function = compiled._function
    specs = checked_specs(caller, input_spec)
    owner = layer if isinstance(layer, Layer) else getattr(function, "__self__", None)
    owner = owner if isinstance(owner, Layer) else Layer()
    parameters, (state, tied) = dict(owner.named_parameters()), _untied(owner.state_dict())
    place = next((tensor.place for tensor in state.values()), current_place())

    trace, flat = Trace(function), leaves(specs, InputSpec)
    inputs = [(symbolic_shape(spec.shape), spec.dtype, place, False) for spec in flat]
    # Another thread may be training it.
    with Override({private_modes: {}}), placed_on(place), escapes.settled_on_error(trace):
        owner.eval()
        hooked = partial(call_with_hooks, layer, function) if owner is layer else function
        trace.follow(hooked, lambda x: (_filled(specs, InputSpec, x), {}), inputs, False)
    escapes.settle(trace, escapes.find(trace), escapes.Dependence.CAPTURED)
    names = _input_names(caller, specs, positional_names(function))
    nodes = [
        _declaration(DATA, name, spec.shape, spec.dtype, value)
        for name, spec, value in zip(names, flat, trace.arguments, strict=True)
    ]
    weights = _add_weights(caller, nodes, trace, state, dict(owner.named_buffers()))
    trace.body.nodes = in_inference(trace.body).nodes
    nodes += trace.needed_nodes()
    _leave_place_open(nodes, place)
    arguments = [item for item in specs if leaves(item, InputSpec)]
    outputs = trace.returned.rebuilt(list(_slots(len(trace.body.results))))
    fetched = [slot.position for slot in leaves(outputs, Slot)]  # A tensor may be there twice.
    about = {
        "inputs": encoded_nesting(_filled(arguments, InputSpec, _slots(len(flat)))),
        "outputs": encoded_nesting(_filled(outputs, Slot, _slots(len(fetched)))),
        "trained": [name for name, tensor in parameters.items() if not tensor.stop_gradient],
        "buffers": [name for name in state if name not in parameters],
        "unsaved": [name for name in weights if name not in state],
        **({"tied": tied} if tied else {}),
    }
    if len(set(fetched)) < len(trace.body.results):
        raise TypeError(f"{caller}: a result holds a tensor in an attribute, which cannot be saved")
    fetches = [trace.body.results[position] for position in fetched]
    return TracedLayer(nodes, names, fetches, weights, outputs, about)


def save(
    layer: Callable[..., Any], path: PathPrefix, input_spec: Sequence[Any] | None = None
) -> None:
    """Trace a Layer or a function as in evaluation, and write it with its weights to PATH.json
    and a file beside that.

    `input_spec` is as for `to_static`, whose own is the default. An entry that holds no InputSpec
    is passed as it is, and is no argument of the saved model.

    >>> ol.jit.save(nn.Linear(4, 2), "model", [ol.static.InputSpec([None, 4])])
    >>> ol.jit.load("model")(ol.ones([3, 4])).shape
    (3, 2)
    """
    if callable(layer) and not in_dynamic_mode():
        raise RuntimeError("jit.save: in static mode, use static.save_inference_model")
    nodes, feeds, fetches, weights, _, about = traced("jit.save", layer, input_spec)
    programs.write(path, nodes, feeds, fetches, weights.items(), {"layer": about})


def _filled(nested: Any, kind: type, items: Iterable[Any]) -> Any:
    """Return a copy with one of the items in place of each object of that type."""
    remaining = iter(items)
    return mapped(nested, kind, lambda _: next(remaining))


def _untied(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return each tensor under its first name, and that name for each of its others."""
    first = {Identity(tensor): name for name, tensor in reversed(state.items())}
    tied = {name: first[Identity(x)] for name, x in state.items() if first[Identity(x)] != name}
    return {name: tensor for name, tensor in state.items() if name not in tied}, tied


def _slots(count: int) -> Iterator[Slot]:
    return map(Slot, range(count))


def _input_names(caller: str, specs: list[Any], parameters: list[str]) -> list[str]:
    names = []
    for position, item in enumerate(specs):
        stem = parameters[position] if position < len(parameters) else f"input_{position}"
        is_alone = isinstance(item, InputSpec)
        for index, spec in enumerate(leaves(item, InputSpec)):
            names.append(spec.name or (stem if is_alone else f"{stem}_{index}"))
    if len(set(names)) < len(names) or not all(name.isprintable() for name in names):
        raise ValueError(f"{caller}: the inputs must have distinct, printable names, got {names}")
    return names


def _declaration(op: Any, name: str, shape: Sequence[Any], dtype: Any, value: Value) -> Node:
    arguments = {"name": name, "shape": list(shape), "dtype": dtype}
    return Node(op, arguments, [value], "jit.save")


def _add_weights(
    caller: str,
    nodes: list[Node],
    trace: Trace,
    state: dict[str, Tensor],
    buffers: dict[str, Tensor],
) -> dict[str, Tensor]:
    """Add a node for each tensor of the state, and each other that the trace captured.

    Return those that the loaded layer is to own: all but the ones that are only read.
    """
    names = {Identity(tensor): name for name, tensor in (buffers | state).items()}
    values = {Identity(tensor): trace.capture(tensor) for tensor in state.values()}
    weights = {}
    for index, (key, value) in enumerate((values | trace.captured).items()):
        tensor = key.held
        if key in names or value.memory.is_written:
            weights[name := names.get(key, f"captured_{index}")] = tensor
            nodes.append(_declaration(PARAMETER, name, tensor.shape, tensor.dtype, value))
        else:
            nodes.append(Node(CONSTANT, {"x": tensor}, [value], "jit.save"))
    feeds = {node.arguments["name"] for node in nodes if node.op is DATA}
    if shared := feeds.intersection(weights):
        raise ValueError(f"{caller}: an input and a weight are both named {shared.pop()!r}")
    return weights


def _leave_place_open(nodes: list[Node], place: Place) -> None:
    """What was made on the layer's place is to be made wherever it runs next."""
    for node in (inner for outer in nodes for inner in outer.walk()):
        places = {value.place for value in (*node.operands, *node.outputs)}
        if "device" in node.arguments and places <= {None, place}:
            node.arguments["device"] = None


class LoadedLayer(Layer):
    """A saved model. It takes its inputs by position or by name, and runs as a plan."""

    _allows_dots = True

    def __init__(self, saved: programs.Saved) -> None:
        super().__init__()
        document = saved.document
        self._document, self._size, self._feeds = document, saved.size, list(document["feeds"])
        self._constants = {k: v for k, v in saved.tensors.items() if k.startswith("constant/")}
        shapes = {
            node.arguments["name"]: node.arguments
            for node in saved.program._builder.body.nodes
            if node.op is DATA
        }
        specs = [
            InputSpec(shapes[name]["shape"], shapes[name]["dtype"], name) for name in self._feeds
        ]
        about = document.get("layer") or _as_layer(saved)
        self._arguments = decoded_nesting(about["inputs"], specs)
        if leaves(self._arguments, InputSpec) != specs:
            raise ValueError("the inputs of its layer are not its feeds")
        self._outputs = about["outputs"]
        decoded_nesting(self._outputs, saved.fetches)
        self._paths = {
            name: self._own(name, tensor, name, about) for name, tensor in saved.parameters.items()
        }
        for name, first in about.get("tied", {}).items():
            self._own(name, saved.parameters[first], first, about)
        self._compiled = StaticFunction(self._replay, self._arguments)
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*self._by_position(args, kwargs))

    def _explain(self, *args: Any, **kwargs: Any) -> Explanation:
        return self._compiled._explain(*self._by_position(args, kwargs))

    def _by_position(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        names = [getattr(item, "name", "a container") for item in self._arguments]
        if len(args) > len(names) or set(names[len(args) :]) != kwargs.keys():
            raise TypeError(
                f"the model takes {', '.join(names) or 'nothing'}, "
                f"got {len(args)} by position and {list(kwargs)} by name"
            )
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def _own(self, name: str, tensor: Tensor, first: str, about: dict[str, Any]) -> list[str]:
        """Register a weight under a saved name, in sublayers where that has dots.

        `about` knows a tied weight by its `first` name.
        """
        path = name.split(".")
        if not all(part and not hasattr(Layer, part) for part in path):
            path = [name]  # Paddle's layers may have dots in their own names, as in "block.0.".
        *folders, last = path
        holder: Layer = self
        for folder in folders:
            found = dict(holder.named_children()).get(folder)
            holder = holder.add_sublayer(folder, Layer()) if found is None else found
        if last in holder._roles:
            raise ValueError(f"{name!r} names both a weight and a layer")
        if first in about["buffers"] or first in about["unsaved"]:
            holder.register_buffer(last, tensor, persistable=first not in about["unsaved"])
        else:
            tensor.stop_gradient = first not in about["trained"]
            holder.add_parameter(last, tensor)
        return path

    def _weight_named(self, name: str) -> Any:
        found: Any = self
        for part in self._paths[name]:
            found = getattr(found, part)
        return found

    def _replay(self, *args: Any) -> Any:
        call = TracedArguments(args)
        checks = checks_of_call(self._arguments, [], call, args, {})
        given = {item.label: call.tensors[item.position] for item in checks}
        if missing := [name for name in self._feeds if name not in given]:
            raise TypeError(f"the model's input {missing[0]!r} must be a tensor, got None")

        def bind(name: str) -> Any:
            return as_recorded(
                name, captured(given[name] if name in given else self._weight_named(name))
            )

        decoder = Decoder(self._constants, self._document["op_versions"], self._size, bind)
        # What the model creates goes to the place of its weights, or else of its inputs.
        placed = [*map(self._weight_named, self._paths), *given.values()]
        with placed_on(placed[0].place if placed else current_place()):
            for record in self._document["nodes"]:
                decoder.replay(record)
        fetches = [decoder.values[number] for number in self._document["fetches"]]
        return decoded_nesting(self._outputs, fetches)


def _as_layer(saved: programs.Saved) -> dict[str, Any]:
    """Describe a model that was saved from a static program."""
    outputs = list(_slots(len(saved.fetches)))
    parameters = saved.program.all_parameters()
    return {
        "inputs": encoded_nesting(list(_slots(len(saved.document["feeds"])))),
        "outputs": encoded_nesting(outputs[0] if len(outputs) == 1 else outputs),
        "trained": [item.name for item in parameters if not item.stop_gradient],
        "buffers": [],
        "unsaved": [],
    }


def load(path: PathPrefix) -> Layer:
    """Return a model that `jit.save` or `static.save_inference_model` wrote, as a Layer.

    It owns its weights, on the current place, so it can be moved, trained and saved again. It runs
    no code from the files. If they are damaged, ValueError says how.
    """
    with eagerly(), programs.reading(path) as saved:
        return LoadedLayer(saved)
