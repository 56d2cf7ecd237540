"""Gradients and static programs, with no fallback to the host."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, 50, (4, 9))
WEIGHTS = [RANDOM.standard_normal(shape, "float32") / 4 for shape in ((50, 40), (40, 40), (40,))]


def attention_loss(ids, table, weight, bias):
    x = F.layer_norm(F.embedding(ids, table), 40, bias, bias)
    query = F.gelu(F.linear(x, weight, bias))
    attended = F.softmax(query @ x.mT / 6) @ x
    return F.log_softmax(ol.concat([attended, x[:, ::2]], 1).sort().max(1)).square().mean()


def gradients_on(place):
    leaves = [ol.to_tensor(item, place=place, stop_gradient=False) for item in WEIGHTS]
    loss = attention_loss(ol.to_tensor(IDS, place=place), *leaves)
    slopes = ol.grad(loss, leaves, create_graph=True)
    slopes[2].square().sum().backward()
    return [loss, *slopes, *(leaf.grad for leaf in leaves)]


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        theirs = np.asarray(theirs)
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-5 * abs(theirs).max())


def test_gradients_of_two_orders():
    with ol.profile() as recording:
        actual = gradients_on("gpu")
    assert {row.backend for row in recording.rows} == {"cuda"}
    assert {str(item.place) for item in actual} == {"gpu:0"}
    assert_all_close(actual, gradients_on("cpu"))


def test_gradients_cross_places():
    x = ol.to_tensor([1.0, 2.0], stop_gradient=False)
    (x.to("gpu").square() * ol.full((2,), x[0], device="gpu")).to("cpu").sum().backward()
    assert (str(x.grad.place), x.grad.tolist()) == ("cpu", [7, 4])


def test_a_sparse_gradient():
    table = ol.to_tensor(WEIGHTS[0], place="gpu", stop_gradient=False)
    for _ in range(2):
        F.embedding([3, 3, -1], table, sparse=True).sum().backward()
    assert table.grad.rows() == [3, 3, 49] * 2
    assert table.grad.to_dense()[:, 0].take([3, 4, 49]).tolist() == [4, 0, 2]


@pytest.fixture
def building():
    ol.enable_static()
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
    ):
        yield
    ol.disable_static()


def train_on(place):
    ol.seed(1)
    with static.scope_guard(static.Scope()):
        static.Executor("cpu").run(static.default_startup_program())
        return [
            static.Executor(place).run(feed={"ids": IDS}, fetch_list=["loss"])[0] for _ in range(3)
        ]


def test_a_program_trains(building):
    parameters = [static.create_parameter(item.shape, "float32") for item in WEIGHTS]
    noise = ol.rand(()) * ol.to_tensor(0.01)
    loss = attention_loss(static.data("ids", [-1, 9], "int64"), *parameters) + noise
    loss.name = "loss"
    slopes = static.gradients(loss, parameters)
    with ol.no_grad():
        for parameter, slope in zip(parameters, slopes, strict=True):
            parameter -= 0.05 * slope
    expected = train_on("cpu")
    actual = train_on("gpu")
    assert actual[2] < actual[0]
    assert_all_close(actual, expected)


def test_a_program_with_branches_and_loops(building):
    x = static.data("x", [-1], "float32")
    x.stop_gradient = False
    _, y = static.nn.while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, y * x), [ol.zeros((), "int64"), ol.ones_like(x)]
    )
    y = static.nn.cond(y.sum() > 0, lambda: y, lambda: -y)
    fetches = [y, *static.gradients(y, x)]
    with ol.profile() as recording:
        results = static.Executor("gpu").run(
            feed={"x": [-2.0, 1.0]}, fetch_list=fetches, return_numpy=False
        )
    assert [(str(item.place), item.tolist()) for item in results] == [
        ("gpu:0", [8, -1]),
        ("gpu:0", [-12, -3]),
    ]
    assert {row.backend for row in recording.rows} == {"cuda"}


def test_the_op_harness_runs_on_the_gpu():
    x = np.arange(3, dtype="float32")
    assert ("gpu:0", "cuda") in ol.testing.check_op("add", {"X": x, "Y": x}, {"Out": 2 * x}).passed
