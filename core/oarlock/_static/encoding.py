"""A program's nodes as JSON values, and back. docs/model-format.md describes them.

Decoding makes the same calls that built the program, so a file is checked as user code is, and can
do nothing that user code could not.
"""

import math
from collections.abc import Callable
from typing import Any

from oarlock._declare.catalog import OPERATORS
from oarlock._dispatch.discovery import all_ops, why_unloaded
from oarlock._dtypes import DType, as_dtype
from oarlock._native import Tensor
from oarlock._ops import assignment, creation, queries, random
from oarlock._ops.sequences import sequence_pool
from oarlock._places import Place
from oarlock._static.control_flow import cond, while_loop
from oarlock._static.gradients import record_gradients
from oarlock._static.inputs import data, declare_parameter
from oarlock._static.intrinsics import assign_no_grad, constant
from oarlock._static.program import Node, Value
from oarlock._static.variable import Variable


class Encoder:
    def __init__(self) -> None:
        self.constants: dict[str, Tensor] = {}
        self.op_names: set[str] = set()

    def node(self, node: Node) -> dict[str, Any]:
        self.op_names.add(node.name)
        record: dict[str, Any] = {
            "op": node.name,
            "arguments": {name: self._argument(item) for name, item in node.arguments.items()},
            "outputs": list(map(_output, node.outputs)),
        }
        if node.blocks:
            record["block_inputs"] = [item._slot for item in node.block_inputs]
            record["blocks"] = {
                name: {
                    "nodes": list(map(self.node, block.nodes)),
                    "results": [item._slot for item in block.results],
                }
                for name, block in node.blocks.items()
            }
        return record

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Value):
            return {"value": value._slot}
        if isinstance(value, Tensor):
            self.constants[key := f"constant/{len(self.constants)}"] = value
            return {"tensor": key}
        if isinstance(value, list):
            return list(map(self._argument, value))
        if isinstance(value, tuple | range):
            return {"tuple": self._argument(list(value))}
        if isinstance(value, slice):
            return {"slice": self._argument([value.start, value.stop, value.step])}
        if isinstance(value, complex):
            return {"complex": self._argument([value.real, value.imag])}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(float(value))}
        if value is ...:
            return {"ellipsis": None}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Place):
            return str(value)
        if isinstance(value, DType | type) or not hasattr(value, "item"):
            return as_dtype(value).name
        return self._argument(value.item())  # A NumPy scalar.


def _output(value: Value) -> dict[str, Any]:
    if not isinstance(value, Variable):
        return {"id": value._slot}
    shape, dtype = value._as_made
    record = {"id": value._slot, "dtype": dtype.name, "shape": list(shape)}
    if value._chosen_stop is not None:
        record["stop_gradient"] = value._chosen_stop
    return record


def _in_place(name: str) -> Callable[..., Any]:
    return lambda x, value: getattr(x, f"__i{name}__")(value)


# What a node may name, beside the declared ops.
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "data": data,
    "parameter": declare_parameter,
    "constant": lambda x: constant("constant", x),
    "detach": lambda x: x.detach(),
    "getitem": lambda x, key: x[key],
    "setitem": lambda x, key, value: x.__setitem__(key, value),
    "set_lod": lambda x, value: x.set_lod(value),
    "stop_gradient": lambda x: setattr(x, "stop_gradient", True),
    "draw": random.next_draw,
    "range": creation.arange,
    "shape": queries.shape,
    "numel": queries.numel,
    "assign": assignment.assign,
    "assign_no_grad": assign_no_grad,
    "create_array": assignment.create_array,
    "array_write": assignment.array_write,
    "array_read": assignment.array_read,
    "array_length": assignment.array_length,
    "sequence_pool": sequence_pool,
    "cond": cond,
    "while_loop": while_loop,
    "gradients": record_gradients,
    **{f"i{name}": _in_place(name) for name in OPERATORS},
}


class Decoder:
    """Replays nodes into the program that is being built."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        self._ops = all_ops()
        self.values: dict[int, Any] = {}

    def replay(self, record: dict[str, Any]) -> None:
        name = record["op"]
        function = self._ops[name].function if name in self._ops else _INTRINSICS.get(name)
        if function is None:
            reason = why_unloaded(str(name).rpartition(".")[0])
            problem = f"but {reason}" if reason else "which is not installed"
            raise ValueError(f"it uses the op {name!r}, {problem}")
        arguments = {key: self._argument(item) for key, item in record["arguments"].items()}
        for key, block in record.get("blocks", {}).items():
            arguments[key] = self._block(block, record["block_inputs"], unwraps=key == "cond")
        result = function(**arguments)
        if not record["outputs"]:
            return
        results = result if isinstance(result, list | tuple) else [result]
        for saved, value in zip(record["outputs"], results, strict=True):
            if "shape" in saved and (saved["dtype"], len(saved["shape"])) != (
                value.dtype.name,
                value.ndim,
            ):
                raise ValueError(f"its {name} gives {value}, but it says {saved}")
            if "stop_gradient" in saved:
                value.stop_gradient = saved["stop_gradient"]
            self.values[saved["id"]] = value

    def _block(self, block: dict[str, Any], inputs: list[int], unwraps: bool) -> Callable[..., Any]:
        def trace(*values: Any) -> Any:
            self.values.update(zip(inputs, values, strict=True))
            for record in block["nodes"]:
                self.replay(record)
            results = [self.values[slot] for slot in block["results"]]
            return results[0] if unwraps else results

        return trace

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._argument, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        decoders: dict[str, Callable[[Any], Any]] = {
            "value": self.values.__getitem__,
            "tensor": self._tensors.__getitem__,
            "tuple": tuple,
            "slice": lambda parts: slice(*parts),
            "complex": lambda parts: complex(*parts),
            "float": float,
            "ellipsis": lambda _: ...,
        }
        return decoders[tag](self._argument(content))
