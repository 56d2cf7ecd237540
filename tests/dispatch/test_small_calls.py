"""Small elementwise calls take a shortcut through the dispatcher, except under a profile."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from tests.support import assert_values, leaf, new_backend

SHAPES = [(), (1,), (0,), (3,), (1, 3), (3, 1), (3, 3), (2,), (2, 1, 3), (1,) * 5 + (3,)]
SCALARS = [True, 2, 300, -1, 2**70, 0.1, 1e300, 1j, None, "1"]


def outcome(function, arguments):
    try:
        result = function(*arguments)
    except Exception as error:
        return type(error), str(error)
    return result.dtype, result.shape, result.strides, result.numpy().tobytes()


def assert_same_both_ways(function, *arguments):
    with ol.profile():
        wanted = outcome(function, arguments)
    assert outcome(function, arguments) == wanted, (function, arguments)


def test_shapes_and_layouts():
    tensors = [ol.arange(float(np.prod(shape))).reshape(shape) for shape in SHAPES]
    tensors += [ol.flip(x) for x in tensors[3:7]] + [tensors[6].T, tensors[3].broadcast_to([3, 3])]
    for x, y in itertools.product(tensors, repeat=2):
        assert_same_both_ways(ol.subtract, x, y)
        assert_same_both_ways(ol.where, x > 0, y, -1)
        assert_same_both_ways(ol.clip, y, 1, x)


@pytest.mark.parametrize("op", ["add", "divide", "less", "pow", "logical_or", "remainder"])
def test_dtypes_and_scalars(op):
    info = introspect.find_op(op)
    tensors = [ol.arange(3).astype(dtype) for dtype in introspect.find_op("clone").dtypes]
    for x, other in itertools.product(tensors, tensors + SCALARS):
        assert_same_both_ways(info.function, x, other)
        assert_same_both_ways(info.function, other, x)


def test_it_follows_gradients_the_choice_and_new_kernels():
    x, backend = leaf([1.0, 2]), new_backend()
    with ol.use_backend(backend.name):
        with ol.no_grad():
            assert (x + x).stop_gradient and (x + x).stop_gradient
        assert not (x + x).stop_gradient
        backend.kernel("add", dtypes=["float32"])(lambda x, y: x - y)
        assert_values(x.detach() + 1, [0, 1])
    assert_values(x.detach() + 1, [2, 3])
