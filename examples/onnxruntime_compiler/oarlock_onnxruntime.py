"""A backend that compiles the parts of plans with ONNX Runtime.

pip install examples/onnxruntime_compiler
oarlock check onnxruntime
"""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import oarlock as ol
from oarlock.plugin import Graph, Limits, Node, Registry, hookimpl

DTYPES = {ol.bool, ol.uint8, ol.int8, ol.int32, ol.int64, ol.float32}
# `oarlock check` shows that the engine loses digits in the first, and gets the others wrong for
# NaN or infinities. A plan then offers their decompositions, or falls back.
LEFT_OUT = {"batch_norm", "det", "fused_attention", "fused_linear"}
LEFT_OUT |= {"fused_conv_nhwc", "fused_conv_transpose_nhwc"}


def supports(node: Node) -> bool:
    if any(
        value.dtype not in DTYPES
        for value in (*node.inputs, *node.outputs)
        if value.kind != "number"
    ):
        return False
    is_integer_power = (
        node.op == "pow" and node.outputs[0].dtype.kind != "float"
    )  # It never raises.
    return node.op not in LEFT_OUT and not is_integer_power and node.has_onnx


def build(graph: Graph) -> Callable[..., Sequence[Any]]:
    import onnxruntime  # Here, so that installing this backend slows no import.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ol.get_num_threads()
    options.log_severity_level = 4  # Its errors are raised too.
    # Each part has threads of its own, which must not spin for long while the next one runs.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    model = graph.to_onnx().SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names, outputs = ([value.name for value in values] for values in (graph.inputs, graph.outputs))
    return lambda *inputs: session.run(outputs, dict(zip(names, inputs, strict=True)))


@hookimpl
def oarlock_register(registry: Registry) -> None:
    missing = [name for name in ("onnx", "onnxruntime") if not find_spec(name)]
    problem = f"{missing[0]} is not installed" if missing else None
    backend = registry.backend("onnxruntime", unavailable=problem)
    backend.limits = Limits(fast_math=True)
    backend.compiler(supports=supports, open_lengths=True)(build)
