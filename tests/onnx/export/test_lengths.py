import math

import onnx
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.support.exported import noise, operators_in, require_exported

CALLS = [(noise(2, 6, 4),), (noise(5, 3, 4),), (noise(1, 1, 4),)]


def arithmetic(x):
    n, m, _ = x.shape
    numbers = [n + m, n - m, (n - m) // 2, (n - m) % -4, m // -n, n / m, n**2, m**0.5, 2**n]
    numbers += [abs(n - m), n << 2, (n - m) >> 1, n & m, n | m, n ^ m, n * 0.3 // 0.25, -n]
    numbers += [f((n - m) / 2) for f in (math.floor, math.ceil, math.trunc, round)]
    numbers += [n < m, n >= m, n == m, (n > 1) & (m > 3), (n > 1) + (m > 3)]
    return [ol.zeros([], "float64") + number for number in numbers]


def promotion(x):
    n, small = x.shape[0], (x * 9).astype("int8")
    return small.astype("float16") * (n / 4), small + n, small < n * 100, small * (n / 2), x**n


def creation(x):
    n, m, _ = x.shape
    return [
        ol.arange(n),
        ol.arange(m, n, -2),
        ol.arange(0.5, m, 0.75),
        ol.arange(x.argmax(), 30, n, dtype="int32"),
        ol.eye(n, m, k=1),
        ol.linspace(0, n, m),
        ol.full([n, 2], m),
        ol.ones(ol.shape(x)),
        ol.to_tensor([n, 3, m]),
        ol.numel(x),
        ol.tril(x),
    ]


def reshapes(x):
    n, m, _ = x.shape
    return [
        x.reshape([0, -1]),
        x.reshape([0, 0, 2, 2]),
        x.reshape([-1, 0]),
        x.reshape([m, n, 4]),
        x.reshape([n * m, -1]),
        x.reshape(ol.shape(x).flip(0)),
        x.reshape(ol.shape(x) * ol.asarray([0, 2, 0]) - ol.asarray([0, 0, 1])),
        x.reshape([ol.shape(x)[1:2], -1]),
        x[:, :0].reshape([0, 7, 0]).sum(),
        x[:, None].expand([-1, 2, -1, -1]),
        x.tile([1, 2, 1]),
        x.repeat_interleave(2, 1),
        x.roll(1, 1),
    ]


def lengths_that_depend_on_data(x):
    whole = (x * 2).astype("int64")
    kept = x[x > 0]
    return ol.nonzero(whole), ol.unique(whole), kept / kept.shape[0], ol.topk(x.flatten(), 3)


def attributes_from_lengths(x):
    n, m, _ = x.shape
    return [
        F.layer_norm(x, [m, 4]),
        F.scaled_dot_product_attention(x, x, x, scale=1 / m),
        F.hardsigmoid(x, slope=1 / n),
        F.adaptive_avg_pool2d(x[None], [n, 3]),
        F.pad(x, [n, 1], mode="replicate", data_format="NCL"),
        x.var(1, correction=n),
    ]


FUNCTIONS = [
    arithmetic,
    promotion,
    creation,
    reshapes,
    lengths_that_depend_on_data,
    attributes_from_lengths,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_model_serves_all_lengths(path, function):
    require_exported(path, function, [InputSpec(["n", "m", 4])], *CALLS)


def test_an_empty_batch(path):
    def function(x):
        return x.reshape([x.shape[0], x.shape[1], 2, 2]).mT, x.flatten(0, 1), x.mean(0), x.any(0)

    require_exported(path, function, [InputSpec(["n", "m", 4])], (noise(0, 3, 4),), *CALLS)


def test_named_lengths_are_dim_params_and_need_no_nodes_where_they_are_kept(path):
    def function(x):
        return x.reshape([*x.shape[:2], 2, 2])

    ol.onnx.export(function, path, [InputSpec(["batch", None, 4])])
    graph = onnx.load(path).graph
    shapes = [item.type.tensor_type.shape.dim for item in (*graph.input, *graph.output)]
    found = [[n.dim_param or n.dim_value or None for n in shape] for shape in shapes]
    assert found == [["batch", None, 4], ["batch", None, 2, 2]]
    assert operators_in(path) == ["Constant", "Reshape"]
