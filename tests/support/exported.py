"""Exporting to ONNX, and running the result on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import oarlock as ol
from oarlock._base.nested import leaves
from oarlock.static import InputSpec


def session_of(model):
    """Return a session for a path or a ModelProto, once the checker has passed it."""
    is_proto = isinstance(model, onnx.ModelProto)
    onnx.checker.check_model(model if is_proto else str(model), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString() if is_proto else model, options)


def outputs_of(session, *inputs):
    pairs = zip(session.get_inputs(), inputs, strict=True)
    return session.run(None, {item.name: np.asarray(x) for item, x in pairs})


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def noise(*shape, dtype="float32"):
    return ol.asarray(np.random.default_rng(sum(shape)).normal(size=shape), dtype)


def opened(tensor):
    return InputSpec([None] * tensor.ndim, tensor.dtype)


def require_same(found, wanted, tolerance=1e-5):
    wanted = [np.asarray(x) for x in leaves(wanted, (ol.Tensor, np.ndarray, int, float))]
    assert [x.shape for x in found] == [x.shape for x in wanted]
    for got, right in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, right, rtol=tolerance, atol=tolerance)


def require_exported(path, function, specs, *calls, tolerance=1e-5):
    """Export a function, and compare the model with it on each tuple of arguments."""
    ol.onnx.export(function, path, specs)
    session = session_of(path)
    for call in calls:
        with ol.no_grad():
            wanted = function(*(x.clone() for x in call))
        require_same(outputs_of(session, *call), wanted, tolerance)
    return session
