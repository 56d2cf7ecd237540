"""Real engines: a C library, and the example on ONNX Runtime."""

import ctypes
import sys
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import jit, nn
from oarlock._ops.quantized.integers import integer_linear
from oarlock.static import InputSpec
from tests.support import ROOT, build_library
from tests.support.compilers import new_compiler
from tests.support.onnx_models import parsed

EXAMPLE = ROOT / "examples/onnxruntime_compiler"
sys.path.append(str(EXAMPLE))
import oarlock_onnxruntime as example  # noqa: E402


def test_a_c_library_as_the_engine(tmp_path):
    build_library(Path(__file__).with_name("engine.c"), tmp_path / "engine.so")
    library, pointer = ctypes.CDLL(str(tmp_path / "engine.so")), ctypes.c_void_p
    library.engine_new.restype = pointer

    def build(graph):
        (x,), (weight,) = graph.inputs, graph.weights
        handle = pointer(library.engine_new(x.shape[0], pointer(weight.data.ctypes.data)))
        registers = [x, weight, *(node.outputs[0] for node in graph.nodes)]
        for node in graph.nodes:
            library.engine_add_step(
                handle, node.op == "multiply", *map(registers.index, node.inputs)
            )

        def engine(array):
            result = np.empty_like(weight.data)
            library.engine_run(handle, pointer(array.ctypes.data), pointer(result.ctypes.data))
            return [result]

        weakref.finalize(engine, library.engine_free, handle)
        return engine

    weight, x = ol.asarray([2.0, 3]), ol.asarray([1.0, -2])
    spy, function = new_compiler(build), jit.to_static(lambda x: (x * weight + x) * x)
    for expected in [3, 16], [4, 20]:
        with spy.chosen():
            assert function(x).tolist() == expected
        weight += 1


class Reader(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(1, 8, 3, padding=1), nn.BatchNorm2D(8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
        self.words = nn.Embedding(10, 8)

    def forward(self, image, ids):
        columns = F.max_pool2d(F.leaky_relu(self.norm(self.conv(image))), 2).mean(2).mT
        return F.softmax(self.encoder(ol.concat([columns, self.words(ids)], 1)))


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("models") / "reader.onnx", Reader()
    model.eval()
    specs = [InputSpec(["n", 1, 4, "w"], name="image"), InputSpec(["n", "t"], "int64", "ids")]
    ol.onnx.export(model, path, specs)
    return path


def feed(n, w, t):
    random = np.random.default_rng(0)
    return {"image": random.random((n, 1, 4, w), "float32"), "ids": random.integers(0, 10, (n, t))}


def run_through(spy, path, fallback):
    """Return the rows of a profile, once the outputs have been compared with the engine's own."""
    ours, theirs = ol.onnx.InferenceSession(path), onnxruntime.InferenceSession(path)
    with spy.chosen(fallback), ol.profile() as recording:
        for given in feed(2, 6, 3), feed(1, 9, 5):
            np.testing.assert_allclose(ours.run(None, given), theirs.run(None, given), atol=1e-6)
    return {row.op: row for row in recording.rows}


@pytest.mark.parametrize("open_lengths", [False, True])
def test_the_example_runs_a_model_whole(model_file, open_lengths):
    spy = new_compiler(example.build, supports=example.supports, open_lengths=open_lengths)
    assert run_through(spy, model_file, "error").keys() == {"part 1", "build of part 1"}
    assert len(spy.graphs) == (1 if open_lengths else 2)
    onnx.checker.check_model(spy.graphs[0].to_onnx(), full_check=True)


@pytest.mark.parametrize("op", "add conv2d matmul softmax reshape permute_dims layer_norm".split())
def test_the_outputs_stay_with_one_op_withheld(model_file, op):
    def supports(node):
        asked.add(node.op)
        return node.op != op and example.supports(node)

    asked, spy = set(), new_compiler(example.build, supports=supports, open_lengths=True)
    rows = run_through(spy, model_file, "allow")
    assert op in asked and not any(op in ops for ops in spy.ops())
    assert not any(item.op.startswith("part") and item.fallbacks for item in rows.values())
    assert all(rows[f"part {n + 1}"].calls == 2 for n in range(len(spy.graphs)))


def test_a_part_checks_an_assumption_before_the_ops_that_rely_on_it():
    model = parsed(
        """mirror (float[1, 1, n] x) => (float[1, 1, m] y) {
            pooled = MaxPool<kernel_shape = [2], strides = [2]>(x)
            y = Pad<mode = "reflect">(pooled, pads)
        }""",
        pads=[0, 0, 0, 0, 0, 3],
    )
    spy = new_compiler(example.build, supports=example.supports, open_lengths=True)
    session = ol.onnx.InferenceSession(model)
    for length in 8, 4:
        x = np.arange(length, dtype="float32").reshape(1, 1, -1)
        with spy.chosen():
            (found,) = session.run(None, {"x": x})
        assert found.ravel().tolist() == np.pad(x.ravel()[1::2], [0, 3], "reflect").tolist()
    assert {"max_pool2d", "bordered"} <= {*spy.ops()[0]}


def test_a_node_with_no_onnx_form_says_so():
    spy = new_compiler(lambda graph: graph.to_onnx())
    with spy.chosen(), pytest.raises(ol.NoKernelError, match=r"ValueError: .*no form for eigh"):
        jit.to_static(lambda x: ol.linalg.eigh(x)[0])(ol.asarray([[1.0]]))
    assert not spy.graphs[0].nodes[0].has_onnx


def test_the_example_is_short():
    assert len((EXAMPLE / "oarlock_onnxruntime.py").read_text().splitlines()) < 60


@pytest.mark.parametrize(("lowest", "highest"), [(-128, 127), (-64, 64)])
def test_products_of_bytes_stay_exact(lowest, highest):
    weight = ol.asarray([[lowest, highest]] * 64, "int8")
    x, zero_point = ol.asarray([[255] * 64, [0] * 64], "uint8"), ol.asarray(3, "uint8")

    def product(x, zero_point):
        return integer_linear(x, weight, zero_point)

    spy = new_compiler(example.build, supports=example.supports)
    with spy.chosen():
        actual = jit.to_static(product)(x, zero_point)
    assert actual.tolist() == [[64 * step * lowest, 64 * step * highest] for step in (252, -3)]
    assert spy.graphs[0].to_onnx().graph.node[-1].op_type == "MatMulInteger"


def test_nothing_may_be_divided_by_zero():
    spy = new_compiler(example.build, supports=example.supports, open_lengths=True)
    specs = [InputSpec(["n"], "int64")]
    total = jit.to_static(lambda x: (x % x.shape[0] + x // x.shape[0]).sum(), specs)
    with spy.chosen():
        assert [total(ol.asarray(x, "int64")).item() for x in ([], [5, -3])] == [0, 2]


@pytest.mark.parametrize("steps", [3, None])
def test_an_engine_gets_a_recurrent_layer_as_one_operator(steps):
    operators = []

    def build(graph):
        operators.extend(node.op_type for node in graph.to_onnx().graph.node)
        return example.build(graph)

    layer, x = nn.LSTM(4, 5), ol.randn([2, 3, 4])
    with ol.no_grad():
        hidden, last = layer(x)
        with new_compiler(build, supports=example.supports, open_lengths=True).chosen("allow"):
            found, found_last = jit.to_static(lambda x: layer(x), [InputSpec([2, steps, 4])])(x)
    assert "LSTM" in operators and "Loop" not in operators
    for got, wanted in zip([found, *found_last], [hidden, *last], strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), atol=1e-5)
