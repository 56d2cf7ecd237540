"""Products read their weights as they are stored, and those that share an input run as one."""

from collections import Counter

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.static import InputSpec


def kernels_of(function, x, tolerance=1e-5):
    """Return the kernels of a later call with open rows, and check it against the eager one."""
    traced = ol.jit.to_static(function, [InputSpec([None, *x.shape[1:]], x.dtype)])
    with ol.no_grad():
        traced(x)
        with ol.profile() as profile:
            found = traced(x)
        wanted = function(x)
    for pair in zip(found, wanted, strict=True) if type(found) is tuple else [(found, wanted)]:
        assert pair[0].strides == pair[1].strides
        np.testing.assert_allclose(*pair, tolerance, tolerance)
    return Counter({row.op: row.calls for row in profile.rows})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w,
        lambda x, w: x @ w.T,
        lambda x, w: F.linear(x, w.T.astype("float32")),
        lambda x, w: ol.matmul(x, w.astype("float32").T, transpose_y=True),
    ],
)
def test_half_weights_are_not_widened(product, dtype):
    weight, bias = ol.randn([40, 40], dtype), ol.randn([40])
    found = kernels_of(lambda x: x + F.relu(product(x, weight) + bias), ol.randn([3, 40]))
    assert found == {"fused_linears": 1}


def test_the_weight_of_a_quantized_embedding_is_not_made():
    table = nn.quant.quantize(nn.Embedding(30, 64), 4)
    assert kernels_of(lambda x: x @ table.weight.T, ol.randn([3, 64])) == {"quantized_linear": 1}
    # Its groups run the other way.
    assert "quantized_linear" not in kernels_of(lambda x: x @ table.weight, ol.randn([3, 30]))


class Heads(nn.Layer):
    def __init__(self, **options):
        super().__init__()
        self.parts = nn.LayerList([nn.Linear(32, n, **options) for n in (24, 8, 40)])

    def forward(self, x):
        return ol.concat([part(x).reshape([-1, 8]).tanh() for part in self.parts])


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("bias", [False, nn.initializer.Normal()])
def test_products_that_share_an_input_run_as_one(bias, rows):
    x = ol.randn([rows, 32])
    assert kernels_of(Heads(bias_attr=bias), x)["fused_linears"] == 1
    assert kernels_of(nn.quant.quantize(Heads(bias_attr=bias), 4), x)["quantized_linear"] == 1


def test_merged_products_see_writes_to_their_weights():
    model, x = Heads(), ol.randn([9, 32])
    traced = ol.jit.to_static(model)
    with ol.no_grad():
        traced(x)
        model.parts[2].weight[...] = 0.01
        model.parts[1].bias[...] = 1
        np.testing.assert_allclose(traced(x), model(x), atol=1e-6)


def test_products_stay_apart_where_merging_would_show():
    first, second = ol.randn([8, 5]), ol.randn([8, 6])

    def written_between(x):
        x = x.exp()
        y = x @ first
        x[0] = 0
        return y.sum() + (x @ second).sum()

    for function in (written_between, lambda x: (x @ first, x @ second)):
        assert kernels_of(function, ol.randn([3, 8]), 1e-4)["matmul"] == 2
