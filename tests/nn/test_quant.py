"""Layers whose weights have few bits."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock.nn.quant import quantize
from tests.support.exported import outputs_of, session_of


def network():
    ol.seed(0)
    layers = nn.Embedding(50, 70, padding_idx=3), nn.Linear(70, 96), nn.GELU(), nn.Linear(96, 21)
    model = nn.Sequential(*layers)
    model[1].bias.set_value(ol.randn([96]))
    return model


def ids(count=7):
    return ol.arange(2 * count).reshape([2, count]) % 50


def assert_near(found, wanted, share=2e-4):
    wanted = np.asarray(wanted, "float64")
    np.testing.assert_allclose(np.asarray(found, "float64"), wanted, 0, share * abs(wanted).max())


def test_the_stored_form_is_as_documented():
    layer = nn.Linear(3, 2, bias_attr=False)
    layer.weight.set_value(ol.asarray([[4.0, 0.0], [-1.1, 0.0], [-4.0, 0.0]]))
    assert quantize(layer, bits=4, group_size=8) is layer
    state = layer.state_dict()
    assert list(state) == ["weight_codes", "weight_scales"] and layer.parameters() == []
    # The first weight is the one of largest size only if it is strictly so.
    assert state["weight_scales"].tolist() == [[0.5], [0.0]]
    assert state["weight_codes"].tolist() == [[[0x6F, 0x80, 0x88, 0x88]], [[0x88] * 4]]
    assert layer.weight.tolist() == [[3.5, 0], [-1, 0], [-4, 0]]
    assert repr(layer) == "Linear(in_features=3, out_features=2, bits=4)"


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize(("bits", "group_size"), [(8, 32), (4, 32), (4, 8), (8, 128)])
def test_each_weight_is_within_a_step(bits, group_size, scale):
    layer = nn.Embedding(9, 128)
    layer.weight.set_value(layer.weight.detach() * scale)
    before = layer.weight.numpy().reshape(9, -1, group_size)
    errors = abs(quantize(layer, bits, group_size).weight.numpy().reshape(before.shape) - before)
    steps = errors / (abs(before).max(-1, keepdims=True) / 2 ** (bits - 1))
    assert steps.max() < 1.51 and np.quantile(steps, 0.9) < 0.5


@pytest.mark.parametrize("count", [1, 2, 80])
@pytest.mark.parametrize("bits", [8, 4])
def test_it_computes_as_floats_would_with_the_rounded_weights(backend, bits, count):
    model, twin = quantize(network(), bits), network()
    for index in (0, 1, 3):
        twin[index].weight.set_value(model[index].weight)
    wanted = twin(ids(count)).detach()
    with ol.no_grad():
        assert_near(model(ids(count)), wanted)
        traced = ol.jit.to_static(model, [static.InputSpec([2, None], "int64")])
        with ol.profile() as profile:
            assert_near(traced(ids(count)), wanted)
    assert {row.op: row.calls for row in profile.rows}["quantized_linear"] == 2
    assert not model[0](ol.asarray([3])).any()


def test_gradients_reach_the_input_and_the_bias():
    layer, x = quantize(nn.Linear(40, 5), 4), ol.randn([3, 40])
    x.stop_gradient = False
    for function in (layer, ol.jit.to_static(layer)):
        by_x, by_bias = ol.grad((function(x) * ol.arange(5.0)).sum(), [x, layer.bias])
        assert_near(by_x, (layer.weight @ ol.arange(5.0)).broadcast_to([3, 40]), 1e-6)
        assert by_bias.tolist() == [0, 3, 6, 9, 12]


def test_it_is_saved_loaded_copied_and_exported(tmp_path):
    model = quantize(network(), 4).eval()
    wanted, spec = model(ids()).detach(), [static.InputSpec([2, None], "int64")]
    ol.save(model.state_dict(), tmp_path / "state")
    fresh = network()
    fresh[3].weight.set_value(ol.ones([96, 21]))
    quantize(fresh, 4).set_state_dict(ol.load(tmp_path / "state"))
    ol.jit.save(model, tmp_path / "model", spec)
    loaded = ol.jit.load(tmp_path / "model")
    for twin in (fresh, loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_near(twin(ids()).detach(), wanted, 1e-6)
    ol.onnx.export(model, tmp_path / "model.onnx", spec)
    assert_near(outputs_of(session_of(tmp_path / "model.onnx"), ids())[0], wanted)
    with pytest.raises(ValueError, match="weight_codes must have shape"):
        quantize(network(), 8).set_state_dict(model.state_dict())


def test_a_trace_sees_the_change_and_later_writes():
    layer, x = nn.Linear(32, 4), ol.randn([2, 32])
    traced = ol.jit.to_static(layer)
    with ol.no_grad():
        before = traced(x)
        quantize(layer, 4)
        assert traced(x).tolist() == layer(x).tolist() != before.tolist()
        layer.weight_codes[...] = 0x88
        assert not traced(x).any()


def test_tied_weights_stay_tied_and_quantized_layers_stay_as_they_are():
    table, head, other = nn.Embedding(10, 32), nn.Linear(32, 10), nn.Linear(32, 10)
    head.add_parameter("weight", table.weight.detach().T)
    quantize(nn.LayerList([table, head]), 8)
    quantize(nn.LayerList([table, head, other]), 4)
    assert table.weight_codes is head.weight_codes
    assert (head.weight_codes.shape, other.weight_codes.shape) == ((10, 1, 32), (10, 1, 16))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_it_keeps_the_dtype_that_the_model_computes_in(dtype):
    for model in (quantize(network().to(dtype=dtype)), quantize(network()).to(dtype=dtype)):
        result = model(ids()).detach()
        assert result.dtype.name == dtype
        assert_near(result.astype("float32"), network()(ids()).detach(), 0.02)


def test_small_weights_survive_a_change_to_float16():
    layer = nn.Linear(64, 8, nn.initializer.Uniform(-1e-4, 1e-4))
    before = layer.weight.detach()
    assert_near(quantize(layer).to(dtype="float16").weight.astype("float32"), before, 0.01)


@pytest.mark.parametrize("dtype", ["int64", "float16", "float64"])
def test_an_input_promotes_as_it_did(dtype):
    layer, x = nn.Linear(8, 2, bias_attr=False), ol.ones([8], dtype)
    before = layer(x).dtype
    assert quantize(layer)(x).dtype is before


def test_a_weight_that_is_assigned_later_is_used():
    layer = quantize(nn.Linear(8, 2))
    traced = ol.jit.to_static(layer)
    traced(ol.ones([8]))
    layer.weight = ol.ones([8, 2])
    assert layer(ol.ones([8])).tolist() == traced(ol.ones([8])).tolist() == [8, 8]
    assert quantize(layer, 4)(ol.ones([8])).tolist() == [8, 8] and "weight" not in vars(layer)


def test_an_input_that_is_not_finite_spoils_only_its_own_row():
    layer, x = quantize(nn.Linear(40, 5), 4), ol.randn([4, 40])
    x[0, 7], x[1, 0], x[2] = float("inf"), float("nan"), x[2] * 1e-35
    wanted = (x @ layer.weight).numpy()
    np.testing.assert_allclose(layer(x).numpy(), wanted, 1e-3)


def test_it_runs_on_a_device_that_has_only_primitives_and_no_bytes(vault):
    model = quantize(network(), 4)
    wanted = model(ids()).detach()
    with ol.use_backend("vault", fallback="allow"):
        assert_near(model.to(vault)(ids().to(vault)).detach().to("cpu"), wanted)


def test_bad_input_is_refused_and_changes_nothing():
    model = network()
    for options, error, message in [
        ({"bits": 3}, ValueError, "bits must be 8 or 4"),
        ({"bits": 4.0}, TypeError, "bits must be an int"),
        ({"group_size": 12}, ValueError, "multiple of 8"),
        ({"group_size": 0}, ValueError, "at least 1"),
    ]:
        with pytest.raises(error, match=message):
            quantize(model, **options)
    with pytest.raises(TypeError, match="must be a Layer"):
        quantize([model])
    model[3].weight.detach()[5, 5] = float("nan")
    with pytest.raises(ValueError, match=r"3\.weight must be finite"):
        quantize(model)
    assert len(model.parameters()) == 5
    with pytest.raises(RuntimeError, match="computed from other parameters"):
        quantize(nn.utils.weight_norm(nn.Linear(8, 8)))
    with static.program_guard(static.Program(), static.Program()):
        stored = nn.Linear(8, 8)
    with pytest.raises(RuntimeError, match="static layer"):
        quantize(stored)
    layer = quantize(nn.Linear(30, 2))
    for function in (layer, ol.jit.to_static(layer, [static.InputSpec([1, None])])):
        with pytest.raises(ValueError, match="30"):
            function(ol.ones([1, 29]))
