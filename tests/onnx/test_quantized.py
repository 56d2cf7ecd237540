"""ONNX's ways of quantising a product all reach the integer kernels."""

import numpy as np
import pytest

import oarlock as ol
from tests.support.onnx_models import Stored, assert_same_outputs, one_node, parsed, runtime_session

_RANDOM = np.random.default_rng(0)
_WEIGHTS = {
    "w": _RANDOM.integers(-64, 64, (40, 24), "int8"),
    "ws": _RANDOM.uniform(0.01, 0.02, 24).astype("float32"),
    "wz": np.zeros(24, "int8"),
    "b": _RANDOM.normal(size=24).astype("float32"),
    "s": np.float32(0.03),
    "z": np.uint8(120),
}
_HEAD = "main (float[n, 40] x) => (float[n, 24] y)"
_DYNAMIC = """{
    q, qs, qz = DynamicQuantizeLinear(x)
    sums = MatMulInteger(q, w, qz, wz)
    floats = Cast<to = 1>(sums)
    scale = Mul(qs, ws)
    scaled = Mul(floats, scale)
    moved = Add(b, scaled)
    y = Relu(moved)
}"""
_QDQ = """{
    q = QuantizeLinear(x, s, z)
    left = DequantizeLinear(q, s, z)
    right = DequantizeLinear<axis = AXIS>(w, ws, wz)
    y = Gemm<transB = FLIPS>(left, right, b)
}"""


def kernels_of(model, feed, tolerance=1e-5):
    session = ol.onnx.InferenceSession(model.SerializeToString())
    session.run(None, feed)
    with ol.profile() as profile:
        found = session.run(None, feed)
    assert_same_outputs(found, runtime_session(model).run(None, feed), tolerance)
    return {row.op for row in profile.rows}


def feed():
    return {"x": _RANDOM.normal(size=(7, 40)).astype("float32")}


def test_the_dynamic_form():
    found = kernels_of(parsed(_HEAD + _DYNAMIC, **_WEIGHTS), feed())
    assert found == {"dynamic_quantize", "multiply", "fused_integer_linear"}


@pytest.mark.parametrize("flips", [0, 1])
def test_the_form_with_quantize_and_dequantize_nodes(flips):
    text = _QDQ.replace("AXIS", str(1 - flips)).replace("FLIPS", str(flips))
    weights = _WEIGHTS | {"w": _WEIGHTS["w"].T.copy() if flips else _WEIGHTS["w"]}
    found = kernels_of(parsed(_HEAD + text, **weights), feed())
    assert "fused_integer_linear" in found and not found & {"matmul", "linear", "add"}


def test_scales_along_the_depth_leave_the_product_in_floats():
    text = _QDQ.replace("AXIS", "0").replace("FLIPS", "0")
    along_depth = {"ws": np.linspace(0.01, 0.02, 40, dtype="float32"), "wz": np.zeros(40, "int8")}
    assert "linear" in kernels_of(parsed(_HEAD + text, **_WEIGHTS | along_depth), feed())


@pytest.mark.parametrize("level", [0, 4])
def test_n_bits_keeps_the_precision_that_is_asked_for(level):
    codes = _RANDOM.integers(0, 256, (24, 2, 16), "uint8")
    x = feed()["x"]
    x[:, 0], codes[:, 0, 0] = (
        1000,
        0x88,
    )  # It meets zeros, so all that it can do is coarsen the rest.
    given = x, Stored(codes), Stored(np.ones(48), "float32")
    model, fed = one_node("com.microsoft.MatMulNBits", *given, K=40, N=24, block_size=32)
    (wanted,) = runtime_session(model).run(None, fed)
    model.graph.node[0].attribute.add(name="accuracy_level", i=level, type=2)
    session = ol.onnx.InferenceSession(model.SerializeToString())
    with ol.profile() as profile:
        error = abs(session.run(None, fed)[0] - wanted).max()
    assert "quantized_linear" in {row.op for row in profile.rows}
    assert 1e-3 < error < 1 if level else error < 1e-4
