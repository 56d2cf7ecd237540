"""`scaled_dot_product_attention`, against the same formula in NumPy."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn.functional import scaled_dot_product_attention as attend

RANDOM = np.random.default_rng(0)
QUERY, KEY, VALUE = (RANDOM.normal(size=(2, length, 4, 8)) for length in (3, 5, 5))
IS_SEEN = np.array([[True] * 5, [True, False, True, False, False]])[:, None, None, :]


def expected(query=QUERY, key=KEY, value=VALUE, mask=0.0, scale=8**-0.5):
    weights = np.exp(np.einsum("bqhw,bkhw->bhqk", query, key) * scale + mask)
    return np.einsum("bhqk,bkhw->bqhw", weights / weights.sum(-1, keepdims=True), value)


def tensors(*arrays, tracked=False):
    return [ol.to_tensor(array, stop_gradient=not tracked) for array in arrays]


@pytest.mark.parametrize("tracked", [False, True])
def test_masks_scales_and_shared_heads(tracked):
    def check(wanted, *operands, **keywords):
        result = attend(*tensors(*operands or (QUERY, KEY, VALUE), tracked=tracked), **keywords)
        assert result.stop_gradient is not tracked
        np.testing.assert_allclose(result.numpy(), wanted, atol=1e-13, strict=True)

    added = RANDOM.normal(size=(3, 5))
    check(expected())
    check(expected(scale=0.3), scale=0.3)
    check(expected(), dropout_p=0.5, training=False)
    check(expected(mask=added), attn_mask=ol.to_tensor(added))
    check(expected(mask=np.where(IS_SEEN, 0, -np.inf)), attn_mask=ol.to_tensor(IS_SEEN))
    check(expected(mask=np.triu(np.full((3, 5), -np.inf), 1)), is_causal=True)
    check(expected()[0], QUERY[0], KEY[0], VALUE[0])
    key, value = KEY[:, :, :2], VALUE[:, :, :2]
    check(expected(QUERY, key.repeat(2, 2), value.repeat(2, 2)), QUERY, key, value)


def test_dropout_zeroes_some_weights_and_scales_the_others():
    ol.seed(0)
    zeros = ol.zeros([1, 100, 1, 100])
    weights = attend(zeros, zeros, ol.eye(100)[None, :, None], dropout_p=0.2).numpy()
    np.testing.assert_allclose(np.unique(weights), [0, 0.01 / 0.8], rtol=1e-6)
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert not attend(zeros, zeros, zeros + 1, dropout_p=1).any()


def test_the_gradient():
    (query,), direction = tensors(QUERY, tracked=True), RANDOM.normal(size=QUERY.shape) * 1e-6
    attend(query, *tensors(KEY, VALUE)).sum().backward()
    change = (expected(QUERY + direction) - expected(QUERY - direction)).sum() / 2
    assert (query.grad.numpy() * direction).sum() == pytest.approx(change, rel=1e-6)


def test_a_program_with_unknown_lengths():
    with static.program_guard(program := static.Program()):
        query, key = (static.data(name, [-1, -1, 4, 8], "float64") for name in "qk")
        result = attend(query, key, key, is_causal=True)
    (found,) = static.Executor().run(program, {"q": QUERY, "k": KEY}, [result])
    causal = np.triu(np.full((3, 5), -np.inf), 1)
    np.testing.assert_allclose(found, expected(value=KEY, mask=causal), atol=1e-13)


@pytest.mark.parametrize(
    ("operands", "keywords", "message"),
    [
        ((QUERY[0, 0], KEY, VALUE), {}, "must all be"),
        ((QUERY, KEY[:, :, :3], VALUE[:, :, :3]), {}, "a multiple of key's"),
        ((QUERY, KEY[:, :, :2], VALUE[:, :, :2]), {"enable_gqa": False}, "as many as key's"),
        ((QUERY, KEY, VALUE[:, :4]), {}, "must have shapes"),
        ((QUERY, KEY, VALUE, np.zeros((3, 2, 4, 3, 5))), {}, "mask must broadcast"),
        ((QUERY, KEY, VALUE), {"dropout_p": 1.5}, "dropout_p must be from 0 to 1"),
    ],
)
def test_bad_arguments(operands, keywords, message):
    with pytest.raises(ValueError, match=message):
        attend(*tensors(*operands), **keywords)
