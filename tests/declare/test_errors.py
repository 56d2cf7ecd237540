"""Bad input raises an error that names the op, the argument, what was wanted and what came."""

import math
import re

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock.nn import functional as F
from tests.support import call_for_all

NAMES = {"ol": ol, "F": F, "np": np, "x": ol.ones([2, 3])}

CASES = [
    (
        "x + ol.ones([4])",
        ValueError,
        "add: shapes must broadcast together, got x of shape (2, 3) and y of shape (4,)",
    ),
    ("ol.add(x, 'a')", TypeError, "add: y must be a Tensor or a Python scalar, got str 'a'"),
    ("ol.add(x)", TypeError, "add: y is required"),
    ("ol.exp(x, x)", TypeError, "exp: takes at most 1 positional arguments, got 2"),
    ("x.sum(dim=1)", TypeError, "sum: has no parameter 'dim'; its parameters are x, axis, dtype"),
    ("x.sum(keepdim=True, keepdims=True)", TypeError, "sum: keepdims was given twice"),
    ("x.sum(2)", ol.AxisError, "sum: axis must be from -2 to 1 for 2 dimensions, got 2"),
    ("x.sum((0, -2))", ValueError, "sum: axis must name each axis once"),
    ("x.sum(0.5)", TypeError, "sum: axis must be an int or a sequence of ints or None, got float"),
    ("x[:0].max()", ValueError, "max: x must have elements along axis 0, got shape (0, 3)"),
    ("x & x", TypeError, "bitwise_and: x and y must be integer or bool, got float32"),
    ("x @ x", ValueError, "matmul: x must have as many columns as y has rows, got 3 and 2"),
    ("x @ x[0, 0]", ValueError, "matmul: y must have at least one axis"),
    (
        "x.reshape([4])",
        ValueError,
        "reshape: shape must hold the elements of x, whose shape is (2, 3)",
    ),
    ("x.reshape([-1, -1])", ValueError, "reshape: shape may hold one -1 at most"),
    ("x.transpose([0])", ValueError, "transpose: perm must list all 2 axes of x, got (0,)"),
    ("x[None].T", ValueError, ".T needs two axes, got shape (1, 2, 3); use .mT"),
    ("x.squeeze(0)", ValueError, "squeeze: axis 0 must have length 1"),
    ("x[2]", IndexError, "index 2 is out of range for axis 0 of length 2"),
    ("x[0, 0, 0]", IndexError, "takes at most 2 indices, got 3"),
    ("x[0.5]", IndexError, "an index must be an int, a slice, None, ..., integers or a mask"),
    ("x.item()", ValueError, "item: the tensor must have one element, got shape (2, 3)"),
    ("bool(x)", ValueError, "bool: the tensor must have one element"),
    ("float(x[:1, 0])", TypeError, "float: the tensor must be 0-D, got shape (1,)"),
    ("list(x[0, 0])", TypeError, "a 0-D tensor has no length"),
    ("x.astype('flaot32')", TypeError, "astype: unknown dtype 'flaot32'; did you mean 'float32'"),
    ("(x * 1j).astype('float32')", TypeError, "astype: cannot convert complex64 to float32"),
    ("ol.zeros([2, -1])", ValueError, "zeros: shape must have no negative length, got (2, -1)"),
    ("ol.empty((2**40, 2**40))", ValueError, "is too large"),
    ("ol.empty([2**58])", MemoryError, "empty: cannot allocate"),
    ("ol.rand([2], 'int32')", TypeError, "rand: dtype must be real floating point, got int32"),
    ("ol.randint(0, 300, [1], 'int8')", OverflowError, "randint: values must fit in int8"),
    ("ol.arange(0, 1, 0)", ValueError, "step must not be 0"),
    ("ol.where(x, 1, 2)", TypeError, "where: condition must have dtype bool, got float32"),
    ("ol.take(x, x)", TypeError, "take: indices must have an integer dtype, got float32"),
    ("ol.concat([])", ValueError, "concat: arrays must hold at least one tensor"),
    ("ol.concat([x, x.T])", ValueError, "got (2, 3) first and (3, 2) at position 1"),
    ("F.linear(x, x)", ValueError, "linear: weight must have shape (3, out_features)"),
    ("F.linear(x, x.T, x[0])", ValueError, "linear: bias must have shape (2,) or be 0-D, got (3,)"),
    ("F.layer_norm(x, 2)", ValueError, "layer_norm: normalized_shape must be the last lengths"),
    ("F.embedding([0], x[0])", ValueError, "embedding: weight must have shape (rows, features)"),
    ("ol.asarray([[1], [2, 3]])", ValueError, "asarray: nested lists must be rectangular"),
    ("ol.to_tensor(['1'], 'float32')", TypeError, "to_tensor: data must hold numbers, got str"),
    ("ol.asarray(np.ma.array([1], mask=[1]))", TypeError, "asarray: a tensor has no mask"),
    ("ol.stack([x, x], 3)", ol.AxisError, "stack: axis must be from -3 to 2, got 3"),
    ("ol.asarray(None)", TypeError, "asarray: data must be numbers"),
    ("ol.asarray([2**63, -1])", OverflowError, "asarray: data must fit in int64"),
    ("ol.asarray([300], 'uint8')", OverflowError, "asarray: data must fit in uint8"),
    ("ol.set_num_threads(0)", ValueError, "set_num_threads: count must be from 1 to"),
]


@pytest.mark.parametrize(("code", "error", "message"), CASES, ids=[case[0] for case in CASES])
def test_messages(code, error, message, backend):
    with pytest.raises(error, match=re.escape(message)):
        eval(code, NAMES)


ODD_ARGUMENTS = [
    *(None, "a", ..., -1, 0, 64, 2**63 - 1, -(2**63), 10**30, math.nan, 1j, True),
    *([], [None], [[1]], (0, 0), [2**62, 4], [-1, 0], range(10**12), np.ones((2, 2), "U1")),
    *(ol.ones([0]), ol.ones([], "bool"), ol.ones([3, 1], "uint64"), ol.ones([2, 3], "complex64")),
    ol.broadcast_to(ol.ones([]), [2**30, 2**30, 0]),
]


@pytest.mark.parametrize("info", introspect.ops(), ids=lambda info: info.name)
def test_odd_arguments_give_a_result_or_an_ordinary_error(info):
    sample = next(info.samples(ol.float32 if ol.float32 in info.dtypes else info.dtypes[0], (2, 3)))
    attempts = []
    for value in ODD_ARGUMENTS:
        for position in range(len(sample.args)):
            args = (*sample.args[:position], value, *sample.args[position + 1 :])
            attempts.append((args, sample.kwargs))
        attempts += [(sample.args, {**sample.kwargs, name: value}) for name in info.attributes]
    refused = 0
    for args, kwargs in attempts:
        try:
            results = call_for_all(info, introspect.Sample(args, kwargs))
            assert all(isinstance(item, ol.Tensor) for item in results)
        except (TypeError, ValueError, IndexError, ArithmeticError, MemoryError):
            refused += 1
    assert refused > 0


def test_a_list_that_shrinks_while_it_is_read():
    class Shrinking:
        def __index__(self):
            shape.clear()
            return 2

    shape = [Shrinking(), 3, 4]
    assert ol.zeros(shape).shape == (2,)
