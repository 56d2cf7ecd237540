"""Indexing by tensors, on views of every layout, beside NumPy."""

import numpy as np
import pytest

import oarlock as ol
from tests.support import new_backend


def random_view(random, dtype):
    """Return an array, and a function that takes the same view of an array or a tensor."""
    shape = random.integers(1, 8, random.integers(1, 5))
    shape[-1] *= random.choice([1, 1, 2, 60])
    key = tuple(slice(None, None, int(random.choice([1, 1, 1, 2, -1, -3]))) for _ in shape)
    key = (*key[:-1], slice(int(shape[-1] + 1) // 2)) if random.random() < 0.3 else key
    order = (random.permutation if random.random() < 0.4 else np.arange)(len(shape)).tolist()
    return random.integers(0, 99, shape).astype(dtype), lambda x: x[key].transpose(order)


def random_key(random, shape):
    """Its arrays broadcast, but for a mask's."""
    count, key, axis = int(random.integers(1, 4)), [], 0
    skipped = random.integers(0, len(shape) + 3)
    while axis < len(shape):
        length, kind = shape[axis], random.integers(8)
        if axis == skipped and ... not in [item for item in key if item is ...]:
            key, axis = [*key, ...], axis + int(random.integers(0, 3))
        elif kind == 0:
            key.append(None)
        elif kind == 1:
            covered = shape[axis : axis + random.integers(1, 3)]
            key, axis = [*key, random.random(covered) < 0.6], axis + len(covered)
        else:
            own = [(count,), (2, 1), (count,)][kind % 3]
            indices = random.integers(-length, length, own).astype(random.choice(["i8", "i4"]))
            choices = slice(None), slice(1, None, 2), length - 1, indices, indices, indices.tolist()
            key, axis = [*key, choices[kind - 2]], axis + 1
    return tuple(key)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool", "complex128"])
def test_reads_and_writes_are_numpys(dtype):
    random, compared = np.random.default_rng(0), 0
    for turn in range(1200):
        array, view = random_view(random, dtype)
        tensor, key = ol.asarray(array, copy=True), random_key(random, view(array).shape)
        ours = tuple(ol.asarray(x) if type(x) is np.ndarray and turn % 3 else x for x in key)
        try:
            expected = view(array)[key]
        except IndexError:
            with pytest.raises(IndexError):
                view(tensor)[ours]
            continue
        np.testing.assert_array_equal(view(tensor)[ours].numpy(), expected, strict=True)
        # NumPy does not say which value a repeated index keeps, so each element has just one.
        values = (view(array) == 0).astype(dtype)[key] if turn % 2 else np.ones((), dtype)
        view(array)[key], view(tensor)[ours] = values, ol.asarray(values)
        np.testing.assert_array_equal(tensor.numpy(), array)
        compared += 1
    assert compared > 800


def test_a_write_keeps_the_last_of_repeats_and_reads_its_value_first():
    x = ol.arange(12).reshape([3, 4])
    x[[2, 0, 2], :3] = x[:, 1:]
    assert x.tolist() == [[5, 6, 7, 3], [4, 5, 6, 7], [9, 10, 11, 11]]


def test_a_bad_index_writes_nothing():
    x = ol.zeros([3, 4])
    for key in ([0, 3], slice(2)), ([0, 1], [0, -5]), [0, -4]:
        with pytest.raises(IndexError, match="out of range"):
            x[key] = 1.0
    assert not x.any()


def test_a_write_outdates_what_a_gradient_saved():
    for key in [0], ol.asarray([True, False]):
        x, weight = ol.ones([2]), ol.to_tensor([1.0, 1.0], stop_gradient=False)
        loss = (x * weight).sum()
        x[key] = 5.0
        with pytest.raises(RuntimeError):
            loss.backward()


@pytest.mark.parametrize("length", [2047, 2049, 70_001])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_long_masks(length, share):
    array = np.arange(length, dtype=np.float32)
    mask = np.random.default_rng(0).random(length) < share
    x = ol.asarray(array, copy=True)
    np.testing.assert_array_equal(x[ol.asarray(mask)].numpy(), array[mask])
    x[ol.asarray(mask)] = array[mask] = -1.0
    np.testing.assert_array_equal(x.numpy(), array)


def test_the_chosen_backends_kernels_do_the_work():
    backend = new_backend()
    backend.kernel("take")(lambda x, indices, axis: np.take(x, indices, axis) + 100)
    with ol.use_backend(backend.name):
        assert ol.arange(3.0)[[2]].tolist() == [102]
    x = ol.zeros([100, 100])
    with ol.profile() as recording:
        x[[1, 2], :5] = x[[3, 4], :5]
    assert {row.op for row in recording.rows} == {"take", "index_copy"}
