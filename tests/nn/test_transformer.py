import copy

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn
from tests.support.every_mode import assert_in_every_mode

RANDOM = np.random.default_rng(0)


def state_of(theirs):
    state = {}
    for name, value in theirs.state_dict().items():
        name = name.replace("multihead_attn", "cross_attn")
        if "in_proj_" in name:
            for letter, part in zip("qkv", value.chunk(3), strict=True):
                state[name.replace("in_proj_", f"{letter}_proj.")] = part.numpy().T
        else:
            state[name] = value.numpy().T
    return state


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("is_before", [False, True])
def test_a_transformer_is_pytorchs(is_before, tmp_path, vault):
    theirs = torch.nn.Transformer(8, 2, 2, 1, 12, 0, "gelu", batch_first=True, norm_first=is_before)
    if not is_before:
        theirs.encoder.norm = theirs.decoder.norm = None

    def make():
        return nn.Transformer(8, 2, 2, 1, 12, activation="gelu", normalize_before=is_before)

    arrays = [RANDOM.normal(size=(2, 5, 8)), RANDOM.normal(size=(2, 3, 8))]
    assert_in_every_mode(make, theirs, arrays, tmp_path, vault, state_of(theirs), 2)


def test_decoding_from_a_cache_gives_what_a_causal_mask_does():
    model = nn.Transformer(8, 2, 1, 2, 12).eval()
    memory, target = ol.randn([2, 5, 8]), ol.randn([2, 4, 8])
    wanted = model.decoder(target, memory, model.generate_square_subsequent_mask(4))
    cache = model.decoder.gen_cache(memory)
    for step in range(4):
        found, cache = model.decoder(target[:, step : step + 1], memory, cache=cache)
        np.testing.assert_allclose(found[:, 0], wanted[:, step], 1e-4, 1e-5)
    assert cache[0][0].k.shape == (2, 2, 4, 4)


def test_causal_queries_follow_the_cache():
    layer, x = nn.MultiHeadAttention(8, 2), ol.randn([2, 5, 8])
    _, cache = layer(x[:, :2], cache=layer.gen_cache(x), is_causal=True)
    found, _ = layer(x[:, 2:], cache=cache, is_causal=True)
    np.testing.assert_allclose(found, layer(x, is_causal=True)[:, 2:], 1e-4, 1e-5)


def test_attention_weights():
    theirs = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    (ours := nn.MultiHeadAttention(8, 2, need_weights=True)).set_state_dict(state_of(theirs))
    query, key = torch.randn(2, 3, 8), torch.randn(2, 5, 8)
    found = ours(ol.asarray(query), ol.asarray(key), ol.asarray(key))
    for own, wanted in zip(found, theirs(query, key, key, average_attn_weights=False), strict=True):
        np.testing.assert_allclose(own, wanted.detach(), 1e-4, 1e-6)


def test_each_layer_of_a_stack_starts_from_its_own_weights():
    stack = copy.deepcopy(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12), 2))
    assert not ol.allclose(*(layer.linear1.weight for layer in stack.layers))
