"""Warm plans, which run as CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F
from tests.cuda.on_gpu.counter import Counter
from tests.support import assert_close
from tests.support.models import sentence_encoder

RANDOM = np.random.default_rng(0)
WARM = 3  # The runs before the first replay.


@pytest.fixture(autouse=True)
def inference(on_the_gpu):
    ol.set_device("gpu")
    with ol.no_grad():
        yield


def normal(*shape):
    return ol.to_tensor(RANDOM.standard_normal(shape, "float32"))


def chain(x):
    """Enough kernels for a graph to pay, which no pass fuses."""
    for _ in range(4):
        x = x.cumsum(0).sort(-1) / 3
    return x


def assert_as_eager(function, *makers, runs=WARM + 3, replays=3):
    """Return the traced function's results. Its inputs are all kept, so each has a new address."""
    traced, launches = ol.jit.to_static(function), Counter("graph_launches")
    inputs = [[make() for make in makers] for _ in range(runs)]
    results = [traced(*item) for item in inputs]
    launches.require(replays)
    for item, result in zip(inputs, results, strict=True):
        assert_close(result, function(*item))
    return results


def test_a_warm_transformer_is_one_launch():
    embed = sentence_encoder(layers=2, width=32, heads=2, words=50)
    traced, mask = ol.jit.to_static(embed), ol.ones((2, 9))
    ids = [ol.to_tensor(RANDOM.integers(0, 50, (2, 9))) for _ in range(WARM + 1)]
    for item in ids[:-1]:
        traced(item, mask)
    counters = {name: Counter(name) for name in ("graph_launches", "launches", "waits")}
    result = traced(ids[-1], mask)
    counters["graph_launches"].require(1)
    counters["launches"].require(2)  # The copies of `ids` and of the result.
    counters["waits"].require(0)
    assert_close(result, embed(ids[-1], mask))


def test_results_are_the_callers_own():
    results = assert_as_eager(chain, lambda: normal(5, 7))
    assert len({item.data_ptr() for item in results}) == len(results)


def test_an_input_that_stays_is_read_where_it_lies():
    x, traced = normal(5, 7), ol.jit.to_static(chain)
    for _ in range(WARM):
        traced(x)
    graphs = Counter("graph_launches")
    x[0] = 3
    assert_close(traced(x), chain(x))
    graphs.require(1)
    for other in (x + 1, normal(7, 5).T, normal(6, 7)[1:], x[:1].broadcast_to((5, 7))):
        for _ in range(3 * WARM):
            assert_close(traced(other), chain(other))


@pytest.mark.parametrize("write", ["in place", "through a view", "set_value", "by another library"])
def test_writes_to_weights_are_seen(write):
    layer = ol.nn.Linear(7, 7)

    def function(x):
        return chain(layer(x) + (layer.weight * 2).sum(0))

    traced, x = ol.jit.to_static(function), normal(5, 7)
    shared = ol.from_dlpack(layer.weight.detach()) if write == "by another library" else None
    for _ in range(3):
        for _ in range(4 * WARM):
            result = traced(x)
        assert_close(result, function(x))
        match write:
            case "in place":
                layer.weight.add_(1.5)
            case "through a view":
                layer.weight[2] = 0.5 + layer.weight[3]
            case "set_value":
                layer.weight.set_value(normal(7, 7))
            case _:
                shared += 0.25
        assert_close(traced(x), function(x))


def test_inputs_and_buffers_that_a_plan_writes():
    total = ol.zeros((7,))

    def step(x, cache, position):
        cache[position] = chain(x)[-1:]
        total.add_(x[0])
        return cache.sum(0) + total

    traced, graphs = ol.jit.to_static(step), Counter("graph_launches")
    inputs, cache = [normal(5, 7) for _ in range(8)], ol.zeros((8, 7))
    positions = [ol.to_tensor([number]) for number in range(8)]
    found = [traced(x, cache, at) for x, at in zip(inputs, positions, strict=True)]
    graphs.require(8 - WARM)
    total.zero_()
    other = ol.zeros((8, 7))
    for x, at, result in zip(inputs, positions, found, strict=True):
        assert_close(result, step(x, other, at))
    assert_close(cache, other)


