"""Sequence offsets, SelectedRows and tensor arrays, in both modes."""

import copy

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F
from oarlock.static.nn import cond
from oarlock.tensor import array_read, array_write
from tests.support import leaf, run, slopes

pytestmark = pytest.mark.usefixtures("backend")


def test_offsets_are_checked():
    x = ol.ones([5, 2])
    x.set_recursive_sequence_lengths([[1, 1], [2, 3]])
    assert x.lod() == [[0, 1, 2], [0, 2, 5]] and x.recursive_sequence_lengths() == [[1, 1], [2, 3]]
    for bad in ([[0, 2, 4]], [[1, 5]], [[0, 6, 5]], [[]], [[0, 3], [0, 2, 5]]):
        with pytest.raises(ValueError, match="offsets must rise from 0"):
            x.set_lod(bad)
    assert F.sequence_pool(x).lod() == [[0, 1, 2]] and (x + 1).lod() == []


@pytest.mark.parametrize(
    ("pool_type", "expected", "gradient"),
    [
        ("sum", [3, -1, 16], [1, 1, 1, 1, 1]),
        ("AVERAGE", [3, -1, 4], [1, 0.25, 0.25, 0.25, 0.25]),
        ("sqrt", [3, -1, 8], [1, 0.5, 0.5, 0.5, 0.5]),
        ("max", [3, -1, 9], [1, 0, 1, 0, 0]),
        ("first", [3, -1, 1], [1, 1, 0, 0, 0]),
        ("last", [3, -1, 4], [1, 0, 0, 0, 1]),
    ],
)
def test_sequence_pool(values, pool_type, expected, gradient):
    x = leaf([[3.0], [1], [9], [2], [4]])
    x.set_lod([[0, 1, 1, 5]])
    pooled = F.sequence_pool(ol.assign(x), pool_type, pad_value=-1)
    assert values(pooled[:, 0], slopes(pooled, x)[0][:, 0]) == [expected, gradient]


def test_offsets_and_gradients_survive_branches_and_arrays(values):
    x, output, first = leaf([1.0, 2, 4]), ol.zeros([3]), ol.zeros([1], "int64")
    x.set_lod([[0, 2, 3]])
    cond(x.sum() > 0, lambda: ol.assign(x, output), lambda: output)
    pooled = F.sequence_pool(array_read(ol.assign(array_write(output, first)), first))
    assert values(pooled, *slopes(pooled, x)) == [[1.5, 4], [0.5, 0.5, 1]]


def test_a_feed_brings_its_offsets(building):
    x = static.data("x", [-1], lod_level=1)
    fed = ol.DenseTensor()
    fed.set(np.float32([1, 2, 4]))
    fed.set_lod([[0, 1, 3]])
    assert run(F.sequence_pool(x, "sum"), x=fed) == [[1, 6]]
    (copy,) = static.Executor().run(None, {"x": fed}, [ol.assign(x)], return_numpy=False)
    assert copy.lod() == [[0, 1, 3]]
    with pytest.raises(ValueError, match="must have sequence offsets"):
        run(F.sequence_pool(x), x=[1.0])


def test_a_sparse_gradient_accumulates_rows():
    weight = leaf(np.ones((4, 2), np.float32))
    for ids in ([[2, 0]], [-2]):
        (F.embedding(ids, weight, sparse=True) * 3).backward()
    assert (weight.grad.rows(), weight.grad.height()) == ([2, 0, 2], 4)
    assert np.array(weight.grad.get_tensor()).tolist() == [[3, 3]] * 3
    assert ol.shape(weight.grad).tolist() == [3, 2]
    assert (weight - 0.5 * weight.grad)[:, 0].tolist() == [-0.5, 1, -2, 1]
    F.embedding([1], weight * 2, sparse=True).backward()
    assert weight.grad[:, 0].tolist() == [3, 2, 6, 0]


def test_a_cleared_sparse_gradient_stays_sparse():
    weight = leaf(np.ones((4, 2), np.float32))
    for row in (1, 3):
        F.embedding([row], weight, sparse=True).backward()
        assert weight.grad.rows() == [row]
        weight.clear_grad()
        assert not weight.grad.numpy().any()


def test_a_sparse_gradient_in_a_program(building):
    weight = leaf(np.ones((3, 1), np.float32))
    (gradient,) = static.gradients(F.embedding([2, 2, 0], weight, sparse=True), weight)
    copy = cond(weight.sum() > 0, lambda: ol.assign(gradient), lambda: gradient)
    (sparse,) = static.Executor().run(None, {}, [copy], return_numpy=False)
    assert (sparse.rows(), sparse.height()) == ([2, 2, 0], 3)
    assert run(copy, weight - gradient, gradient[2]) == [[[1], [0], [2]], [[0], [1], [-1]], [2]]


def test_to_tensor_leaves_offsets_behind():
    x = ol.ones([3])
    x.set_lod([[0, 1, 3]])
    with static.program_guard(program := static.Program()):
        copies = [ol.to_tensor(x), ol.to_tensor(static.data("x", [3]))]
    fetched = static.Executor().run(program, {"x": x}, copies, return_numpy=False)
    assert [item.lod() for item in (ol.to_tensor(x), *fetched)] == [[], [], []]
    for function in copy.copy, ol.jit.to_static(copy.copy):
        assert function(x).lod() == [[0, 1, 3]]
