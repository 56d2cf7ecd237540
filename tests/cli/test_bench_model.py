"""`oarlock bench MODEL` says what it knows of the outputs, and times every engine that runs."""

import json
import sys

import numpy as np
import pytest

import oarlock as ol
from oarlock_cli._bench import model as measuring
from oarlock_cli._bench.agreement import difference
from oarlock_cli._bench.engines import ModelSession
from oarlock_cli._bench.worker import WorkerError
from tests.cli.models import as_json, invoke, write_model
from tests.support import new_backend

EXP = "(float[n, 4] x) => (float[n, 4] y) { y = Exp(x) }"


class InProcess(ModelSession):
    """A Worker that sees this process's backends."""

    def __init__(self, library, backend, place, _):
        super().__init__(library, backend, place)

    def ask(self, method, *arguments):
        try:
            return getattr(self, method)(*arguments)
        except Exception as error:
            raise WorkerError(str(error)) from error

    def close(self):
        ol.set_backend(None)


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(measuring, "Worker", InProcess)
    monkeypatch.setattr(measuring, "_SECONDS_PER_ROUND", 0)
    monkeypatch.setattr(measuring, "installed_engines", lambda: ["onnxruntime"])


def test_in_real_processes(tmp_path):
    model = write_model(tmp_path, EXP)
    (entry,) = as_json("bench", model, "--rounds", 1, "--length", "n=3", "--backend", "numpy_ref")
    assert (entry["name"], entry["backend"]) == ("model.onnx 3x4", "numpy_ref")
    assert [(item["op"], item["backend"]) for item in entry["kernels"]] == [("exp", "numpy_ref")]
    assert entry["peers"].keys() == {"cpu_cpp", "onnxruntime", *measuring.installed_engines()}
    for peer in entry["peers"].values():
        assert peer["outputs"] == "agree" and peer["difference"] < 1e-5
        assert peer["ratio"] == pytest.approx(peer["seconds"] / entry["seconds"])
    (saved := tmp_path / "run.json").write_text(json.dumps([entry]))
    assert as_json("bench", "--compare", saved, saved)[0]["speedup"] == 1


def test_openvino_cannot_reach_its_telemetry_and_a_failure_is_reported(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("")
    (tmp_path / "openvino.py").write_text("import openvino_telemetry")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(measuring, "installed_engines", lambda: ["openvino"])
    text = invoke("bench", write_model(tmp_path, EXP), "--rounds", 1).stdout
    assert "openvino was not timed: import of openvino_telemetry halted" in text
    assert "onnxruntime was not timed: it is not installed" in text
    assert "numpy_ref was not timed: it is only the reference for the outputs (they agree)" in text


def test_a_wrong_backend_is_pointed_out(tmp_path, in_process):
    backend = new_backend()
    backend.kernel("exp")(lambda x: np.exp(x) * 1.01)
    result = invoke("bench", write_model(tmp_path, EXP), "--backend", backend.name)
    assert result.stdout.count("differ (9.9e-03)") == 2
    assert f"cpu_cpp gives other outputs than {backend.name}: 'y' differs" in result.stderr
    assert "cpu_cpp and onnxruntime agree with each other" in result.stderr


def test_a_backend_that_alone_varies_is_not_excused(tmp_path, in_process):
    backend = new_backend()
    backend.kernel("exp")(lambda x: np.random.default_rng().random(x.shape, "f4"))
    (entry,) = as_json("bench", write_model(tmp_path, EXP), "--backend", backend.name)
    assert entry["peers"]["onnxruntime"]["outputs"] == "differ"
    assert "The outputs of oarlock change from run to run." in entry["notes"]


def test_a_random_model_is_timed_and_called_unchecked(tmp_path, in_process):
    (entry,) = as_json("bench", write_model(tmp_path, EXP.replace("Exp", "RandomNormalLike")))
    assert entry["peers"]["onnxruntime"]["outputs"] == "random"
    assert entry["peers"]["onnxruntime"]["seconds"] and "unchecked" in entry["notes"][0]


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees", "size"),
    [
        ([1000.0, 0], [1000, 0.5], True, 5e-4),
        ([1e-9, 0], [0.0, 0], False, 1),
        ([np.nan, np.inf, 0], [np.nan, np.inf, 0], True, 0),
        ([np.nan, 1], [1.0, 1], False, None),
        ([1e308], [-1e308], False, 2),
        ([2**60, 1], [2**60 + 1, 1], False, 0.5),
        ([1.0], [[1.0]], False, None),
        ([], [], True, 0),
    ],
)
def test_differences(ours, theirs, agrees, size):
    same = ("same", np.ones(2))
    found = difference([same, ("y", np.array(ours))], [same, ("y", np.array(theirs))])
    assert found[:2] == (agrees, size)
