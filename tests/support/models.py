"""Transformers with random weights, for tests and benchmarks of plans."""

import math

import numpy as np

import oarlock as ol
from oarlock.nn import functional as F


def sentence_encoder(layers=6, width=384, heads=12, words=1000):
    """Return the MiniLM example's `embed`, with random weights on the current place."""
    from minilm import SentenceEncoder

    random = np.random.default_rng(0)
    shapes = {
        f"embeddings.{name}_embeddings.weight": (rows, width)
        for name, rows in {"word": words, "token_type": 2, "position": 512}.items()
    }
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{index}" for index in range(layers)):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        sizes = {f"attention.self.{part}": (width, width) for part in ("query", "key", "value")}
        sizes["attention.output.dense"] = width, width
        sizes |= {"intermediate.dense": (width, 4 * width), "output.dense": (4 * width, width)}
        for name, size in sizes.items():
            shapes |= {f"{layer}.{name}.weight": size, f"{layer}.{name}.bias": size[1:]}
    shapes |= {f"{x}.LayerNorm.{part}": (width,) for x in norms for part in ("weight", "bias")}
    encoder = SentenceEncoder.__new__(SentenceEncoder)
    encoder._config = {
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "layer_norm_eps": 1e-12,
    }
    encoder._weights = {
        name: ol.to_tensor(random.normal(size=shape) / math.sqrt(shape[0]), "float32")
        for name, shape in shapes.items()
    }
    return encoder.embed


class Block(ol.nn.Layer):
    """A causal transformer block, as people write one."""

    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = ol.nn.LayerNorm(width), ol.nn.LayerNorm(width)
        self.mix, self.project = ol.nn.Linear(width, 3 * width), ol.nn.Linear(width, width)
        self.up, self.down = ol.nn.Linear(width, 4 * width), ol.nn.Linear(4 * width, width)

    def forward(self, x):
        batch, length, width = x.shape
        mixed = self.mix(self.first_norm(x)).reshape([batch, length, 3, self.heads, -1])
        query, key, value = (mixed[:, :, part].transpose([0, 2, 1, 3]) for part in range(3))
        positions = ol.arange(length)
        mask = ol.where(positions[:, None] >= positions, 0.0, -math.inf)
        weights = F.softmax(query @ key.mT / math.sqrt(width // self.heads) + mask)
        x = x + self.project((weights @ value).transpose([0, 2, 1, 3]).reshape(x.shape))
        return x + self.down(F.gelu(self.up(self.second_norm(x))))
