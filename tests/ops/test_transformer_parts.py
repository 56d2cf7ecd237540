"""What the generic tests of rms_norm and fused_rotary leave out."""

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock._ops.fused.rotary import fused_rotary
from oarlock.nn import functional as F
from tests.support import assert_close, leaf


def test_rms_norm_and_its_gradients_match_pytorch(backend):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(2, 3, 5)), random.normal(size=(3, 5))
    ours, theirs = list(map(leaf, arrays)), [torch.tensor(x, requires_grad=True) for x in arrays]
    F.rms_norm(ours[0], [3, 5], ours[1]).sin().backward()
    torch.nn.functional.rms_norm(theirs[0], [3, 5], theirs[1], 1e-5).sin().sum().backward()
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.grad.numpy(), wanted.grad.numpy(), 1e-12, 1e-14)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotating_heads_that_are_a_view_of_a_projection(interleaved, threads):
    threads(3)
    heads = ol.randn([2, 101, 3, 7, 40])[:, :, 1].permute_dims((0, 2, 1, 3))
    cos, sin = ol.randn([2, 1, 101, 40]).cos(), ol.randn([101, 40]).sin()
    with ol.use_backend("numpy_ref"):
        expected = fused_rotary(heads, cos, sin, interleaved)
    assert_close(fused_rotary(heads, cos, sin, interleaved), expected, scale=4)


@pytest.mark.parametrize(
    ("x", "cos", "sin", "message"),
    [
        ([], [], [], "even length"),
        ([2, 3], [3], [3], "even length"),
        ([2, 4], [2], [4], "cos must broadcast"),
        ([1, 4], [4], [3, 4], "sin must broadcast"),
        ([4], [1, 4], [4], "cos must broadcast"),
    ],
)
def test_rotary_refuses_shapes(x, cos, sin, message):
    with pytest.raises(ValueError, match=message):
        fused_rotary(ol.ones(x), ol.ones(cos), ol.ones(sin))