def test_an_input_that_comes_to_overlap_a_written_one():
    def function(target, source):
        target += 1
        return chain(source)

    traced, target, sources = ol.jit.to_static(function), ol.zeros((5, 7)), normal(WARM + 1, 5, 7)
    for source in sources:
        traced(target, source)
    assert_close(traced(target, target[:]), chain(target))


def test_results_that_share_memory_still_do():
    def function(x):
        y = chain(x)
        return y, y[1:].T, y, x[0], x

    traced, graphs = ol.jit.to_static(function), Counter("graph_launches")
    for x in normal(WARM + 2, 5, 7):
        y, view, again, row, same = traced(x)
        y.fill_(2)
        x.fill_(3)
        assert again is y and same is x
        assert (view.tolist(), row.tolist()) == ([[2] * 4] * 7, [3] * 7)
    graphs.require(2)


def test_each_length_has_its_graph_and_all_go_with_the_plan():
    gc.collect()
    alive, launches = Counter("graphs"), Counter("graph_launches")
    spec = static.InputSpec([None, 7], "float32")
    traced = ol.jit.to_static(lambda x: chain(x) * x.shape[0], input_spec=[spec])
    inputs = [normal(length, 7) for length in (3, 4, 6)]
    for x in inputs * (WARM + 2):
        assert_close(traced(x), chain(x) * len(x))
    launches.require(6)
    alive.require(3)
    del traced
    gc.collect()
    alive.require(0)


def test_a_bad_index_in_a_replay_is_reported():
    table = normal(9, 7)
    traced = ol.jit.to_static(lambda ids: chain(F.embedding(ids, table)))
    ids = ol.to_tensor([1, 2, 3])
    for _ in range(WARM + 1):
        expected = traced(ids).tolist()
    ids[0] = 9
    with pytest.raises(IndexError, match="index 9 is out of range"):
        traced(ids).tolist()
    ids[0] = 1
    assert traced(ids).tolist() == expected


def branching(x):
    return static.nn.cond(x[0, 0] > 0, lambda: chain(x), lambda: -chain(x))


def through_the_host(x):
    with ol.use_backend("cuda", fallback="allow"):
        return chain(x) * ol.linalg.det(x[:2, :2])


@pytest.mark.parametrize(
    "function",
    [branching, through_the_host, lambda x: chain(x)[x > 0], lambda x: chain(x).to("cpu")],
    ids=["a branch on data", "a fallback", "a mask", "a download"],
)
def test_what_cannot_be_captured_runs_uncaptured(function):
    with ol.use_backend("cuda", fallback="allow"):
        assert_as_eager(function, lambda: normal(5, 7), runs=10, replays=0)


def test_random_numbers_are_drawn_anew():
    traced, x = ol.jit.to_static(lambda x: chain(x) + ol.rand(x.shape)), normal(5, 7)
    assert len({traced(x).sum().item() for _ in range(WARM + 3)}) == WARM + 3


def test_a_profile_shows_each_kernel():
    traced, x = ol.jit.to_static(chain), normal(5, 7)
    for _ in range(WARM + 1):
        traced(x)
    with ol.profile() as recording:
        traced(x)
    assert {"sort"} < {row.op for row in recording.rows}


def test_threads_share_a_plan():
    traced = ol.jit.to_static(chain)

    def work(x):
        with ol.no_grad():
            for _ in range(4 * WARM):
                result = traced(x + 0)
                ol.synchronize("gpu")
        return result

    inputs = list(normal(3, 5, 7))
    with ThreadPoolExecutor(3) as pool:
        for x, result in zip(inputs, pool.map(work, inputs), strict=True):
            assert_close(result, chain(x))
