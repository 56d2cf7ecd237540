"""`to_static` means what the eager function means."""

import copy
import dataclasses
import gc
import pickle
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock._jit.function import MOST_KEYS
from oarlock.jit import to_static
from oarlock.nn import functional as F
from tests.support.traces import counted


def test_it_traces_again_only_for_another_kind_of_call():
    traced, traces = counted(lambda x, scale=1: x * scale)
    calls = [(ol.ones(2),), (ol.ones(3),), (ol.ones(2, "float64"),), (ol.ones(2, "int8"), 2)]
    calls += [
        (ol.ones(2, "int8"), 2.0),
        (ol.ones(2), 0.0),
        (ol.ones(2), -0.0),
        (ol.ones(2), ol.nan),
    ]
    for arguments in calls * 2:
        wanted = arguments[0] * (arguments[1:] or [1])[0]
        assert traced(*arguments).numpy().tobytes() == wanted.numpy().tobytes()
    assert len(traces) == len(calls)


def test_the_cache_is_bounded_and_keeps_the_latest_used():
    traced, traces = counted(lambda x: x + 1)
    for length in range(1, MOST_KEYS + 2):
        traced(ol.ones(0)), traced(ol.ones(length))
    assert len(traces) == MOST_KEYS + 2
    traced(ol.ones(1))
    assert len(traces) == MOST_KEYS + 3


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Record:
    value: object
    label: str


def test_nested_arguments_and_results():
    @to_static
    def function(pair, *, named):
        """Its doc."""
        total = pair.first + pair.second[0] + named["record"].value
        return {"pair": Pair(total, [None, 7]), "record": Record(-total, named["record"].label)}

    for value in (1, 2):
        x = ol.full([1], value)
        result = function(Pair(x, [np.array([10])]), named={"record": Record(x, "label")})
        assert result["pair"].first.tolist() == [10 + 2 * value]
        assert result["pair"].second == [None, 7]
        assert (result["record"].value.item(), result["record"].label) == (-10 - 2 * value, "label")
    assert (function.__name__, function.__doc__) == ("function", "Its doc.")


def test_changing_an_argument_container_is_refused():
    with pytest.raises(ValueError, match="changed a list"):
        to_static(lambda x, cache: cache.append(x))(ol.ones(1), [])


def test_writes_reach_arguments_and_captured_tensors():
    state = {"count": ol.zeros((), "int64"), "cache": ol.zeros([3, 2])}

    @to_static
    def step(x):
        state["cache"][state["count"]] = x
        state["count"] += 1
        x *= 2
        return state["cache"][: state["count"]].sum(axis=0)

    x = ol.ones(2)
    assert [step(x).tolist() for _ in range(3)] == [[1, 1], [3, 3], [7, 7]]
    assert (state["count"].item(), x.tolist()) == (3, [8, 8])


def test_results_are_the_callers_own():
    def function(x):
        made = ol.asarray([1.0, 2.0])
        made += x
        return made, ol.zeros(2), ol.asarray([5.0]), x * 2

    traced = to_static(function)
    first = traced(ol.ones(2))
    for item in traced(ol.zeros(2)):
        item += 100
    for results in (first, traced(ol.ones(2))):
        assert [item.tolist() for item in results] == [[2, 3], [0, 0], [5], [2, 2]]


FLAG = ol.asarray(True)


@pytest.mark.parametrize(
    "read",
    [bool, int, float, np.asarray, lambda x: x.item(), lambda x: x.numpy(), lambda x: x.tolist()],
)
@pytest.mark.parametrize("is_captured", [True, False])
def test_reading_a_value_points_to_cond(read, is_captured):
    with pytest.raises(TypeError, match=r"to_static.*static\.nn\.cond"):
        to_static(lambda x: read(FLAG if is_captured else x))(FLAG.clone())
    assert ol.in_dynamic_mode()


@pytest.mark.parametrize(
    "action",
    [
        lambda layer, x: layer(x).sum().backward(),
        lambda layer, x: layer.weight.grad,
        lambda layer, x: ol.optimizer.SGD(parameters=layer.parameters()).step(),
        lambda layer, x: nn.Linear(2, 2),
        lambda layer, x: ol.distributed.all_reduce(layer.weight),
    ],
)
def test_what_a_plan_could_not_repeat_is_refused(action):
    with pytest.raises(RuntimeError, match="use it outside the function"):
        to_static(action)(nn.Linear(2, 2), ol.ones([1, 2]))


def test_arrays_meet_captured_tensors():
    x, array = ol.ones(2), np.float32([1, 2])
    assert to_static(lambda: array * x + (x + array))().tolist() == [3, 5]


def test_cond_follows_a_captured_flag():
    flag = ol.asarray(True)
    traced = to_static(lambda x: static.nn.cond(flag, lambda: x + 1, lambda: x - 1))
    assert traced(ol.zeros(())).item() == 1
    flag[...] = False
    assert traced(ol.zeros(())).item() == -1


def test_the_function_sees_tensors():
    def function(x):
        chosen = x[x > 0]
        assert isinstance(x, ol.Tensor)
        assert (x.size, len(x), x.place) == (4, 4, ol.CPUPlace())
        return chosen.sum() / chosen.shape[0], chosen.size, x.__array_namespace__().abs(x).max()

    traced = to_static(function)
    assert [item.item() for item in traced(ol.asarray([1.0, -7, 3, 0]))] == [2, 2, 7]
    assert [item.item() for item in traced(ol.asarray([1.0, 1, 1, 5]))] == [2, 4, 5]


