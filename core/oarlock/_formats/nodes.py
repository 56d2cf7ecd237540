"""A program's nodes as JSON values, and back. docs/model-format.md describes them.

Decoding makes the same calls that built the program, so a file is checked as user code is, and can
do nothing that user code could not.
"""

import math
from collections.abc import Callable
from typing import Any

from oarlock._base.dtypes import DType, as_dtype
from oarlock._base.modes import in_given_precision
from oarlock._base.nested import leaves
from oarlock._base.places import HOST, Place
from oarlock._dispatch.discovery import all_ops, why_unloaded
from oarlock._formats.stored_json import storable_integer
from oarlock._graph import intrinsics
from oarlock._graph.ir import Intrinsic, Node, Value, ValueKind
from oarlock._graph.lengths import as_ints
from oarlock._native import Tensor
from oarlock._ops.creation import assignment, filled, random
from oarlock._ops.nn.sequences import sequence_pool
from oarlock._ops.shape import queries
from oarlock._recording import variable
from oarlock._recording.builder import Symbolic
from oarlock._recording.intrinsics import array_stack, assume, constant, item
from oarlock._recording.lengths import is_length, replayed
from oarlock._recording.variable import Recorded, Variable
from oarlock._static.control_flow import cond, while_loop
from oarlock._static.gradients import record_gradients
from oarlock._static.inputs import data, declare_parameter

OP_VERSION = 1  # No op has changed its meaning yet.
# A loop's body is replayed until its lengths settle, which nesting could make exponential. So a
# load may decode this many values, and this many more for each byte of the JSON.
MOST_DECODED, MOST_DECODED_PER_BYTE = 10_000, 2


def require_version(what: str, number: object, known: int) -> None:
    if type(number) is not int or number != known:
        raise ValueError(f"its {what} has version {number!r}, and this oarlock reads only {known}")


def encoded(value: Any, encode_part: Callable[[Any], Any]) -> Any:
    """Return plain data as a JSON value."""
    if isinstance(value, list):
        return list(map(encode_part, value))
    if isinstance(value, tuple | range):
        return {"tuple": encode_part(list(value))}
    if isinstance(value, slice):
        return {"slice": encode_part([value.start, value.stop, value.step])}
    if isinstance(value, complex):
        return {"complex": encode_part([value.real, value.imag])}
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
    return encode_part(value.item())  # A NumPy scalar.


def decoded(value: Any, decode_part: Callable[[Any], Any]) -> Any:
    match value:
        case list():
            return list(map(decode_part, value))
        case {"tuple": list(items)}:
            return tuple(decode_part(items))
        case {"slice": [_, _, _] as parts}:
            return slice(*decode_part(parts))
        case {"complex": [_, _] as parts}:
            return complex(*decode_part(parts))
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"ellipsis": None}:
            return ...
        case dict():
            raise ValueError(f"it has an argument of an unknown form: {value}")
    return value


class Encoder:
    def __init__(self) -> None:
        self.constants: dict[str, Tensor] = {}
        self.op_names: set[str] = set()

    def node(self, node: Node) -> dict[str, Any]:
        name = "assign" if node.op is intrinsics.COPY else node.op.name  # With no `output`.
        if isinstance(node.op, Intrinsic) and name not in _INTRINSICS:
            raise ValueError(
                f"the fetches need the {name} at {node.location}, which is not inference"
            )
        self.op_names.add(name)
        record: dict[str, Any] = {
            "op": name,
            "arguments": {key: self._argument(item) for key, item in node.arguments.items()},
            "outputs": list(map(_output, node.outputs)),
        }
        if node.blocks:
            record["block_inputs"] = [x.number for x in next(iter(node.blocks.values())).inputs]
            record["blocks"] = {
                key: {
                    "nodes": list(map(self.node, block.nodes)),
                    "results": [item.number for item in block.results],
                }
                for key, block in node.blocks.items()
            }
        return record

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Value):
            return {"value": value.number}
        if isinstance(value, Tensor):
            self.constants[key := f"constant/{len(self.constants)}"] = value
            return {"tensor": key}
        return encoded(value, self._argument)


def _output(value: Value) -> dict[str, Any]:
    if value.kind is not ValueKind.TENSOR:
        return {"id": value.number}
    shape, dtype = value.as_made or (value.shape, value.dtype)
    record = {"id": value.number, "dtype": dtype.name, "shape": list(as_ints(shape or ()))}
    if value.stop_gradient is not None:
        record["stop_gradient"] = value.stop_gradient
    return record


def _length(x: Variable, axis: int) -> Any:
    if type(axis) is not int:
        raise ValueError(f"the axis of its length must be an int, got {axis!r}")
    return x.shape[axis]


def _constant(x: Any) -> Variable:
    """A stored tensor needs no copy, since nothing writes to it."""
    if type(x) is Tensor and x.place is HOST:
        return variable.record(intrinsics.CONSTANT, {"x": x}, tuple(x.shape), x.dtype)
    return constant("constant", x)


def _as_predicate(pred: Any) -> Any:
    """A comparison of lengths is a Python bool where a model is replayed with known lengths."""
    return filled.full((), pred) if type(pred) is bool else pred


