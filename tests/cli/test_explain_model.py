"""`oarlock explain MODEL` says who runs each op, and which kernels are missing."""

import numpy as np
import pytest

import oarlock as ol
from tests.cli.models import as_json, error_of, invoke, write_model
from tests.support import new_backend


@pytest.fixture
def model(tmp_path):
    return write_model(
        tmp_path,
        """(float[batch, 4] x) => (float[batch, 4] y) {
            a = MatMul(x, w) b = Add(a, bias) c = Softmax(b) d = Erf(c) y = Softmax(d) }""",
        w=np.eye(4, dtype="f4"),
        bias=np.ones(4, "f4"),
    )


def test_with_no_options(model):
    report = as_json("explain", model)
    assert report["operators"] == {"Softmax": 2, "MatMul": 1, "Add": 1, "Erf": 1}
    assert report["outputs"] == [{"name": "y", "declared": "float32[batch, 4]"}]
    kernels = {item["op"]: (item["backend"], item["calls"]) for item in report["kernels"]}
    assert kernels["softmax"] == ("cpu_cpp", 2) and "softmax(" in report["graph"]
    assert report["missing"] == report["unfused"] == []
    text = invoke("explain", model, "--shape", "3x4").stdout
    assert all(part in text for part in ("Softmax=2", "3x4", "nothing falls back"))


def test_fallbacks_and_decompositions_are_ranked(model):
    backend = new_backend()
    backend.kernel("exp")(np.exp)
    backend.kernel("subtract")(np.subtract)
    backend.kernel("divide")(np.divide)
    backend.kernel("max")(lambda x, *, axis, keepdims: x.max(axis, keepdims=keepdims))
    backend.kernel("sum")(lambda x, *, axis, dtype, keepdims: x.sum(axis, keepdims=keepdims))
    with ol.use_backend(None, fallback="error"):
        report = as_json("explain", model, "--backend", backend.name)
    missing = {item["op"]: item for item in report["missing"]}
    assert (missing["softmax"]["instead"], missing["softmax"]["calls"]) == ("decomposition", 2)
    assert (missing["erf"]["instead"], missing["erf"]["calls"]) == ("fallback", 1)
    assert missing["erf"]["reason"] == "has no float32 kernel" and "exp" not in missing
    seconds = [item["seconds"] for item in report["missing"]]
    assert seconds == sorted(seconds, reverse=True) and seconds[-1] > 0
    assert "linear" in report["unfused"]
    text = invoke("explain", model, "--backend", backend.name).stdout
    assert f"fallback: {backend.name} has no float32 kernel" in text


@pytest.mark.parametrize("option", ["--backend", "--device"])
def test_on_a_device(model, vault, option):
    report = as_json("explain", model, option, "vault")
    assert (report["backend"], report["place"], ol.get_device()) == ("vault", "vault:0", "cpu")
    assert "softmax" in [item["op"] for item in report["missing"]]
    ours, theirs = (as_json("run", model, *x)["outputs"][0] for x in ([], [option, "vault"]))
    assert ours["first"] == pytest.approx(theirs["first"], 1e-5)
    assert "runs on vault, but --device is cpu" in error_of(
        "run", model, "--backend=vault", "--device=cpu"
    )


def test_an_option_is_refused_where_it_means_nothing(model):
    assert "--dtype is for an op" in error_of("explain", model, "--dtype", "int8")
    assert "--length is for a model" in error_of("explain", "add", "--length", "n=1")
    assert "--device is for a model" in error_of("bench", "add", "--device", "cpu")
    assert "--suite does not go with a model" in error_of("bench", model, "--suite", "small")
    assert "timed alone" in error_of("bench", model, "add")


def test_an_ops_name_wins_over_a_files(model, monkeypatch):
    monkeypatch.chdir(model.parent)
    model.rename("add")
    assert as_json("explain", "add")["op"] == "add" and as_json("explain", "./add")["operators"]
