"""An ONNX file, with no fallback to the host."""

import numpy as np
import onnx

import oarlock as ol
from tests.cuda.on_gpu.counter import Counter
from tests.support.onnx_models import assert_same_outputs, parsed

NETWORK = """
network (float[batch, 3, 8, width] image)
=> (float[batch, steps, 5] chances, int64[batch, steps] best)
<int64[3] flat = {0, 8, -1}, float root = {1.41421356}, float one = {1}, float half = {0.5}> {
    stem = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(image, filters, bias)
    normal = BatchNormalization(stem, scale, bias, bias, scale)
    active = HardSwish(normal)
    spread = Conv<pads = [1, 1, 1, 1], group = 8>(active, windows)
    joined = Add(spread, active)
    pooled = MaxPool<kernel_shape = [4, 2], strides = [4, 2]>(joined)
    lines = Reshape(pooled, flat)
    tokens = Transpose<perm = [0, 2, 1]>(lines)
    scores = MatMul(tokens, lines)
    weights = Softmax(scores)
    attended = MatMul(weights, tokens)
    total = Add(attended, tokens)
    states = LayerNormalization(total, scale, bias)
    scaled = Div(states, root)
    curve = Erf(scaled)
    shifted = Add(curve, one)
    gated = Mul(states, shifted)
    hidden = Mul(gated, half)
    logits = MatMul(hidden, classes)
    chances = Softmax(logits)
    best = ArgMax<axis = -1, keepdims = 0>(logits)
}
"""
SHAPES = {"filters": (8, 3, 3, 3), "windows": (8, 1, 3, 3), "bias": (8,), "classes": (8, 5)}


def test_a_file_gives_the_cpus_results(tmp_path):
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape, "float32") / 3 for name, shape in SHAPES.items()}
    model = parsed(NETWORK, scale=random.uniform(0.5, 2, 8).astype("float32"), **weights)
    onnx.save(model, path := tmp_path / "network.onnx")
    shapes = [(1, 3, 8, 6), *[(2, 3, 8, 10)] * 5]
    feeds = [{"image": random.standard_normal(shape, "float32")} for shape in shapes]
    with ol.use_backend("cpu_cpp"):
        on_the_cpu = ol.onnx.InferenceSession(path)
        expected = [on_the_cpu.run(None, feed) for feed in feeds]
    ol.set_device("gpu")
    session, graphs = ol.onnx.InferenceSession(path), Counter("graph_launches")
    for feed, wanted in zip(feeds, expected, strict=True):
        assert_same_outputs(session.run(None, feed), wanted)
    graphs.require(2)
