"""Indexing by integer tensors and masks, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ol
from oarlock import static
from tests.support import assert_values, leaf

SHAPE = (3, 4, 2, 3)
SOURCE = np.arange(72.0).reshape(SHAPE)


@st.composite
def keys(draw):
    """Return a key for SHAPE. Its integer arrays and masks need not broadcast together."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    items, axis = [], 0
    while axis < len(SHAPE):
        kind = draw(st.sampled_from("int slice new rest array array mask flag".split()))
        length = SHAPE[axis]
        if kind == "mask":
            item = random.random(SHAPE[axis : axis + draw(st.integers(1, 2))]) < 0.5
            axis += item.ndim
        elif kind == "rest" and not any(item is ... for item in items):
            item, axis = ..., min(axis + draw(st.integers(0, 2)), len(SHAPE))
        elif kind in ("new", "flag") and len(items) < 6:
            item = None if kind == "new" else draw(st.booleans())
        elif kind == "array":
            shape = draw(st.sampled_from([(1,), (2,), (3, 1), (0,)]))
            item, axis = random.integers(-length, length, shape), axis + 1
        else:
            item = draw(st.integers(-length, length - 1) if kind == "int" else st.slices(length))
            axis += 1
        items.append(item)
    return tuple(items)


def converted(key, convert=ol.asarray):
    return tuple(convert(item) if isinstance(item, np.ndarray) else item for item in key)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(keys())
def test_reads_writes_and_gradients_match_numpy(key):
    x = leaf(SOURCE)
    try:
        expected = SOURCE[key]
    except IndexError:
        with pytest.raises(IndexError, match="broadcast"):
            x[converted(key)]
        return
    result = x[converted(key)]
    assert_values(result, expected)
    weights = 1.0 + np.arange(expected.size).reshape(expected.shape)
    totals = np.zeros(SHAPE)
    np.add.at(totals, key, weights)
    assert_values(ol.grad(result * weights, x)[0], totals)

    written, target, value = SOURCE.copy(), x * 1, leaf(-weights)
    written[key] = -weights
    target[converted(key)] = value
    assert_values(target, written)
    untracked = ol.to_tensor(SOURCE)
    untracked[converted(key)] = -weights
    assert_values(untracked, written)
    of_x, of_value = ol.grad(target, [x, value])
    assert_values(of_x, written >= 0)
    assert_values(of_value, np.isin(-weights, written))


@pytest.mark.parametrize(
    "key",
    [
        (SOURCE > 30,),
        (slice(1, None), np.array([3, -1, 0])),
        (np.array([[0], [2]]), ..., np.array([1, 2])),
        (1, SOURCE[0, :, :, 0] % 4 == 0),
    ],
)
@pytest.mark.parametrize("is_known", [True, False])
def test_variables(key, is_known):
    feed = {}

    def fed(array):
        name = f"x{len(feed)}"
        feed[name] = array
        return static.data(name, array.shape if is_known else [-1] * array.ndim, array.dtype)

    with static.program_guard(program := static.Program()):
        x, fed_key = fed(SOURCE), converted(key, fed)
        x.stop_gradient = False
        target = x * 1
        target[fed_key] = x[fed_key] * 2
        fetches = [x[fed_key], target, *static.gradients(target, [x])]
    read, written, slopes = static.Executor().run(program, feed, fetches)
    factors = np.ones(SHAPE)
    factors[key] = 2
    np.testing.assert_array_equal(read, SOURCE[key], strict=True)
    np.testing.assert_array_equal(written, SOURCE * factors)
    np.testing.assert_array_equal(slopes, factors)


def test_lists_scalars_and_writes_through_views(backend):
    x = ol.arange(6).reshape(2, 3)
    assert_values(x[[1, 0], [0, -1]], [3, 2])
    assert_values(x[np.array(1), np.array([True, False, True])], [3, 5])
    assert x[[]].shape == (0, 3)
    x.T[[0, 2]] = [[7], [8]]
    x[x == 1] = -1
    x[:, [1]] += 10
    assert_values(x, [[7, 9, 8], [7, 14, 8]], "int64")
    x[[1, 0]] = x
    assert_values(x, [[7, 14, 8], [7, 9, 8]])
    order = ol.asarray([1, 2, 0])
    order[order] = [0, 1, 2]
    assert_values(order, [2, 0, 1])


def test_a_write_is_noticed_by_gradients():
    x, factors = leaf([1.0, 2.0]), ol.ones(2)
    product = x * factors
    factors[[0]] = 5
    with pytest.raises(RuntimeError, match="overwritten"):
        product.backward()
    with ol.no_grad():
        x[x > 1] = 0
    assert x.tolist() == [1, 0] and not x.stop_gradient


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([0, 2], "out of range"),
        (([0], [-4]), "out of range"),
        (ol.asarray([2**64 - 1], "uint64"), "out of range"),
        ([0.5], "got dtype float32"),
        (["a"], "an index must be"),
        ([True], "a mask must have the shape"),
        (([0], [0], [0]), "at most 2"),
        ((..., [0], ...), "one ... at most"),
    ],
)
def test_bad_keys_change_nothing(key, message, backend):
    x = ol.ones((2, 3))
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 0
    assert x.all()


def test_bad_writes():
    with pytest.raises(ValueError, match="must broadcast to shape"):
        ol.ones(3)[[0, 1]] = ol.ones(3)
    with pytest.raises(OverflowError):
        ol.ones(3, "int8")[[0]] = 300
    with pytest.raises(ValueError, match="read-only"):
        ol.ones(1).broadcast_to(3)[[0]] = 0
    with pytest.raises(ValueError, match="leaf"):
        leaf([1.0, 2.0])[[0]] = 0
