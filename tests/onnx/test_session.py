"""InferenceSession beside ONNX Runtime's, and the standard's backend interface."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import oarlock as ol
from oarlock.onnx import InferenceSession, backend
from tests.support.onnx_models import assert_as_runtime, one_node, parsed, runtime_session

TEXT = """described (float[batch, 2] x, int64[?] ids, float[2] shift)
    => (float[batch, 2] y, int64[?] same, float[2] stored) {
    y = Add(x, shift)
    same = Identity(ids)
    stored = Identity(shift)
}"""
FEED = {"x": np.float32([[1, 2]]), "ids": np.array([3])}


@pytest.fixture
def model():
    found = parsed(TEXT, shift=np.float32([10, 20]))
    found.producer_name, found.model_version, found.doc_string = "maker", 3, "About it."
    helper.set_model_props(found, {"character": "a\n字"})
    return found


def test_it_describes_a_model_as_the_runtime_does(model):
    ours, theirs = InferenceSession(model), runtime_session(model)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, wanted = (getattr(item, method)() for item in (ours, theirs))
        assert [(x.name, x.type, x.shape) for x in found] == [
            (x.name, x.type, x.shape) for x in wanted
        ]
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == theirs.get_providers()


def test_it_loads_a_path_or_bytes_and_gives_the_outputs_that_are_named(model, tmp_path):
    (path := tmp_path / "modèle.onnx").write_bytes(data := model.SerializeToString())
    for source in (path, str(path), data, bytearray(data)):
        found = InferenceSession(source).run(["same", "y"], FEED)
        assert [x.tolist() for x in found] == [[3], [[11, 22]]]


def test_a_feed_may_replace_an_initializer_or_hold_lists(model):
    assert_as_runtime(model, FEED, FEED | {"shift": np.float32([5, 6])}, FEED | {"x": [[1, 2]]})


def test_results_are_the_callers_own_and_feeds_are_left_alone(model):
    session, ids = InferenceSession(model), np.array([3, 4])[::-1]
    for result in session.run(None, FEED | {"ids": ids}):
        result[...] = 0
    assert ids.tolist() == [4, 3] and session.run(["stored"], FEED)[0].tolist() == [10, 20]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": FEED["x"]}, r"'ids' is missing; it must be int64 of shape \[any\]"),
        (FEED | {"z": 1}, "takes 'x', 'ids', and has no input 'z'"),
        (FEED | {"x": np.ones((1, 2))}, r"'x' must be float32 of shape \[batch, 2\], got float64"),
        (FEED | {"x": np.ones((1, 3), "f")}, r"'x' must be .* got float32 of shape \[1, 3\]"),
        (FEED | {"ids": np.array(1)}, r"'ids' must be .* got int64 of shape \[\]"),
        (FEED | {"ids": [0.5]}, "'ids' must be .* it holds floats"),
        (FEED | {"x": "photo.png"}, "'x' must be .* got this str"),
        (FEED | {"x": None}, "'x' must be .* got this NoneType"),
        (list(FEED.values()), "must be a dict"),
    ],
)
def test_a_wrong_feed_names_the_input_and_what_it_wants(model, feed, message):
    with pytest.raises(ValueError, match=message):
        InferenceSession(model).run(None, feed)


def test_an_unknown_output_is_refused(model):
    with pytest.raises(ValueError, match=r"among \['y', 'same', 'stored'\]"):
        InferenceSession(model).run(["logits"], FEED)


def test_threads_share_one_from_its_first_call(model):
    session = InferenceSession(model)

    def total(count):
        return session.run(["y"], FEED | {"x": np.ones((count, 2), "f")})[0].sum()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(total, range(300))) == [32 * count for count in range(300)]


def test_it_runs_in_static_mode_too(model):
    with ol.static.program_guard(ol.static.Program()):
        assert InferenceSession(model).run(["y"], FEED)[0].tolist() == [[11, 22]]


def test_the_runtimes_options_and_providers(model, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    providers = ["TensorrtExecutionProvider", ("CPUExecutionProvider", {})]
    assert InferenceSession(model, options, providers).get_providers() == ["CPUExecutionProvider"]
    assert ol.get_num_threads() == 3
    with pytest.raises(ValueError, match="none of the providers"):
        InferenceSession(model, providers=providers[:1])
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.raises(ValueError, match="optimized_model_filepath"):
        InferenceSession(model, options)


def test_a_classifier_gives_a_map_for_each_row():
    text = """classify (float[n, 2] x) => (label, seq(map(int64, float)) chances) {
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints = [3, 8],
            coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.5]>(x)
        chances = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 8]>(scores)
    }"""
    session = InferenceSession(parsed(text))
    labels, chances = session.run(None, {"x": [[2, 1], [0, 0]]})
    assert (labels.tolist(), chances) == ([3, 8], [{3: 2, 8: 1.5}, {3: 0, 8: 0.5}])
    assert session.get_outputs()[1].type == "seq(map(int64,tensor(float)))"


def test_the_backend_interface(model):
    assert backend.run_model(model, FEED)["y"].tolist() == [[11, 22]]
    assert backend.prepare(model).run(list(FEED.values()))[1].tolist() == [3]
    node = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert backend.run_node(node, [np.float32([1, 5]), np.float32(2)])[0].tolist() == [1, 2]
    assert backend.is_compatible(model) and not backend.is_compatible(one_node("a.Unknown", 1)[0])
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
