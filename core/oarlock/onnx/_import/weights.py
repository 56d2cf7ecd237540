"""Deciding which stored tensors are parameters, which buffers, and which stay on the host."""

from collections.abc import Callable, Iterator

from oarlock import _native
from oarlock._base.places import HOST, current_place
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock.onnx._import.signatures import signature_for
from oarlock.onnx._import.structure import Graph
from oarlock.onnx._values import MOST_HOST_ELEMENTS, HostValue, as_tensor, number, numbers, unread

# A float that reaches a setting through these alone is a setting too.
_RELAYS = {"Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_SETTING_READERS: set[object] = {number, numbers, unread}


def take_weights(
    main: Graph, is_taken: Callable[[str], bool]
) -> Iterator[tuple[str, Tensor, bool]]:
    """Yield a free name for each weight, the weight, and whether it is a parameter.

    Its graph is left with that name in its place.
    """
    graphs = list(main.with_inner())
    settings, fixed = _untrained(graphs)
    # Some exporters store all weights as Constant nodes. To the others, those are fixed tables.
    has_initializers = any(
        value.dtype.kind == "float" and value.array.size > 1
        for graph in graphs
        for name, value in graph.constants.items()
        if name in graph.initializers and isinstance(value, HostValue)
    )
    repeats: dict[str, int] = {}
    for graph in graphs:
        for name, value in graph.constants.items():
            assert isinstance(value, HostValue)
            size, is_float = value.array.size, value.dtype.kind == "float"
            is_initializer = name in graph.initializers
            is_weight = value.ndim and size if is_initializer else size > 1 and not has_initializers
            is_weight = is_weight and is_float and name not in settings
            if not is_weight and size <= MOST_HOST_ELEMENTS:
                graph.constants[name] = HostValue.of(value.array.copy())
                continue
            key = name
            while is_taken(key):
                repeats[name] = repeats.get(name, 0) + 1
                key = f"{name}.{repeats[name]}"
            graph.constants[name] = key
            yield key, _as_weight(value), bool(is_weight) and name not in fixed


def _untrained(graphs: list[Graph]) -> tuple[set[str], set[str]]:
    """Return the names that are read as settings, and those that are read as `Fixed`."""
    settings: set[str] = set()
    fixed: set[str] = set()
    for node in (node for graph in reversed(graphs) for node in reversed(graph.nodes)):
        signature = signature_for(node.domain, node.op_type, node.opset)
        for names in (settings, fixed):
            if node.op_type in _RELAYS and not names.isdisjoint(node.outputs):
                names.update(node.inputs)
        for position, name in enumerate(node.inputs):
            reader = None if signature is None else signature.reader(position)
            if reader in _SETTING_READERS or reader is as_tensor:
                (fixed if reader is as_tensor else settings).add(name)
    return settings, fixed


def _as_weight(value: HostValue) -> Tensor:
    """Bools are copied, since those in NumPy's memory are scanned before each use."""
    stays = value.array.flags.writeable and value.dtype.kind != "bool" and current_place() is HOST
    taken = _native.take_numpy(value.array, value.dtype) if stays else None
    return asarray(value.array, copy=True) if taken is None else taken
