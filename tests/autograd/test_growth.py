"""Ten times the rows cost ten times as much, and the gradients of parts add up rightly."""

import math

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F
from tests.support import leaf, work_of


def written(x, key=lambda i: i):
    y = ol.zeros_like(x)
    for i in range(len(x)):
        y[key(i)] = x[i] + y[key(i - 1)]
    return y


def looped(x):
    def step(i, total):
        return i + 1, total + x[i]

    start = [ol.zeros([1], "int64"), ol.zeros([1, 4])]
    return static.nn.while_loop(lambda i, _: i < len(x), step, start)[1]


def each_row(read):
    return lambda x: ol.stack([read(x, i) for i in range(len(x))])


LOOPS = {
    "unstack": lambda x: ol.stack(ol.unstack(x)),
    "iteration": lambda x: ol.concat(list(x)),
    "elements": each_row(lambda x, i: x[i][1] + x[i, 2]),
    "transposed": each_row(lambda x, i: x.T[:, i]),
    "reshaped": each_row(lambda x, i: x.reshape([-1])[4 * i : 4 * i + 4]),
    "lists": each_row(lambda x, i: x[[i, i], [0, 0]]),
    "writes": written,
    # A program copies a small tensor whole, which is quicker.
    "writes at lists": lambda x: written(x.tile([1, 512]), lambda i: [i]),
    "while_loop": looped,
}


def eagerly(function, rows):
    return lambda: function(leaf(np.ones((rows, 4), "float32"))).sum().backward()


def in_a_program(function, rows):
    with static.program_guard(program := static.Program()):
        x = static.data("x", [rows, 4])
        x.stop_gradient = False
        slopes = static.gradients(function(x).sum(), x)
    return lambda: static.Executor().run(program, {"x": np.ones((rows, 4), "float32")}, slopes)


def assert_grows_in_proportion(make):
    few, many = (work_of(make(rows)) for rows in (20, 200))
    assert few["elements"] > 0
    assert all(many[name] <= 12 * few[name] for name in few), (few, many)


@pytest.mark.parametrize("mode", [eagerly, in_a_program])
@pytest.mark.parametrize("name", LOOPS)
def test_loops_over_rows(name, mode):
    assert_grows_in_proportion(lambda rows: mode(LOOPS[name], rows))


@pytest.mark.parametrize("sparse", [False, True])
def test_many_lookups_in_one_table(sparse):
    look_up = each_row(lambda x, i: F.embedding(ol.asarray([i]), x, sparse=sparse))
    assert_grows_in_proportion(lambda rows: eagerly(look_up, rows))


def test_second_derivatives():
    def twice(x):
        return ol.grad(written(x).square().sum(), x, create_graph=True)[0]

    assert_grows_in_proportion(lambda rows: eagerly(twice, rows))


READS = [
    lambda x, i: x[i],
    lambda x, i: x[i:],
    lambda x, i: x[i][2],
    lambda x, i: x.T[:, i],
    lambda x, i: x.T.reshape(-1)[i],
    lambda x, i: x.reshape(6, -1).T[i // 2, 1],
    lambda x, i: x.flip((0,))[None].squeeze(0)[i, 1:],
    lambda x, i: x[[i, -1, i]],
    lambda x, i: x.T[:, [i, i]],
    lambda x, i: x[[i, 3, i], [0, 1, 0]],
    lambda x, i: x,
]


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_reads_and_writes_has_pytorchs_gradients(seed):
    start = np.random.default_rng(seed).normal(size=(90, 4))
    found = []
    for x, grad in [
        (leaf(start), ol.grad),
        (torch.tensor(start, requires_grad=True), torch.autograd.grad),
    ]:
        rng, y, loss = np.random.default_rng(seed), x * 1, 0
        for _ in range(25):
            i, j = map(int, rng.integers(90, size=2))
            part = READS[rng.integers(len(READS))]((x, y)[rng.integers(2)], i).clone().sin().sum()
            loss = loss + part * j
            if rng.random() < 0.3:
                y[[j, [j], (j, slice(2)), ([j, j - 1], 1)][rng.integers(4)]] = part
        (once,) = grad(loss, x, retain_graph=True)
        (first,) = grad(loss, x, create_graph=True)
        found.append([item.tolist() for item in (once, first, *grad(first.square().sum(), x))])
    np.testing.assert_allclose(*found, 1e-9, 1e-9)


@pytest.mark.parametrize("shape", [(), (4,), (1, 4)])
@pytest.mark.parametrize(
    "read",
    [lambda x: x[1], lambda x: x[[1, -2, 1]], lambda x: x.T[1:, :2], lambda x: x[[0, 1], [3, 3]]],
)
def test_the_gradient_of_a_part_of_a_broadcast(read, shape):
    def gradients(rows):
        x = leaf(np.arange(1.0, 5)[: math.prod(shape)].reshape(shape))
        (once,) = ol.grad(read(x.broadcast_to([rows, 4])).square().sum(), x)
        (first,) = ol.grad((x.broadcast_to([rows, 4])[[1, 1]] ** 3).sum(), x, create_graph=True)
        return once.tolist(), ol.grad(first.sum(), x)[0].tolist()

    assert gradients(2**40) == gradients(3)


def test_a_gradient_that_the_caller_gave_is_not_overwritten():
    x, seed = leaf(np.zeros(40)), ol.ones([40], "float64")
    y = x * 1
    y[3] = 0
    y[[5, 6, 5]] = 2 * x[:3]
    y.backward(seed)
    assert seed.tolist() == [1] * 40
    assert x.grad.tolist()[:8] == [1, 3, 3, 0, 1, 0, 0, 1]
