"""The shapes and dtypes of a node's outputs, from the rules that eager calls use.

A rule gets a distinct negative code for each open length. A code that it passes on is that length.
"""

import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock import _native
from oarlock._base.dtypes import DType
from oarlock._base.modes import eagerly
from oarlock._base.nested import leaves, mapped
from oarlock._declare.catalog import OpInfo
from oarlock._declare.parameters import OpParameter, ParameterKind
from oarlock._declare.shapes import cannot_follow
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._graph import lengths
from oarlock._graph.ir import Value, ValueKind
from oarlock._graph.lengths import Dim, Dims, Open
from oarlock._native import UNKNOWN

_STAND_INS = {"bool": True, "int": 1, "float": 1.0}
_CODE = re.compile(r"-92233720\d{11}")  # As a message shows it.


class Inferred(NamedTuple):
    shape: Dims
    dtype: DType


# A model makes the same few calls over and over.
_PLAIN = (type(None), bool, int, float, DType)
_MOST_INFERRED = 4096
_inferred: dict[tuple[Any, ...], list[Inferred]] = {}


class StandIns:
    """Arguments with no elements, which the runtime takes in place of a node's."""

    def __init__(self, op: OpInfo, arguments: dict[str, Any]) -> None:
        self._op = op
        self._codes: dict[Open, int] = {}
        # A plugin's rule may pick between lengths by their size, so its answers name none.
        self._is_trusted = op.name not in NEW_OPS or not callable(op._shape_rule)
        parameters = op.function._signature.parameters  # type: ignore[attr-defined]
        self.values = tuple([self._stand_in(item, arguments[item.name]) for item in parameters])

    def decoded(self, shape: Sequence[int]) -> Dims:
        if min(shape, default=0) >= 0:
            return tuple(shape)
        named = {code: length for length, code in self._codes.items()}
        return tuple([n if n >= 0 else named.get(n) or lengths.symbol() for n in shape])

    def _code(self, length: Dim | None) -> int:
        if isinstance(length, int):
            return length
        if length is None or not self._is_trusted:
            return UNKNOWN
        return self._codes.setdefault(length, UNKNOWN + 1 + len(self._codes))

    def _stand_in(self, parameter: OpParameter, given: Any) -> Any:
        if parameter.is_operand:
            if type(given) is Value:
                return self._operand(parameter, given)
            return mapped(given, Value, lambda value: self._operand(parameter, value))
        found = leaves(given, Value)
        return self._attribute(parameter, given, found) if found else given

    def _operand(self, parameter: OpParameter, value: Value) -> Any:
        if value.kind is ValueKind.NUMBER:
            return _STAND_INS[value.dtype.kind]
        if value.shape is None:
            raise TypeError(
                f"{self._op.name}: {parameter.name} must be a tensor, got a tensor array"
            )
        return _native.placeholder(list(map(self._code, value.shape)), value.dtype)

    def _attribute(self, parameter: OpParameter, given: Any, found: list[Value]) -> Any:
        caller, are_numbers = self._op.name, all(item.kind is ValueKind.NUMBER for item in found)
        if are_numbers and parameter.kind is ParameterKind.FLOAT and self._is_trusted:
            return mapped(given, Value, lambda _: 1.0)
        is_allowed = parameter.name in self._op._run_time_attributes
        if not is_allowed or not (are_numbers or parameter.name == "shape"):
            got = "an open length" if are_numbers else "a Variable"
            raise cannot_follow(
                f"{caller}: {parameter.name} must be known while building, got {got}"
            )
        if type(given) is Value and given.shape is not None and len(given.shape) == 1:
            if not isinstance(count := given.shape[0], int):
                raise ValueError(f"{caller}: a shape must have a known number of entries")
            return self._entries(given, count)
        return mapped(given, Value, lambda value: self._entries(value, 1)[0])

    def _entries(self, value: Value, count: int) -> list[Any]:
        caller = self._op.name
        if value.kind is ValueKind.NUMBER:
            if value.form is None:
                return [_STAND_INS[value.dtype.kind]]
            # To `reshape`, -1 is no length.
            is_length = self._op._shape_rule != "reshape" or lengths.is_never_negative(value.form)
            return [self._code(value.form if is_length else None)]
        got = f"{value.dtype.name} of shape {value.shape}"
        if value.shape is None or value.dtype.kind not in ("int", "uint") or len(value.shape) > 1:
            raise TypeError(
                f"{caller}: shape must be a vector of integers or a list of them, got {got}"
            )
        if count == 1 and value.shape and not lengths.may_equal(value.shape, [1]):
            raise ValueError(f"{caller}: each entry of shape must be one number, got {got}")
        return [UNKNOWN if entry < 0 else entry for entry in value.elements or [-1] * count]


