"""The fusion that begins at a convolution."""

from typing import Any

from oarlock._ops.elementwise.arithmetic import add, multiply, subtract
from oarlock._ops.elementwise.maths import rsqrt
from oarlock._ops.nn.convolution import fused_conv2d
from oarlock._plans.graph import Slot, Step
from oarlock._plans.rewriting import Rewriter, other_operand


def _scale_and_bias(call: Any, bias: Slot | None, norm: Step) -> dict[str, Slot]:
    """Return what stands for a bias and then `batch_norm`. It is folded if they are weights."""
    given = norm.arguments
    scale = call(rsqrt, x=call(add, x=given["variance"], y=given["epsilon"]))
    if given["weight"] is not None:
        scale = call(multiply, x=scale, y=given["weight"])
    offset = call(subtract, x=0.0 if bias is None else bias, y=given["mean"])
    bias = call(multiply, x=offset, y=scale)
    if given["bias"] is not None:
        bias = call(add, x=bias, y=given["bias"])
    return {"scale": scale, "bias": bias}


def fuse_convolution(rewriter: Rewriter, conv: Step) -> None:
    """`relu(batch_norm(conv2d(x)) + residual)`, or as much of it as there is.

    Even a lone convolution is replaced, since the fused op may take quicker methods.
    """
    (result,) = conv.outputs
    steps = [conv]
    # Half precision would round the scale and the bias too coarsely.
    if result.dtype.itemsize >= 4 and (norm := rewriter.sole_user(conv, "batch_norm")):
        steps.append(norm)
    if addition := rewriter.sole_user(steps[-1], "add"):
        residual = other_operand(addition, steps[-1])
        if isinstance(residual, Slot) and residual.shape == result.shape:
            steps.append(addition)
    if relu := rewriter.sole_user(steps[-1], "relu"):
        steps.append(relu)

    def build(call: Any) -> None:
        given: dict[str, Any] = {"scale": None, "residual": None, "relu": steps[-1] is relu}
        given |= conv.arguments
        for step in steps:
            if step.name == "batch_norm":
                given |= _scale_and_bias(call, given["bias"], step)
            elif step.name == "add":
                given["residual"] = residual
        call(fused_conv2d, **given)

    while steps and not rewriter.replace(steps, build):
        steps.pop()
