"""Layer's bookkeeping: its members, modes, state and place."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import initializer as init
from tests.support import assert_values, work_of


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scale = self.create_parameter([1], default_initializer=init.Constant(2))
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 4, bias_attr=False))
        self.heads = nn.LayerList([nn.Linear(4, 2)])
        self.register_buffer("count", ol.zeros([], "int64"))
        self.register_buffer("offset", ol.ones([2]), persistable=False)

    def forward(self, x):
        return self.heads[0](self.body(x)) * self.scale + self.offset


NAMES = "scale body.0.weight body.0.bias body.2.weight heads.0.weight heads.0.bias".split()


def values_of(layer):
    return {name: value.tolist() for name, value in layer.state_dict().items()}


def test_members_are_named_by_structure():
    net = Net()
    net.note = ol.to_tensor([1.0], stop_gradient=False)
    assert [name for name, _ in net.named_parameters()] == NAMES
    assert [name for name, _ in net.named_buffers("net")] == ["net.count", "net.offset"]
    assert set(net.state_dict()) == {*NAMES, "count"}
    assert net.parameters(include_sublayers=False) == [net.scale]
    assert [name for name, _ in net.named_children()] == ["body", "heads"]
    assert len(net.sublayers()) == 6
    net.body[0].bias = None
    del net.scale
    assert [name for name, _ in net.named_parameters()] == [NAMES[1], *NAMES[3:]]


def test_a_shared_parameter_is_trained_once_and_saved_under_each_name():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    net = nn.Sequential(first, second, first)
    assert len(net.parameters()) == 3 and len(net) == 3 and len(net.state_dict()) == 6


def test_a_frozen_parameter_stays_one():
    layer = nn.Linear(2, 2, ol.ParamAttr(initializer=init.Constant(1), trainable=False))
    optimizer = ol.optimizer.SGD(1, layer.parameters(), weight_decay=0.5)
    layer(ol.ones([2])).backward()
    optimizer.step()
    assert values_of(layer) == {"weight": [[1, 1], [1, 1]], "bias": [-1, -1]}


def test_train_and_eval_reach_every_depth():
    net, x = Net(), ol.ones([50, 3])
    assert net(x).tolist() != net(x).tolist()
    assert net.eval()(x).tolist() == net(x).tolist()
    assert all(layer.training for layer in net.train().sublayers())


def test_apply_can_initialise():
    net = Net().apply(lambda item: isinstance(item, nn.Linear) and init.Constant(3)(item.weight))
    assert net.heads[0].weight.tolist() == [[3, 3]] * 4 and not net.heads[0].weight.stop_gradient


def test_repr():
    assert repr(nn.Sequential(("a", nn.Linear(1, 2)), ("b", nn.Sequential({"c": nn.GELU()})))) == (
        "Sequential(\n"
        "  (a): Linear(in_features=1, out_features=2)\n"
        "  (b): Sequential(\n"
        "    (c): GELU(approximate=False)\n"
        "  )\n"
        ")"
    )


def test_rows_of_layers_behave_as_lists():
    a, b, c, d = (nn.Linear(1, 1, bias_attr=False) for _ in range(4))
    row = nn.LayerList([a]).extend([b]).insert(0, c).append(d)
    del row[1]
    assert list(row) == [c, b, d] and row[-1] is d and list(row[1:]) == [b, d]
    row[0] = a
    assert list(row.state_dict().items()) == [
        (f"{i}.weight", item.weight) for i, item in enumerate([a, b, d])
    ]
    with pytest.raises(IndexError, match="3 layers"):
        row[3]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_parameters_of_its_own(duplicate):
    net = nn.Sequential(Net().eval(), nn.ReLU())
    before, twin = values_of(net), duplicate(net)
    assert values_of(twin) == before
    twin(ol.ones([3])).backward()
    init.Constant(7)(twin[0].scale)
    assert values_of(net) == before and net[0].scale.grad is None is not twin[0].scale.grad


def test_setting_a_state_copies_and_converts():
    net, other = Net(), Net()
    state = {
        name: value.numpy().astype("float64" if value.dtype.kind == "float" else "int32")
        for name, value in other.state_dict().items()
    }
    weight = net.body[0].weight
    net.set_state_dict(state)
    state["scale"][0] = 9
    assert values_of(net) == values_of(other)
    assert net.body[0].weight is weight and weight.dtype is ol.float32


def test_a_state_may_swap_a_layers_own_tensors():
    layer = nn.LayerNorm(2)
    layer.set_state_dict({"weight": layer.bias, "bias": layer.weight})
    assert values_of(layer) == {"weight": [0, 0], "bias": [1, 1]}


def test_a_state_that_does_not_fit_is_listed_and_changes_nothing():
    net, state = Net(), Net().state_dict()
    before = values_of(net)
    del state["scale"]
    state |= {"spare": ol.ones([1]), "heads.0.bias": ol.ones([3]), "count": ol.ones([])}
    state["body.0.bias"] = "text"
    with pytest.raises(ValueError) as caught:
        net.set_state_dict(state)
    assert str(caught.value).splitlines()[1:] == [
        "  scale is missing",
        "  spare is not expected",
        "  count must be of the kind of int64, got float32",
        "  body.0.bias must be of type Tensor, got str",
        "  heads.0.bias must have shape (2,), got (3,)",
    ]
    assert values_of(net) == before


def test_to_converts_floats_in_place_and_the_optimizer_follows():
    net = Net()
    scale, optimizer = net.scale, ol.optimizer.Adam(0.5, parameters=net.parameters())
    for dtype in (ol.float64, ol.float32):
        net(ol.ones([3], scale.dtype)).backward()
        optimizer.step()
        net.to(dtype=dtype)
        assert net.scale is scale and scale.dtype is scale.grad.dtype is net.offset.dtype is dtype
        assert optimizer.state_dict()["parameters"]["0"]["moment1"].dtype is dtype
    assert net.count.dtype is ol.int64


def test_a_static_layer_keeps_its_state_in_the_scope_and_serves_other_programs():
    eager, x = Net().eval(), np.ones((2, 3), np.float32)
    first, second, startup = static.Program(), static.Program(), static.Program()
    with static.program_guard(first, startup):
        net = Net()
    with static.program_guard(second, startup):
        y = net.eval()(static.data("x", [-1, 3]))
    with static.scope_guard(static.Scope()):
        with pytest.raises(RuntimeError, match="run the startup program"):
            net.state_dict()
        static.Executor().run(startup)
        net.set_state_dict(eager.state_dict())
        assert values_of(net) == values_of(eager)
        np.testing.assert_allclose(
            static.Executor().run(second, {"x": x}, [y])[0], eager(ol.asarray(x)).numpy(), 1e-5
        )


def test_registering_a_buffer_in_a_program_runs_none_of_its_updates():
    with static.program_guard(static.Program(), static.Program()):
        layer, x = nn.BatchNorm2D(1), static.data("x", [2, 1, 1, 1])
        layer(x)
        layer.register_buffer("steps", ol.arange(3) * 2)
        with pytest.raises(ValueError, match="cannot depend on feeds"):
            layer.register_buffer("wrong", x + 1)
        with static.scope_guard(static.Scope()):
            static.Executor().run(static.default_startup_program())
            assert values_of(layer)["steps"] == [0, 2, 4]


@pytest.mark.parametrize(
    ("initializer", "shape", "mean", "deviation"),
    [
        (init.Normal(1, 3), (200, 300), 1, 3),
        (init.Uniform(0, 12**0.5), (200, 300), 3**0.5, 1),
        (init.XavierUniform(), (200, 300), 0, (2 / 500) ** 0.5),
        (init.XavierNormal(fan_out=100, gain=2), (200, 300), 0, 2 * (2 / 300) ** 0.5),
        (init.KaimingNormal(), (200, 300), 0, (2 / 200) ** 0.5),
        (init.KaimingUniform(), (200, 30, 3, 3), 0, (2 / 270) ** 0.5),
        (init.KaimingNormal(None, 1, "leaky_relu"), (200, 300), 0, (1 / 200) ** 0.5),
    ],
)
def test_initializers(initializer, shape, mean, deviation):
    ol.seed(0)
    values = ol.create_parameter(shape, "float64", default_initializer=initializer).numpy()
    assert values.mean() == pytest.approx(mean, abs=deviation / 50)
    assert values.std() == pytest.approx(deviation, rel=0.02)


def test_assign_and_the_seed():
    assert_values(nn.Linear(1, 2, init.Assign([[3, 4]])).weight, [[3, 4]], "float32")
    made = []
    for seed in (1, 1, 2):
        ol.seed(seed)
        made.append(values_of(Net()))
    assert made[0] == made[1] != made[2]


class Forgetful(nn.Layer):
    def __init__(self):
        self.inner = nn.ReLU()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (Forgetful, RuntimeError, r"call super\(\).__init__\(\)"),
        (lambda: nn.Layer()(1), NotImplementedError, "no forward"),
        (lambda: Net().missing, AttributeError, "missing"),
        (lambda: setattr(Net(), "scale", 2.0), TypeError, "scale is a parameter"),
        (lambda: Net().add_sublayer("a.b", Net()), ValueError, "cannot name"),
        (lambda: Net().to(dtype="int32"), TypeError, "floating point"),
        (lambda: Net().set_state_dict([]), TypeError, "must be a dict"),
        (lambda: nn.Sequential([nn.ReLU(), nn.ReLU()]), TypeError, "expected a Layer"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, "expected a Layer"),
        (lambda: nn.Linear(2.0, 3), TypeError, "in_features must be an int"),
        (lambda: nn.Linear(2, -3), ValueError, "out_features must be at least 0"),
        (lambda: nn.Linear(2, 3, 0.5), TypeError, "attr must be"),
        (lambda: nn.Linear(2, 3, init.Assign([1])), ValueError, r"shape \(2, 3\)"),
        (lambda: nn.Linear(2, 3, init.Normal), TypeError, r"such as nn.initializer.Normal\(\)"),
        (lambda: nn.Linear(2, 3, False), ValueError, "needs its weight"),
        (lambda: ol.ParamAttr(init.Normal()), TypeError, "name must be a str"),
        (lambda: ol.create_parameter([-1]), ValueError, "create_parameter: shape must have no"),
        (lambda: init.KaimingNormal(-4), ValueError, "fan_in must be at least 0"),
        (
            lambda: nn.MultiHeadAttention(1, 1)(x := ol.ones([1, 1, 1]), x, x, x, is_causal=True),
            ValueError,
            "not both",
        ),
        (lambda: nn.Embedding(4, 2, 4), ValueError, "padding_idx must be below 4"),
        (lambda: nn.Dropout(1.5), ValueError, "p must be from 0 to 1"),
        (lambda: nn.Conv2D(3, 4, 3, groups=2), ValueError, "groups must divide"),
        (lambda: nn.Conv2D(3, 4, 0), ValueError, "kernel_size must be at least 1"),
        (lambda: nn.MultiHeadAttention(10, 4), ValueError, "num_heads must divide 10"),
        (lambda: nn.BatchNorm2D(2)(ol.ones([3, 2])), ValueError, "four axes"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_static_parameter_is_one_and_the_same_in_every_program():
    startup, first, second = static.Program(), static.Program(), static.Program()
    executor = static.Executor()
    with static.scope_guard(static.Scope()), static.program_guard(static.Program(), startup):
        with static.program_guard(first):
            layer = nn.Linear(1, 1, init.Constant(3))
        with static.program_guard(second):
            loss = layer(ol.ones([1])).sum()
        layer.bias.trainable = False
        with pytest.raises(AttributeError, match="requires_gradient"):
            layer.weight.requires_gradient = False
        ol.optimizer.SGD(1).minimize(loss)
        executor.run(startup)
        results = executor.run(second, fetch_list=layer.parameters())
    assert [item.item() for item in results] == [2, 0]
    with pytest.raises(TypeError, match="static layer cannot be copied"):
        copy.deepcopy(layer)


def test_a_layer_starts_alike_in_both_modes():
    def make():
        layer = nn.Sequential(nn.Embedding(3, 1, -2, weight_attr=init.Constant(1)), nn.Linear(1, 1))
        init.Constant(5)(layer[1].weight)
        return layer

    expected = {"0.weight": [[1], [0], [1]], "1.weight": [[5]], "1.bias": [0]}
    assert values_of(make()) == expected
    with static.program_guard(static.Program(), startup := static.Program()):
        layer = make()
        with pytest.raises(TypeError, match="must be a parameter"):
            init.Constant()(layer[1].weight * 2)
    init.Constant(7)(layer[1].bias)
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        assert values_of(layer) == expected | {"1.bias": [7]}


def test_a_frozen_parameters_gradient_is_converted_too():
    layer = nn.Linear(1, 1)
    layer(ol.ones([1])).backward()
    layer.bias.stop_gradient = True
    gradient = layer.to(dtype="float64").bias.grad
    assert (gradient.dtype, gradient.tolist()) == (ol.float64, [1])


@pytest.mark.parametrize("make", [nn.Sequential, nn.LayerList])
def test_ten_times_the_layers_cost_ten_times_as_much(make):
    def calls(count):
        layers = [nn.Identity() for _ in range(count)]

        def use():
            row = make().extend(layers)
            assert all(row[i] is row[str(i)] is layers[i] for i in range(len(row)))

        return work_of(use)["calls"]

    assert calls(1000) < 11 * calls(100)


def test_a_row_follows_edits_by_attribute():
    a, b, c = (nn.Identity() for _ in range(3))
    row = nn.Sequential(("first", a), ("7", b))
    row.last = c
    row.first = None
    assert (list(row), row[-1], len(row)) == ([b, c], c, 2)
    row.first = a
    del row.last
    assert list(row.append(c)) == [a, b, c]
    assert [name for name, _ in row.named_children()] == ["first", "1", "2"]
