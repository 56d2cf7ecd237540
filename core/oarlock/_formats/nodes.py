"""A program's nodes as JSON values, and back. docs/model-format.md describes them.

Decoding makes the same calls that built the program, so a file is checked as user code is, and can
do nothing that user code could not.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from oarlock._base.dtypes import DType, as_dtype
from oarlock._base.places import Place
from oarlock._declare.catalog import OPERATORS, OPS
from oarlock._dispatch.discovery import all_ops, why_unloaded
from oarlock._formats.stored_json import storable_integer
from oarlock._native import Tensor
from oarlock._ops.creation import assignment, filled, random
from oarlock._ops.nn.sequences import sequence_pool
from oarlock._ops.shape import queries
from oarlock._plans.graph import leaves
from oarlock._static.control_flow import cond, while_loop
from oarlock._static.gradients import record_gradients
from oarlock._static.inputs import data, declare_parameter
from oarlock._static.intrinsics import assign_no_grad, constant
from oarlock._static.program import Node, Value, values_in
from oarlock._static.variable import Variable

OP_VERSION = 1  # No op has changed its meaning yet.
# A loop's body is replayed until its lengths settle, which nesting could make exponential. So a
# load may decode this many values, and this many more for each byte of the JSON.
MOST_DECODED, MOST_DECODED_PER_BYTE = 10_000, 2


def require_version(what: str, number: object, known: int) -> None:
    if type(number) is not int or number != known:
        raise ValueError(f"its {what} has version {number!r}, and this oarlock reads only {known}")


class Encoder:
    def __init__(self) -> None:
        self.constants: dict[str, Tensor] = {}
        self.op_names: set[str] = set()

    def node(self, node: Node) -> dict[str, Any]:
        if node.name not in OPS and node.name not in _INTRINSICS:
            raise ValueError(
                f"the fetches need the {node.name} at {node.location}, which is not inference"
            )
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
        if isinstance(value, int):
            return storable_integer(value)
        if value is None or isinstance(value, float | str):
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


# The nodes that stand for a member of their `x`, which must therefore be a Variable.
_MEMBERS: dict[str, Callable[..., Any]] = {
    "detach": lambda x: x.detach(),
    "getitem": lambda x, key: x[key],
    "setitem": lambda x, key, value: x.__setitem__(key, value),
    "set_lod": lambda x, value: x.set_lod(value),
    "stop_gradient": lambda x: setattr(x, "stop_gradient", True),
    **{f"i{name}": _in_place(name) for name in OPERATORS if hasattr(operator, f"__i{name}__")},
}
_BLOCKS = {"cond": {"true_fn", "false_fn"}, "while_loop": {"cond", "body"}}
# What a node may name, beside the declared ops.
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "data": data,
    "parameter": declare_parameter,
    "constant": lambda x: constant("constant", x),
    "draw": random.next_draw,
    "range": filled.arange,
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
    **_MEMBERS,
}


def _require_recorded(name: str, arguments: dict[str, Any]) -> None:
    """Refuse a call that would be made on the spot: a load computes nothing."""
    given = tuple(arguments.values())
    if name in _MEMBERS and not isinstance(arguments["x"], Variable):
        raise ValueError(f"the x of its {name} must be the output of a node")
    reads_tensor = next(leaves(given, Tensor), None) is not None
    if name != "constant" and reads_tensor and next(values_in(given), None) is None:
        raise ValueError(f"its {name} reads stored tensors alone, with no constant node between")


def _is_as_saved(value: Any, saved: dict[str, Any]) -> bool:
    """Lengths are left out, since a later release may infer more of them."""
    if "shape" not in saved:
        return isinstance(value, Value)
    form = saved["dtype"], len(saved["shape"])
    return isinstance(value, Variable) and form == (value.dtype.name, value.ndim)


class Decoder:
    """Replays nodes into the program that is being built."""

    def __init__(self, tensors: dict[str, Tensor], versions: dict[str, Any], size: int) -> None:
        """`versions` are the ops', and `size` is the JSON's, in bytes."""
        self._tensors = tensors
        self._versions = versions
        self._allowance = MOST_DECODED + MOST_DECODED_PER_BYTE * size
        self._ops = all_ops()
        self.values: dict[int, Any] = {}

    def replay(self, record: dict[str, Any]) -> None:
        name = record["op"]
        function = self._ops[name].function if name in self._ops else _INTRINSICS.get(name)
        if function is None:
            reason = why_unloaded(str(name).rpartition(".")[0])
            problem = f"but {reason}" if reason else "which is not installed"
            raise ValueError(f"it uses the op {name!r}, {problem}")
        require_version(f"op {name}", self._versions[name], OP_VERSION)
        self._spend(1 + len(record["outputs"]))
        arguments = {key: self._argument(item) for key, item in record["arguments"].items()}
        _require_recorded(name, arguments)
        blocks, wanted = record.get("blocks", {}), _BLOCKS.get(name, set())
        if blocks.keys() != wanted:
            raise ValueError(f"its {name} must have the blocks {sorted(wanted)}")
        for key, block in blocks.items():
            arguments[key] = self._block(block, record["block_inputs"], unwraps=key == "cond")
        result = function(**arguments)
        if not record["outputs"]:
            return
        results = result if isinstance(result, list | tuple) else [result]
        for saved, value in zip(record["outputs"], results, strict=True):
            if not _is_as_saved(value, saved):
                raise ValueError(f"its {name} gives {value}, but it says {saved}")
            if "stop_gradient" in saved:
                value.stop_gradient = saved["stop_gradient"]
            self.values[saved["id"]] = value

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise ValueError("the lengths in its loops take more passes to settle than the limit")

    def _block(self, block: dict[str, Any], inputs: list[int], unwraps: bool) -> Callable[..., Any]:
        def trace(*values: Any) -> Any:
            self._spend(1 + len(inputs) + len(block["results"]))
            self.values.update(zip(inputs, values, strict=True))
            for record in block["nodes"]:
                self.replay(record)
            results = [self.values[slot] for slot in block["results"]]
            return results[0] if unwraps else results

        return trace

    def _argument(self, value: Any) -> Any:
        self._spend(1)
        match value:
            case list():
                return list(map(self._argument, value))
            case {"value": int(slot)}:
                return self.values[slot]
            case {"tensor": str(key)}:
                return self._tensors[key]
            case {"tuple": list(items)}:
                return tuple(self._argument(items))
            case {"slice": [_, _, _] as parts}:
                return slice(*self._argument(parts))
            case {"complex": [_, _] as parts}:
                return complex(*self._argument(parts))
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"ellipsis": None}:
                return ...
            case dict():
                raise ValueError(f"it has an argument of an unknown form: {value}")
        return value
