"""A loaded model is a layer like any other."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from onnx import TensorProto

import oarlock as ol
from oarlock import nn, static
from oarlock.onnx import _registry
from tests.onnx.test_graphs import LOOP
from tests.support import assert_close, install_plugins, leaf, run_python
from tests.support.onnx_models import one_node, parsed

NETWORK = """network (float[batch, 1, 2, 2] x) => (y) {
    normed = BatchNormalization(x, gamma, beta, mean, variance)
    larger = Resize(normed, , scales)
    rows = Flatten(larger)
    scores = Gemm(rows, "dense.weight", training)
    y = Mul(scores, half)
}"""
X = np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2) / 8


def network():
    vectors = dict.fromkeys(["gamma", "beta", "mean", "variance"], np.float32([1]))
    weights = {"dense.weight": np.eye(8, 3, dtype="f"), "training": np.float32([1, 2, 3])}
    settings = {"scales": np.float32([1, 1, 1, 2]), "half": np.float32(0.5)}
    return ol.onnx.load(parsed(NETWORK, **vectors, **weights, **settings))


def test_its_float_weights_are_parameters_and_its_statistics_buffers():
    layer = network()
    names = ["gamma", "beta", "dense.weight", "training.1"]  # A layer has its own `training`.
    assert isinstance(layer, nn.Layer) and list(dict(layer.named_parameters())) == names
    assert list(dict(layer.named_buffers())) == ["mean", "variance"]
    assert "x: float32 of shape [batch, 1, 2, 2]" in repr(layer)


def test_constant_nodes_are_weights_only_in_a_model_that_has_no_others():
    text = "m (float[2] x) => (y) { w = Constant<value = float[2] {1, 2}>() y = Mul(x, w) }"
    assert len(ol.onnx.load(parsed(text)).parameters()) == 1
    assert list(ol.onnx.load(parsed(text, other=np.float32([1, 2]))).state_dict()) == ["other"]


def test_it_is_fine_tuned_and_its_plan_sees_the_new_weights():
    layer, target = network(), ol.zeros([2, 3])
    with ol.no_grad():
        before = nn.functional.mse_loss(layer(X), target).item()
    optimizer = ol.optimizer.Adam(0.1, parameters=layer.parameters())
    for _ in range(60):
        nn.functional.mse_loss(layer(x=X), target).backward()
        optimizer.step()
        optimizer.clear_grad()
    with ol.no_grad():
        assert nn.functional.mse_loss(layer(X), target).item() < before / 100
        setattr(layer, "training.1", ol.full([3], 50.0))
        assert layer(X).min().item() > 20


def test_gradients_pass_through_a_loop():
    layer, x = ol.onnx.load(parsed(LOOP, three=3)), leaf([1.0, 2])
    _, sums = layer(x, 3)
    assert ol.grad(sums.sum(), x)[0].tolist() == [1 + 2 + 4] * 2


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_weights_of_its_own(copied):
    layer = network()
    wanted, twin = layer(X).detach(), copied(layer)
    assert_close(twin(X).detach(), wanted)
    twin.set_state_dict({name: x * 2 for name, x in layer.state_dict().items()})
    assert not twin(X).equal_all(wanted)
    assert_close(layer(X).detach(), wanted)


def test_a_shallow_copy_follows_its_own_attributes():
    layer = network()
    wanted, twin = layer(X).detach(), copy.copy(layer)
    twin.gamma = ol.zeros([1])
    assert not twin(X).equal_all(wanted) and layer(X).equal_all(wanted)


def test_a_dropped_model_frees_its_weights():
    layer = network()
    layer(X)
    weight = weakref.ref(layer.gamma)
    del layer
    gc.collect()
    assert weight() is None


def test_it_is_saved_with_the_lengths_that_it_declares(tmp_path):
    ol.jit.save(layer := network(), tmp_path / "network")
    assert_close(
        ol.jit.load(tmp_path / "network")(ol.asarray(X[:1])).detach(), layer(X[:1]).detach()
    )
    ol.jit.save(loop := ol.onnx.load(parsed(LOOP, three=3)), tmp_path / "loop")
    for most in (0, 2):
        given = ol.ones([3]), ol.asarray(most)
        found = ol.jit.load(tmp_path / "loop")(*given)
        assert [(x.shape, x.tolist()) for x in found] == [
            (x.shape, x.tolist()) for x in loop(*given)
        ]


def test_it_moves_to_a_device(vault):
    layer = network()
    wanted = layer(X).detach()
    with ol.use_backend("vault", fallback="error"), ol.no_grad():
        found = layer.to(vault)(X)
    assert found.place == vault
    assert_close(found.to("cpu"), wanted)


def test_it_becomes_part_of_a_trace_or_a_program():
    layer = network()
    wanted = layer(X).detach() + 1
    specs = [static.InputSpec([None, 1, 2, 2])]
    assert_close(ol.jit.to_static(lambda x: layer(x) + 1, specs)(ol.asarray(X)).detach(), wanted)
    with static.program_guard(program := static.Program()):
        y = layer(static.data("x", [-1, 1, 2, 2])) + 1
    assert_close(ol.asarray(static.Executor().run(program, {"x": X}, [y])[0]), wanted)


def test_inputs_go_by_position_or_by_any_name():
    layer = ol.onnx.load(
        parsed('m (float self, float "a.b") => (y, z) { y = Neg(self) z = Abs("a.b") }')
    )
    for results in (layer(1.0, -2.0), layer(**{"a.b": -2.0, "self": 1.0})):
        assert type(results) is tuple and [x.item() for x in results] == [-1, 2]


@pytest.fixture
def operators():
    before = dict(_registry.OF_PLUGINS)
    yield
    _registry.OF_PLUGINS.clear()
    _registry.OF_PLUGINS.update(before)


def test_an_operator_of_another_domain(operators):
    @ol.onnx.operator("com.example", "Parts")
    def parts(x, shift=None, *, scale=1.0, table):
        return x * scale + table, x if shift is None else x + shift

    table = TensorProto(data_type=1, dims=[1], float_data=[10])
    model, feed = one_node(
        "com.example.Parts", np.float32([1, 2]), outputs=2, scale=2.0, table=table
    )
    assert [x.tolist() for x in ol.onnx.load(model)(**feed)] == [[12, 14], [1, 2]]
    for attributes, lack in [({"table": 1, "axis": 1}, "the attribute axis"), ({}, "'table'")]:
        with pytest.raises(NotImplementedError, match=rf"Parts \(com.example 1\) with .*{lack}"):
            ol.onnx.load(one_node("com.example.Parts", 1.0, **attributes)[0])
    with pytest.raises(TypeError, match="a domain, a name and an opset"):
        ol.onnx.operator("com.example", parts)


def test_an_installed_plugin_supplies_one_without_importing_onnx(tmp_path):
    body = "import oarlock; oarlock.onnx.operator('com.example', 'Twice')(lambda x: 2 * x)"
    install_plugins(tmp_path, twice=body)
    model, _ = one_node("com.example.Twice", np.float32(0))
    code = f"""
    import sys, oarlock as ol
    print((ol.ones(()) + 1).item(), "onnx" in sys.modules)
    print(ol.onnx.load({model.SerializeToString()!r})(4.0).item())
    """
    assert run_python(code, PYTHONPATH=str(tmp_path)).split() == ["2.0", "False", "8.0"]


def test_without_the_extra_the_error_names_it():
    code = """
    import inspect, sys, oarlock as ol
    sys.modules["onnx"] = None
    inspect.getmembers(ol)
    try:
        ol.onnx.load
    except ImportError as error:
        print(error)
    """
    assert "pip install 'oarlock[onnx]'" in run_python(code)
