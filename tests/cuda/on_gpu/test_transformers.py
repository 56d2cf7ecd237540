"""Whole transformers give the CPU's results, with no fallback to the host."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from tests.cuda.small_transformers import decoder, encoder, sentences


def assert_close(actual, expected, tolerance):
    assert actual.place == ol.CUDAPlace(0)
    actual, expected = (item.astype("float32").numpy() for item in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    ("activation", "dtype", "tolerance"), [("gelu", "float32", 1e-5), ("relu", "float16", 5e-3)]
)
def test_an_encoder(activation, dtype, tolerance):
    ours, theirs = (encoder(2, place, activation, dtype) for place in ("gpu", "cpu"))
    for batch, length in [(2, 9), (1, 70), (1, 70), (1, 70)]:
        found = ours(*sentences(batch, length, "gpu", dtype))
        assert_close(found, theirs(*sentences(batch, length, "cpu", dtype)), tolerance)


# A cache in half precision may round a key either way, and the CPU rounds a quantized input.
@pytest.mark.parametrize(
    ("settings", "products", "tolerance"),
    [
        ({}, "fused_linears", 1e-5),
        ({"dtype": "bfloat16"}, "fused_linears", 1e-3),
        ({"bits": 4}, "quantized_linear", 1e-3),
    ],
    ids=["float32", "bfloat16", "4 bits"],
)
def test_a_decoder_with_a_cache(tmp_path, settings, products, tolerance):
    def scores_on(place):
        model = decoder(tmp_path, 2, place, **settings)
        ids, cache = ol.arange(45) * 7 % 50, model.new_cache(300)
        ends = [0, 40, 41, 42, 43, 45]
        with ol.no_grad():
            steps = itertools.pairwise(ends)
            return ol.stack([model.next_scores(ids[a:b], ol.asarray(a), cache) for a, b in steps])

    expected = scores_on("cpu")
    with ol.profile() as recording:
        actual = scores_on("gpu")
    ran = {row.op for row in recording.rows if row.backend == "cuda"}
    assert {products, "fused_rotary", "fused_grouped_attention"} <= ran
    assert_close(actual, expected, tolerance)
