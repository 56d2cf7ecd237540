"""The fusions that begin at one op. Each gets that step, and rewrites what follows if it can."""

from typing import Any

from oarlock._ops.fused.blocks import (
    Activation,
    fused_add_layer_norm,
    fused_attention,
    fused_linear,
)
from oarlock._ops.nn.basic import linear
from oarlock._ops.shape.views import matrix_transpose
from oarlock._plans.graph import Slot, Step
from oarlock._plans.rewriting import Rewriter, other_operand


def _factor(call: Any, product: Step, name: str, transposed: bool = False) -> Any:
    """Return an operand of `matmul` as it takes part in the product, or the transpose of that."""
    slot = product.arguments[name]
    flips = bool(product.arguments[f"transpose_{name}"]) and len(slot.shape) >= 2
    return slot if flips == transposed else call(matrix_transpose, x=slot)


def fuse_attention(rewriter: Rewriter, scores: Step) -> None:
    """`softmax(query @ key * scale + mask) @ value`, where the scale and the mask are optional."""
    steps, scale, mask = [scores], 1.0, None
    if scaling := rewriter.sole_user(scores, "multiply", "divide"):
        factor = other_operand(scaling, scores)
        divides = scaling.name == "divide"
        # Beyond this range, the factor or its inverse could overflow in float16.
        is_moderate = isinstance(factor, int | float) and 1e-4 < abs(factor) < 1e4
        if not is_moderate or (divides and scaling.arguments["x"] is not scores.outputs[0]):
            return
        scale = 1 / factor if divides else float(factor)
        steps.append(scaling)
    if masking := rewriter.sole_user(steps[-1], "add"):
        if not isinstance(mask := other_operand(masking, steps[-1]), Slot):
            return
        steps.append(masking)
    softmax = rewriter.sole_user(steps[-1], "softmax")
    product = softmax and rewriter.sole_user(softmax, "matmul")
    if softmax is None or product is None:
        return
    last_axis = len(softmax.outputs[0].shape or ()) - 1
    if softmax.arguments["axis"] not in (-1, last_axis) or product.arguments["transpose_x"]:
        return
    if product.arguments["x"] is softmax.outputs[0]:
        rewriter.replace(
            [*steps, softmax, product],
            lambda call: call(
                fused_attention,
                query=_factor(call, scores, "x"),
                key=_factor(call, scores, "y", transposed=True),
                value=_factor(call, product, "y"),
                mask=mask,
                scale=scale,
            ),
        )


def _activation(step: Step) -> Activation:
    if step.name == "relu":
        return Activation.RELU
    return Activation.GELU_TANH if step.arguments["approximate"] else Activation.GELU


def fuse_linear(rewriter: Rewriter, product: Step) -> None:
    """`activation(x @ weight + bias) + residual`, or as much of it as there is."""
    shape = product.outputs[0].shape
    stages: list[tuple[Step, dict[str, Any]]] = []  # Each with the argument that it adds.
    last, bias = product, product.arguments.get("bias")

    def addend(wanted: object) -> tuple[Step, Slot] | None:
        add = rewriter.sole_user(last, "add")
        other = other_operand(add, last) if add else None
        return (add, other) if add and isinstance(other, Slot) and other.shape == wanted else None

    if bias is None and shape and (found := addend(shape[-1:])):
        stages.append((last := found[0], {"bias": found[1]}))
    if activation := rewriter.sole_user(last, "relu", "gelu"):
        stages.append((last := activation, {"activation": _activation(activation).value}))
    if found := addend(shape):
        stages.append((found[0], {"residual": found[1]}))

    def build(call: Any) -> None:
        given = dict(product.arguments)
        if product.name == "matmul":
            given = {"x": _factor(call, product, "x"), "weight": _factor(call, product, "y")}
        for _, argument in stages:
            given |= argument
        call(fused_linear if given.keys() - {"x", "weight", "bias"} else linear, **given)

    while stages and not rewriter.replace([product, *(step for step, _ in stages)], build):
        stages.pop()


def fuse_add_layer_norm(rewriter: Rewriter, add: Step) -> None:
    """`layer_norm(x + residual)`."""
    norm = rewriter.sole_user(add, "layer_norm")
    x, residual = add.arguments.values()
    if norm and norm.arguments["x"] is add.outputs[0] and len(add.operands()) == 2:
        arguments = norm.arguments | {"x": x, "residual": residual}
        rewriter.replace([add, norm], lambda call: call(fused_add_layer_norm, **arguments))
