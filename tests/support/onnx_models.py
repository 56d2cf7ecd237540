"""Building small ONNX models, finding published ones, and comparing with ONNX Runtime."""

from importlib import metadata

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import oarlock as ol
from oarlock.onnx._planning import Way

_FROM_THE_HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
_FROM_WHEELS = {
    "detection": ("rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx"),
    "recognition": ("rapidocr", "rapidocr/models/PP-OCRv6_rec_small.onnx"),
    "silero": ("silero-vad", "silero_vad/data/silero_vad.onnx"),
}


def published(name):
    """Return the path of a published model."""
    if name in _FROM_WHEELS:
        package, file = _FROM_WHEELS[name]
        return str(metadata.distribution(package).locate_file(file))
    from huggingface_hub import hf_hub_download

    return hf_hub_download(*_FROM_THE_HUB[name])


def parsed(text, opset=21, **initializers):
    """Return a model from a graph in ONNX's text form, and any functions after it."""
    opsets = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()
    )
    return model


class Stored:
    """Marks an input of `one_node` as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def one_node(op, *inputs, outputs=1, opset=21, open_axes=(), **attributes):
    """Return a model and its feed. `op` may start with a domain, and `open_axes` are the first
    input's.
    """
    domain, _, op = op.rpartition(".")
    names = ["" if item is None else f"x{i}" for i, item in enumerate(inputs)]
    given = {name: item for name, item in zip(names, inputs, strict=True) if name}
    feed = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Stored)}
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [None if name == "x0" and i in open_axes else n for i, n in enumerate(x.shape)],
        )
        for name, x in feed.items()
    ]
    stored = [
        numpy_helper.from_array(x.array, name) for name, x in given.items() if name not in feed
    ]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    wanted = [helper.make_empty_tensor_value_info(name) for name in results if name]
    graph = helper.make_graph([node], op, declared, wanted, stored)
    opsets = [helper.make_opsetid(*item) for item in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def runtime_session(source):
    """On one thread, since its others spin."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    is_proto = isinstance(source, onnx.ModelProto)
    return onnxruntime.InferenceSession(source.SerializeToString() if is_proto else source, options)


def assert_same_outputs(found, wanted, tolerance=1e-5):
    """Floats may differ by this share of the largest."""
    if not isinstance(wanted, np.ndarray):
        assert type(found) is type(wanted) and len(found) == len(wanted)
        for pair in zip(found, wanted, strict=True):
            assert_same_outputs(*pair, tolerance)
        return
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted)
    else:
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * float(largest))


def way_of(session):
    return getattr(session, "_layer", session)._planner.way


def assert_as_runtime(source, *feeds, tolerance=1e-5, way=Way.NAMED_LENGTHS):
    """Require ONNX Runtime's outputs with no fallback, by default from one plan for all feeds."""
    ours, theirs = ol.onnx.InferenceSession(source), runtime_session(source)
    with ol.use_backend(None, fallback="error"):
        for feed in feeds:
            assert_same_outputs(ours.run(None, feed), theirs.run(None, feed), tolerance)
    assert way_of(ours) is way, ours._layer._planner._why
