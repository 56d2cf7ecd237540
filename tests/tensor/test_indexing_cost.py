"""Indexing costs what it reads or writes, however large or strided the tensor is."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import jit, static
from oarlock.nn import functional as F
from tests.support import assert_values, work_of

AT = ol.asarray([1, -2])
READS = {
    "rows": (lambda x: x[[1, -2]], lambda x: x[[1, -2]]),
    "pairs": (lambda x: x[[1, -2], [2, 0]],) * 2,
    "pairs apart": (lambda x: x[[1, -2], :, [2, 0]],) * 2,
    "elements": (lambda x: x[[1, -2], [2, 0], [3, -1]],) * 2,
    "last axis": (lambda x: x[:, :, 1].T[:, [5, 5]], lambda x: x[:, :, 1].T[:, [5, 5]]),
    "take": (lambda x: ol.take(x, AT, 0), lambda x: x[[1, -2]]),
    "take one": (lambda x: ol.take(x, -1, 0), lambda x: x[-1]),
    "take flat": (lambda x: ol.take(x, AT), lambda x: x[[0, -1], [0, -1], [1, -2]]),
    "embedding": (lambda x: F.embedding(AT, x[:, 1]), lambda x: x[[1, -2], 1]),
    "take_along_axis": (
        lambda x: ol.take_along_axis(x, AT[:, None, None], 0),
        lambda x: x[[1, -2]],
    ),
}


def strided(rows):
    array = np.arange(rows * 48, dtype="float32").reshape(4, 2 * rows, 6)
    return array.transpose(1, 2, 0)[::-2, ::2]


@pytest.mark.parametrize("name", READS)
def test_reads(name, backend):
    ours, theirs = READS[name]
    repeated = np.broadcast_to(strided(1), (2**40, 3, 4))  # No machine could copy it.
    traced = jit.to_static(ours)
    for array in (repeated, strided(20_000), strided(30)):
        x = ol.from_dlpack(array)
        for function in (ours, traced, traced):
            assert_values(function(x), theirs(array))


def test_a_thin_read_on_a_device(on_vault):
    array = np.arange(4000, dtype="float32").reshape(4, 1000)
    x = ol.asarray(array).T
    assert_values(x[[1, -2]], array.T[[1, -2]])
    assert_values(x[[1, -2], [3, 0]], array.T[[1, -2], [3, 0]])


@pytest.mark.parametrize("index", [2**40, -(2**40) - 1])
def test_reads_check_their_indices(index):
    x = ol.arange(3.0).broadcast_to([2**40, 3])
    for key in ([0, index], ([index], [0])):
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            x[key]


KEYS = [[1, -2, 1], ([1, -2], [2, 0]), ([1, -2], slice(None), [2, 0]), ([[4], [5]], 1, [0, 3])]


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_writes(key, is_traced, backend):
    def write(x, value):
        x[key] = value

    function = jit.to_static(write) if is_traced else write
    for array in (strided(6), strided(9000), strided(9000).copy()):
        expected = array.copy()
        value = -np.arange(expected[key].size, dtype="float32").reshape(expected[key].shape)
        expected[key] = value
        function(ol.from_dlpack(array), ol.asarray(value))
        np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_writes_to_ten_times_the_tensor_cost_the_same(key, is_traced):
    def work(rows):
        def write(x):
            x[key] = 1

        x, function = ol.from_dlpack(strided(rows)), jit.to_static(write) if is_traced else write
        return work_of(lambda: function(x))["elements"]

    assert 0 < work(100_000) == work(10_000) < 1000


@pytest.mark.parametrize("key", [*KEYS, np.arange(6) > 3], ids=str)
def test_a_saved_program_writes_to_any_length(key, tmp_path):
    def write(x):
        y = x * 2
        y[key] = x[0, 0, 0]
        return y

    jit.save(jit.to_static(write), tmp_path / "m", [static.InputSpec([-1, 3, 4])])
    assert_values(jit.load(tmp_path / "m")(ol.asarray(strided(6))), write(strided(6)))


def test_a_few_writes_check_first_and_read_first():
    x = ol.arange(20_000.0).reshape([2, -1]).T
    with pytest.raises(IndexError):
        x[[0, 10_000]] = -1
    x[[1, 2]] = x[:2]
    assert x[:3, 0].tolist() == [0, 0, 1]
    for key in ([1], []):
        with pytest.raises(ValueError, match="read-only"):
            ol.zeros([3]).broadcast_to([2**40, 3])[key] = 1