def infer(op: OpInfo, arguments: dict[str, Any]) -> list[Inferred]:
    """Return the shape and dtype of each result, or raise as the call would."""
    key: list[Any] = [op]
    for item in arguments.values():
        if type(item) is Value and item.is_known:
            key += item.shape, item.dtype
        elif type(item) in _PLAIN:
            key += type(item), item
        else:
            return _infer(op, arguments)
    if (results := _inferred.get(call := tuple(key))) is None:
        if len(_inferred) >= _MOST_INFERRED:
            _inferred.clear()
        results = _infer(op, arguments)
        if all(lengths.are_known(item.shape) for item in results):  # An open length is a new one.
            _inferred[call] = results
    return results


def _infer(op: OpInfo, arguments: dict[str, Any]) -> list[Inferred]:
    stand_ins = StandIns(op, arguments)
    try:
        with eagerly():
            found = _native.infer(op.function, stand_ins.values)  # type: ignore[arg-type]
    except ValueError as error:
        error.args = (_CODE.sub("-1", str(error)),)
        raise
    results = [Inferred(stand_ins.decoded(shape), dtype) for shape, dtype in found]
    refine = _REFINEMENTS.get(op._shape_rule) or _REFINEMENTS.get(op.name)
    if refine is None or lengths.are_known(results[0].shape):
        return results
    return [results[0]._replace(shape=refine(results[0].shape, *arguments.values()))]


def _reshaped(shape: Dims, x: Value, wanted: Any, *_: object) -> Dims:
    """Work out the length that was given as -1."""
    entries = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    missing = [axis for axis, item in enumerate(entries) if type(item) is int and item == -1]
    if not missing:
        return shape
    (axis,) = missing
    elements, divisors = list(x.shape or ()), []
    for length in (*shape[:axis], *shape[axis + 1 :]):
        if length in elements:
            elements.remove(length)
        else:
            divisors.append(length)
    if 0 in divisors:
        return shape
    rest = lengths.floor_divide(lengths.product(elements), lengths.product(divisors))
    return (*shape[:axis], rest, *shape[axis + 1 :])


def _concatenated(shape: Dims, arrays: Sequence[Any], axis: int | None) -> Dims:
    position = 0 if axis is None else operator.index(axis) % len(shape)
    total: Dim = 0
    for item in arrays:
        part = lengths.product(item.shape) if axis is None else item.shape[position]
        total = lengths.add(total, part)
    return (*shape[:position], total, *shape[position + 1 :])


def _upsampled(shape: Dims, x: Value, factors: Any) -> Dims:
    each = factors if isinstance(factors, Sequence) else [factors]
    return tuple(map(lengths.multiply, x.shape or (), map(operator.index, each)))


# For the rules or the ops that compute a length, which a code cannot follow.
_REFINEMENTS: dict[object, Any] = {
    "reshape": _reshaped,
    "concat": _concatenated,
    "upsample_nearest": _upsampled,
}


def expanded_key(key: Any, rank: int) -> list[Any]:
    """Return a key's items, with whole slices for the axes that `...` or its end leaves out."""
    items = list(key) if isinstance(key, tuple) else [key]
    spare = rank - sum(item is not None and item is not ... for item in items)
    start = next((position for position, item in enumerate(items) if item is ...), len(items))
    items[start : start + 1] = [slice(None)] * spare
    return items


def indexed_shape(shape: Dims, key: Any) -> Dims:
    """Return the shape of `x[key]`, for a key that selects a view."""
    items = list(key) if isinstance(key, tuple) else [key]
    for index in leaves(items, Value):
        is_scalar = index.kind is ValueKind.NUMBER or index.shape == ()
        if not is_scalar or index.dtype.kind not in ("int", "uint"):
            got = f"{index.dtype.name} of shape {index.shape or ()}"
            raise IndexError(f"indexing: an index must be a 0-D integer, got {got}")
    ellipses = sum(item is ... for item in items)
    indexed = sum(item is not None and item is not ... for item in items)
    if ellipses > 1 or indexed > len(shape):
        raise IndexError(
            f"indexing: shape {shape} takes at most {len(shape)} indices and one ..., "
            f"got {indexed} and {ellipses}"
        )

    result = []
    remaining = iter(shape)
    for item in expanded_key(key, len(shape)):
        length = 1 if item is None else next(remaining)
        if item is None:
            result.append(length)
        elif isinstance(item, slice):
            result.append(lengths.sliced(length, *map(_bound, (item.start, item.stop, item.step))))
        elif type(item) is not Value:
            _require_index(item, length)
    return tuple(result)


def _bound(given: Any) -> Dim | None:
    if type(given) is Value:
        return lengths.unknown() if given.form is None else given.form
    return None if given is None else operator.index(given)


def _require_index(item: Any, length: Dim) -> None:
    if not hasattr(item, "__index__"):
        raise IndexError(
            "indexing: an index must be an int, a slice, None, ..., integers or a mask, "
            f"got {item!r}"
        )
    if isinstance(length, int) and not -length <= operator.index(item) < length:
        raise IndexError(f"indexing: index {item} is out of range for an axis of length {length}")
