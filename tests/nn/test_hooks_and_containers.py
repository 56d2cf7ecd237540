"""Hooks on layers, LayerDict and ParameterList."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from tests.support.every_mode import assert_in_every_mode

ONE = ol.asarray(1.0)


class Affine(nn.Layer):
    def forward(self, x, shift=0):
        return 2 * x + shift


def plus_one(layer, args):
    return args[0] + 1


def times_ten(layer, args, result):
    return result * 10


def test_hooks_run_in_order_until_they_are_removed():
    layer, seen = Affine(), []
    handles = [
        layer.register_forward_pre_hook(plus_one),
        layer.register_forward_pre_hook(lambda _, args: (args[0] * 3, 1), prepend=True),
        layer.register_forward_post_hook(lambda *given: seen.append(given)),
        layer.register_forward_post_hook(times_ten, prepend=True),
    ]
    assert (layer(1), seen, layer.forward(1)) == (80, [(layer, (4,), 80)], 2)
    results = []
    for handle in *handles, handles[0]:
        handle.remove()
        results.append(layer(1))
    assert results == [70, 20, 20, 2, 2]


def test_a_hook_may_remove_itself_and_come_twice():
    layer = Affine()
    once = layer.register_forward_pre_hook(lambda layer, args: once.remove())
    first, _ = (layer.register_forward_pre_hook(plus_one) for _ in range(2))
    assert layer(1) == 6
    first.remove()
    assert layer(1) == 4


def test_hooks_with_kwargs():
    layer = Affine()
    layer.register_forward_pre_hook(lambda _, a, k: (a, {"shift": -k["shift"]}), with_kwargs=True)
    layer.register_forward_post_hook(lambda _, a, k, y: (y, k), with_kwargs=True)
    assert layer(1, shift=5) == (-3, {"shift": -5})
    layer.register_forward_pre_hook(lambda _, a, k: a, with_kwargs=True)
    with pytest.raises(TypeError, match=r"\(args, kwargs\)"):
        layer(1, shift=5)
    with pytest.raises(TypeError, match="callable"):
        layer.register_forward_post_hook(3)


def test_always_call_runs_once_and_keeps_the_first_error():
    layer, seen = Affine(), []
    layer.register_forward_post_hook(lambda *given: seen.append("plain"))
    layer.register_forward_post_hook(lambda *given: 1 / 0, always_call=True)
    layer.register_forward_post_hook(lambda *given: seen.append(given[2]), always_call=True)
    with pytest.raises(TypeError, match="ZeroDivisionError"):
        layer(None)
    with pytest.raises(ZeroDivisionError):
        layer(1)
    assert seen == [None, "plain", 2]


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_hooks_of_its_own(copied):
    layer = Affine()
    handle = layer.handle = layer.register_forward_pre_hook(plus_one)
    twin = copied(layer)
    twin.register_forward_post_hook(times_ten)
    handle.remove()
    assert (layer(1), twin(1)) == (2, 40)
    twin.handle.remove()
    assert twin(1) == (40 if copied is copy.copy else 20)


def test_a_handle_does_not_keep_its_layer():
    reference = weakref.ref(layer := Affine())
    handle = layer.register_forward_pre_hook(plus_one)
    del layer
    gc.collect()
    assert reference() is None
    handle.remove()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_trace_sees_a_hook_come_change_and_go(is_nested):
    layer, factor = Affine(), [3]
    run = ol.jit.to_static(nn.Sequential(layer) if is_nested else layer)
    results = [run(ONE)]
    handle = layer.register_forward_post_hook(lambda layer, args, y: y * factor[0])
    results.append(run(ONE))
    factor[0] = 5
    results.append(run(ONE))
    handle.remove()
    assert [x.item() for x in (*results, run(ONE))] == [2, 6, 10, 2]


def test_hooks_in_every_mode(tmp_path, vault):
    def make():
        outer = nn.Sequential(Affine())
        outer.register_forward_pre_hook(plus_one)
        outer[0].register_forward_post_hook(times_ten)
        return outer

    assert_in_every_mode(make, lambda x: 20 * (x + 1), [np.arange(3.0)], tmp_path, vault)


def test_layer_dict():
    first, second = nn.Linear(1, 1), nn.Dropout()
    layers = nn.LayerDict([("keys", first), ("train", second)])
    layers.update(nn.LayerDict({"last": first}))
    layers.extra = nn.ReLU()
    assert list(layers) == list(layers.keys()) == ["keys", "train", "last", "extra"]
    assert (len(layers), "train" in layers, layers.last) == (4, True, first)
    assert list(layers.state_dict()) == ["keys.weight", "keys.bias", "last.weight", "last.bias"]
    assert not layers.eval()["train"].training
    shallow, deep = copy.copy(layers), pickle.loads(pickle.dumps(layers))
    del layers["keys"], layers.extra
    assert (layers.pop("last"), list(layers.items())) == (first, [("train", second)])
    layers.clear()
    assert (layers.sublayers(), len(shallow), len(deep.parameters())) == ([], 4, 2)
    with pytest.raises(KeyError):
        layers["absent"]
    with pytest.raises(TypeError, match="expected a Layer"):
        shallow.last = 3
    with pytest.raises(ValueError, match="cannot name"):
        layers["a.b"] = first


def test_a_trace_sees_containers_change():
    layers, terms = nn.LayerDict({"a": Affine()}), nn.ParameterList([ol.asarray(3.0)])
    run = ol.jit.to_static(lambda x: sum(layer(x) for layer in layers.values()) + sum(terms))
    results = [run(ONE)]
    layers["b"] = Affine()
    results.append(run(ONE))
    terms.append(ol.asarray(4.0))
    assert [x.item() for x in (*results, run(ONE))] == [5, 7, 11]


def test_parameter_list():
    made = [ol.create_parameter([n]) for n in (1, 2, 3)]
    parameters = nn.ParameterList(made[:1]).append(made[1])
    parameters[-2] = made[2]
    assert [x.shape for x in parameters] == [(3,), (2,)]
    assert (list(parameters.state_dict()), parameters[1] is made[1]) == (["0", "1"], True)
    with pytest.raises(IndexError, match="holds 2"):
        parameters[2]
    with pytest.raises(TypeError, match="parameter"):
        parameters.append(3)


def test_a_static_parameter_list_serves_any_program():
    with static.program_guard(static.Program(), startup := static.Program()):
        parameters = nn.ParameterList([ol.create_parameter([1], attr=nn.initializer.Constant(2))])
    with static.program_guard(main := static.Program()):
        total = sum(parameters) + parameters[0]
    static.Executor().run(startup)
    assert static.Executor().run(main, {}, [total])[0].tolist() == [4]
