"""Rules for products whose weights are not stored as the floats that they are multiplied as.

Each has the product read the stored form, so that no converted copy is made or kept.
"""

from typing import Any

from oarlock._base.dtypes import float32, int8, uint8
from oarlock._graph.ir import Node, Value
from oarlock._ops.elementwise.arithmetic import multiply
from oarlock._ops.fused.products import fused_linears
from oarlock._ops.quantized.few_bits import quantized_linear
from oarlock._ops.quantized.integers import fused_integer_linear
from oarlock._ops.shape.views import matrix_transpose, reshape
from oarlock._passes.identities import PERMUTATIONS, axes_of
from oarlock._passes.matching import AnyTensor, Match, Pattern, call
from oarlock._passes.rewriting import Emitter, Rule, RuleKind

_BYTES = (uint8, int8)


class _Product:
    """A `matmul` or `linear` by a matrix, which may be transposed on its way there."""

    def __init__(self, x: Pattern, weight: Pattern) -> None:
        self._flipped = call(PERMUTATIONS, weight, when=lambda node: axes_of(node) == [1, 0])
        self.pattern = call("matmul linear", x, self._flipped | weight, when=_is_by_matrix)

    def is_transposed(self, match: Match, emit: Emitter) -> bool:
        return bool(emit.root.arguments.get("transpose_y")) != (match[self._flipped] is not None)

    def oriented(self, weight: Value, match: Match, emit: Emitter) -> Value:
        return emit(matrix_transpose, x=weight) if self.is_transposed(match, emit) else weight


def _is_by_matrix(node: Node) -> bool:
    _, weight, *_ = node.operands * 2
    bias, result = node.arguments.get("bias"), node.output
    if node.memo is not None or node.arguments.get("transpose_x") or len(weight.shape or ()) != 2:
        return False
    return bias is None or (bias.shape == (result.shape or ())[-1:] and bias.dtype is result.dtype)


# Half precision, beside float32 or converted to it.
x, _half = AnyTensor(), AnyTensor()
_by_half = _Product(
    x, call("astype", _half, when=lambda node: node.output.dtype is float32) | _half
)


def _with_half(match: Match, emit: Emitter) -> Value | None:
    stored = match[_half].dtype
    if match[x].dtype is not float32 or (stored.kind, stored.itemsize) != ("float", 2):
        return None
    weights = [_by_half.oriented(match[_half], match, emit)]
    return emit(fused_linears, x=match[x], weights=weights, bias=emit.root.arguments.get("bias"))


# Few bits, as when an output layer multiplies by the `weight` of a quantized Embedding.
_groups = call("dequantize_groups")
_by_groups = _Product(x, _groups)


def _with_groups(match: Match, emit: Emitter) -> Value | None:
    given = match.node(_groups).arguments
    weight = match[_groups]
    has_width = match[x].shape[-1:] == weight.shape[-1:]
    if match[x].dtype is not weight.dtype or not (
        has_width and _by_groups.is_transposed(match, emit)
    ):
        return None
    given = given | {"codes": [given["codes"]], "bias": emit.root.arguments.get("bias")}
    return emit(quantized_linear, x=match[x], **given)


class _Dequantized:
    """`(codes - zero_point) * scale` in float32, where the codes are bytes."""

    def __init__(self) -> None:
        self.codes, self.zero_point, self.scale = (AnyTensor() for _ in range(3))
        codes, zero_point = (
            call("astype", x, when=_widens_bytes) for x in (self.codes, self.zero_point)
        )
        self.pattern = (codes - zero_point | codes) * self.scale

    def settings(self, match: Match, *shapes: Any) -> list[Any] | None:
        """Return the zero point and the scale, if each is 0-D or has one of these shapes."""
        zero_point, scale = match[self.zero_point], match[self.scale]
        wanted = [(zero_point, match[self.codes].dtype), (scale, float32)]
        fits = (x is None or (x.dtype is dtype and x.shape in ((), *shapes)) for x, dtype in wanted)
        return [zero_point, scale] if all(fits) else None


def _widens_bytes(node: Node) -> bool:
    return node.output.dtype is float32 and node.operands[0].dtype in _BYTES


_left, _right = _Dequantized(), _Dequantized()
_of_codes = _Product(_left.pattern, _right.pattern)


def _with_codes(match: Match, emit: Emitter) -> Value | None:
    columns = (emit.root.output.shape or ())[-1]
    shapes = [(columns, 1)] if _of_codes.is_transposed(match, emit) else [(1, columns), (columns,)]
    left, right = _left.settings(match), _right.settings(match, *shapes)
    if left is None or right is None:
        return None
    zero_point, scale = (emit(reshape, x=x, shape=[-1]) if x and x.shape else x for x in right)
    return emit(
        fused_integer_linear,
        x=match[_left.codes],
        weight=_of_codes.oriented(match[_right.codes], match, emit),
        zero_point=left[0],
        weight_zero_point=zero_point,
        scale=emit(multiply, x=left[1], y=scale),
        bias=emit.root.arguments.get("bias"),
    )


# The sums of an integer product, converted and scaled.
_sums, _scale = call("integer_linear"), AnyTensor()
_SCALED = call("astype", _sums, when=lambda node: node.output.dtype is float32) * _scale


def _with_scale(match: Match, emit: Emitter) -> Value | None:
    scale = match[_scale]
    if scale.dtype is not float32 or scale.shape not in ((), match[_sums].shape[-1:]):
        return None
    return emit(fused_integer_linear, scale=scale, **match.node(_sums).arguments)


STORED_WEIGHTS = [
    Rule(_by_half.pattern, _with_half, RuleKind.BYPASS),
    Rule(_by_groups.pattern, _with_groups, RuleKind.BYPASS),
    Rule(_of_codes.pattern, _with_codes, RuleKind.BYPASS),
    Rule(_SCALED, _with_scale, RuleKind.BYPASS),
]
