"""Paddle's spellings, and where the Array API standard overrules them, in both modes."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from tests.support import leaf, slopes

pytestmark = pytest.mark.usefixtures("backend")


def evaluate(expression):
    operands = {
        "a": ol.to_tensor(7.0),
        "i": ol.to_tensor(-7, "int32"),
        "m": ol.to_tensor([[1.0, 0, 3], [4, 5, 6]]),
        "k": ol.to_tensor([1, 2], "uint8"),
    }
    return eval(expression, {**vars(ol), "linalg": ol.linalg, "F": F, "np": np, **operands})


@pytest.mark.parametrize(
    ("expression", "dtype", "expected"),
    [
        ("add(1, 2)", "int64", 3),
        ("pow(2, a)", "float32", 128),
        ("maximum(a, nan).isnan()", "bool", True),
        ("a // 2", "float32", 3),
        ("i // 2", "int32", -4),
        ("stack([mod(i, 2), floor_mod(i, 2), remainder(i, 2), i % 2])", "int32", [1] * 4),
        ("logical_xor(a, m[0])", "bool", [False, True, False]),
        ("isclose(k, 2)", "bool", [False, True]),
        ("F.linear(m, m.T, a)[0]", "float32", [17, 29]),
        ("stack([numel(a), numel(m)])", "int64", [1, 6]),
        ("rank(a)", "int32", 0),
        ("shape(empty_like(m, 'float16'))", "int64", [2, 3]),
        ("m.sum(1, 'float64', keepdim=True)", "float64", [[4], [15]]),
        ("max(m, 1, keepdims=True)", "float32", [[3], [6]]),
        ("add(x=a, y=a, name='total')", "float32", 14),
        ("arange(1, end=3)", "int64", [1, 2]),
        ("roll(k, shifts=1)", "uint8", [2, 1]),
        ("triu(m, diagonal=2)", "float32", [[0, 0, 3], [0, 0, 0]]),
        ("tile(k, repeat_times=[2])", "uint8", [1, 2, 1, 2]),
        ("less_than(k, 2)", "bool", [True, False]),
        ("bitwise_not(k)", "uint8", [254, 253]),
        ("cast(a, np.int8)", "int8", 7),
        ("min(m, axis=[])", "float32", 0),
        ("sum(m[0], axis=())", "float32", [1, 0, 3]),
        ("shape(reshape(m, [0, 3, 1]))", "int64", [2, 3, 1]),
        ("shape(reshape(m[:0], [3, 0]))", "int64", [3, 0]),
        ("shape(m[None].transpose(0, 2))", "int64", [3, 2, 1]),
        ("shape(transpose(m[None], [1, 0, 2]))", "int64", [2, 1, 3]),
        ("full([1], 1)", "int64", [1]),
        ("a.astype('float64') + m[0]", "float64", [8, 7, 10]),
        ("i + k", "int32", [-6, -5]),
        ("i + a", "float32", 0),
        ("assign([1.5])", "float32", [1.5]),
        ("prod(i)", "int64", -7),
        ("sum(k)", "uint64", 3),
        ("mean(k)", "float32", 1.5),
        ("stack([var(k), var(k, unbiased=True), std(k)])", "float32", [0.25, 0.5, 0.5]),
        ("squeeze(m[:1, :1])", "float32", 1),
        ("stack(nonzero(m[0]))", "int64", [[0, 2]]),
        ("nonzero(m[:1], as_tuple=False)", "int64", [[0, 0], [0, 2]]),
        ("take(m, to_tensor([4]))", "float32", [5]),
        ("stack(where(m[0] > 0))", "int64", [[0, 2]]),
        ("unstack(m)[1]", "float32", [4, 5, 6]),
        ("shape(meshgrid(k, m[0].astype('uint8'))[0])", "int64", [3, 2]),
        ("linalg.cross(eye(3), m[0])[0]", "float32", [0, -3, 0]),
        ("linalg.slogdet(-eye(1)).sign", "float32", -1),
        ("shape(linalg.svd(m).Vh)", "int64", [3, 3]),
    ],
)
def test_results(values, expression, dtype, expected):
    result = evaluate(expression)
    assert (result.dtype.name, result.ndim) == (dtype, np.ndim(expected))
    assert values(result) == [expected]


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("i % 0", ZeroDivisionError),
        ("k // (k - 1)", ZeroDivisionError),
        ("a & a", TypeError),
        ("~a", TypeError),
        ("len(a)", TypeError),
        ("iter(a)", TypeError),
        ("float(k[:1])", TypeError),
        ("sum(m, keepdim=True, keepdims=True)", TypeError),
        ("m[None].T", ValueError),
        ("squeeze(m, 0)", ValueError),
        ("empty([2, i])", ValueError),
    ],
)
def test_errors(values, expression, error):
    with pytest.raises(error):
        values(evaluate(expression))


def test_shapes_get_on_with_lists(values):
    shape = ol.ones([2, 3]).shape
    assert isinstance(shape, tuple) and shape == [2, 3] and [1] + shape[:1] + [4] == (1, 2, 4)  # noqa: RUF005
    assert values(ol.shape(ol.ones(shape))) == [[2, 3]]


def test_what_stops_the_gradient(values):
    x = leaf([1.0, 2])
    stopped = [x // 2, x > 1, ol.logical_and(x, x), x.isnan(), ol.isclose(x, x), ol.shape(x)]
    stopped += [ol.numel(x), ol.empty([2]), ol.empty_like(x), ol.zeros_like(x), x.detach()]
    assert all(item.stop_gradient for item in stopped) and not x.stop_gradient
    tie = leaf(2.0)
    of_x, of_tie = slopes(ol.maximum(x, tie), x, tie)
    assert of_tie.shape == () and values(of_x, of_tie) == [[0, 0.5], 1.5]
