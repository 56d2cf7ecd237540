"""The standard's `onnx.backend` interface, which `onnx.backend.test.BackendTest` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from oarlock._base.places import as_place, is_compiled_with_cuda, placed_on
from oarlock.onnx._import.reading import UnsupportedModelError, read
from oarlock.onnx._inputs import FeedError
from oarlock.onnx._session import InferenceSession

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [item.name for item in session.get_inputs()]
        self._results = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any) -> tuple[Any, ...]:  # type: ignore[override]
        """`inputs` is a list, a dict by name, or one array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._inputs):
                raise FeedError(f"the model takes {self._inputs}, got {len(values)} inputs")
            inputs = dict(zip(self._inputs, values, strict=False))
        return self._results(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    """A device is "CPU", "CUDA" or such as "CUDA:1"."""
    return device == "CPU" or (device.partition(":")[0] == "CUDA" and is_compiled_with_cuda())


def is_compatible(model: ModelProto, device: str = "CPU") -> bool:
    """Return whether all that a valid model needs is implemented."""
    try:
        read(model)
    except UnsupportedModelError:
        return False
    return supports_device(device)


def prepare(model: ModelProto, device: str = "CPU") -> base.BackendRep:
    """Return an object whose `run(inputs)` gives the outputs, by position and by name."""
    with placed_on(as_place(device.lower())):
        return _Prepared(InferenceSession(model))


def run_model(model: ModelProto, inputs: Any, device: str = "CPU") -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: NodeProto, inputs: Sequence[Any], device: str = "CPU", *, opset_version: int | None = None
) -> tuple[Any, ...]:
    """Run one node on an array for each input that it names. The opset is by default the newest."""
    feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    _, newest = defs.C.schema_version_map().get(node.domain, (1, 1))
    opset = helper.make_opsetid(node.domain, opset_version or newest)
    graph = helper.make_graph([node], node.op_type, declared, outputs)
    return run_model(helper.make_model(graph, opset_imports=[opset]), feed, device)
