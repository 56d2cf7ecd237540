"""Values that outlive their trace come out as tensors, or raise when they are used."""

import collections
import copy
import functools
import types
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.jit import to_static
from oarlock.static import InputSpec
from tests.support.traces import counted


class Output:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Output, lambda result: result.value),
        (lambda y: types.SimpleNamespace(a=[Output(y)]), lambda result: result.a[0].value),
        (lambda y: collections.deque([y]), lambda result: result[0]),
        (lambda y: collections.UserDict(y=y), lambda result: result["y"]),
        (lambda y: {y}, lambda result: result.pop()),
        (lambda y: {y: 1}, lambda result: next(iter(result))),
        (lambda y: types.MappingProxyType({0: y}), lambda result: result[0]),
    ],
)
def test_results_in_any_container_are_tensors(wrap, unwrap):
    traced, traces = counted(lambda x: wrap(x * 2))
    found = [unwrap(result) for result in [traced(ol.asarray(n)) for n in (1, 2)]]
    assert [(type(y), y.item()) for y in found] == [(ol.Tensor, 2), (ol.Tensor, 4)]
    assert len(traces) == 1


def test_a_generator_is_no_result():
    with pytest.raises(TypeError, match="return a list"):
        to_static(lambda x: (x * n for n in range(2)))(ol.ones(1))


def cached_mask():
    return functools.lru_cache(lambda n: ol.tril(ol.ones([n, n])))


def test_a_cached_constant_is_a_tensor():
    mask = cached_mask()
    traced, traces = counted(lambda x: x @ mask(len(x)))
    assert [traced(ol.ones(2)).tolist() for _ in range(4)] == [[2, 1]] * 4
    assert type(mask(2)) is ol.Tensor and (mask(2) + 1).tolist() == [[2, 1], [2, 2]]
    assert to_static(lambda: mask(2).sum())().item() == 3
    mask(2)[0, 0] = 5
    assert traced(ol.ones(2)).tolist() == [6, 1] and len(traces) == 2
    reference = weakref.ref(mask(2))
    mask.cache_clear()
    del traced
    assert reference() is None


@pytest.mark.parametrize("way", ["fail", "explain", "save"])
def test_a_cache_is_fit_for_use_though_no_plan_ran(way, tmp_path):
    mask = cached_mask()

    def function(x):
        y = x @ mask(2)
        return y[5] if way == "fail" else y

    if way == "fail":
        with pytest.raises(IndexError):
            to_static(function)(ol.ones(2))
    elif way == "explain":
        ol.explain(to_static(function), ol.ones(2))
    else:
        ol.jit.save(function, tmp_path / "model", [InputSpec([2])])
    assert mask(2).tolist() == [[1, 0], [1, 1]]


def test_a_cached_draw_is_made_once():
    found = []
    for wrap in (lambda function: function, to_static):
        ol.seed(3)
        noise = functools.cache(lambda: ol.rand([2]))
        function = wrap(lambda x, noise=noise: x + noise() + ol.rand([2]))
        found.append([*(function(ol.zeros(2)).tolist() for _ in range(3)), noise().tolist()])
    assert found[0] == found[1]


class Caching(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([1], default_initializer=nn.initializer.Constant(2))
        self.doubled = None

    def forward(self, x):
        if self.doubled is None:
            self.doubled = self.weight * 2
        return x * self.doubled


def test_a_cache_of_what_weights_give_behaves_as_eagerly():
    found = []
    for layer in Caching(), to_static(Caching()):
        steps = []
        for step in range(6):
            with ol.no_grad():
                steps.append((layer(ol.ones(1)).item(), layer.doubled.item()))
                layer.weight += 1
            if step in (2, 3):
                layer.doubled = None
        found.append(steps)
    assert found[0] == found[1]


def test_a_constant_that_is_stored_on_every_call_costs_two_traces():
    holder = types.SimpleNamespace(mask=None)

    def function(x):
        holder.mask = ol.arange(2), ol.ones(2)
        return x * holder.mask[0]

    traced, traces = counted(function)
    for _ in range(5):
        assert traced(ol.ones(2)).tolist() == holder.mask[0].tolist() == [0, 1]
    assert len(traces) == 2


def test_a_draw_that_is_stored_on_every_call_is_never_stale():
    holder = types.SimpleNamespace(noise=None)

    def function(x):
        holder.noise = ol.rand([2])
        return x + holder.noise

    traced, traces = counted(function)
    assert len({tuple(traced(ol.zeros(2)).tolist()) for _ in range(5)}) == 5
    assert len(traces) == 2
    with pytest.raises(TypeError, match="belongs to the trace"):
        holder.noise.tolist()


def leaking(kept, x):
    kept.value = x * 2
    kept.length, kept.argument = x.shape[0], x


class Holder:
    pass


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y + 1,
        lambda y: ol.ones(2) * y,
        lambda y: ol.ones(2).__iadd__(y),
        lambda y: ol.ones(2).__setitem__(..., y),
        lambda y: y.__setitem__(0, 1),
        lambda y: y[0],
        lambda y: y.sum(),
        lambda y: y.detach(),
        lambda y: y.numpy(),
        lambda y: y.backward(),
        lambda y: ol.concat([y, y]),
        lambda y: ol.asarray(y),
        lambda y: ol.to_tensor(y),
        lambda y: np.asarray(y),
        lambda y: nn.Linear(2, 2)(y),
        lambda y: nn.functional.silu(y),
        lambda y: to_static(lambda x: x + y)(ol.ones(2)),
        lambda y: to_static(lambda x: x + 1)(y),
    ],
)
def test_any_other_value_names_its_trace_and_line(use):
    kept = Holder()
    to_static(leaking)(kept, ol.ones(2))
    line = leaking.__code__.co_firstlineno + 1
    errors = TypeError, ValueError, RuntimeError
    with pytest.raises(errors, match=rf"test_escapes\.py:{line}, belongs to the trace of leaking"):
        use(kept.value)


@pytest.mark.parametrize(
    "use", [int, range, lambda n: n + 1, lambda n: n > 0, ol.zeros, lambda n: ol.ones(2) / n]
)
def test_an_open_length_is_no_number_afterwards(use):
    kept = Holder()
    to_static(leaking, [None, InputSpec([None])])(kept, ol.ones(2))
    for length in kept.length, kept.argument.shape[0]:
        with pytest.raises(TypeError, match="belongs to the trace of leaking"):
            use(length)


def test_a_layer_that_keeps_a_value_can_be_copied():
    layer = nn.Identity()
    to_static(leaking)(layer, ol.ones(2))
    assert copy.deepcopy(layer).value.shape == (2,)


def test_results_are_made_anew_unless_the_function_found_them():
    table, marker = {"weight": ol.ones(1)}, Output(0)
    traced = to_static(lambda: (Output(1), table, marker))
    traced()[0].value = 5
    made, *found = traced()
    assert made.value == 1 and found[0] is table and found[1] is marker


def test_a_cache_is_filled_under_open_lengths():
    cache, weight = {}, ol.ones([2])

    def function(x):
        return x + cache.setdefault("doubled", weight * 2)

    traced = to_static(function, [InputSpec(["n", 2])])
    assert [traced(ol.ones([n, 2])).tolist() for n in (1, 2)] == [[[3, 3]], [[3, 3]] * 2]
    assert cache["doubled"].tolist() == [2, 2]
