"""Views, indexing and writes, checked against NumPy on random programs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import oarlock as ol
from tests.support import assert_values

SHAPES = arrays.array_shapes(min_dims=0, max_dims=7, min_side=0, max_side=4)
REPEATABLE = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def counting(shape):
    array = np.arange(int(np.prod(shape))).reshape(shape)
    return ol.to_tensor(array), array


def same_random_view(data, tensor, array):
    for _ in range(2):
        order = data.draw(st.permutations(range(array.ndim)))
        tensor, array = tensor.transpose(order), array.transpose(order)
        key = data.draw(arrays.basic_indices(array.shape, allow_newaxis=True))
        key = key if isinstance(key, tuple) else (key,)
        tensor, array = tensor[key], array[key if ... in key else (*key, ...)]
    return tensor, array


@REPEATABLE
@given(SHAPES, st.data())
def test_reads_and_writes_through_views(shape, data):
    base, expected_base = counting(shape)
    view, expected = same_random_view(data, base, expected_base)
    assert_values(view, expected)
    assert_values(view.sum(), expected.sum())
    assert_values(view * 2 - view.flip(), expected * 2 - np.flip(expected))
    view[...] = view.flip()
    expected[...] = np.flip(expected).copy()
    view += view.flip()
    expected += np.flip(expected).copy()
    assert_values(base, expected_base)


@REPEATABLE
@given(SHAPES, st.data())
def test_reshape_is_a_view_exactly_when_numpy_makes_one(shape, data):
    view, array = same_random_view(data, *counting(shape))
    lengths = data.draw(st.permutations([*array.shape, 1]))
    cut = data.draw(st.integers(0, len(lengths)))
    target = (int(np.prod(lengths[:cut])), *lengths[cut:])
    result, expected = view.reshape(target), array.reshape(target)
    assert_values(result, expected)
    assert np.shares_memory(result, view) == np.shares_memory(expected, array)


def test_in_place_operators_keep_the_object_shape_and_dtype(backend):
    x = alias = ol.ones([2], "float32")
    x += ol.ones([], "float64")
    assert x is alias
    assert_values(alias, [2, 2], "float32")
    with pytest.raises(ValueError, match=r"add: in place, the result must keep shape \(2,\)"):
        x += ol.ones([3, 2])
    integers = ol.arange(2)
    with pytest.raises(TypeError, match="divide: in place"):
        integers /= 2


def test_item_assignment_converts_and_broadcasts(backend):
    x = ol.zeros([2, 3], "float64")
    x[0] = [0.1, 2, 3]
    x[1, ::2] = np.array([[7, 8]])
    x[1, 1] = True
    assert_values(x, [[0.1, 2, 3], [7, 1, 8]])
    with pytest.raises(ValueError, match=r"value must broadcast to shape \(3,\), got \(2,\)"):
        x[0] = [1, 2]
    with pytest.raises(OverflowError, match="value must be within the range of int8"):
        ol.zeros([1], "int8")[0] = 300


def test_broadcast_views_cannot_be_written():
    view = ol.broadcast_to(ol.ones([2]), [3, 2])
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        view += 1


def test_reshape_copy_argument():
    x = ol.arange(6).reshape(2, 3)
    assert not np.shares_memory(x.reshape([6], copy=True), x)
    with pytest.raises(ValueError, match="copy=False"):
        x.T.reshape([6], copy=False)


def test_counts_are_64_bit():
    x = ol.broadcast_to(ol.asarray(True), (3, 2**30))
    assert x.size == 3221225472
    assert x[2, 2**30 - 1 :: 2**62].shape == (1,)
    assert x.all()


def test_sixty_four_axes():
    x = ol.ones([1] * 62 + [2, 3])
    assert (x + x.flip()).sum(axis=(0, 63)).shape == (1,) * 61 + (2,)
    with pytest.raises(ValueError, match="at most 64 axes"):
        x[None]
