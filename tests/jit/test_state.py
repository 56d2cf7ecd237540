"""A trace is reused only while the Python state that its function can reach is the same."""

import contextvars
import copy
import functools
import gc
import itertools
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.jit import to_static
from tests.support.traces import counted

RATE = 2


def scaling(factor):
    return nn.Linear(1, 1, nn.initializer.Constant(factor), bias_attr=False)


class Model(nn.Layer):
    gain = 1

    def __init__(self):
        super().__init__()
        self.blocks = nn.LayerList([scaling(2), scaling(3)])
        self.plain = [scaling(5)]
        self.named = {"head": scaling(7)}
        self.config = types.SimpleNamespace(offset=0, steps=[1])
        self.register_buffer("shift", ol.zeros(1))
        self.inner = nn.Sequential(scaling(1))
        self.activation = ol.abs

    def forward(self, x):
        for block in (*self.blocks, *self.plain, self.named["head"]):
            x = block(x)
        x = x @ self.inner[0].weight
        return self.activation(self.helper(x) + self.shift) * self.gain

    def helper(self, x):
        return x + self.config.offset + sum(self.config.steps)


class Negated(Model):
    def helper(self, x):
        return super().helper(x) * 2


EDITS = [
    "model.blocks[0] = scaling(11)",
    "model.blocks.append(scaling(11))",
    "model.blocks.insert(0, scaling(11))",
    "del model.blocks[1]",
    "model.blocks = nn.LayerList()",
    "model.blocks[1].weight = ol.full([1, 1], 11.0)",
    "model.blocks[1].bias = ol.ones(1)",
    "model.blocks[1].forward = lambda x: x",
    "model.plain[0] = scaling(11)",
    "model.plain.clear()",
    "model.named['head'] = scaling(11)",
    "model.inner[0] = scaling(11)",
    "model.inner[0].weight = ol.full([1, 1], 11.0)",
    "model.config.offset = 0.5",
    "model.config.steps.append(4)",
    "model.shift = ol.ones(1)",
    "model.activation = ol.negative",
    "model.gain = 2",
    "type(model).gain = 2",
    "type(model).helper = lambda self, x: x",
    "model.helper = lambda x: x",
    "vars(model)['gain'] = 2",
    "model.__class__ = Negated",
]

WAYS = {
    "closure": lambda model: to_static(lambda x: model(x)),
    "forward": lambda model: to_static(lambda x: model.forward(x)),
    "method": lambda model: to_static(model.forward),
    "layer": lambda model: to_static(nn.Sequential(model)),
    "argument": lambda model: lambda x, f=to_static(lambda m, x: m(x)): f(model, x),  # noqa: B008
    "default": lambda model: to_static(lambda x, m={"a": [model]}: m["a"][0](x)),
    "hidden": lambda model: to_static(lambda x, m=weakref.proxy(model): m(x)),  # noqa: B008
}


@pytest.mark.parametrize("way", WAYS)
def test_any_edit_to_a_layer_is_seen(way):
    for edit in EDITS:
        model, x = type("Own", (Model,), {})(), ol.ones([1])
        traced = WAYS[way](model)
        before = traced(x).item()
        exec(edit, globals(), {"model": model})
        assert before != traced(x).item() == model(x).item(), edit


def test_an_edit_that_the_function_does_not_read_costs_no_trace():
    model = Model()
    traced, traces = counted(model)
    for step in range(3):
        model.config.epoch = step
        model.blocks[0].weight.set_value(ol.full([1, 1], float(step)))
        assert traced(ol.ones(1)).item() == model(ol.ones(1)).item()
    assert len(traces) == 1


def test_a_variable_that_is_bound_anew(monkeypatch):
    weight = ol.ones(())
    traced = to_static(lambda: weight * RATE)
    assert traced().item() == 2
    weight = weight * 5
    assert traced().item() == 10
    monkeypatch.setattr(sys.modules[__name__], "RATE", 3)
    assert traced().item() == 15


def test_other_holders_of_state(monkeypatch):
    table, local, variable = np.ones(3), threading.local(), contextvars.ContextVar("rate")
    local.rate = 1

    def function(x):
        rates = local.rate * variable.get(1) * int(os.environ.get("OARLOCK_TEST_RATE", 1))
        return x * ol.asarray(table).sum() * rates

    traced = to_static(function)
    edits = [
        lambda: table.fill(2),
        lambda: setattr(local, "rate", 3),
        lambda: variable.set(5),
        lambda: monkeypatch.setenv("OARLOCK_TEST_RATE", "7"),
    ]
    found = [traced(ol.ones(())).item()]
    for edit in edits:
        edit()
        found.append(traced(ol.ones(())).item())
    assert found == [3, 6, 18, 90, 630]


def test_a_function_that_changes_what_it_reads_runs_each_time():
    state = {"step": 0}

    @to_static
    def function(x):
        state["step"] += 1
        return x * state["step"]

    for _ in range(2):
        state["step"] = 0
        assert [function(ol.ones(())).item() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: random.seed(0) or (lambda: random.random()),
        lambda: np.random.seed(0) or (lambda: np.random.rand()),
        lambda: lambda rng=np.random.default_rng(0): rng.random(),  # noqa: B008
        lambda: lambda items=itertools.count(): next(items),  # noqa: B008
        lambda: lambda items=iter([1, 2, 3]): next(items),  # noqa: B008
    ],
)
def test_pythons_own_streams_move_on(make):
    draw = make()
    wanted = [draw() for _ in range(3)]
    draw = make()
    traced = to_static(lambda x: x * draw())
    assert [traced(ol.ones((), "float64")).item() for _ in range(3)] == wanted


