"""A trace is reused only for arguments that the function could not tell apart."""

import array
import collections
import copy
import dataclasses
import decimal
import functools
import gc
import types
import weakref

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock.jit import to_static
from oarlock.static import InputSpec
from tests.support.traces import counted


@dataclasses.dataclass
class Derived:
    ids: object

    def __post_init__(self):
        self.mask = self.ids != 0


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    ids: object
    mask: object = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "mask", self.ids != 0)


@dataclasses.dataclass
class Lazy:
    ids: object

    @functools.cached_property
    def mask(self):
        return self.ids != 0


class Plain:
    def __init__(self, ids):
        self.mask = ids != 0


def with_mask(base, *arguments):
    """Return a maker of a subclass whose constructor is unlike its base's."""

    class Batch(base):
        def __new__(cls, ids):
            return super().__new__(cls, *(arguments if issubclass(base, tuple) else ()))

        def __init__(self, ids):
            super().__init__(*(() if issubclass(base, tuple) else arguments))
            self.mask = ids != 0

    return Batch


class AttributeDict(dict):
    def __init__(self, ids):
        super().__init__(mask=ids != 0)
        self.__dict__ = self


BATCHES = {
    "dataclass": Derived,
    "slots": Slotted,
    "cached property": Lazy,
    "namespace": lambda ids: types.SimpleNamespace(mask=ids != 0),
    "attribute dict": AttributeDict,
    "list": with_mask(list, [1]),
    "tuple": with_mask(tuple, [1]),
    "dict": with_mask(dict, {"a": 1}),
    "named tuple": with_mask(collections.namedtuple("Pair", "a b"), 1, 2),
    "ordered dict": with_mask(collections.OrderedDict),
    "default dict": with_mask(collections.defaultdict, list),
    "deque": with_mask(collections.deque, [1], 3),
    "user dict": with_mask(collections.UserDict),
    "user list": with_mask(collections.UserList),
    "plain object": Plain,
}


@pytest.mark.parametrize("kind", BATCHES)
def test_a_container_counts_by_its_attributes_and_keeps_them(kind):
    traced, traces = counted(lambda batch: (batch.mask.sum(), batch))
    for ids, count in [([4, 0, 0], 1), ([4, 5, 6], 3), ([0, 0, 0], 0)]:
        total, same = traced(batch := BATCHES[kind](ol.asarray(ids)))
        assert (total.item(), same.mask.sum().item(), type(same)) == (count, count, type(batch))
    assert len(traces) == (3 if kind == "plain object" else 1)


def test_a_container_keeps_what_its_type_adds():
    def function(queue, table, proxy):
        return queue.maxlen, table.default_factory, list(proxy), proxy["b"] + queue[0] + table[0]

    traced = to_static(function)
    for length, factory, x in [(2, list, 1), (3, list, 2), (3, int, 3)]:
        x = ol.asarray(x)
        proxy = types.MappingProxyType({"b": x, "a": None})
        found = traced(
            collections.deque([x], length), collections.defaultdict(factory, {0: x}), proxy
        )
        assert (*found[:3], found[3].item()) == (length, factory, ["b", "a"], 3 * x.item())


