"""Published models give ONNX Runtime's outputs, at several lengths and from one plan."""

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw, ImageFont

import oarlock as ol
from tests.support.onnx_models import (
    assert_as_runtime,
    assert_same_outputs,
    published,
    runtime_session,
)

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def tokens(batch, length):
    mask = (np.arange(length) <= length // np.arange(1, batch + 1)[:, None]).astype(np.int64)
    ids = rng.integers(1000, 9000, (batch, length))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def phonemes(count):
    """With no noise, since the two engines draw different numbers."""
    ids = rng.integers(1, 100, (1, count))
    return {"input": ids, "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}


def sound(batch, samples, rate):
    state = normal(2, batch, 128) / 10
    return {"input": normal(batch, samples) / 10, "state": state, "sr": np.array(rate)}


LINES = ["Oarlock reads 42 signs", "Harbour Street"]


def sign(width=520, height=160):
    picture, font = Image.new("RGB", (width, height), "white"), ImageFont.load_default(36)
    ImageDraw.Draw(picture).multiline_text((20, 20), "\n".join(LINES), "black", font, spacing=30)
    return np.asarray(picture)


def signs(batch, height, width):
    return {"x": np.float32([sign(width, height).transpose(2, 0, 1) / 127.5 - 1] * batch)}


FEEDS = {
    "minilm": [tokens(3, 41), tokens(1, 1), tokens(2, 130)],
    "detection": [signs(1, 416, 544), signs(2, 64, 96)],
    "recognition": [{"x": normal(*shape)} for shape in [(3, 3, 48, 328), (1, 3, 48, 101)]],
    "silero": [sound(1, 576, 16000), sound(3, 288, 8000), sound(2, 576, 16000)],
    "piper": [phonemes(47), phonemes(3), phonemes(20)],
}


@pytest.mark.parametrize("name", FEEDS)
def test_a_model_in_float32(name):
    assert_as_runtime(published(name), *FEEDS[name], tolerance=1e-3 if name == "piper" else 2e-4)


def test_a_quantised_model_is_as_near_to_float32_as_on_onnx_runtime():
    """A last bit can move an activation to the next integer, and later layers spread that. So even
    ONNX Runtime differs from itself, without its optimisations, by two thirds of that distance.
    """
    ours = ol.onnx.InferenceSession(path := published("minilm_int8"))
    theirs, exact = runtime_session(path), runtime_session(published("minilm"))
    for feed in FEEDS["minilm"]:
        with ol.use_backend("cpu_cpp", fallback="error"):
            found, wanted, true = (item.run(None, feed)[0] for item in (ours, theirs, exact))
        assert np.abs(found - true).mean() < 1.1 * np.abs(wanted - true).mean()


def test_a_quantised_model_agrees_from_each_rounding_to_the_next():
    """What it rounds becomes an output, and each rounding reads ONNX Runtime's in its place."""
    model, feed = onnx.load(published("minilm_int8")), dict(FEEDS["minilm"][0])
    roundings = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(floats(node.input[0]) for node in roundings)
    wanted = runtime_session(model).run(None, feed)
    for node, given in zip(roundings, wanted[1:], strict=True):
        node.input[0] += " as given"
        model.graph.input.append(floats(node.input[0], given.shape))
        feed[node.input[0]] = given
    with ol.use_backend("cpu_cpp", fallback="error"):
        found = ol.onnx.InferenceSession(model.SerializeToString()).run(None, feed)
    assert len(found) == 25
    assert_same_outputs(found, wanted, 1e-5)


def floats(name, shape=None):
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_rapidocr_reads_the_same_text_through_our_session(monkeypatch):
    from rapidocr import RapidOCR
    from rapidocr.inference_engine.onnxruntime import main

    wanted = RapidOCR()(sign())
    monkeypatch.setattr(main, "InferenceSession", ol.onnx.InferenceSession)
    with ol.use_backend("cpu_cpp", fallback="error"), ol.profile() as recording:
        found = RapidOCR()(sign())
    assert list(found.txts) == list(wanted.txts) == LINES and recording.rows
    np.testing.assert_array_equal(found.boxes, wanted.boxes)
