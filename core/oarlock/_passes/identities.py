"""Rules for ops that change nothing, and for views of views. Each is exact for every element."""

from typing import Any

from oarlock._graph.ir import Node, Value
from oarlock._ops.shape.views import permute_dims, reshape
from oarlock._passes.matching import AnyTensor, Match, Pattern, call
from oarlock._passes.rewriting import Emitter, Rule, RuleKind

PERMUTATIONS = "permute_dims transpose matrix_transpose"

x = AnyTensor()


def _is_real(node: Node) -> bool:
    return node.output.dtype.kind != "complex"  # A product with 1 + 0j spreads NaNs.


def _is_integer(node: Node) -> bool:
    return node.output.dtype.kind in ("int", "uint")  # -0.0 + 0 is 0.0.


def _selects_all(node: Node) -> bool:
    key = node.arguments["key"]
    items = key if isinstance(key, tuple) else [key]
    return all(item is ... or (type(item) is slice and item.step in (None, 1)) for item in items)


def _has_plain_shape(node: Node) -> bool:
    """A 0 in the shape would keep a length of the operand."""
    shape = node.arguments["shape"]
    entries = shape if isinstance(shape, list | tuple) else [shape]
    return node.arguments["copy"] is None and all(type(n) is int and n != 0 for n in entries)


def axes_of(node: Node) -> list[int]:
    """Return a transpose's argument as `permute_dims` takes it."""
    _, *given = node.arguments.values()
    rank = len(node.output.shape or ())
    if len(given) == 1 or (given and given[1] is None):
        axes: Any = given[0]
        return [axis % rank for axis in (axes if hasattr(axes, "__len__") else [axes])]
    pair: Any = given or (-2, -1)
    first, second = pair
    first = first[0] if hasattr(first, "__len__") else first
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return order


# A rule applies only if the result has the shape, dtype and place of `x`.
_UNCHANGED = [
    call("astype positive detach reshape broadcast_to concat", x),
    call("clone", x, when=lambda node: not node.changes_layout),
    call("multiply divide", x, 1, when=_is_real),
    call("add subtract", x, 0, when=_is_integer),
    call("negative", call("negative", x)),
    call("getitem", x, when=_selects_all),
    call(PERMUTATIONS, x, when=lambda node: axes_of(node) == sorted(axes_of(node))),
]
_first_transpose = call(PERMUTATIONS, x)


def _merged_transposes(match: Match, emit: Emitter) -> Value:
    first = axes_of(match.node(_first_transpose))
    axes = [first[axis] for axis in axes_of(emit.root)]
    return match[x] if axes == sorted(axes) else emit(permute_dims, x=match[x], axes=axes)


def _merged_reshapes(match: Match, emit: Emitter) -> Value:
    if match[x].shape == emit.root.output.shape:
        return match[x]  # type: ignore[no-any-return]
    return emit(reshape, x=match[x], shape=emit.root.arguments["shape"])


def _identity(pattern: Pattern, build: Any) -> Rule:
    return Rule(pattern, build, RuleKind.IDENTITY)


_reshaped = call("reshape expand_dims squeeze", x, when=lambda node: node.output.is_known)

IDENTITIES = [
    *(_identity(pattern, lambda match, _: match[x]) for pattern in _UNCHANGED),
    _identity(call(PERMUTATIONS, _first_transpose), _merged_transposes),
    _identity(call("reshape", _reshaped, when=_has_plain_shape), _merged_reshapes),
]
