"""Reading an attention's mask as bounds on the keys, where it is made by comparing positions.

All layers share a mask, so its nodes are not replaced. They go once nothing reads them.
"""

import math
from collections.abc import Iterator

from oarlock._graph.ir import Node, Value
from oarlock._graph.lengths import Dim
from oarlock._ops.elementwise.arithmetic import add
from oarlock._passes.attention_operands import only_adds_axes
from oarlock._passes.matching import Source
from oarlock._passes.rewriting import Emitter

# For `position <op> bound`: which bound that is, and what to add to include it.
_BOUNDS = {
    "less_equal": ("last_key", 0),
    "less": ("last_key", -1),
    "greater_equal": ("first_key", 0),
    "greater": ("first_key", 1),
}
_MIRRORED = dict(zip(_BOUNDS, ("greater_equal", "greater", "less_equal", "less"), strict=True))
_NEGATED = dict(zip(_BOUNDS, ("greater", "greater_equal", "less", "less_equal"), strict=True))


def element_in(argument: object, source: Source) -> float | None:
    """Return a number, or the one element of a constant, to which exporters give an axis."""
    constant = source.constant_in(argument)
    if constant is not None and constant.shape == (1,) and constant.dtype.kind == "float":
        return float(constant.item())
    node = steady_node(argument, source)
    if node is not None and node.op.name in ("full", "zeros") and node.output.shape == ():
        is_float = node.output.dtype.kind == "float"
        return source.number_in(node.arguments.get("fill_value", 0)) if is_float else None
    return source.number_in(argument)


def steady_node(value: object, source: Source) -> Node | None:
    """Return the node that makes a value, if no write can change that or what it reads."""
    node = value.producer if type(value) is Value else None
    if node is None or not node.is_pure or len(node.outputs) != 1:
        return None
    return None if any(map(source.may_change, (*node.operands, node.output))) else node


def condition_of(mask: Value, source: Source) -> tuple[Value, bool] | None:
    """For a mask of 0 and minus infinity, return its bool tensor, and whether True shows a key."""
    if (node := steady_node(mask, source)) is None or node.op.name != "where":
        return None
    condition, *branches = node.arguments.values()
    numbers = [element_in(item, source) for item in branches]
    if type(condition) is not Value or numbers not in ([0, -math.inf], [-math.inf, 0]):
        return None
    return condition, numbers[0] == 0


def bounds_of(
    condition: Value, shows: bool, keys: Dim, source: Source, emit: Emitter
) -> dict[str, Value] | None:
    """Return `first_key`, `last_key` or both, if they say all that the condition says."""
    found = list(_comparisons(condition, shows, keys, source))
    bounds = {item[0]: item[1:] for item in found if item is not None}
    if len(bounds) < len(found):
        return None
    return {
        name: emit(add, x=bound, y=offset) if offset else bound
        for name, (bound, offset) in bounds.items()
    }


def _comparisons(
    condition: object, shows: bool, keys: Dim, source: Source
) -> Iterator[tuple[str, Value, int] | None]:
    """Yield the conditions that must all hold for a key to be shown, with None for any unknown."""
    node = steady_node(condition, source)
    if node is None or node.output.dtype.kind != "bool":
        yield None
        return
    name = node.op.name.removeprefix("logical_").removeprefix("bitwise_")
    if name in ("not", "invert") or _adds_leading_axes(node):
        yield from _comparisons(
            node.operands[0], shows != (name in ("not", "invert")), keys, source
        )
    elif name == ("and" if shows else "or"):
        for operand in node.arguments.values():
            yield from _comparisons(operand, shows, keys, source)
    elif name in _BOUNDS:
        x, y = node.arguments.values()
        if not _is_positions(x, keys, source):
            x, y, name = y, x, _MIRRORED[name]
        kind, offset = _BOUNDS[name if shows else _NEGATED[name]]
        is_column = type(y) is Value and y.shape is not None and y.shape[-1:] in ((), (1,))
        is_bound = is_column and y.dtype.kind == "int" and y.dtype.itemsize >= 4
        yield (kind, y, offset) if is_bound and _is_positions(x, keys, source) else None
    else:
        yield None


def _adds_leading_axes(node: Node) -> bool:
    if not only_adds_axes(node):
        return False
    before, after = node.operands[0].shape, node.output.shape
    return bool(before and after and after == (1,) * (len(after) - len(before)) + before)


def _is_positions(value: object, keys: Dim, source: Source) -> bool:
    """Whether it is `arange(keys)` along its last axis."""
    node = steady_node(value, source)
    if node is None or node.output.dtype.kind != "int" or node.output.dtype.itemsize < 4:
        return False
    if _adds_leading_axes(node):
        return _is_positions(node.operands[0], keys, source)
    given = node.arguments
    is_range = node.op.name in ("arange", "range") and (given["start"], given["step"]) == (0, 1)
    return is_range and node.output.shape == (keys,)
