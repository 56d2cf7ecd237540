"""Following code that was written for eager tensors, such as an op's decomposition."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock._base.dtypes import int64
from oarlock._base.modes import eagerly
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import Place, current_place, placed_on
from oarlock._declare.shapes import is_code
from oarlock._graph import lengths
from oarlock._graph.intrinsics import ARITHMETIC, CONSTANT, SEED
from oarlock._graph.ir import Node, Value, ValueKind
from oarlock._graph.kernel_calls import kernel_calls
from oarlock._interchange.arrays import asarray, refuse_conversion
from oarlock._native import UNKNOWN, PendingCall, Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._ops.shape.queries import is_tensor
from oarlock._recording.builder import Builder, Symbolic
from oarlock._recording.lengths import Length
from oarlock._recording.variable import Traced, Variable, record


class Follower(Builder):
    """The runtime and `asarray` call these methods while this thread records here."""

    is_trace = True

    def __call__(self, tensor: Tensor) -> Variable:
        """Return the Variable for a tensor that the code did not get as an argument."""
        with placed_on(tensor.place):
            return record(CONSTANT, {"x": tensor}, tuple(tensor.shape), tensor.dtype)

    def asarray(self, obj: Any, dtype: Any, place: Any, copy: bool | None) -> Any:
        if copy is False and not is_tensor(obj):
            with eagerly():
                return asarray(obj, dtype, device=place, copy=False)
        if copy is False:
            refuse_conversion("asarray", obj, obj, dtype, place)
        if not is_tensor(obj):
            return to_tensor(obj, dtype, place)
        if not copy and dtype in (None, obj.dtype) and place in (None, obj.place):
            return obj
        return obj.astype(dtype or obj.dtype, copy=bool(copy), device=place)

    def set_rng_state(self, state: list[int]) -> None:
        self.append(SEED, {"state": state})

    def default_place(self) -> Place:
        return current_place()


class _Expansion(Follower):
    reading_advice = "a decomposition is recorded"

    def __init__(self, location: str) -> None:
        super().__init__()
        self._location = location

    def location(self) -> str:
        return self._location

    def symbolic(self, value: Value) -> Symbolic:
        if value.kind is not ValueKind.NUMBER:
            return Traced(value)
        number = Length(self, self.body, ARITHMETIC, {}, value.dtype, value.form)
        number._value = value
        return number


def expand(
    function: Callable[..., Any],
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    place: Place,
    location: str = "",
) -> tuple[list[Node], list[Value]] | None:
    """Return the nodes and the results of a call on Values, or None if it cannot be followed.

    That is so if it reads elements, or decides by an open length. It then runs eagerly instead,
    which also raises any error of its own.
    """
    try:
        return follow(function, operands, attributes, place, location)
    except Exception:
        return None


def follow(
    function: Callable[..., Any],
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    place: Place,
    location: str = "",
) -> tuple[list[Node], list[Value]]:
    """As `expand`, but it raises what the function does."""
    builder = _Expansion(location)
    with builder.recording(), placed_on(place):
        operands, attributes = mapped((operands, attributes), Value, builder.symbolic)
        returned = mapped(function(*operands, **attributes), Tensor, builder)
        results = builder.values_for("decomposition", leaves(returned, Variable))
    return builder.body.nodes, results


def calls_in(decomposition: Callable[..., Any], call: PendingCall) -> list[PendingCall]:
    """Return the calls of kernels that a decomposition would make, as far as it can be followed."""

    def value_like(tensor: Tensor) -> Value:
        shape = tuple(n if n >= 0 else _open_length(n) for n in tensor.shape)
        return Value(shape, tensor.dtype, call.place)

    def number_like(attribute: int) -> Any:
        if not is_code(attribute):
            return attribute
        number = Value(None, int64, kind=ValueKind.NUMBER)
        number.form = _open_length(attribute)
        return number

    operands = mapped(call.operands(), Tensor, value_like)
    attributes = mapped(call.attributes(), int, number_like)
    nodes, _ = expand(decomposition, operands, attributes, call.place) or ([], [])
    return [part for node in nodes for inner in node.walk() for part in kernel_calls(inner)]


def _open_length(code: int) -> lengths.Open:
    return lengths.symbol(None if code == UNKNOWN else str(code))
