"""States for tensors that share memory."""

import functools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static


def holding(**tensors):
    layer = nn.Layer()
    for name, tensor in tensors.items():
        layer.add_parameter(name, tensor)
    return layer


def values_of(layer):
    return {name: tensor.tolist() for name, tensor in layer.state_dict().items()}


@pytest.fixture(params=["host", "device"])
def place(request):
    return request.getfixturevalue("vault") if request.param == "device" else ol.CPUPlace()


@pytest.mark.parametrize("tie", [lambda w: w, ol.Tensor.detach], ids=["itself", "detached"])
def test_one_weight_takes_one_value(place, tie):
    w = ol.zeros([2], device=place)
    layer = holding(other=ol.zeros([1], device=place), a=w, b=tie(w))
    state = {"other": np.ones(1), "a": np.array([2, math.nan]), "b": ol.asarray([9, math.nan])}
    with pytest.raises(ValueError, match="a and b are one tensor, but are given different values"):
        layer.set_state_dict(state)
    assert values_of(layer) == {"other": [0], "a": [0, 0], "b": [0, 0]}
    layer.set_state_dict(state | {"b": ol.asarray([2, math.nan], "bfloat16")})
    np.testing.assert_array_equal(w.numpy(), [2, math.nan])


@pytest.mark.parametrize(
    "view", [lambda w: w.T, lambda w: w[::-1], lambda w: w[1:, 2], lambda w: w.reshape([-1])[:1]]
)
def test_views_must_agree_where_they_meet(place, view):
    w, wanted = ol.zeros([2, 3], device=place), ol.arange(6.0).reshape([2, 3])
    layer = holding(whole=w, part=view(w))
    with pytest.raises(ValueError, match=r"(whole|part) shares memory with (whole|part)"):
        layer.set_state_dict({"whole": wanted, "part": view(wanted) + 1})
    assert not w.numpy().any()
    layer.set_state_dict({"whole": wanted, "part": view(wanted)})
    assert w.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    "fixed",
    [
        lambda: ol.asarray([2.0]).broadcast_to([2]),
        lambda: ol.asarray(np.frombuffer(np.float32([2, 2]).tobytes(), "float32")),
    ],
    ids=["broadcast", "read-only"],
)
def test_a_buffer_that_cannot_be_written_takes_only_its_own_values(fixed):
    layer = holding(weight=ol.zeros([1]))
    layer.register_buffer("fixed", fixed())
    with pytest.raises(ValueError, match="fixed is read-only or broadcast"):
        layer.set_state_dict({"weight": np.ones(1), "fixed": np.float32([2, 9])})
    assert values_of(layer) == {"weight": [0], "fixed": [2, 2]}
    layer.set_state_dict({"weight": np.ones(1), "fixed": np.float32([2, 2])})
    assert values_of(layer) == {"weight": [1], "fixed": [2, 2]}


@pytest.mark.parametrize("number", [300, -212])
def test_integers_do_not_wrap_into_agreement(number):
    layer, counts = nn.Layer(), ol.zeros([2], "int8")
    for name in "ab":
        layer.register_buffer(name, counts)
    with pytest.raises(ValueError, match=f"b must be within the range of int8, got {number}"):
        layer.set_state_dict({"a": np.array([0, 44]), "b": np.array([0, number])})
    layer.set_state_dict(dict.fromkeys("ab", np.array([-128, 127])))
    assert counts.tolist() == [-128, 127]


def test_interleaved_views_are_not_tied_and_can_swap(place):
    w = ol.arange(4.0, device=place)
    holding(even=w[::2], odd=w[1::2]).set_state_dict({"even": w[1::2], "odd": w[::2]})
    assert w.tolist() == [1, 0, 3, 2]


def test_a_state_may_be_arrays_over_the_layer_s_own_memory():
    layer = holding(a=ol.asarray([2.0]), b=ol.asarray([9.0]))
    layer.set_state_dict({"a": np.asarray(layer.b.detach()), "b": np.asarray(layer.a.detach())})
    assert values_of(layer) == {"a": [9], "b": [2]}


def test_two_parameters_of_one_entry_of_the_scope():
    layers, startup = [], static.Program()
    for _ in range(2):
        with static.program_guard(static.Program(), startup):
            layers.append(nn.Linear(1, 1, ol.ParamAttr("tied"), bias_attr=False))
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        model = nn.Sequential(*layers)
        with pytest.raises(ValueError, match=r"0\.weight and 1\.weight are one tensor"):
            model.set_state_dict({"0.weight": np.float32([[2]]), "1.weight": np.float32([[9]])})


def test_a_saved_layer_keeps_its_tie_and_trains_it(tmp_path):
    layer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    layer[1].weight = layer[0].weight
    ol.jit.save(layer, tmp_path / "m", [static.InputSpec([1, 2])])
    ol.jit.save(ol.jit.load(tmp_path / "m"), tmp_path / "m")
    loaded = ol.jit.load(tmp_path / "m")
    assert values_of(loaded) == values_of(layer)
    assert dict(loaded.named_parameters()).keys() == dict(layer.named_parameters()).keys()
    for model in (layer, loaded):
        model(ol.ones([1, 2])).sum().backward()
        ol.optimizer.SGD(0.5, model.parameters()).step()
    for name, value in layer.state_dict().items():
        np.testing.assert_allclose(loaded.state_dict()[name].numpy(), value.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    "initializer",
    [
        nn.initializer.Constant(1),
        nn.initializer.Assign([1, 1]),
        lambda shape, dtype: ol.ones(shape, dtype) * 1,
        lambda shape, dtype: ol.ones([1], dtype).broadcast_to(shape),
        lambda shape, dtype: ol.ones(shape, dtype).astype(dtype, copy=False),
        functools.cache(ol.ones),
    ],
)
def test_parameters_that_start_alike_are_not_tied(initializer):
    with static.program_guard(static.Program(), startup := static.Program()):
        model = nn.Sequential(*(nn.Linear(1, 2, bias_attr=initializer) for _ in range(2)))
    for _ in range(3):
        with static.scope_guard(static.Scope()):
            static.Executor().run(startup)
            model.state_dict()["0.bias"][0] = 5
            assert [values_of(model)[f"{n}.bias"] for n in "01"] == [[5, 1], [1, 1]]
