"""After its first run, a plan repeats a write without its checks."""

import numpy as np
import pytest

import oarlock as ol
from tests.support import assert_values, leaf, new_backend


def update(x, y):
    x[0] = y[1]
    x[:, 1] = 2
    x[1:] += y[:2]
    x *= 3
    x -= y.T


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "complex64"])
def test_each_run_writes_to_its_own_tensors_however_they_overlap(dtype):
    traced = ol.jit.to_static(update)
    others = [lambda x: x * 2] * 2 + [lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: -x]
    for start, other in enumerate(others):
        wanted = np.arange(start, start + 9).reshape(3, 3).astype(dtype)
        x = ol.to_tensor(wanted)
        update(wanted, other(wanted))
        traced(x, other(x))
        assert_values(x, wanted)


def test_a_later_run_raises_as_the_first_would():
    @ol.jit.to_static
    def divide(x, y):
        x //= y

    x = ol.asarray([64, 32])
    for _ in range(3):
        divide(x, ol.asarray([2, 2]))
    with pytest.raises(ZeroDivisionError, match="floor_divide"):
        divide(x, ol.asarray([2, 0]))
    frozen = np.array([8, 4])
    frozen.flags.writeable = False
    divide(ol.asarray([8, 4]), ol.asarray([2, 2]))
    with pytest.raises(ValueError, match="read-only"):
        divide(ol.asarray(frozen), ol.asarray([2, 2]))
    assert x.tolist() == frozen.tolist() == [8, 4]


def test_a_repeated_write_is_seen_by_gradients_profiles_and_new_kernels():
    @ol.jit.to_static
    def raise_by_one(x):
        x += 1

    x, backend = ol.zeros([2]), new_backend()
    with ol.use_backend(backend.name):
        for _ in range(3):
            product = leaf([1.0, 2]) * x
            raise_by_one(x)
        with pytest.raises(RuntimeError, match="overwritten"):
            product.backward()
        with ol.profile() as recording:
            raise_by_one(x)
        assert [(row.op, row.calls) for row in recording.rows] == [("add", 1)]
        backend.kernel("add", dtypes=["float32"])(lambda x, y: x * 10)
        raise_by_one(x)
    assert_values(x, [40, 40])
