"""Large tensors go from the file to their memory, past protobuf."""

import io
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oarlock as ol
from oarlock.onnx._import.skimming import skimmed
from tests.support.onnx_models import parsed

TABLES = np.random.default_rng(0).standard_normal((2, 300_001)).astype("float32")


def model_bytes():
    model = parsed("m (float[1] x) => (float[n] y) { s = Sub(a, b) y = Mul(s, x) }", a=TABLES[0])
    constant = helper.make_node("Constant", [], ["b"], value=numpy_helper.from_array(TABLES[1]))
    model.graph.node.insert(0, constant)
    return model.SerializeToString()


def test_only_the_tensors_are_left_out():
    rest, cuts = skimmed(io.BytesIO(data := model_bytes()))
    model = onnx.load_from_string(rest)
    for tensor in (model.graph.initializer[0], model.graph.node[0].attribute[0].t):
        cut = cuts.pop(tensor.raw_data)
        tensor.raw_data = data[cut.start : cut.start + cut.size]
    assert not cuts and len(rest) < 1000 and model.SerializeToString() == data


def test_a_load_makes_no_copy_and_keeps_nothing_of_the_file(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model_bytes())
    ol.onnx.InferenceSession(path)  # For what loads on first use.
    tracemalloc.start()
    session = ol.onnx.InferenceSession(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < TABLES[0].nbytes / 2
    path.write_bytes(b"")
    (found,) = session.run(None, {"x": np.float32([2])})
    np.testing.assert_array_equal(found, (TABLES[0] - TABLES[1]) * 2)


@pytest.mark.parametrize("length", [20, 100_000, 1_300_000, -30])
def test_a_file_that_is_cut_short_is_refused(length):
    with pytest.raises(ValueError, match="cut short"):
        ol.onnx.load(model_bytes()[:length])


def test_a_tensor_of_the_wrong_size_is_refused():
    model = onnx.load_from_string(model_bytes())
    model.graph.initializer[0].dims[0] += 1
    with pytest.raises(ValueError, match="takes 1200008 bytes, but it has 1200004"):
        ol.onnx.load(model.SerializeToString())
