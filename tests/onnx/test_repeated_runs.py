"""From its second run on a session takes a short way, which must behave as the long one."""

import copy

import numpy as np
import pytest

import oarlock as ol
from oarlock.onnx._layer import OnnxLayer
from tests.support.onnx_models import parsed

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)
MODEL = """
model (float[n, 2] x, float[n, 3] y) => (float[n, 3] sum, float[n, 3] again, float[n, 2] given,
                                         float[2, 3] stored, float[3, n] turned) {
  product = MatMul(x, w)
  sum = Add(product, y)
  again = Identity(sum)
  given = Identity(x)
  stored = Identity(w)
  turned = Transpose(product)
}"""


def feed_of(length):
    x = np.arange(2 * length, dtype="float32").reshape(length, 2)
    return {"x": x, "y": np.ones((length, 3), "float32")}


@pytest.fixture
def session():
    made = ol.onnx.InferenceSession(parsed(MODEL, w=WEIGHT))
    made.run(None, feed_of(1))
    return made


def test_outputs_are_the_callers_own(session, monkeypatch):
    monkeypatch.setattr(OnnxLayer, "_run", None)
    for length in (2, 2, 0, 500):
        feed, x = feed_of(length), feed_of(length)["x"]
        expected = [x @ WEIGHT + 1, x @ WEIGHT + 1, x, WEIGHT, (x @ WEIGHT).T]
        for found, wanted in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
            assert found.flags.c_contiguous
            found[...] = -1
        np.testing.assert_array_equal(feed["x"], x)


def test_outputs_by_name(session):
    stored, given, twin = session.run(["stored", "given", "stored"], feed_of(2))
    assert not np.shares_memory(stored, twin)
    np.testing.assert_array_equal(session.run(["turned", "given"], feed_of(2))[1], given)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.ones((2, 2))}, "got float64"),
        ({"x": np.ones((2, 3), "float32")}, "of shape"),
        ({"x": np.ones(2, "float32")}, "of shape"),
        ({"x": np.ones((4, 2), "float32")}, "where n is 4"),
        ({"x": np.ma.ones((2, 2), "float32")}, "mask"),
        ({"z": 1}, "no input 'z'"),
    ],
)
def test_wrong_feeds_are_still_refused(session, change, words):
    with pytest.raises(ValueError, match=words):
        session.run(None, feed_of(2) | change)


def test_odd_feeds_are_still_taken(session):
    feed = feed_of(3)
    for x in (feed["x"].astype(">f4"), feed["x"].tolist(), np.asfortranarray(feed["x"])):
        np.testing.assert_array_equal(session.run(None, feed | {"x": x})[2], feed["x"])


def test_a_copy_runs_too(session):
    session.run(None, feed_of(2))
    twin = copy.deepcopy(session)
    for _ in range(2):
        np.testing.assert_array_equal(twin.run(None, feed_of(2))[0], feed_of(2)["x"] @ WEIGHT + 1)


def test_another_backend_is_followed(session):
    for backend in ("cpu_cpp", "numpy_ref", "numpy_ref", "cpu_cpp"):
        with ol.use_backend(backend), ol.profile() as profile:
            session.run(None, feed_of(2))
        assert {row.backend for row in profile.rows} == {backend}