def set_middle(values, number):
    values[len(values) // 2] = number
    return values


@pytest.mark.parametrize(
    "make", [lambda: torch.zeros(2000), lambda: array.array("f", [0] * 2000), lambda: [0.0] * 2000]
)
def test_other_libraries_arrays_count_by_their_elements(make):
    traced = to_static(lambda values: ol.asarray(values).sum())
    kept = make()
    assert [traced(x).item() for x in (kept, set_middle(make(), 5))] == [0, 5]
    assert traced(set_middle(kept, 7)).item() == 7


def test_numbers_count_by_value_and_not_as_they_print():
    class Rate(float):
        def __repr__(self):
            return "rate"

    traced = to_static(lambda x, rate: x * float(rate))
    rates = [Rate(2), Rate(3), np.float32(4), np.float64(5), decimal.Decimal(6), torch.tensor(7.0)]
    assert [traced(ol.ones(()), rate).item() for rate in rates] == [2, 3, 4, 5, 6, 7]


def test_an_object_that_is_edited_between_calls():
    traced = to_static(lambda x, holder: x * holder.mask + len(holder.names))
    holder = Plain(1)
    holder.names = {"a"}
    assert traced(ol.ones(()), holder).item() == 2
    holder.mask = 5
    assert traced(ol.ones(()), holder).item() == 6
    holder.names.add("b")
    assert traced(ol.ones(()), holder).item() == 7


@pytest.mark.parametrize("specs", [None, [InputSpec([None])] * 2])
def test_arguments_that_are_one_tensor(specs):
    traced = to_static(lambda q, k: q * (2 if q is k else 3), specs)
    x, y = ol.ones(1), ol.ones(1)
    assert [traced(*pair).item() for pair in [(x, x), (x, y), (y, y)]] == [2, 3, 2]


def test_arguments_that_are_one_container():
    traced = to_static(lambda a, b: a[0] * (2 if a is b else 3))
    first = [ol.ones(1)]
    assert [traced(first, other).item() for other in (first, first[:], first)] == [2, 3, 2]
    first.append(first)
    assert to_static(lambda a: a[1][1][0] + (a[1] is a))(first).item() == 2


def test_an_argument_that_is_also_captured():
    layer = nn.Linear(1, 1, nn.initializer.Constant(1))
    traced = to_static(lambda w: w * (2 if w is layer.weight else 3))
    other = ol.to_tensor([[1.0]], stop_gradient=False)
    assert [traced(w).item() for w in (other, layer.weight, other, layer.weight)] == [3, 2, 3, 2]


@pytest.mark.parametrize(
    "question",
    [
        lambda x: x.to(x.place) is x,
        lambda x: x.astype(x.dtype, copy=False) is x,
        lambda x: x.astype(x.dtype) is x,
        lambda x: x.astype("float64", copy=False) is x,
        lambda x: ol.asarray(x) is x,
        lambda x: nn.functional.dropout(x, training=False) is x,
        lambda x: (x.stop_gradient, (x * 2).stop_gradient, x[0].stop_gradient),
        lambda x: (x.detach().stop_gradient, (x > 0).stop_gradient),
        lambda x: ol.zeros(2).__iadd__(x).stop_gradient,
        lambda x: (x in {x: 1}, x * 1 in {x: 1}, isinstance(x, ol.Tensor), ol.is_tensor(x)),
        lambda x: (x.shape, x.ndim, x.size, x.dtype, x.place, len(x)),
    ],
)
@pytest.mark.parametrize("mode", [ol.no_grad, lambda: lambda function: function])
def test_questions_have_the_eager_answers(question, mode):
    x = ol.to_tensor([1.0, 2.0], stop_gradient=False)
    wanted = mode()(question)(x)
    assert mode()(to_static(question))(x) == wanted
    assert mode()(to_static(lambda: question(x)))() == wanted


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (1 / x[x > 0].shape[0]),
        lambda x: x * x[x > 0].shape[0],
        lambda x: x[x > 0].size ** 0.5 - x,
        lambda x: ol.where(x > 1, x, x[x > 0].shape[0]),
    ],
)
def test_a_length_promotes_as_a_python_int(function, dtype):
    x = ol.asarray([1, 2, 0, 3, 4], dtype)
    found, wanted = to_static(function)(x), function(x)
    assert (found.dtype, found.tolist()) == (wanted.dtype, wanted.tolist())


@pytest.mark.parametrize("question", [lambda n: n in {2, 4}, lambda n: {2: "two"}.get(n)])
def test_an_open_length_is_no_key(question):
    with pytest.raises(TypeError, match=r"cannot be looked up(.|\n)*test_arguments\.py"):
        to_static(lambda x: question(x.shape[0]), [InputSpec([None])])(ol.ones(2))


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (list, lambda box, x: box.append(x)),
        (lambda: {"a": 1}, lambda box, x: box.update(a=x, b=2)),
        (lambda: collections.deque([1], 4), lambda box, x: box.pop()),
        (lambda: types.SimpleNamespace(a=1), lambda box, x: setattr(box, "b", x)),
        (lambda: [{1}], lambda box, x: box[0].add(2)),
    ],
)
def test_a_change_to_a_container_is_refused_and_undone(make, change):
    box = make()
    with pytest.raises(ValueError, match="changed a list"):
        to_static(change)(box, ol.ones(1))
    assert box == make()


def test_a_layer_that_was_an_argument_is_not_kept_alive():
    traced, traces = counted(lambda layer, x: layer(x) @ layer.weight.T)
    with ol.no_grad():
        for value in range(1, 4):
            layer = nn.Linear(8, 8, nn.initializer.Constant(value))
            assert traced(layer, ol.ones([4, 8]))[0, 0].item() == 64 * value**2
            references = weakref.ref(layer), weakref.ref(layer.weight)
            del layer
            gc.collect()
            assert [reference() for reference in references] == [None, None]
    assert len(traces) == 3


def test_a_spec_serves_a_mapping_that_is_no_dict():
    traced, traces = counted(lambda batch: batch["x"].sum(), [{"x": static.InputSpec([None])}])
    assert [traced(collections.UserDict(x=ol.ones(n))).item() for n in (1, 2, 3)] == [1, 2, 3]
    assert len(traces) == 1


@pytest.mark.parametrize("make", [lambda: {"a": 1}, lambda: [ol.ones(())], lambda: Derived(1)])
def test_a_container_that_is_also_captured(make):
    default = make()
    traced = to_static(lambda given, rate: (given is default, rate))
    calls = [(default, 1), (copy.copy(default), 1), (default, 1), (make(), 2)]
    assert [traced(*call) for call in calls] == [(True, 1), (False, 1), (True, 1), (False, 2)]
