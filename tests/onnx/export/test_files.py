from typing import NamedTuple

import numpy as np
import onnx
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock.onnx._export import files
from oarlock.static import InputSpec
from tests.support.exported import noise, outputs_of, require_exported, require_same, session_of

SPECS = [InputSpec(["batch", 20])]
CALLS = [(noise(1, 20),), (noise(3, 20),)]


def network():
    return nn.Sequential(nn.Linear(20, 30), nn.BatchNorm1D(30), nn.Dropout(), nn.Linear(30, 20))


def names_in(path):
    graph = onnx.load(path, load_external_data=False).graph
    return [[item.name for item in part] for part in (graph.input, graph.output, graph.initializer)]


def test_weights_have_their_names_and_the_layer_keeps_its_mode(path):
    model = network()
    ol.onnx.export(model, path, [InputSpec([None, 20], name="rows")])
    assert model.training
    assert names_in(path) == [["rows"], ["output"], list(model.state_dict())]
    for item in onnx.load(path).graph.initializer:
        np.testing.assert_array_equal(
            onnx.numpy_helper.to_array(item), model.state_dict()[item.name].numpy()
        )
    require_same(outputs_of(session_of(path), *CALLS[1]), model.eval()(*CALLS[1]).detach())


def test_a_tied_weight_is_stored_once_and_an_unused_one_not_at_all(path):
    class Tied(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.spare = (
                nn.Linear(20, 20, bias_attr=False) for _ in "abc"
            )
            self.second.weight = self.first.weight

        def forward(self, x):
            return self.second(self.first(x))

    require_exported(path, Tied(), SPECS, *CALLS)
    assert names_in(path)[2] == ["first.weight"]


def test_compiled_and_loaded_layers_bring_their_specs(path):
    model = network().eval()
    ol.jit.save(model, path.parent / "saved", SPECS)
    loaded = ol.jit.load(path.parent / "saved")
    require_exported(path, loaded, None, *CALLS)
    assert set(names_in(path)[2]) == set(model.state_dict())
    require_exported(path, ol.jit.to_static(lambda x: model(x) * 2, SPECS), None, *CALLS)
    require_exported(path, ol.jit.to_static(model, SPECS), None, *CALLS)


def test_a_layer_on_a_device(path, vault):
    model = network().eval()
    wanted = model(*CALLS[1]).detach()
    ol.onnx.export(model.to(vault), path, SPECS)
    require_same(outputs_of(session_of(path), *CALLS[1]), wanted)


class Pair(NamedTuple):
    low: object
    high: object


def test_nested_arguments_and_results(path):
    def function(x, pair, factor):
        total = (pair["a"] + pair["b"]) * factor
        return {
            "x": x,
            "total": total,
            "ends": Pair(x.min(), x.max()),
            "rest": [total, ol.ones([])],
        }

    specs = [SPECS[0], {"a": SPECS[0], "b": InputSpec([20], name="b")}, 3]
    ol.onnx.export(function, path, specs)
    outputs = ["x_0", "total", "low", "high", "output_4", "output_5"]
    assert names_in(path)[:2] == [["x", "pair_0", "b"], outputs]
    x, a, b = noise(3, 20), -noise(3, 20), noise(20)
    require_same(outputs_of(session_of(path), x, a, b), function(x, {"a": a, "b": b}, 3))
    ol.onnx.export(function, path, specs, output_names=list("pqrstu"))
    assert names_in(path)[1] == list("pqrstu")


def test_names_like_those_of_nodes_do_not_collide(path):
    specs = [InputSpec([2], name=f"Add_{number}") for number in range(3)]
    require_exported(path, lambda a, b, c: a + b + c + a, specs, [noise(2), noise(2) * 2, noise(2)])


def test_one_error_names_every_refused_op_and_the_old_file_stays(path):
    def function(x):
        ol.linalg.qr(x)  # Nothing needs it.
        inverse = static.nn.cond(x.sum() > 0, lambda: ol.linalg.inv(x), lambda: x)
        return ol.nextafter(ol.linalg.pinv(inverse), x), ol.linalg.det(x.astype("float64"))

    path.write_bytes(b"old")
    with pytest.raises(NotImplementedError) as caught:
        ol.onnx.export(function, path, [InputSpec([3, 3])])
    named = "inv; pinv (by way of svd); nextafter; det in float64"
    assert str(caught.value) == f"onnx.export: ONNX has no form for {named}"
    assert [item.read_bytes() for item in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"layer": 3}, TypeError, "expected a Layer or a function"),
        ({"input_spec": None}, ValueError, "onnx.export: give input_spec"),
        ({"input_spec": SPECS[0]}, TypeError, "input_spec must be a list"),
        ({"layer": lambda x: None}, ValueError, "at least one tensor"),
        ({"layer": static.Program()}, TypeError, "a Program takes feed_vars and fetch_vars"),
        ({"fetch_vars": []}, TypeError, "only a Program"),
        ({"output_names": "y"}, TypeError, "a list of strings"),
        ({"output_names": ["y", "z"]}, ValueError, "must name 1 outputs"),
        ({"output_names": ["x"]}, ValueError, "distinct names, got 'x'"),
        ({"output_names": [""]}, ValueError, "distinct names, got ''"),
    ],
)
def test_bad_arguments(path, given, error, message):
    with pytest.raises(error, match=message):
        ol.onnx.export(**{"layer": lambda x: x * 2, "path": path, "input_spec": SPECS} | given)
    assert not path.exists()


def test_a_large_model_has_a_data_file_that_is_never_changed(path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 4000)
    require_exported(path, network().eval(), SPECS, *CALLS)
    (first,) = path.parent.glob("model.onnx.*.data")
    mapped = np.memmap(first, mode="r")
    before = mapped.tobytes()
    assert path.stat().st_size < 4000

    require_exported(path, network().eval(), SPECS, *CALLS)
    (second,) = path.parent.glob("*.data")
    assert second != first and mapped.tobytes() == before

    monkeypatch.undo()
    require_exported(path, network().eval(), SPECS, *CALLS)
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_model(path, monkeypatch):
    def fail(tensor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "MOST_BYTES", 4000)
    ol.onnx.export(network(), path, SPECS)
    before = {item: item.read_bytes() for item in path.parent.iterdir()}
    monkeypatch.setattr(files, "bytes_of", fail)
    with pytest.raises(OSError, match="No space"):
        ol.onnx.export(network(), path, SPECS)
    assert {item: item.read_bytes() for item in path.parent.iterdir()} == before