def test_random_draws_are_the_eager_ones():
    def function():
        ol.rand([1])
        return ol.randn([3])

    found = []
    for run in (function, to_static(function)):
        ol.seed(1)
        found.append([run().tolist() for _ in range(2)])
    assert found[0] == found[1]
    assert found[0][0] != found[0][1]


def test_gradients_flow_and_stop():
    w = ol.to_tensor([2.0, 3.0], stop_gradient=False)

    @to_static
    def function(x):
        with ol.no_grad():
            frozen = w * 10
        return (x * w[1] * w + frozen + w.detach()).sum()

    x = ol.to_tensor([1.0, 1.0], stop_gradient=False)
    for _ in range(2):
        function(x).backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([12, 18], [6, 16])
    (slope,) = ol.grad(function(x), w, create_graph=True)
    assert ol.grad(slope.sum(), x)[0].tolist() == [5, 6]
    with ol.no_grad():
        assert function(x).stop_gradient
    w.stop_gradient = True
    assert function(x.detach()).stop_gradient


class Scaled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return F.relu(self.linear(x)) + (1 if self.training else -1)


class Decorated(Scaled):
    @to_static
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize("make", [lambda: to_static(Scaled()), Decorated])
def test_a_layer_follows_its_mode_parameters_and_copies(make):
    def check(layer, dtype="float32"):
        x = ol.ones([1, 2], dtype)
        np.testing.assert_allclose(layer(x), Scaled.forward(layer, x), rtol=1e-6, strict=True)

    check(layer := make())
    check(layer.eval())
    with ol.no_grad():
        check(layer)
        layer.linear.bias.set_value(ol.full([2], 5.0))
        check(layer)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        twin.linear.bias.set_value(ol.full([2], 9.0))
        check(twin)
    check(layer.to(dtype="float64"))
    gone = weakref.ref(layer)
    del layer
    gc.collect()
    assert gone() is None


def test_a_layer_in_a_closure_follows_its_mode():
    layer = Scaled()
    traced = to_static(lambda x: layer(x))
    assert (traced(ol.ones([1, 2])) - (layer.eval() and traced(ol.ones([1, 2])))).mean() > 1.99


def test_it_joins_the_trace_or_program_around_it():
    inner = to_static(lambda x: x + 1)
    assert to_static(lambda x: inner(inner(x)))(ol.zeros(())).item() == 2
    with static.program_guard(program := static.Program()):
        result = inner(static.data("x", []))
    assert static.Executor().run(program, {"x": 1}, [result]) == [2]


def test_an_error_names_its_line_and_leaves_it_usable():
    traced = to_static(lambda x, index: x[index] * 2)
    with pytest.raises(IndexError, match=r"test_jit\.py"):
        traced(ol.ones(2), ol.asarray([5]))
    assert traced(ol.ones(2), ol.asarray([1])).tolist() == [2]
    with pytest.raises(TypeError, match="a function or a Layer"):
        to_static(3)


def test_other_threads_stay_eager_during_a_trace():
    def function(x):
        thread = threading.Thread(target=lambda: seen.append((ol.ones(2) + 1)[0].item()))
        thread.start()
        thread.join()
        return x

    seen = []
    to_static(function)(ol.ones(1))
    assert seen == [2]


def test_threads_call_at_once():
    w = ol.rand([128, 128])

    def function(x):
        return ol.tanh(F.relu(x @ (w * 2) + 1) * 0.01 + x)

    traced = to_static(function)

    def work(number):
        x = ol.full([200 + number % 3, 128], number / 100)
        np.testing.assert_allclose(traced(x), function(x), atol=1e-5)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(120)))


def test_a_mode_is_followed_wherever_it_is_read_or_set():
    layer, x = nn.Dropout(1), ol.ones([])

    def evaluated(x):
        layer.eval()
        y = layer(x)
        layer.train()
        return y + 2 * layer(x)

    direct = to_static(lambda x: layer.forward(x))
    switching, traces = counted(evaluated)
    for is_training in True, False, True, False:
        layer.train(is_training)
        assert direct(x).item() == (not is_training) and switching(x).item() == 1
        assert layer.training
    assert len(traces) == 2


@pytest.mark.parametrize("wrap", [lambda model: model, ol.DataParallel])
def test_a_layers_attributes_may_be_bound_anew(wrap):
    inner = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(2)), nn.Dropout(0))
    (model, traces), x = counted(wrap(inner)), ol.ones([1])
    assert model(x).item() == 2
    inner[0].weight = ol.full([1, 1], 3.0)
    assert model(x).item() == 3
    inner[0] = nn.Identity()
    assert model(x).item() == 1
    for _ in range(2):
        inner[1].p = float("1")
        assert model(x).item() == 0
    del inner[1]
    assert model(x).item() == 1 and len(traces) == 5


def test_state_that_a_layer_binds_anew_is_never_silently_stale():
    class Total(nn.Layer):
        def __init__(self):
            super().__init__()
            self.total = None

        def forward(self, x, adds=True):
            self.total = self.total + x if adds and self.total is not None else x * 2
            return self.total

    x = ol.ones([])
    model = to_static(Total())
    model(x)
    with pytest.raises(ValueError, match="write it to a tensor in place"):
        model(x)
    (model := Total()).register_buffer("total", ol.zeros([]))
    with pytest.raises(TypeError, match=r"self.total\[...\] = value"):
        to_static(model)(x)
    scratch, traces = counted(Total())
    assert [scratch(x, False).item() for _ in range(4)] == [2] * 4 and len(traces) == 2


def test_grad_is_refused_in_a_trace():
    with pytest.raises(RuntimeError, match=r"cannot follow oarlock\.grad"):
        to_static(lambda x: ol.grad(x * x, x))(ol.to_tensor(1.0, stop_gradient=False))
