"""Three networks, each written for oarlock and for PyTorch, which start from the same weights."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import oarlock as ol
from oarlock import nn

CLASSES = 10


class Twins(NamedTuple):
    ours: Callable[[], nn.Layer]
    theirs: Callable[[Any], Any]  # Takes the module torch.
    batch: Callable[[np.random.Generator], tuple[Any, Any]]


def mlp(batch: int, *widths: int) -> Twins:
    def build(nn: Any) -> Any:
        hidden = [item for pair in pairwise(widths) for item in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(*hidden, nn.Linear(widths[-1], CLASSES))

    return Twins(lambda: build(nn), lambda torch: build(torch.nn), _classified(batch, widths[0]))


def conv_net(batch: int, side: int, *channels: int, normalises: bool = True) -> Twins:
    def build(nn: Any, conv: Any, norm: Any, pool: Any) -> Any:
        layers = []
        for pair in pairwise(channels):
            layers.append(conv(*pair, 3, padding=1, bias=not normalises))
            layers += [norm(pair[1])] if normalises else []
            layers += [nn.ReLU(), pool(2)]
        features = channels[-1] * (side >> len(channels) - 1) ** 2
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, CLASSES))

    return Twins(
        lambda: build(nn, nn.Conv2D, nn.BatchNorm2D, nn.MaxPool2D),
        lambda torch: build(torch.nn, torch.nn.Conv2d, torch.nn.BatchNorm2d, torch.nn.MaxPool2d),
        _classified(batch, channels[0], side, side),
    )


def _classified(*shape: int) -> Callable[[np.random.Generator], tuple[Any, Any]]:
    return lambda random: (
        random.standard_normal(shape, np.float32),
        random.integers(CLASSES, size=shape[0]),
    )


def transformer(batch: int, length: int, width: int, heads: int, vocabulary: int = 100) -> Twins:
    """An embedding, one causal block, and a prediction at each position."""

    def build(nn: Any, base: Any, attention: Any) -> Any:
        class Network(base):
            def __init__(self) -> None:
                super().__init__()
                self.embedding = nn.Embedding(vocabulary, width)
                self.first_norm, self.attention = nn.LayerNorm(width), attention
                self.second_norm = nn.LayerNorm(width)
                self.mlp = nn.Sequential(
                    nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
                )
                self.head = nn.Linear(width, vocabulary)

            def forward(self, ids: Any) -> Any:
                x = self.embedding(ids)
                x = x + self.attention(self.first_norm(x), is_causal=True)
                x = x + self.mlp(self.second_norm(x))
                return self.head(x).reshape(-1, vocabulary)

        return Network()

    def torch_attention(torch: Any) -> Any:
        class Attention(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                for name in ("q_proj", "k_proj", "v_proj", "out_proj"):
                    self.add_module(name, torch.nn.Linear(width, width))

            def forward(self, x: Any, is_causal: bool) -> Any:
                parts = (
                    layer(x).view(batch, length, heads, -1).transpose(1, 2)
                    for layer in (self.q_proj, self.k_proj, self.v_proj)
                )
                mixed = torch.nn.functional.scaled_dot_product_attention(
                    *parts, is_causal=is_causal
                )
                return self.out_proj(mixed.transpose(1, 2).reshape(x.shape))

        return Attention()

    return Twins(
        lambda: build(nn, nn.Layer, nn.MultiHeadAttention(width, heads)),
        lambda torch: build(torch.nn, torch.nn.Module, torch_attention(torch)),
        lambda random: (
            random.integers(vocabulary, size=(batch, length)),
            random.integers(vocabulary, size=batch * length),
        ),
    )


def our_model(twins: Twins) -> nn.Layer:
    ol.seed(0)
    return twins.ours()


def their_model(twins: Twins) -> Any:
    import torch

    model = twins.theirs(torch)
    with torch.no_grad():
        for name, value in our_model(twins).named_parameters():
            is_linear = isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.Linear)
            model.get_parameter(name).copy_(
                torch.tensor(value.numpy().T if is_linear else value.numpy())
            )
    return model


def our_step(model: nn.Layer, optimizer: ol.optimizer.Optimizer, x: Any, label: Any) -> float:
    loss = nn.functional.cross_entropy(model(x), label)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return float(loss)


def their_step(model: Any, optimizer: Any, x: Any, label: Any) -> float:
    import torch

    loss = torch.nn.functional.cross_entropy(model(x), label)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())
