"""Small transformers, whose random weights are the same on every place."""

import json

import numpy as np

import oarlock as ol
from llama import Llama
from oarlock import nn

FEATURES, HIDDEN, HEADS = 64, 96, 4


def encoder(layers, place, activation="gelu", dtype="float32"):
    """Return its plan, which takes what `sentences` gives."""
    ol.seed(0)
    layer = nn.TransformerEncoderLayer(FEATURES, HEADS, HIDDEN, activation=activation)
    model = nn.TransformerEncoder(layer, layers).to(place, dtype)
    model.eval()
    return ol.no_grad()(ol.jit.to_static(model))


def sentences(batch, length, place, dtype="float32"):
    """Return embeddings, and a mask that hides the padding at the end of each."""
    x = np.random.default_rng(0).standard_normal((batch, length, FEATURES))
    is_shown = np.arange(length) < length - 1 - np.arange(batch)[:, None, None, None]
    return ol.to_tensor(x, dtype, place), ol.to_tensor(is_shown, place=place)


def decoder(folder, layers, place, **settings):
    """Return a Llama, through a folder that it fills. The place becomes the default one."""
    config = {
        "model_type": "llama",
        "vocab_size": 50,
        "num_hidden_layers": layers,
        "hidden_size": FEATURES,
        "intermediate_size": HIDDEN,
        "max_position_embeddings": 512,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS // 2,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    }
    in_a_layer = {
        "input_layernorm": (FEATURES,),
        "self_attn.q_proj": (FEATURES, FEATURES),
        "self_attn.k_proj": (FEATURES // 2, FEATURES),
        "self_attn.v_proj": (FEATURES // 2, FEATURES),
        "self_attn.o_proj": (FEATURES, FEATURES),
        "post_attention_layernorm": (FEATURES,),
        "mlp.gate_proj": (HIDDEN, FEATURES),
        "mlp.up_proj": (HIDDEN, FEATURES),
        "mlp.down_proj": (FEATURES, HIDDEN),
    }
    shapes = {"embed_tokens": (50, FEATURES), "norm": (FEATURES,)}
    for index in range(layers):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in in_a_layer.items()}
    random = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": ol.to_tensor(
            random.normal(len(shape) == 1, 0.15, shape), "float32", "cpu"
        )
        for name, shape in shapes.items()
    }
    (folder / "config.json").write_text(json.dumps(config))
    ol.save(weights, folder / "model.safetensors")
    ol.set_device(place)
    return Llama(folder, **settings).to(place)