def test_a_dropped_model_is_not_kept_alive():
    model = Model()
    traced = to_static(lambda x: model(x))
    with ol.no_grad():
        traced(ol.ones([2, 1]))
    references = [weakref.ref(item) for item in (model, *model.parameters())]
    model = None
    gc.collect()
    assert not any(reference() is not None for reference in references)
    assert not any(x.box for variants in traced._variants.values() for x in variants._guarded)


@pytest.mark.parametrize("wrap", [lambda layer: layer, to_static])
def test_editing_a_shallow_copy_leaves_the_original_whole(wrap):
    original, x = wrap(nn.Sequential(scaling(2), scaling(3))), ol.ones(1)
    assert original(x).item() == 6
    twin = copy.copy(original)
    assert twin[0] is original[0]
    twin.append(scaling(5))
    del twin[0]
    twin.register_buffer("extra", ol.ones(1))
    assert (original(x).item(), twin(x).item()) == (6, 15)
    assert list(original.state_dict()) == ["0.weight", "1.weight"]


def chained(state, x):
    state.a = a = state.a + 1
    return x * a


def unpacked(state, x):
    state.a, y = state.a + 1, x * state.a
    return y


def passed_on(state, x):
    def write(position):
        x[...] = position
        return position + 1

    state.a = write(state.a)
    return x


def logged(state, x):
    state.log.append(state.a)
    state.a += 1
    return x * len(state.log)


@pytest.mark.parametrize("function", [chained, unpacked, passed_on, logged])
def test_an_update_whose_value_goes_elsewhere_too_is_a_read(function):
    found = []
    for run in function, to_static(function):
        state = nn.Layer()
        state.a, state.log = 1, []
        found.append([run(state, ol.ones(())).item() for _ in range(3)])
    assert found[0] == found[1]


def test_counts_and_logs_cost_no_trace():
    state, total = types.SimpleNamespace(a=0, b=0, table={}, log=[]), 0

    @to_static
    def function(x):
        nonlocal total
        total += 1
        state.a += 1
        state.b = state.b + 1
        state.table["calls"] = state.table.get("calls", 0) + 1
        return state.log.append(x.shape) or x

    for _ in range(3):
        function(ol.ones(1))
    assert (total, state.a, state.b, state.table, state.log) == (1, 1, 1, {"calls": 1}, [(1,)])


def rate_or_one(layer):
    try:
        return layer.rate
    except AttributeError:
        return 1


@pytest.mark.parametrize("read", [rate_or_one, lambda layer: getattr(layer, "rate", 1)])
def test_an_attribute_that_appears(read):
    layer = nn.Identity()
    traced = to_static(lambda x: x * read(layer))
    assert traced(ol.ones(())).item() == 1
    layer.rate = 5
    assert traced(ol.ones(())).item() == 5


def test_a_tensor_that_is_only_asked_for_its_form():
    layer = scaling(1)
    traced = to_static(lambda: ol.full((), layer.weight.stop_gradient, layer.weight.dtype))
    assert (traced().dtype, traced().item()) == (ol.float32, 0)
    layer.to(dtype="float64")
    assert (traced().dtype, traced().item()) == (ol.float64, 0)
    layer.weight.stop_gradient = True
    assert traced().item() == 1


def test_a_cache_that_is_cleared():
    weight = ol.ones(())
    doubled = functools.cache(lambda: weight * 2)
    traced = to_static(lambda: doubled() + 0)
    assert [traced().item() for _ in range(3)] == [2] * 3
    weight += 1
    assert traced().item() == 2
    doubled.cache_clear()
    assert traced().item() == 4


def test_seed_takes_its_turn_on_every_call():
    def function():
        first = ol.rand([])
        ol.seed(5)
        return ol.stack([first, ol.rand([])])

    found = []
    for run in function, to_static(function):
        ol.seed(1)
        found.append([run().tolist() for _ in range(3)])
    assert found[0] == found[1]
    with pytest.raises(RuntimeError, match="cannot follow get_rng_state"):
        to_static(ol.get_rng_state)()


def test_a_change_is_seen_after_calls_that_saw_none():
    class Scaled(nn.Layer):
        factors = [2]  # noqa: RUF012

        def forward(self, x):
            return x * self.factors[0] + getattr(self, "shift", 0)

    class Negated(Scaled):
        def forward(self, x):
            return -x

    layer, x = Scaled(), ol.ones(())
    traced = ol.jit.to_static(lambda x: layer(x))
    for change, wanted in [
        (lambda: None, 2),
        (lambda: Scaled.factors.insert(0, 3), 3),
        (lambda: setattr(Scaled, "factors", [4]), 4),
        (lambda: setattr(layer, "factors", [5]), 5),
        (lambda: layer.factors.insert(0, 6), 6),
        (lambda: vars(layer).update(shift=10), 16),
        (lambda: delattr(layer, "factors"), 14),
        (lambda: setattr(Scaled, "factors", property(lambda _: [7])), 17),
        (lambda: setattr(layer, "__class__", Negated), -1),
    ]:
        change()
        assert [traced(x).item() for _ in range(3)] == [wanted] * 3