def _in_place(name: str) -> Callable[..., Any]:
    write = getattr(Variable, f"__i{name}__")  # Read now, since `paddle.install` removes it.
    return lambda x, value: write(x, value)


# The nodes that stand for a member of their `x`, which must therefore be a Variable.
_MEMBERS: dict[str, Callable[..., Any]] = {
    "detach": lambda x: x.detach(),
    "getitem": lambda x, key: x[key],
    "setitem": lambda x, key, value: x.__setitem__(key, value),
    "set_lod": lambda x, value: x.set_lod(value),
    "stop_gradient": lambda x: setattr(x, "stop_gradient", True),
    "need_gradient": lambda x: setattr(x, "stop_gradient", False),
    "length": _length,
    **{op.name: _in_place(name) for name, op in intrinsics.IN_PLACE.items()},
}
# What a node may name, beside the declared ops.
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "data": data,
    "parameter": declare_parameter,
    "constant": _constant,
    "draw": random.next_draw,
    "arithmetic": replayed,
    "item": item,
    "range": filled.arange,
    "shape": queries.shape,
    "numel": queries.numel,
    "assign": assignment.assign,
    "assign_no_grad": intrinsics.assign_no_grad,
    "create_array": assignment.create_array,
    "array_write": assignment.array_write,
    "array_read": assignment.array_read,
    "array_length": assignment.array_length,
    "array_stack": array_stack,
    "sequence_pool": sequence_pool,
    "cond": lambda pred, **blocks: cond(_as_predicate(pred), **blocks),
    "while_loop": while_loop,
    "assume": assume,
    "gradients": record_gradients,
    **_MEMBERS,
}


def _blocks_of(name: str) -> set[str]:
    return set(intrinsics.INTRINSICS[name].blocks if name in intrinsics.INTRINSICS else ())


def _require_recorded(name: str, arguments: dict[str, Any]) -> None:
    """Refuse a call that would be made on the spot: a load computes nothing."""
    given = tuple(arguments.values())
    if name in _MEMBERS and not isinstance(arguments["x"], Variable):
        raise ValueError(f"the x of its {name} must be the output of a node")
    if name != "constant" and leaves(given, Tensor) and not leaves(given, Symbolic):
        raise ValueError(f"its {name} reads stored tensors alone, with no constant node between")


def _is_as_saved(value: Any, saved: dict[str, Any]) -> bool:
    """Lengths are left out, since a later release may infer more of them."""
    if "shape" not in saved:
        return isinstance(value, Recorded | int | float) or is_length(value)
    form = saved["dtype"], len(saved["shape"])
    return isinstance(value, Variable) and form == (value.dtype.name, value.ndim)


class Decoder:
    """Replays nodes into the graph that is being recorded."""

    def __init__(
        self,
        tensors: dict[str, Tensor],
        versions: dict[str, Any],
        size: int,
        bind: Callable[[str], Any] | None = None,
    ) -> None:
        """`versions` are the ops', and `size` is the JSON's, in bytes.

        `bind` gives the Variable for each feed and parameter, for nodes that have been checked by
        a replay without it. Their dtypes may then differ from those that were saved.
        """
        self._bind = bind
        self._tensors = tensors
        self._versions = versions
        self._allowance = MOST_DECODED + MOST_DECODED_PER_BYTE * size
        self._ops = all_ops()
        self.values: dict[int, Any] = {}

    def replay(self, record: dict[str, Any]) -> None:
        name = record["op"]
        if self._bind and name in ("data", "parameter"):
            self.values[record["outputs"][0]["id"]] = self._bind(record["arguments"]["name"])
            return
        function = self._ops[name].function if name in self._ops else _INTRINSICS.get(name)
        if function is None:
            reason = why_unloaded(str(name).rpartition(".")[0])
            problem = f"but {reason}" if reason else "which is not installed"
            raise ValueError(f"it uses the op {name!r}, {problem}")
        require_version(f"op {name}", self._versions[name], OP_VERSION)
        self._spend(1 + len(record["outputs"]))
        arguments = {key: self._argument(item) for key, item in record["arguments"].items()}
        _require_recorded(name, arguments)
        blocks, wanted = record.get("blocks", {}), _blocks_of(name)
        if blocks.keys() != wanted:
            raise ValueError(f"its {name} must have the blocks {sorted(wanted)}")
        for key, block in blocks.items():
            arguments[key] = self._block(block, record["block_inputs"], unwraps=key == "cond")
        with in_given_precision():  # A model keeps the dtypes that it was saved with.
            result = function(**arguments)
        if not record["outputs"]:
            return
        results = result if isinstance(result, list | tuple) else [result]
        for saved, value in zip(record["outputs"], results, strict=True):
            if not self._bind and not _is_as_saved(value, saved):
                raise ValueError(f"its {name} gives {value}, but it says {saved}")
            if "stop_gradient" in saved:
                if type(stops := saved["stop_gradient"]) is not bool:
                    raise ValueError(f"stop_gradient must be a bool, got {stops!r}")
                value._choose_stop(stops)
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
            return _as_predicate(results[0]) if unwraps else results

        return trace

    def _argument(self, value: Any) -> Any:
        self._spend(1)
        match value:
            case {"value": int(slot)}:
                return self.values[slot]
            case {"tensor": str(key)}:
                return self._tensors[key]
        return decoded(value, self._argument)
